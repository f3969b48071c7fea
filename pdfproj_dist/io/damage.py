"""Files that hold more or less than their headers say, which libsndfile passes over."""

import io
import os
import re
from typing import IO, Any

from pdfproj_dist.errors import InputError

# libsndfile shortens an overlong chunk to fit the file, and says so only in its log.
_SHORTENED_CHUNK = re.compile(
    r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE
)
_PLACEHOLDER_BYTES = 2_000_000_000  # programs that write to a pipe claim about 2 or 4 GB
_SLACK_BYTES = 64  # some programs count the header as data
_LONGEST_OGG_PAGE = 65_307
_LONGEST_MPEG_FRAME = 1_729
# The first two bytes of a frame, four times over at a frame's distance.
_MPEG_FRAMES = re.compile(
    rb"(\xff[\xe2-\xe7\xf2-\xf7\xfa-\xff])(?:.{22,%d}?\1){3}" % _LONGEST_MPEG_FRAME, re.DOTALL
)


class CutShortError(InputError):
    """The file is audio, but its end is missing."""


def cut_short(path: str) -> CutShortError:
    return CutShortError(
        f"{path}: cut short, as it holds less audio than it says. "
        "Copy it again, or save what is left as a new file."
    )


def check_end(path: str, file: IO[bytes], log: str) -> None:
    """Refuse a file that ends early, going by what libsndfile logged on opening it."""
    if ("Junk after the last page" in log and _ends_inside_ogg_page(file)) or any(
        int(held) + _SLACK_BYTES < int(claimed) < _PLACEHOLDER_BYTES
        for claimed, held in _SHORTENED_CHUNK.findall(log)
    ):
        raise cut_short(path)


def as_unclosed_wav(file: IO[bytes]) -> io.RawIOBase | None:
    """A WAV whose sizes were never filled in, marked so that libsndfile reads it to its end."""
    head = _read_at(file, 0, 8)
    if head[:4] == b"RIFF" and int.from_bytes(head[4:], "little") + 8 != _size(file):
        return _Spliced(b"RIFF\x08\0\0\0", file, len(head))
    return None


def from_first_mpeg_frame(file: IO[bytes]) -> io.RawIOBase | None:
    """An MP3 without the padding or part of a frame that hides it from libsndfile."""
    start = _first_mpeg_frame(file)
    return None if start is None else _Spliced(b"", file, start)


def states_mpeg_length(file: IO[bytes]) -> bool:
    """Otherwise libsndfile guesses the length from the first frame's bit rate."""
    return bool(re.search(b"Xing|Info", _read_at(file, _first_mpeg_frame(file) or 0, 44)))


def check_mpeg_read_whole(path: str, file: IO[bytes]) -> None:
    """For when libsndfile has stopped at the length that it gave."""
    # At a constant rate the guess may be out by a padding byte in each frame.
    if file.tell() + _LONGEST_MPEG_FRAME < 0.99 * _size(file) and not states_mpeg_length(file):
        raise InputError(
            f"{path}: has a variable bit rate and does not state its length, so its end cannot be "
            "decoded. Convert it to WAV or FLAC."
        )


def _first_mpeg_frame(file: IO[bytes]) -> int | None:
    start = 0
    while (tag := _read_at(file, start, 10)).startswith(b"ID3"):
        start += len(tag) + sum(byte << 7 * place for place, byte in enumerate(tag[:5:-1]))
    found = _MPEG_FRAMES.search(_read_at(file, start, 1 << 14))
    return start + found.start() if found else None


def _ends_inside_ogg_page(file: IO[bytes]) -> bool:
    """Rather than in a tag, which libsndfile also calls junk."""
    tail = _read_at(file, max(0, _size(file) - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE)
    page = tail[tail.rfind(b"OggS") :]
    header = 27 + sum(page[26:27])  # ends in a count of segments, and their sizes
    return len(page) < header + sum(page[27:header])


def _read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    """Leaves the position where libsndfile expects it."""
    position = file.tell()
    file.seek(offset)
    content = file.read(size)
    file.seek(position)
    return content


def _size(file: IO[bytes]) -> int:
    position = file.tell()
    size = file.seek(0, os.SEEK_END)
    file.seek(position)
    return size


class _Spliced(io.RawIOBase):
    """Reads as `head`, followed by a file from the byte `start` on."""

    def __init__(self, head: bytes, file: IO[bytes], start: int) -> None:
        self._head, self._file, self._shift = head, file, start - len(head)
        self._size = _size(file) - self._shift
        self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = self._head[self._position :][: len(buffer)]
        offset = self._position + len(content) + self._shift
        content += _read_at(self._file, offset, len(buffer) - len(content))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
