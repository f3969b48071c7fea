"""Decode any audio or video by its content, with FFmpeg through PyAV."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain, groupby
from typing import Any, NamedTuple

import av
import numpy as np

from pdfproj_dist.io.audio_file import WARM_UP_SECONDS, AudioFile, Blocks, Header, View, not_audio

# PyAV before 19 fails on tags that are not UTF-8, and 19 has no such option.
_LENIENT: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}
# Bare streams, in which tags, padding and the joins between files arrive as bad packets.
_STREAMS = ("mp3", "aac", "ogg")
_CACHED_FILES = 64  # many clips may be cut from one


class Packets(NamedTuple):
    """What an MP3 or Ogg file holds, found without decoding it."""

    seconds: float
    longest: float  # seconds in one packet
    last_page: float  # seconds
    cut_short: bool


class _Index(NamedTuple):
    """What decoding a whole file showed."""

    header: Header
    positions: list[int]  # of some frames, since time stamps are often rounded or guessed
    stamps: list[int]


def first_mp3_byte(audio: AudioFile) -> int | None:
    """Where the first frame begins, if the file is an MP3."""
    with _opened(audio, None) as (container, track):
        return next(container.demux(track)).pos if container.format.name == "mp3" else None


@lru_cache(_CACHED_FILES)
def count_packets(audio: AudioFile, kind: str) -> Packets:
    with _opened(audio, kind) as (container, track):
        tick = float(track.time_base)
        stated, bit_rate = (track.duration or 0) * tick, track.codec_context.bit_rate or 0
        first = page = None
        seconds = longest = last_page = 0.0
        for packet in container.demux(track):
            if duration := max(0, packet.duration or 0) * tick:
                first = packet.pos if first is None else first
                last_page = duration + (last_page if packet.pos == page else 0)
                page, seconds, longest = packet.pos, seconds + duration, max(longest, duration)
    # An MP3 that states no length is given the one that its size and bit rate imply.
    is_stated = stated * bit_rate / 8 > 1.01 * (audio.size - (first or 0))
    is_short = kind == "mp3" and is_stated and seconds < stated - longest
    return Packets(seconds, longest, last_page, is_short)


def open_with_ffmpeg(audio: AudioFile, kind: str | None = None) -> tuple[Header, Blocks]:
    """The file's first audio track, at the rate and channels with which it begins."""
    header, positions, stamps = _index(audio, kind)

    def blocks(frame: int) -> Iterator[tuple[int, np.ndarray]]:
        with _opened(audio, kind) as (container, track):
            if _states_times(container, track):
                position, frames = _seek_by_time(container, track, frame / header.sample_rate)
            elif (mark := bisect_right(positions, frame) - 1) > 1:
                position, frames = (
                    positions[mark],
                    _seek(container, track, *stamps[mark - 1 : mark + 1]),
                )
            else:
                position, frames = 0, _frames(container, track)
            if frames is not None:
                for block in _converted(frames):
                    yield position, block
                    position += len(block)
                return
        yield from blocks(0)

    return header, blocks


@contextmanager
def _opened(audio: AudioFile, kind: str | None) -> Iterator[tuple[Any, Any]]:
    source: Any = View(audio)
    options = {"protocol_whitelist": "none"}  # so that no playlist can open another file or a URL
    if kind == "wav":  # named only when its stated size is stale
        options["ignore_length"] = "1"
    try:
        with av.open(source, "r", kind, container_options=options, **_LENIENT) as container:
            if not container.streams.audio:
                raise not_audio(audio.path, "it has no audio track")
            if (track := container.streams.audio[0]).codec_context is None:
                raise not_audio(audio.path, "its codec is unknown")
            yield container, track
    except av.FFmpegError as error:
        raise not_audio(audio.path, str(error.strerror)) from error
    finally:
        audio.check()  # before anything is concluded, or cached, from a read that failed


def _states_times(container: Any, track: Any) -> bool:
    return "mp4" in container.format.name and bool(track.duration)


@lru_cache(_CACHED_FILES)
def _index(audio: AudioFile, kind: str | None) -> _Index:
    with _opened(audio, kind) as (container, track):
        codec, tick = track.codec_context, float(track.time_base)
        lossy = not codec.codec.lossless
        if _states_times(container, track):
            length, is_short = (
                round(track.duration * tick * codec.rate),
                _lacks_end(container, track),
            )
            return _Index(Header(codec.rate, codec.channels, length, lossy, is_short), [], [])
        marks: list[tuple[int, int]] = []
        formats: dict[tuple[int, int], int] = {}  # the frames at each rate and channel count
        total, last, end, can_seek = 0, -np.inf, 0.0, True
        for frame in _frames(container, track):
            form = (frame.sample_rate, frame.layout.nb_channels)
            formats[form] = formats.get(form, 0) + frame.samples
            if can_seek := can_seek and frame.pts is not None and frame.pts > last:
                if not marks or total - marks[-1][0] >= WARM_UP_SECONDS * frame.sample_rate:
                    marks.append((total, last := frame.pts))
                end = frame.pts * tick + frame.samples / frame.sample_rate
            total += frame.samples
        is_stated = container.format.name.startswith(("flac", "matroska", "caf", "asf", "avi"))
        stated = (container.duration or 0) / av.time_base if is_stated else 0
        is_short = can_seek and len(container.streams) == 1 and end < stated - WARM_UP_SECONDS
    (rate, channels), *others = formats or [(codec.rate, codec.channels)]
    length = round(sum(count * rate / own for (own, _), count in formats.items()))
    marks = marks if can_seek and not others else []
    header = Header(rate, channels, length, lossy, is_short)
    return _Index(header, [position for position, _ in marks], [stamp for _, stamp in marks])


def _lacks_end(container: Any, track: Any) -> bool:
    with suppress(av.FFmpegError):
        container.seek((track.start_time or 0) + track.duration, stream=track)
        return {packet.is_corrupt for packet in container.demux(track) if packet.size} != {False}
    return True


def _frames(container: Any, track: Any) -> Iterator[Any]:
    """Passes over a bad last packet, and in a bare stream over bad ones that are few."""
    error, good, bad = None, 0, 0
    is_stream = container.format.name in _STREAMS
    for packet in container.demux(track):
        if error and packet.size and not is_stream:
            raise error
        try:
            yield from packet.decode()
            good += 1
        except av.FFmpegError as raised:
            error, bad = raised, bad + 1
    if error and 4 * bad > good:
        raise error


def _seek_by_time(container: Any, track: Any, seconds: float) -> tuple[int, Iterator[Any] | None]:
    origin = track.start_time or 0
    if seconds > WARM_UP_SECONDS:
        container.seek(origin + int((seconds - WARM_UP_SECONDS) / track.time_base), stream=track)
    frames = _frames(container, track)
    if (first := next(frames, None)) is None:
        return 0, frames
    position = round(((first.pts or 0) - origin) * track.time_base * first.sample_rate)
    return position, chain([first], frames)


def _seek(container: Any, track: Any, warm_up: int, stamp: int) -> Iterator[Any] | None:
    """The frames from the one with this time stamp on, or None if seeking does not find it."""
    with suppress(av.FFmpegError):
        container.seek(warm_up, stream=track)
        for frame in (frames := _frames(container, track)):
            if frame.pts is None or frame.pts >= stamp:
                return chain([frame], frames) if frame.pts == stamp else None
    return None


def _converted(frames: Iterator[Any]) -> Iterator[np.ndarray]:
    """As float32 (frames, channels), at the first frame's rate and channels."""
    first = None
    for _, alike in groupby(frames, lambda f: (f.sample_rate, f.layout.name, f.format.name)):
        head = next(alike)
        first = first or head
        resampler = av.AudioResampler("flt", first.layout, first.sample_rate)
        for frame in chain([head], alike, [None]):
            for piece in resampler.resample(frame):
                yield piece.to_ndarray().reshape(piece.samples, -1)
