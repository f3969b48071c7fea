import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage.pieces import Piece


def test_a_workers_threads_can_load_pieces_at_once(tmp_path):
    piece = Piece(Folder(str(tmp_path)), "piece")
    piece.save({"values": np.arange(3)})

    def load(depth):  # the parser fails where threads differ in the depth of their stacks
        return load(depth - 1) if depth else piece["values"].tolist()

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
