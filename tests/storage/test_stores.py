"""What the stores assume of Zarr and xarray."""

import numpy as np
import pytest
import xarray as xr
import zarr

from pdfproj_dist import Branch, RunError
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import features, run
from pdfproj_dist.storage.pieces import Piece
from pdfproj_dist.storage.schema import build_dataset, zarr_store

BRANCH = Branch("mfcc", 384, 4)
ROWS = np.arange(6.0)[:, None].repeat(BRANCH.dimension, axis=1) // 4  # the first chunk is all 0


def filled(folder, branch=BRANCH):
    array = features.FeatureArray(
        folder / run.FEATURES, branch, 6 * branch.shift, 4 * branch.shift, "key"
    )
    array.create()
    array.write_chunk(0, ROWS[:4])
    array.write_chunk(1, ROWS[4:])
    return array


def read(array):
    return array.read(np.array([0]), np.array([array.total_samples]))


@pytest.fixture
def local(tmp_path):
    return Folder(str(tmp_path))


def test_a_store_opens_with_just_what_was_last_sealed(folder):
    array, dropped = filled(folder), filled(folder, Branch("lfcc", 384, 4))
    features.seal(array.store, [array, dropped], build_dataset({"start": [1, 2, 3, 4]}, {}))
    values = {"truth": ["", "nan", "0", "é "], "fold": [""] * 4, "n_samples": [0] * 4}
    features.seal(array.store, [array], build_dataset({**values, "start": [None] * 4}, {}))
    stored = xr.open_zarr(zarr_store(array.store), chunks=None)
    assert {name: stored[name].values.tolist() for name in values} == values
    assert stored.start.isnull().all()  # Zarr writes no such chunk, so the earlier one must go
    np.testing.assert_array_equal(stored[array.name], ROWS)
    assert (array.is_current(), dropped.is_current()) == (True, False)
    assert {array.chunk_file(0), array.chunk_file(1)} < array.store.files()


@pytest.mark.parametrize("file", [".zarray", ".zattrs"])
def test_a_half_created_array_is_not_current(file, local):
    array = filled(local)
    array.store.remove([f"{array.name}/{file}"])
    assert not array.is_current()


@pytest.mark.parametrize("content", [None, b"cut", b"four"])
def test_a_lost_or_cut_chunk_is_reported_and_left_to_redo(content, local):
    array = filled(local)
    others = array.store.files() - {array.chunk_file(1)}
    array.store.remove([array.chunk_file(1)])
    if content:
        array.store.write(array.chunk_file(1), content)
    with pytest.raises(RunError, match="Run the same command again"):
        read(array)
    assert array.store.files() == others


def test_a_run_first_removes_what_a_power_cut_or_a_kill_tore(local):
    with run.claimed(local):
        array = filled(local)
        Piece(local / run.WORK, "whole").save({"values": ROWS})
    whole = local.files()
    local.write(f"{run.WORK}/empty.npz", b"")
    array.store.write(array.chunk_file(2), b"")
    array.store.write(f"{array.name}/0.abc.partial", b"half")
    array.store.write(".staged-abc/.zmetadata", b"{}")
    with run.claimed(local):
        assert local.files() == whole


@pytest.mark.slow
def test_an_earlier_listing_hides_no_chunk(s3_folder):
    array = filled(s3_folder)
    chunk = array.store.read(array.chunk_file(1))
    array.store.remove([array.chunk_file(1)])
    assert zarr.open_array(zarr_store(array.store / array.name), mode="r").nchunks_initialized == 1
    array.store.write(array.chunk_file(1), chunk)  # as another machine would
    np.testing.assert_array_equal(read(array), ROWS)


def test_a_summary_can_name_a_file_that_is_not_utf_8(local):
    summary = {"notes": ["é and caf\udce9.wav"]}
    local.write(run.SUMMARY, run.summary_file(summary))
    assert run.read_summary(local) == summary
