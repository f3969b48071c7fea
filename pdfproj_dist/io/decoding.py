"""Files as checked float32 samples of shape (frames, channels), full scale ±1."""

import math
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from pdfproj_dist.errors import InputError
from pdfproj_dist.io import checks
from pdfproj_dist.io.audio_file import AudioFile, Blocks, NotAudioError, cut_short
from pdfproj_dist.io.audio_file import CutShortError as CutShortError
from pdfproj_dist.io.audio_file import Header as Header
from pdfproj_dist.io.locations import is_url, open_binary
from pdfproj_dist.io.recorder_time import recorder_time
from pdfproj_dist.io.sndfile import open_decoder

END_SLACK_SECONDS = 0.5  # an annotation's last mark is often rounded up, or drawn past the end


def read_header(path: str) -> Header:
    """The header of a recording of any length."""
    with open_audio(path) as (header, _):
        return header


def is_audio(path: str) -> bool:
    """Whether a file's content is audio, even if damaged."""
    try:
        read_header(path)
    except InputError as error:
        return not isinstance(error, NotAudioError)
    return True


def seconds_in(path: str) -> float:
    """A recording's length; infinite if it cannot be read, which decoding will report."""
    try:
        header = read_header(path)
    except InputError:
        return math.inf
    return header.frames / header.sample_rate


def clip_span(path: str, header: Header, start: float | None, end: float | None) -> range:
    """The frames from `start` to `end` seconds, if they lie in the file and make a clip."""
    if header.cut_short:
        raise cut_short(path)
    rate, seconds = header.sample_rate, header.frames / header.sample_rate
    inside, beyond = seconds - (start or 0), (end or 0) - seconds
    if not (0 < inside <= seconds and beyond <= min(END_SLACK_SECONDS, max(inside, 0.05))):
        raise InputError(
            f"{_span_name(path, start, end)}: the file lasts only {seconds:.6g} s. "
            "Give `start` and `end` in seconds from its beginning."
        )
    first = round((start or 0) * rate)
    last = header.frames if end is None else min(round(end * rate), header.frames)
    checks.check_length(_span_name(path, start, end), rate, last - first, header.channels)
    return range(first, last)


def decode(
    path: str, start: float | None = None, end: float | None = None
) -> tuple[np.ndarray, int]:
    """The samples of a file, or of its span from `start` to `end` seconds, and their rate."""
    samples, header = decode_with_header(path, start, end)
    return samples, header.sample_rate


def decode_with_header(
    path: str, start: float | None = None, end: float | None = None
) -> tuple[np.ndarray, Header]:
    with open_audio(path) as (header, blocks):
        # Gathered block by block, so that a header's claim is never what gets allocated.
        pieces = list(_cut(blocks, clip_span(path, header, start, end)))
    name = _span_name(path, start, end)
    checks.check_not_empty(name, sum(map(len, pieces)))
    samples = np.ascontiguousarray(np.concatenate(pieces))
    checks.check_finite(name, samples)
    return samples, header


def stream(path: str, seconds: float, first: int = 0) -> Generator[np.ndarray]:
    """A recording of any length in consecutive blocks of `seconds`; the last may be shorter.

    It begins at the frame `first`. A file that is cut short gives all that it holds, and then
    raises CutShortError.
    """
    with open_audio(path) as (header, blocks):
        size = max(1, round(seconds * header.sample_rate))
        pending: list[np.ndarray] = []
        total, is_short = 0, header.cut_short
        try:
            for piece in _cut(blocks, range(first, header.frames)):
                checks.check_finite(path, piece)
                while len(piece):
                    head, piece = np.split(piece, [size - total % size])
                    pending.append(head)
                    total += len(head)
                    if total % size == 0:
                        yield np.concatenate(pending)
                        pending = []
        except CutShortError:
            is_short = True
        except NotAudioError:
            if not is_short:  # or else the decoder has only met the missing end
                raise
    if pending:
        yield np.concatenate(pending)
    if is_short:
        raise cut_short(path)
    checks.check_not_empty(path, first + total)


@contextmanager
def open_audio(path: str) -> Iterator[tuple[Header, Blocks]]:
    """Open a file for one pass. Its own faults are InputErrors, and any others RunErrors."""
    with open_binary(path) as file:
        audio = AudioFile(path, file, 0 if is_url(path) else os.fstat(file.fileno()).st_mtime_ns)
        try:
            time = recorder_time(audio)
            with open_decoder(audio) as (header, blocks):
                _check_header(path, header)
                yield replace(header, time=time) if time else header, blocks
        finally:
            audio.check()


def _check_header(path: str, header: Header) -> None:
    checks.check_format(path, header.sample_rate, header.channels)
    checks.check_not_empty(path, header.frames)


def _span_name(path: str, start: float | None, end: float | None) -> str:
    if start is None and end is None:
        return path
    return f"{path} from {start or 0:g} s to " + ("its end" if end is None else f"{end:g} s")


def _cut(blocks: Blocks, span: range) -> Iterator[np.ndarray]:
    for position, block in blocks(span.start):
        yield block[max(0, span.start - position) : max(0, span.stop - position)]
        if position + len(block) >= span.stop:
            return
