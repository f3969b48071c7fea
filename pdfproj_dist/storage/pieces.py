"""Pieces: the arrays that one step of a job makes, named for all that they depend on.

A piece exists only once it is whole, so its name alone says that the work is done and current.
"""

import json
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import IO, Protocol

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from pdfproj_dist.errors import RunError
from pdfproj_dist.io.folder import Folder

Arrays = dict[str, np.ndarray]
Runs = Sequence[tuple[int, int]]  # of rows: the first, and the one after the last

SUFFIX = ".piece"
_PAGE = 1 << 16  # bytes under one checksum


class LostPieceError(RunError):
    """A piece is missing or damaged, and must be made again."""


class Store(Protocol):
    def save(self, name: str, arrays: Mapping[str, np.ndarray]) -> None: ...

    def load(self, name: str, keys: Sequence[str], runs: Runs | None = None) -> Arrays:
        """The arrays of these keys, or of all; whole, or only some runs of their rows."""

    def names(self, prefix: str) -> Iterator[str]:
        """The pieces from earlier jobs whose names begin so."""


@dataclass(frozen=True)
class Piece:
    store: Store = field(compare=False, repr=False)
    name: str

    def load(self, *keys: str) -> Arrays:
        """These arrays, or all of them. The caller must not change them."""
        return self.store.load(self.name, keys)

    def rows(self, key: str, runs: Runs) -> np.ndarray:
        return self.store.load(self.name, [key], runs)[key]

    def __getitem__(self, key: str) -> np.ndarray:
        return self.load(key)[key]


class MemoryStore:
    def __init__(self) -> None:
        self._pieces: dict[str, Arrays] = {}

    def save(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        self._pieces[name] = dict(arrays)

    def load(self, name: str, keys: Sequence[str], runs: Runs | None = None) -> Arrays:
        arrays = {key: self._pieces[name][key] for key in keys or self._pieces[name]}
        if runs is None:
            return arrays
        return {key: join([array[a:b] for a, b in runs]) for key, array in arrays.items()}

    def names(self, prefix: str) -> Iterator[str]:
        return iter(())


@dataclass(frozen=True)
class FileStore:
    """Pieces as files, from which some rows can be read and checked without the rest.

    A file holds the length and checksum of a JSON index, the index, and the arrays' bytes. NumPy's
    own formats have no such reads, and their parser is not safe on several threads.
    """

    folder: Folder

    def save(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        index, contents, offset = {}, [], 0
        for key, array in arrays.items():
            content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            index[key] = array.dtype.str, array.shape, offset, _checksums(content)
            contents.append(content)
            offset += len(content)
        head = json.dumps(index).encode()
        lead = np.array([len(head), checksum(head)], "<u8").tobytes()
        self.folder.write(name + SUFFIX, b"".join([lead, head, *contents]))

    def load(self, name: str, keys: Sequence[str], runs: Runs | None = None) -> Arrays:
        try:
            with self.folder.open(name + SUFFIX) as file:
                length, expected = np.frombuffer(file.read(16), "<u8").tolist()
                if checksum(head := file.read(min(length, 1 << 26))) != expected:
                    raise ValueError("its index does not match its checksum")
                index = json.loads(head)
                return {key: _read(file, 16 + length, runs, *index[key]) for key in keys or index}
        except (ValueError, FileNotFoundError) as error:
            raise LostPieceError(
                f"{self.folder.location}/{name}{SUFFIX} is missing or damaged. "
                "Run the same command again to recompute it."
            ) from error

    def names(self, prefix: str) -> Iterator[str]:
        later = (
            self._listed[i] for i in range(bisect_left(self._listed, prefix), len(self._listed))
        )
        return takewhile(lambda name: name.startswith(prefix), later)

    @cached_property
    def _listed(self) -> list[str]:
        files = self.folder.names()
        return sorted(file.removesuffix(SUFFIX) for file in files if file.endswith(SUFFIX))


def join(parts: Sequence[np.ndarray]) -> np.ndarray:
    """`np.concatenate`, which copies even a single array."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _checksums(content: memoryview) -> list[int]:
    return [checksum(content[first : first + _PAGE]) for first in range(0, len(content), _PAGE)]


def _read(
    file: IO[bytes],
    base: int,
    runs: Runs | None,
    dtype: str,
    shape: list[int],
    offset: int,
    checksums: list[int],
) -> np.ndarray:
    row = np.dtype(dtype).itemsize * int(np.prod(shape[1:]))
    rows = shape[0] if shape else 1
    parts = []
    for first, last in [(0, rows)] if runs is None else runs:
        pages = slice(first * row // _PAGE, -(-last * row // _PAGE))
        begin = pages.start * _PAGE
        content = np.empty(min(pages.stop * _PAGE, rows * row) - begin, np.uint8)
        file.seek(base + offset + begin)
        found = file.readinto(content.data)  # type: ignore[attr-defined]
        if found != len(content) or _checksums(content.data) != checksums[pages]:
            raise ValueError("an array does not match its checksums")
        values = content[first * row - begin : last * row - begin].view(dtype)
        parts.append(values.reshape([last - first, *shape[1:]] if shape else ()))
    return join(parts)
