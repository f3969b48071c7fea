import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage.pieces import FileStore, LostPieceError, Piece
from pdfproj_dist.workflow.blocks import Selection, lay_out

ARRAYS = {
    "large": np.random.default_rng(0).random((700, 61)),
    "text": np.array(["é", "three"]),
    "scalar": np.array(1.5),
    "empty": np.empty((0, 3), np.float16),
    "transposed": np.arange(6).reshape(2, 3).T,
}


def test_arrays_come_back_whole_or_by_rows(folder):
    FileStore(folder).save("piece", ARRAYS)
    piece = Piece(FileStore(folder), "piece")
    for key, array in piece.load().items():
        np.testing.assert_array_equal(array, ARRAYS[key], strict=True)
    rows = piece.rows("large", [(3, 3), (130, 140), (690, 700)])
    np.testing.assert_array_equal(rows, ARRAYS["large"][np.r_[130:140, 690:700]])


@pytest.mark.parametrize("place", [0, 9, 30, 70_000, -1])
@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_damage_is_found_and_the_file_is_left_alone(place, damage, tmp_path):
    (store := FileStore(Folder(str(tmp_path)))).save("piece", ARRAYS)
    content = bytearray((file := tmp_path / "piece.piece").read_bytes())
    content[place] ^= 1
    file.write_bytes(content[:place] if damage == "cut" else content)
    with pytest.raises(LostPieceError):
        Piece(store, "piece").load()
    assert file.exists()


def test_a_workers_threads_can_load_pieces_at_once(tmp_path):
    (store := FileStore(Folder(str(tmp_path)))).save("piece", {"values": np.arange(3)})

    def load(depth):  # NumPy's parser fails where threads differ in the depth of their stacks
        return load(depth - 1) if depth else Piece(store, "piece")["values"].tolist()

    def let_another_thread_run(*_):
        time.sleep(1e-5)

    threshold = gc.get_threshold()
    gc.set_threshold(5, 10**6, 10**6)
    gc.callbacks.append(let_another_thread_run)
    try:
        with ThreadPoolExecutor(4) as pool:
            loaded = list(pool.map(load, range(100)))
    finally:
        gc.callbacks.remove(let_another_thread_run)
        gc.set_threshold(*threshold)
    assert loaded == [[0, 1, 2]] * 100


@given(st.lists(st.integers(0, 59), min_size=1, unique=True), st.integers(0, 99))
def test_any_clips_rows_are_read_from_their_blocks(clips, seed):
    random, store = np.random.default_rng(seed), FileStore(Folder("memory://blocks"))
    counts = random.integers(0, 4, 60)
    edges, owner = np.union1d([0, 60], random.integers(0, 60, 4)), np.arange(60).repeat(counts)
    series = [Piece(store, str(first)) for first in edges[:-1]]
    for piece, first, last in zip(series, edges, edges[1:], strict=False):
        store.save(piece.name, {"owner": owner[(owner >= first) & (owner < last)]})
    rows = Selection(edges, np.array(clips)).of(series, "owner", np.append(0, counts.cumsum()))
    assert rows.load().tolist() == np.repeat(clips, counts[clips]).tolist()


def test_blocks_whose_clips_are_all_still_there_are_kept():
    def blocks(keys, *earlier):
        order, edges = lay_out(keys, np.ones(len(keys)), earlier)
        assert sorted(order) == list(range(len(keys)))
        return keys[order], edges

    def contents(layout):
        return {tuple(block) for block in np.split(layout[0], layout[1][1:-1])}

    first = blocks(np.arange(80) // 2 * 10)  # each twice
    second = blocks(np.sort(np.append(first[0][1:], [15, 255])), first)
    assert len(contents(first) - contents(second)) == 1
    assert contents(blocks(np.sort(second[0]), first, second)) == contents(second)
