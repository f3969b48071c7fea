"""Preloaded by each worker of the local cluster."""

import gc
import multiprocessing

from distributed import Worker


def dask_setup(worker: Worker) -> None:
    gc.set_threshold(50_000)  # tasks import large libraries, and make few cycles
    # Workers start no processes, but libraries make locks for them. Under "spawn" those are
    # named, and a killed worker's are reported on the terminal as leaked.
    if "fork" in multiprocessing.get_all_start_methods():
        multiprocessing.set_start_method("fork", force=True)
