"""features.zarr: for each branch, one array of all clips' segments, end to end.

Tasks fill the arrays a whole chunk at a time. The group's own metadata is written last, so the
store does not open until it is complete.
"""

import json
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
lazy import xarray as xr

from pdfproj_dist.io.folder import PARTIAL, Folder
from pdfproj_dist.projection.branch import Branch
from pdfproj_dist.storage import replacing
from pdfproj_dist.storage.schema import VARIABLES, create_array, store_files, zarr_store

_SEALS = (".zgroup", ".zmetadata")
_VALUES = np.dtype("<f4")


@dataclass(frozen=True)
class FeatureStore:
    folder: Folder
    branches: Sequence[Branch]
    total_samples: int
    chunk_samples: int  # every branch's shift divides it
    key: str  # of the audio and its conditioning

    @property
    def chunks(self) -> range:
        return range(-(-self.total_samples // self.chunk_samples))

    def prepare(self) -> set[tuple[Branch, int]]:
        """Ready the arrays for writing, and return the chunks that they already hold whole."""
        sizes = self.folder.sizes()
        stale = [branch for branch in self.branches if self._key_of(branch.name) != self.key]
        whole = {
            (branch, chunk)
            for branch in set(self.branches).difference(stale)
            for chunk in self.chunks
            if sizes.get(f"{branch.name}/{chunk}.0")
            == _VALUES.itemsize * np.prod(self._chunk_shape(branch))
        }
        if len(whole) < len(self.branches) * len(self.chunks):
            self.folder.remove([*reversed(_SEALS), *(f for f in sizes if f.endswith(PARTIAL))])
        for branch in stale:
            self.folder.remove([f"{branch.name}/.zattrs", branch.name])
            create_array(
                zarr_store(self.folder / branch.name),
                (f"segment_{branch.segment}", f"feature_{branch.name}"),
                {"key": self.key},
                shape=(self.total_samples // branch.shift, branch.dimension),
                chunks=self._chunk_shape(branch),
                dtype=_VALUES,
                compressors=None,  # it saves little here, for three times the time
            )
        return whole

    def write_chunk(self, branch: Branch, chunk: int, features: np.ndarray) -> None:
        """Store a chunk as Zarr would: with no compressor, it is just its values."""
        if spare := self._chunk_shape(branch)[0] - len(features):
            features = np.pad(features, ((0, spare), (0, 0)), constant_values=np.nan)
        values = np.ascontiguousarray(features, _VALUES)
        self.folder.write(f"{branch.name}/{chunk}.0", values.data.cast("B"))

    def seal(self, per_clip: xr.Dataset) -> None:
        """Add the variables that describe clips and branches, and make the store open."""
        metadata = [f"{b.name}/{file}" for b in self.branches for file in (".zarray", ".zattrs")]
        with store_files(per_clip, {name: self.folder.read(name) for name in metadata}) as files:
            new = {name: content for name, content in files.items() if name not in metadata}
            replacing.replace(self.folder, new, _SEALS)
        self._remove_all_but({name.partition("/")[0] for name in files})

    def remove(self) -> None:
        """Delete the store, but not any file that a user has put in it."""
        self.folder.remove([*reversed(_SEALS), ".zattrs"])
        self._remove_all_but(())
        if self.folder.is_local:
            with suppress(OSError):
                os.rmdir(self.folder.path())

    def _chunk_shape(self, branch: Branch) -> tuple[int, int]:
        return self.chunk_samples // branch.shift, branch.dimension

    def _key_of(self, name: str) -> str | None:
        """The key of a branch's array, or None for anything else."""
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError):
            self.folder.read(f"{name}/.zarray")
            return json.loads(self.folder.read(f"{name}/.zattrs"))["key"]
        return None

    def _remove_all_but(self, kept: Collection[str]) -> None:
        others = set(self.folder.names()).difference(kept)
        self.folder.remove({name for name in others if name in VARIABLES or self._key_of(name)})
