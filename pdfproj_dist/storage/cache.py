"""The cache of pieces that the runs in one folder share, and what keeps it within its bound.

Each job records the pieces that it uses, and those of the jobs least recently run go first. A job
that loses a piece all the same makes it again, so no lock is needed.
"""

import os
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.io import locations
from pdfproj_dist.io.folder import PARTIAL, Folder
from pdfproj_dist.storage.pieces import SUFFIX, FileStore, LostPieceError
from pdfproj_dist.storage.status import job_status

CACHE = ".pdfproj-cache"
BOUND_VARIABLE, _DEFAULT_GIGABYTES = "PDFPROJ_CACHE_GB", 10
_USE = "use-"
_OWN_FILE = re.compile(rf"[a-z_]+-[0-9a-f]{{24,36}}{re.escape(SUFFIX)}(\.\w+{re.escape(PARTIAL)})?")


class _Use(NamedTuple):
    is_running: bool
    time: float
    pieces: list[str]


def bound() -> int:
    """The most bytes that a cache keeps, beyond those of running jobs."""
    given = os.environ.get(BOUND_VARIABLE) or str(_DEFAULT_GIGABYTES)
    with suppress(ValueError, OverflowError):
        if (size := int(float(given) * 1e9)) >= 0:
            return size
    raise InputError(f"{BOUND_VARIABLE} is {given!r}. Give a number of gigabytes, such as 20.")


@dataclass(frozen=True)
class Cache(FileStore):
    @classmethod
    def choices_for(cls, run: Folder) -> list[Cache]:
        """The cache beside a run's folder, and the one inside it for when that cannot be used."""
        parent = locations.parent(run.location.rstrip("/"))
        homes = [run] if parent.endswith("://") or not parent else [Folder(parent), run]
        return [cls(home / CACHE) for home in homes]

    def sizes(self) -> dict[str, int]:
        """The bytes in each file that pdfproj wrote here."""
        return {file: n for file, n in self.folder.sizes().items() if _OWN_FILE.fullmatch(file)}

    def stored(self) -> set[str]:
        """The pieces that are here now."""
        return {file.removesuffix(SUFFIX) for file in self.folder.names()}

    def record_use(self, name: str, run: Folder, ticket: str, pieces: Sequence[str]) -> None:
        """Note a job's pieces, the most valuable first, under a name that its reruns share."""
        arrays = {"run": run.location, "ticket": ticket, "time": time.time()}
        self.save(
            _USE + name,
            {k: np.array(v) for k, v in arrays.items()} | {"pieces": np.array(pieces, "S")},
        )

    def trim(self, size: int, ended: str = "", unwanted: Collection[str] = ()) -> None:
        """Remove the `unwanted` pieces, and as many more as bring the cache down to `size` bytes.

        A running job's pieces stay, unless its ticket is `ended`.
        """
        sizes = self.sizes()
        if sum(sizes.values()) <= size and not unwanted:
            return
        uses, kept, total = sorted(self._uses(sizes, ended), reverse=True), set(), 0
        for use in uses:
            for name in use.pieces:
                if (file := name + SUFFIX) in sizes and file not in kept:
                    total += sizes[file] * (use.is_running or name not in unwanted)
                    if use.is_running or (total <= size and name not in unwanted):
                        kept.add(file)
        if any(use.is_running for use in uses):
            kept |= {file for file in sizes if file.endswith(PARTIAL)}
        self.folder.remove(sizes.keys() - kept)

    def discard_damaged(self, names: Sequence[str]) -> None:
        for name in names:
            try:
                self.load(name, ())
            except LostPieceError:
                self.folder.remove([name + SUFFIX])

    def _uses(self, files: Collection[str], ended: str) -> Iterator[_Use]:
        for name in (file.removesuffix(SUFFIX) for file in files if file.startswith(_USE)):
            with suppress(LostPieceError):
                use = self.load(name, ())
                is_running = use["ticket"] != ended and _is_running(
                    str(use["run"]), str(use["ticket"])
                )
                yield _Use(
                    bool(is_running),
                    float(use["time"]),
                    [name, *use["pieces"].astype(str).tolist()],
                )


def _is_running(run: str, ticket: str) -> bool:
    try:
        status = job_status(run)
    except InputError, RunError:  # moved or deleted
        return False
    return status.state == "running" and status.ticket == ticket
