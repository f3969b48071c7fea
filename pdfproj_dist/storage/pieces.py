"""Pieces: a task's arrays in one file, named for all that made them.

A piece exists only once it is whole, so its name alone says that the work is done and current.
"""

import io
import threading
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pdfproj_dist.errors import RunError
from pdfproj_dist.io.folder import Folder

# NumPy parses each header with `ast`, which early releases of Python 3.11 fail at on two threads.
_PARSING = threading.Lock()


@dataclass(frozen=True)
class Piece:
    folder: Folder
    name: str

    @property
    def file(self) -> str:
        return f"{self.name}.npz"

    def save(self, arrays: Mapping[str, np.ndarray]) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        self.folder.write(self.file, buffer.getbuffer())

    def load(self, *names: str) -> dict[str, np.ndarray]:
        """These arrays, or all of them."""
        try:
            with (
                self.folder.open(self.file) as file,
                np.load(file, allow_pickle=False) as arrays,
                _PARSING,
            ):
                return {name: arrays[name] for name in names or arrays}
        except (zipfile.BadZipFile, EOFError, ValueError, FileNotFoundError) as error:
            self.folder.remove([self.file])
            raise RunError(
                f"{self.folder.location}/{self.file} is missing or damaged. "
                "Run the same command again to recompute it."
            ) from error

    def __getitem__(self, name: str) -> np.ndarray:
        return self.load(name)[name]


@dataclass(frozen=True)
class Series:
    """Pieces whose arrays have one row for each clip, covering consecutive clips."""

    pieces: tuple[Piece, ...]
    edges: np.ndarray  # the first clip of each piece, and the end of the last

    def covering(self, clips: np.ndarray) -> list[tuple[Piece, np.ndarray]]:
        """The pieces that hold these ascending clips, with the clips' rows in each."""
        holders = np.searchsorted(self.edges, clips, side="right") - 1
        used, firsts = np.unique(holders, return_index=True)
        rows = np.split(clips - self.edges[holders], firsts[1:])
        return [(self.pieces[index], some) for index, some in zip(used, rows, strict=False)]

    def select(self, clips: np.ndarray, name: str) -> "Rows":
        return Rows(tuple(self.covering(clips)), name)


@dataclass(frozen=True)
class Rows:
    """Some clips' rows of one array of a series."""

    sources: tuple[tuple[Piece, np.ndarray], ...]
    name: str

    def load(self) -> np.ndarray:
        return np.concatenate([piece[self.name][rows] for piece, rows in self.sources])
