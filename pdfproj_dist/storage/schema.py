"""Every variable of the two Zarr stores, declared once."""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
lazy import xarray as xr
lazy import zarr
lazy from zarr.abc.store import Store
lazy from zarr.storage import FsspecStore, LocalStore

from pdfproj_dist.io.folder import SYSTEM_OPTIONS, Folder

STORE_FORMAT = 1
# The one Zarr format that xarray opens with no options and no warning.
ZARR_FORMAT: Final = 2
_CHUNK_VALUES, _CHUNKS_AT_ONCE = 1 << 18, 16


class Variable(NamedTuple):
    dims: tuple[str, ...]
    dtype: type
    meaning: str
    is_coordinate: bool = False


VARIABLES = {
    "log_likelihood": Variable(
        ("clip", "label", "branch"), np.float64, "held-out log J + log p(Z|H), in nats"
    ),
    "log_j": Variable(("clip", "branch"), np.float64, "the J-function's log, in nats"),
    "predicted": Variable(("clip",), str, "the headline classifier's held-out label"),
    "predicted_by": Variable(("clip", "classifier"), str, "each compared classifier's label"),
    "probability": Variable(("clip", "label"), np.float64, "its calibrated probabilities"),
    "familiarity": Variable(("clip",), np.float64, "in a one-class job, how typical the clip is"),
    "unknown": Variable(("clip",), bool, "in a one-class job, whether it is rejected"),
    "n_segments": Variable(("clip", "branch"), np.int64, "the clip's rows of a branch's features"),
    "label": Variable(("label",), str, "the label whose model scores the clip", True),
    "path": Variable(("clip",), str, "the audio file", True),
    "start": Variable(("clip",), np.float64, "seconds into the file; NaN for its start", True),
    "end": Variable(("clip",), np.float64, "seconds into the file; NaN for its end", True),
    "truth": Variable(("clip",), str, "the label that the source gives", True),
    "group": Variable(("clip",), str, "the source's group; empty if it gives none", True),
    "fold": Variable(("clip",), str, "the fold in which the clip is held out", True),
    "n_samples": Variable(("clip",), np.int64, "N of eq. 6: samples after padding", True),
    "copy": Variable(("clip",), np.int64, "0, or which training copy of the clip this is", True),
    "classifier": Variable(("classifier",), str, "a name in the summary's comparisons", True),
    "branch": Variable(("branch",), str, "kind_segment_size, and any form but plain", True),
    "kind": Variable(("branch",), str, "the kind of feature", True),
    "segment": Variable(("branch",), np.int64, "K: samples in a segment", True),
    "size": Variable(("branch",), np.int64, "bands, or the AR order", True),
    "form": Variable(("branch",), str, "the HMM's form", True),
}


def build_dataset(values: Mapping[str, Any], attributes: Mapping[str, Any]) -> xr.Dataset:
    def described(name: str) -> tuple:
        variable = VARIABLES[name]
        array: np.ndarray = np.asarray(values[name], variable.dtype)
        return variable.dims, array, {"long_name": variable.meaning}

    dataset = xr.Dataset(
        {name: described(name) for name in values},
        attrs={"pdfproj_format": STORE_FORMAT, **attributes},
    )
    return dataset.set_coords([name for name in values if VARIABLES[name].is_coordinate])


def zarr_store(folder: Folder) -> Store:
    """Given a string, Zarr reads `?`, `#` and `::` as parts of a URL, and remembers listings."""
    if folder.is_local:
        return LocalStore(folder.path())
    return FsspecStore.from_url(folder.location, SYSTEM_OPTIONS)


def create_array(
    store: Store | Path, dims: tuple[str, ...], attributes: Mapping[str, Any], **layout: Any
) -> zarr.Array:
    """An empty array of floats that xarray can open. What is never written reads as NaN."""
    described = {"_ARRAY_DIMENSIONS": list(dims), **attributes}
    return zarr.create_array(
        store, fill_value=np.nan, zarr_format=ZARR_FORMAT, attributes=described, **layout
    )


@contextmanager
def store_files(
    dataset: xr.Dataset,
    beside: Mapping[str, bytes] | None = None,
    streamed: Mapping[str, Callable[[slice], np.ndarray]] | None = None,
) -> Iterator[dict[str, Path]]:
    """A Zarr store's files by name, in a temporary folder.

    `beside` is the metadata of arrays that are written separately. `streamed` variables are too
    large to hold, and each has a function that gives some clips' values.
    """

    def chunks(shape: tuple[int, ...]) -> tuple[int, ...]:
        return max(1, min(_CHUNK_VALUES // math.prod(shape[1:]), shape[0])), *shape[1:]

    encoding = {name: {"chunks": chunks(array.shape)} for name, array in dataset.data_vars.items()}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        dataset.to_zarr(root, zarr_format=ZARR_FORMAT, consolidated=False, encoding=encoding)
        for name, read in (streamed or {}).items():
            dims, dtype, meaning, _ = VARIABLES[name]
            shape = tuple(dataset.sizes[dim] for dim in dims)
            layout = {"shape": shape, "chunks": chunks(shape), "dtype": dtype}
            array = create_array(root / name, dims, {"long_name": meaning}, **layout)
            for first in range(0, shape[0], step := _CHUNKS_AT_ONCE * array.chunks[0]):
                array[first : first + step] = read(slice(first, first + step))
        for name, content in (beside or {}).items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_bytes(content)
        zarr.consolidate_metadata(root, zarr_format=ZARR_FORMAT)
        yield {
            path.relative_to(root).as_posix(): path for path in root.rglob("*") if path.is_file()
        }
