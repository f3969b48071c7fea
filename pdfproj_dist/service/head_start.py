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

WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Dask's default gives freed memory straight back, which makes temporaries several times slower.
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}
_PRELOADED = ["pdfproj_dist.service.worker_imports"]
start_method = "spawn"


def begin() -> None:
    global start_method
    if sys.platform != "linux":  # elsewhere system libraries do not survive a fork
        return
    from multiprocessing import forkserver

    multiprocessing.set_forkserver_preload(_PRELOADED)
    earlier = dict(os.environ)
    os.environ.update(WORKER_ENVIRONMENT)
    with deaf_to_ctrl_c():
        forkserver.ensure_running()
    os.environ.clear()
    os.environ.update(earlier)
    start_method = "forkserver"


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
