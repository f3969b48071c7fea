"""A fork server that imports the workers' libraries once, while the command imports its own.

Only the command line starts one: its workers keep the environment of that moment, which would
surprise a Python program that runs several jobs.
"""

import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker

_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Dask's default gives freed memory straight back, which makes temporaries several times slower.
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}
_SET_BY_DASK = ("PYTHONHASHSEED", "__DASK_PARENT_PID")
_PRELOADED = ["pdfproj_dist.cluster.worker_imports"]
start_method = "spawn"


def begin() -> None:
    global start_method
    if sys.platform != "linux":  # elsewhere system libraries do not survive a fork
        return
    from multiprocessing import forkserver

    multiprocessing.set_forkserver_preload(_PRELOADED)
    with worker_environment(), deaf_to_ctrl_c():
        forkserver.ensure_running()
    start_method = "forkserver"


@contextmanager
def worker_environment() -> Iterator[None]:
    """Dask's own setting for this yields to the user's variables, and stays in their process."""
    earlier = {name: os.environ.get(name) for name in (*_WORKER_ENVIRONMENT, *_SET_BY_DASK)}
    os.environ.update(_WORKER_ENVIRONMENT)
    try:
        yield
    finally:
        for name, value in earlier.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def deaf_to_ctrl_c() -> Iterator[None]:
    """What starts here passes the mask to its workers, which would each print a traceback."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # starting it later would lift the mask
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
