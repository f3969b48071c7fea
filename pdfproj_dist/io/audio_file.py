"""What the two decoders share: an open file, its header, and its faults."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import IO

import numpy as np

from pdfproj_dist.errors import InputError

WARM_UP_SECONDS = 0.5  # a lossy frame depends on those before it


@dataclass(frozen=True)
class Header:
    """What is known of a file before it is decoded. A lossy one may turn out a little shorter."""

    sample_rate: int
    channels: int
    frames: int
    lossy: bool
    cut_short: bool = False
    time: datetime | None = None  # of the first sample, by the recorder


# Given a frame, yields (position, float32 (frames, channels)) from at or before it to the end.
Blocks = Callable[[int], Iterator[tuple[int, np.ndarray]]]


class NotAudioError(InputError):
    """No decoder finds audio in the file."""


class CutShortError(InputError):
    """The file is audio, but its end is missing."""


def not_audio(path: str, reason: str) -> NotAudioError:
    return NotAudioError(
        f"{path}: empty, damaged or not audio that can be decoded ({reason.rstrip('.')}). "
        "Save it again as WAV or FLAC, or leave it out."
    )


def cut_short(path: str) -> CutShortError:
    return CutShortError(
        f"{path}: cut short or damaged, as it holds less audio than it says. "
        "Copy it again, or save what is left as a new file."
    )


class AudioFile:
    """An open file that several decoders may read. Equal to any with the same path and version."""

    def __init__(self, path: str, file: IO[bytes], modified: int) -> None:
        self.path, self.file = path, file
        self.size = file.seek(0, os.SEEK_END)
        self.error: Exception | None = None
        self.last_read = 0  # an offset
        file.seek(0)
        # soundfile opens one file at a time, so a download in there would stall other threads.
        self.head = self.read_at(0, 512)
        self._version = (path, self.size, modified, self.head)

    def __hash__(self) -> int:
        return hash(self._version)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AudioFile) and self._version == other._version

    def read_at(self, offset: int, size: int) -> bytes:
        """Holds a read error for `check`, as in a C callback it would pass for the file's end."""
        if self.error is None and 0 <= offset < self.size:
            try:
                position = self.file.tell()  # libsndfile may share the descriptor
                self.last_read = self.file.seek(offset)
                content = self.file.read(size)
                self.file.seek(position)
                return content
            except Exception as error:
                self.error = error
        return b""

    def check(self) -> None:
        if self.error is not None:
            raise self.error


class View:
    """A file object with a position of its own, and no name from which to guess a format.

    It begins at the byte `start`, and claims to have `padding` more bytes than there are.
    """

    def __init__(self, audio: AudioFile, start: int = 0, padding: int = 0) -> None:
        self._audio, self._start, self._size = audio, start, audio.size - start + padding
        self._position = 0

    def read(self, size: int) -> bytes:
        content = self._audio.read_at(self._start + self._position, size)
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position
