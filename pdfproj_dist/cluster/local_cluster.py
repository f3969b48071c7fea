"""A Dask cluster of processes on this machine, on loopback only.

Dask is imported late, so that `preload_workers` can run before any slow import.
"""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
lazy from multiprocessing import forkserver

lazy import dask
lazy import psutil
lazy from dask.system import CPU_COUNT
lazy from distributed import Client, LocalCluster, Security, Worker
lazy from threadpoolctl import threadpool_limits

from pdfproj_dist.errors import InputError, RunError
lazy from pdfproj_dist.cluster.clusters import silence_dask, silence_loop

_SETTINGS = {
    "distributed.worker.multiprocessing-method": "spawn",
    # The scheduler shares the workers' cores, and nobody reads these measurements.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.scheduler.active-memory-manager.start": False,
}
_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Dask's default gives freed memory straight back, which makes temporaries several times slower.
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}
_SET_AT_RESTART = "__DASK_PARENT_PID"
_SET_BY_DASK = ("PYTHONHASHSEED", _SET_AT_RESTART)
_STARTING = threading.Lock()  # or two threads would restore each other's settings


@contextmanager
def local_cluster(workers: int | None) -> Iterator[Client]:
    """Start single-threaded workers, by default one for each core, and yield their client."""
    if workers is not None and workers < 1:  # Dask would start none, and wait for ever
        raise InputError(f"workers is {workers}. Give 1 or more, or None for one on each core.")
    with ExitStack() as stack:
        if _SET_AT_RESTART not in os.environ:
            stack.callback(os.environ.pop, _SET_AT_RESTART, None)
        stack.enter_context(silence_dask())
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        plain = Security(require_encryption=False)  # whatever is set for a remote cluster
        with _interrupts_postponed(), _starting_workers(), dask.config.set(_SETTINGS):
            cluster = stack.enter_context(_start(workers or CPU_COUNT, plain, scratch))
            stack.callback(_kill_workers, cluster)
            for nanny in cluster.workers.values():
                nanny.pre_spawn_env.clear()  # a restart would set these in this process for good
            client = stack.enter_context(Client(cluster, security=plain, set_as_default=False))
            silence_loop(client)
        yield client


def preload_workers() -> None:
    """Start a fork server, which imports the workers' libraries while this process imports its own.

    For the command line only: workers keep the environment of this moment, which would surprise
    a Python program that runs several jobs.
    """
    if sys.platform != "linux":  # elsewhere system libraries do not survive a fork
        return
    multiprocessing.set_forkserver_preload(["pdfproj_dist.cluster.worker_imports"])
    with _starting_workers():
        forkserver.ensure_running()
    _SETTINGS["distributed.worker.multiprocessing-method"] = "forkserver"


def dask_setup(worker: Worker) -> None:
    """Set up a worker's process. Dask calls this, as the workers preload this module."""
    threadpool_limits(1)  # a restarted worker gets its variables only after NumPy has loaded
    gc.set_threshold(50_000)  # tasks import large libraries, and make few cycles
    # Workers start no processes, but libraries make locks for them. Under "spawn" those are
    # named, and a killed worker's are reported on the terminal as leaked.
    if "fork" in multiprocessing.get_all_start_methods():
        multiprocessing.set_start_method("fork", force=True)


def _start(workers: int, security: Security, scratch: str) -> LocalCluster:
    try:
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            security=security,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            local_directory=scratch,
            env=_WORKER_ENVIRONMENT,
            preload=[__name__],
            memory_limit=None,
            silence_logs=logging.CRITICAL + 1,
        )
    except RuntimeError as error:
        raise RunError(
            f"The worker processes did not start ({error}). A script must call run_job under "
            '`if __name__ == "__main__":`.'
        ) from error


def _kill_workers(cluster: LocalCluster) -> None:
    """Kill the workers. Closing would wait for their tasks, and every write is atomic anyway."""
    for nanny in list(cluster.workers.values()):
        nanny.close_gracefully()  # or it would start another
        with suppress(psutil.NoSuchProcess):
            if nanny.pid:
                psutil.Process(nanny.pid).kill()


@contextmanager
def _starting_workers() -> Iterator[None]:
    """Set what new processes inherit: the workers' variables, and a block on Ctrl-C.

    Without the block, each worker would print a traceback. On leaving, this undoes that and what
    Dask has changed meanwhile.
    """

    def restore(name: str, value: str | None) -> None:
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value

    with _STARTING, ExitStack() as stack:
        for name in (*_WORKER_ENVIRONMENT, *_SET_BY_DASK):
            stack.callback(restore, name, os.environ.get(name))
        for logger in map(logging.getLogger, ("distributed.scheduler", "distributed.nanny")):
            stack.callback(setattr, logger, "handlers", [*logger.handlers])  # each adds one
        os.environ.update(_WORKER_ENVIRONMENT)
        if hasattr(signal, "pthread_sigmask"):
            resource_tracker.ensure_running()  # starting it later would lift the mask
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


@contextmanager
def _interrupts_postponed() -> Iterator[None]:
    """Deliver Ctrl-C and SIGTERM only on leaving, as Dask cannot close a half-started cluster."""
    received: list[int] = []

    def deliver() -> None:
        if received:
            signal.raise_signal(received[0])

    with ExitStack() as stack:
        stack.callback(deliver)
        if threading.current_thread() is threading.main_thread():
            for each in (signal.SIGINT, signal.SIGTERM):
                earlier = signal.signal(each, lambda number, _: received.append(number))
                stack.callback(signal.signal, each, earlier)
        yield
