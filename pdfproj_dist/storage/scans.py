"""A scan's folder: the work that is finished, and the results that are made of it."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import run

_SUFFIX = ".json.gz"


def digest_of(value: Any) -> str:
    """A hash of plain data. Unlike a job's pieces, a scan's outlast an upgrade of the code."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Work:
    """What one model has found for one task, in pieces that each hold one Dask task's results.

    A piece is a line of its parts' keys, and a line of their results. A key covers the file's
    path and version and the part's span, so nothing stale can be found.
    """

    folder: Folder

    @classmethod
    def of(cls, scan: Folder, task: str, model_digest: str) -> Work:
        return cls(scan / run.WORK / f"{task}-{model_digest[:24]}")

    @property
    def model(self) -> Folder:
        """A copy, so that workers need not see the original, and it may be replaced meanwhile."""
        return self.folder / run.MODEL

    @staticmethod
    def name_of(keys: Sequence[str]) -> str:
        return digest_of(keys) + _SUFFIX

    def save(self, results: Mapping[str, Any], finished: Iterable[str]) -> None:
        """Store results by their keys. Only the `finished` ones are spared another try."""
        lines = f"{json.dumps(list(finished))}\n{json.dumps(results)}"
        self.folder.write(self.name_of(list(results)), gzip.compress(lines.encode(), 1))

    def load(self, name: str) -> dict[str, Any]:
        return json.loads(self._lines(name)[1])

    def finished(self) -> Iterator[tuple[str, list[str]]]:
        """Each piece's name and finished keys. One that is damaged has none."""
        for name in sorted(self.folder.names()):
            try:
                yield name, json.loads(self._lines(name)[0]) if name.endswith(_SUFFIX) else []
            except gzip.BadGzipFile, zlib.error, EOFError, ValueError:
                yield name, []

    def _lines(self, name: str) -> list[bytes]:
        return gzip.decompress(self.folder.read(name)).split(b"\n")

    def remove_others(self, scan: Folder) -> None:
        """Remove the work of the models that scanned here before."""
        works = scan / run.WORK
        others = (name for name in works.names() if works / name != self.folder)
        works.remove(name for name in others if name.startswith(("detect-", "predict-")))
