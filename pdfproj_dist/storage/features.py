"""features.zarr: for each branch, one array of all clips' segments, end to end.

Tasks fill the arrays a whole chunk at a time. The group's own metadata is written last, so the
store does not open until it is complete.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import zarr

from pdfproj_dist.errors import RunError
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.projection.branch import Branch
from pdfproj_dist.storage import replacing
from pdfproj_dist.storage.schema import ZARR_FORMAT, store_files, zarr_store

if TYPE_CHECKING:
    import xarray as xr

_SEALS = (".zgroup", ".zmetadata")


@dataclass(frozen=True)
class FeatureArray:
    store: Folder = field(compare=False)
    branch: Branch
    total_samples: int
    chunk_samples: int
    key: str  # of the audio and its conditioning

    @property
    def name(self) -> str:
        return self.branch.name

    def chunk_file(self, chunk: int) -> str:
        return f"{self.name}/{chunk}.0"

    def is_current(self) -> bool:
        try:
            self._open("r")
        except (FileNotFoundError, ValueError, RunError):
            return False
        return True

    def create(self) -> None:
        branch = self.branch
        self.store.remove([f"{self.name}/.zattrs", self.name])
        zarr.create_array(
            zarr_store(self.store / self.name),
            shape=(self.total_samples // branch.shift, branch.dimension),
            chunks=(self.chunk_samples // branch.shift, branch.dimension),
            dtype=np.float32,
            fill_value=np.nan,
            compressors=None,  # it saves little here, for three times the time
            zarr_format=ZARR_FORMAT,
            attributes={
                "_ARRAY_DIMENSIONS": [f"segment_{branch.segment}", f"feature_{self.name}"],
                "key": self.key,
            },
        )

    def write_chunk(self, chunk: int, features: np.ndarray) -> None:
        first = chunk * self.chunk_samples // self.branch.shift
        self._open("r+")[first : first + len(features)] = features

    def read(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The features of ascending clips, given where each starts and its length in samples."""
        array, ends = self._open("r"), starts + lengths
        breaks = np.flatnonzero(starts[1:] != ends[:-1])
        firsts, lasts = starts[np.append(0, breaks + 1)], ends[np.append(breaks, -1)]
        shift = self.branch.shift
        try:
            runs = [
                np.asarray(array[a // shift : b // shift])
                for a, b in zip(firsts, lasts, strict=True)
            ]
        except ValueError as error:  # Zarr's word for a chunk of the wrong size
            self._remove_short_chunks(array)
            raise self._lost_chunk() from error
        features = runs[0] if len(runs) == 1 else np.concatenate(runs)
        if np.isnan(features[:, 0]).any():
            raise self._lost_chunk()
        return features

    def _remove_short_chunks(self, array: zarr.Array) -> None:
        folder, whole = self.store / self.name, np.prod(array.chunks) * array.dtype.itemsize
        sizes = folder.sizes().items()
        folder.remove({name for name, size in sizes if name.endswith(".0") and size != whole})

    def _lost_chunk(self) -> RunError:
        return RunError(
            f"{self.store.location}: a chunk of {self.name} is missing or damaged. "
            "Run the same command again to recompute it."
        )

    def _open(self, mode: str) -> zarr.Array:
        store = zarr_store(self.store / self.name)
        array = zarr.open_array(store, mode=mode, zarr_format=ZARR_FORMAT)
        if array.attrs.get("key") != self.key:  # a task that outlived its run
            raise RunError(f"{self.store.location}: another job has taken over this folder.")
        return array


def unseal(store: Folder) -> None:
    store.remove(reversed(_SEALS))


def seal(store: Folder, arrays: Sequence[FeatureArray], per_clip: "xr.Dataset") -> None:
    """Add the variables that describe clips and branches, and make the store open."""
    metadata = [f"{array.name}/{file}" for array in arrays for file in (".zarray", ".zattrs")]
    with store_files(per_clip, {name: store.read(name) for name in metadata}) as files:
        new = {name: content for name, content in files.items() if name not in metadata}
        replacing.replace(store, new, _SEALS)
    store.remove(set(store.names()) - {name.partition("/")[0] for name in files})
