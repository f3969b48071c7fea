"""One interface to the two decoding libraries: PyAV for .m4a, and soundfile for the rest."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import numpy as np
import soundfile

from pdfproj_dist.errors import InputError
from pdfproj_dist.io import damage
from pdfproj_dist.io.locations import extension, is_url, open_binary

_BLOCK_FRAMES = 1 << 16
_UNSTATED_LENGTH = 2**63 - 1  # libsndfile's frame count for a FLAC file written to a pipe
_LOSSY_SUBTYPES = ("VORBIS", "OPUS", "MPEG", "ADPCM", "GSM", "G72")
_WARM_UP_SECONDS = 0.5  # a lossy frame depends on those before it
_LOSSY_SLACK_FRAMES = 1_152  # encoders differ on whether a length counts the first MP3 frame


@dataclass(frozen=True)
class Header:
    """What a file says of itself. A lossy file may decode to another length."""

    sample_rate: int
    channels: int
    frames: int
    lossy: bool


# Given a frame, yields (position, float32 (frames, channels)) from at or before it to the end.
Blocks = Callable[[int], Iterator[tuple[int, np.ndarray]]]


@contextmanager
def open_audio(path: str) -> Iterator[tuple[Header, Blocks]]:
    """Open a file for one pass. Any failure but a server's outage is an InputError."""
    decoder = _open_with_av if extension(path) == ".m4a" else _open_with_soundfile
    with (
        open_binary(path) as file,
        _RemoteFile(file) if is_url(path) else nullcontext(file) as source,
        decoder(source, path) as opened,
    ):
        yield opened


class NotAudioError(InputError):
    """No decoder finds audio in the file."""


def _undecodable(path: str, reason: str) -> InputError:
    return NotAudioError(
        f"{path}: empty, damaged or not audio that can be decoded ({reason.rstrip('.')}). "
        "Save it again as WAV or FLAC, or leave it out."
    )


class _RemoteFile:
    """Holds a read error until the end. In a C callback it would pass for the end of the file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._error: Exception | None = None
        self.tell = file.tell
        # soundfile opens one file at a time, so a download in there would stall other threads.
        file.read(1)
        file.seek(0)

    def read(self, size: int) -> bytes:
        return self._attempt(self._file.read, size, otherwise=b"")

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._attempt(self._file.seek, offset, whence, otherwise=-1)

    def _attempt(self, action: Callable[..., Any], *arguments: int, otherwise: Any) -> Any:
        if self._error is None:
            try:
                return action(*arguments)
            except Exception as error:
                self._error = error
        return otherwise

    def __enter__(self) -> "_RemoteFile":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._error is not None:
            raise self._error


class _SequentialSoundFile(soundfile.SoundFile):
    """Stops soundfile from seeking after each read, which puts glitches into MP3."""

    def seekable(self) -> bool:
        return False


def _sound_file(source: Any, path: str) -> soundfile.SoundFile:
    if extension(path) == ".raw":
        raise _undecodable(path, "raw samples do not state their rate")
    try:
        # By name, libsndfile would take the "._" file beside an MP3 from a Mac for its header.
        # The descriptor is a copy, since libsndfile closes it even when it fails.
        file = _SequentialSoundFile(source if is_url(path) else os.dup(source.fileno()))
    except soundfile.LibsndfileError:
        if extension(path) == ".mp3" and (frames := damage.from_first_mpeg_frame(source)):
            return _SequentialSoundFile(frames)
        raise
    if not file.frames and (unclosed := damage.as_unclosed_wav(source)):
        file.close()
        return _SequentialSoundFile(unclosed)
    return file


@contextmanager
def _open_with_soundfile(source: Any, path: str) -> Iterator[tuple[Header, Blocks]]:
    def read() -> np.ndarray:
        return file.read(_BLOCK_FRAMES, dtype="float32", always_2d=True)

    def blocks(frame: int) -> Iterator[tuple[int, np.ndarray]]:
        position, is_mpeg = 0, file.format == "MP3"
        if frame and soundfile.SoundFile.seekable(file):
            warm_up = round(_WARM_UP_SECONDS * file.samplerate) if lossy else 0
            position = file.seek(max(0, frame - warm_up))
        while len(block := read()):
            if is_mpeg and position + len(block) == frames:
                damage.check_mpeg_read_whole(path, source)
            yield position, block
            position += len(block)
        is_short = position < frames - (_LOSSY_SLACK_FRAMES if lossy else 0)
        if is_short and (not is_mpeg or damage.states_mpeg_length(source)):
            raise damage.cut_short(path)

    try:
        with _sound_file(source, path) as file:
            damage.check_end(path, source, file.extra_info)
            lossy = any(name in file.subtype for name in _LOSSY_SUBTYPES)
            frames = file.frames
            if frames == _UNSTATED_LENGTH:
                frames = sum(iter(lambda: len(read()), 0))
                file.seek(0)
            yield Header(file.samplerate, file.channels, frames, lossy), blocks
    except soundfile.LibsndfileError as error:
        raise _undecodable(path, error.error_string) from error


@contextmanager
def _open_with_av(source: Any, path: str) -> Iterator[tuple[Header, Blocks]]:
    import av  # slow to import, and seldom needed

    def blocks(frame: int) -> Iterator[tuple[int, np.ndarray]]:
        origin = track.start_time or 0
        seconds = frame / codec.rate - _WARM_UP_SECONDS
        if seconds > 0:
            container.seek(origin + int(seconds / tick), stream=track)
        to_float = av.AudioResampler(format="fltp")
        position = None
        for decoded in chain(container.decode(track), [None]):
            for piece in to_float.resample(decoded):
                if position is None:
                    position = round(((piece.pts or 0) - origin) * tick * codec.rate)
                yield position, piece.to_ndarray().T
                position += piece.samples

    # PyAV 18, the last for Python 3.11, fails on tags that are not UTF-8. 19 has no such option.
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}
    try:
        # The format is named so that a playlist called .m4a cannot make FFmpeg open other files.
        with av.open(source, "r", format="mp4", **lenient) as container:
            if not container.streams.audio:
                raise _undecodable(path, "it has no audio track")
            track = container.streams.audio[0]
            codec, packets = track.codec_context, track.index_entries
            if len(packets) and packets[-1].pos + packets[-1].size > container.size:
                raise damage.cut_short(path)
            tick = float(track.time_base or 1)
            frames = round((track.duration or 0) * tick * codec.rate)
            lossy = not codec.codec.lossless
            yield Header(codec.rate, codec.channels, frames, lossy), blocks
    except av.FFmpegError as error:
        raise _undecodable(path, str(error.strerror)) from error
