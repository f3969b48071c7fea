"""Decode with libsndfile, which is the quicker, and hand to FFmpeg what it would get wrong.

libsndfile passes over audio that a header leaves out, and over a missing end: both are checked.
"""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import soundfile

from pdfproj_dist.errors import InputError
from pdfproj_dist.io.audio_file import WARM_UP_SECONDS, AudioFile, Blocks, Header, View, cut_short
from pdfproj_dist.io.locations import is_url
lazy from pdfproj_dist.io.ffmpeg import count_packets, first_mp3_byte, open_with_ffmpeg

_BLOCK_FRAMES = 1 << 16
_UNSTATED_LENGTH = 2**63 - 1  # libsndfile's frame count for a FLAC file written to a pipe
_LOSSY_SUBTYPES = ("VORBIS", "OPUS", "MPEG", "ADPCM", "GSM", "G72")
_LOSSY_SLACK_FRAMES = 1_152  # encoders differ on whether a length counts a last, partial block
PLACEHOLDER_BYTES = 2_000_000_000  # programs that write to a pipe claim about 2 or 4 GB
_SLACK_BYTES = 64  # by which recorders miscount
_STRAY_BYTES = 1_024  # fewer than this after the stated samples are not taken for more samples
_LONGEST_OGG_PAGE = 65_307


class _Wav(NamedTuple):
    is_stale: bool  # its recorder wrote more samples than it went back to count
    is_short: bool
    is_padded: bool  # 24-bit samples in 4 bytes, in a header that cannot say in which three


class _SoundFile(soundfile.SoundFile):
    """Stops soundfile from seeking after each read, which puts glitches into MP3."""

    def seekable(self) -> bool:
        return False


@contextmanager
def open_decoder(audio: AudioFile) -> Iterator[tuple[Header, Blocks]]:
    """The file's header and samples, from whichever library reads it rightly."""
    wav = _inspect_wav(audio)
    if wav and wav.is_stale:
        yield _with_ffmpeg(audio, "wav")
        return
    # By name, libsndfile would take the "._" file beside an MP3 from a Mac for its header.
    # The descriptor is a copy, since libsndfile closes it even when it fails.
    file = _open(View(audio) if is_url(audio.path) else os.dup(audio.file.fileno()))
    # Padding, or part of a frame, hides an MP3 from libsndfile.
    if file is None and (start := first_mp3_byte(audio)):
        file = _open(View(audio, start))
    with file if file is not None else nullcontext():
        if file is None or (not wav and file.frames in (0, _UNSTATED_LENGTH)):
            yield _with_ffmpeg(audio, is_short=bool(wav and wav.is_short))
        elif file.format in ("MP3", "OGG"):
            yield _open_stream(audio, file)
        else:
            is_short = wav.is_short if wav else _claims_more(audio, file)
            is_low = bool(wav and wav.is_padded and _are_in_low_bytes(audio, file))
            yield _header(file, is_short), partial(_whole, audio, file, is_low)


def _with_ffmpeg(
    audio: AudioFile, kind: str | None = None, is_short: bool = False
) -> tuple[Header, Blocks]:
    header, blocks = open_with_ffmpeg(audio, kind)
    return replace(header, cut_short=is_short or header.cut_short), blocks


def _open(source: Any) -> soundfile.SoundFile | None:
    with suppress(soundfile.LibsndfileError):
        return _SoundFile(source)
    return None


def _header(file: soundfile.SoundFile, is_short: bool) -> Header:
    return Header(file.samplerate, file.channels, file.frames, _is_lossy(file), is_short)


def _is_lossy(file: soundfile.SoundFile) -> bool:
    return any(name in file.subtype for name in _LOSSY_SUBTYPES)


def _blocks(
    file: soundfile.SoundFile, frame: int, dtype: str = "float32"
) -> Iterator[tuple[int, np.ndarray]]:
    """Stops early, in silence, where libsndfile does or where it fails."""
    position, frames = 0, file.frames
    with suppress(soundfile.LibsndfileError):
        if frame > 0 and soundfile.SoundFile.seekable(file):
            warm_up = round(WARM_UP_SECONDS * file.samplerate) if _is_lossy(file) else 0
            position = file.seek(max(0, frame - warm_up))
        while position < frames:  # and no further, where a tag may follow
            block = np.empty((min(_BLOCK_FRAMES, frames - position), file.channels), dtype)
            try:
                block = file.read(out=block)
            except soundfile.LibsndfileError:  # what came before the fault is good
                yield position, block[: max(0, file.tell() - position)]
                return
            if not len(block):
                return
            yield position, block
            position += len(block)


def _whole(
    audio: AudioFile, file: soundfile.SoundFile, in_low_bytes: bool, frame: int
) -> Iterator[tuple[int, np.ndarray]]:
    # libsndfile takes several times as long as NumPy to make floats of 16-bit samples.
    end, dtype = 0, "int32" if in_low_bytes else "int16" if file.subtype == "PCM_16" else "float32"
    for position, block in _blocks(file, frame, dtype):
        end = position + len(block)
        if end == file.frames and audio.head.startswith(b"fLaC"):
            _refuse_joined_flac(audio)
        if dtype != "float32":
            block = (block << 8 if in_low_bytes else block).astype(np.float32)
            block *= 2.0**-31 if in_low_bytes else 2.0**-15
        yield position, block
    if end < file.frames - _LOSSY_SLACK_FRAMES * _is_lossy(file):
        raise cut_short(audio.path)


def _open_stream(audio: AudioFile, file: soundfile.SoundFile) -> tuple[Header, Blocks]:
    """An MP3 or Ogg file, unless libsndfile has its length wrong, as for files that were joined."""
    kind, rate = file.format.lower(), file.samplerate
    packets = count_packets(audio, kind)
    is_short = packets.cut_short or (kind == "ogg" and _ends_inside_ogg_page(audio))
    # The encoder's delay and padding are in the packets, and not in the length.
    if abs(packets.seconds - file.frames / rate) > 4 * packets.longest:
        return _with_ffmpeg(audio, kind, is_short)

    def blocks(frame: int) -> Iterator[tuple[int, np.ndarray]]:
        if kind == "ogg":  # a seek into the last page lands late
            frame = min(frame, file.frames - round(packets.last_page * rate))
        end = 0
        for position, block in _blocks(file, frame):
            yield position, block
            end = position + len(block)
        if end < file.frames - packets.longest * rate:  # at a gap, or a change of format
            for position, block in _with_ffmpeg(audio, kind)[1](max(end, frame)):
                if position + len(block) > end:
                    yield max(position, end), block[max(0, end - position) :]

    return _header(file, is_short), blocks


def _ends_inside_ogg_page(audio: AudioFile) -> bool:
    tail = audio.read_at(max(0, audio.size - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE)
    _, found, page = tail.rpartition(b"OggS")
    header = 23 + sum(page[22:23])  # ends in a count of segments, and their sizes
    return bool(found) and len(page) < header + sum(page[23:header])


def _claims_more(audio: AudioFile, file: soundfile.SoundFile) -> bool:
    """libsndfile trims a stated length to fit the file, so it is shown a file of ample size."""
    if file.format == "W64":  # whose samples it takes to run to the end
        return int.from_bytes(audio.head[16:24], "little") in range(
            audio.size + _SLACK_BYTES, PLACEHOLDER_BYTES
        )
    if file.format not in (
        "AIFF",
        "AU",
        "CAF",
        "RF64",
        "WAV",
        "WAVEX",
    ):  # others may read on and on
        return False
    if not file.frames or (padded := _open(View(audio, padding=2 * PLACEHOLDER_BYTES))) is None:
        return False
    with padded:
        missing = (padded.frames - file.frames) * audio.size / file.frames  # in bytes, or more
    return _SLACK_BYTES < missing < PLACEHOLDER_BYTES - audio.size


def _inspect_wav(audio: AudioFile) -> _Wav | None:
    """None for another format, or for chunks that do not lead to the samples."""
    if audio.head[:4] + audio.head[8:12] != b"RIFFWAVE":
        return None
    start, size, name, is_padded = 12, 0, b"", False
    while name != b"data":
        start += size + size % 2
        chunk = audio.head[start : start + 24]
        if len(chunk) < 24:
            chunk = audio.read_at(start, 24)
        if len(chunk) < 8 or not chunk[0]:
            return None
        name, size = struct.unpack_from("<4sI", chunk)
        if name == b"fmt " and len(chunk) == 24:
            channels, width, bits = struct.unpack_from("<H8xHH", chunk, 10)
            is_padded = (width, bits) == (4 * channels, 24)
        start += 8
    if (is_stale := _has_more_samples(audio, start + size, size)) and is_padded:
        raise _unsupported(audio, "24-bit samples in 4 bytes, and a stale size")
    counts_header = abs(size - audio.size) <= _SLACK_BYTES
    is_short = audio.size - start + _SLACK_BYTES < size < PLACEHOLDER_BYTES and not counts_header
    return _Wav(is_stale, is_short, is_padded)


def _has_more_samples(audio: AudioFile, end: int, stated: int) -> bool:
    """Whether what follows the stated samples is no chunk, tag, text or padding."""
    if audio.size - end < (_STRAY_BYTES if stated else 1):
        return False
    rest = audio.read_at(end, _STRAY_BYTES)
    if re.match(rb".?RIFF....WAVE", rest, re.DOTALL):
        raise _unsupported(audio, "several WAV files joined end to end")
    for chunk in (rest, rest[1:]):  # with or without a padding byte
        is_named = re.match(rb"[\w ]{4}", chunk)
        if is_named and int.from_bytes(chunk[4:8], "little") <= audio.size - end:
            return False
    if re.match(rb"\0?(ID3|TAG|APETAGEX|LIST|[\s -~]{64})", rest):
        return False
    later = (audio.read_at(offset, 1 << 20) for offset in range(end, audio.size, 1 << 20))
    return not stated or any(part.strip(b"\0") for part in later)


def _are_in_low_bytes(audio: AudioFile, file: soundfile.SoundFile) -> bool:
    """Whether 24-bit samples lie in the low three of four bytes, as `arecord` puts them."""
    if file.subtype == "FLOAT":  # as Cool Edit marked it
        return False
    if file.subtype != "PCM_32":
        raise _unsupported(audio, "24-bit samples in 4 bytes")
    block = next((each for _, each in _blocks(file, 0, "int32") if each.any()), np.zeros(1, "i4"))
    file.seek(0)
    return bool((block & 0xFF).any() or (block >> 24 == 0).all())


def _refuse_joined_flac(audio: AudioFile) -> None:
    """For when the stated samples have been read, and the decoder is a buffer or so past them."""
    position = max(audio.file.tell(), audio.last_read)
    if b"fLaC\0\0\0\x22" in audio.read_at(max(1, position - (1 << 14)), 1 << 15):
        raise _unsupported(audio, "several FLAC files joined end to end")


def _unsupported(audio: AudioFile, what: str) -> InputError:
    return InputError(f"{audio.path}: holds {what}. Save it again from an audio editor.")
