"""What the stores assume of Zarr and xarray."""

import numpy as np
import pytest
import xarray as xr

from pdfproj_dist import Branch
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import run
from pdfproj_dist.storage.features import FeatureStore
from pdfproj_dist.storage.schema import build_dataset, store_files, zarr_store

BRANCH, OTHER = Branch("mfcc", 384, 4), Branch("lfcc", 384, 4)
ROWS = np.arange(6.0)[:, None].repeat(BRANCH.dimension, axis=1) // 4  # the first chunk is all 0


def store_of(folder, *branches, key="key"):
    return FeatureStore(folder / run.FEATURES, branches, 6 * BRANCH.shift, 4 * BRANCH.shift, key)


def filled(folder, *branches):
    (store := store_of(folder, *branches)).prepare()
    for branch in branches:
        store.write_chunk(branch, 0, ROWS[:4])
        store.write_chunk(branch, 1, ROWS[4:])
    return store


@pytest.fixture
def local(tmp_path):
    return Folder(str(tmp_path))


def test_a_store_opens_with_just_what_was_last_sealed(folder):
    filled(folder, BRANCH, OTHER).seal(build_dataset({"start": [1, 2, 3, 4]}, {}))
    values = {"truth": ["", "nan", "0", "é "], "fold": [""] * 4, "n_samples": [0] * 4}
    (store := store_of(folder, BRANCH)).seal(build_dataset({**values, "start": [None] * 4}, {}))
    stored = xr.open_zarr(zarr_store(store.folder), chunks=None)
    assert {name: stored[name].values.tolist() for name in values} == values
    assert stored.start.isnull().all()  # Zarr writes no such chunk, so the earlier one must go
    np.testing.assert_array_equal(stored[BRANCH.name], ROWS)
    assert store_of(folder, BRANCH, OTHER).prepare() == {(BRANCH, 0), (BRANCH, 1)}


@pytest.mark.parametrize("file", [".zarray", ".zattrs"])
def test_a_half_created_array_is_made_again(file, local):
    (store := filled(local, BRANCH)).folder.remove([f"{BRANCH.name}/{file}"])
    assert store.prepare() == set()


def test_other_audio_keeps_no_chunk(local):
    filled(local, BRANCH)
    assert store_of(local, BRANCH, key="other").prepare() == set()


@pytest.mark.parametrize("content", [None, b"", b"cut"])
def test_a_lost_or_torn_chunk_closes_the_store_until_it_is_redone(content, local):
    (store := filled(local, BRANCH)).seal(build_dataset({"start": [1]}, {}))
    store.folder.remove([f"{BRANCH.name}/1.0"])
    if content is not None:
        store.folder.write(f"{BRANCH.name}/1.0", content)
    assert store.prepare() == {(BRANCH, 0)}
    assert not store.folder.exists(".zgroup")


def test_a_users_files_in_the_store_are_never_deleted(local):
    (store := filled(local, BRANCH)).folder.write("notes/mine.txt", b"mine")
    store.seal(build_dataset({"start": [1]}, {}))
    store.remove()
    assert store.folder.files() == {"notes/mine.txt"}


def test_a_streamed_variable_is_stored_whole_and_never_held_whole():
    values, asked = np.random.default_rng(0).random((5000, 1000)), []

    def read(clips):
        asked.append(len(values[clips]))
        return values[clips]

    dataset = build_dataset({"label": np.arange(1000), "n_samples": np.arange(5000)}, {})
    with store_files(dataset, streamed={"probability": read}) as files:
        np.testing.assert_array_equal(xr.open_zarr(files[".zgroup"].parent).probability, values)
    assert max(asked) < sum(asked) == 5000


def test_a_summary_can_name_a_file_that_is_not_utf_8(local):
    summary = {"notes": ["é and caf\udce9.wav"]}
    local.write(run.SUMMARY, run.summary_file(summary))
    assert run.read_summary(local) == summary
