"""A Dask cluster of processes on this machine, on loopback only."""

import logging
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import dask
import psutil
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security

from pdfproj_dist.cluster import head_start, worker_setup
from pdfproj_dist.cluster.clusters import silence_dask, silence_loop
from pdfproj_dist.errors import InputError, RunError

_SETTINGS = {
    # The scheduler shares the workers' cores, and nobody reads these measurements.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.scheduler.active-memory-manager.start": False,
}


@contextmanager
def local_cluster(workers: int | None) -> Iterator[Client]:
    if workers is not None and workers < 1:  # Dask would start none, and wait for ever
        raise InputError(f"workers is {workers}. Give 1 or more, or None for one on each core.")
    with ExitStack() as stack:
        method = {"distributed.worker.multiprocessing-method": head_start.start_method}
        stack.enter_context(dask.config.set(_SETTINGS | method))
        stack.enter_context(head_start.worker_environment())
        stack.enter_context(silence_dask())
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        plain = Security(require_encryption=False)  # whatever is set for a remote cluster
        with _interrupts_postponed(), head_start.deaf_to_ctrl_c():
            cluster = stack.enter_context(_start(workers or CPU_COUNT, plain, scratch))
            stack.callback(_kill_workers, cluster)
            client = stack.enter_context(Client(cluster, security=plain, set_as_default=False))
            silence_loop(client)
        yield client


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
            preload=[worker_setup.__name__],
            memory_limit=None,
            silence_logs=logging.CRITICAL + 1,
        )
    except RuntimeError as error:
        raise RunError(
            f"The worker processes did not start ({error}). A script must call run_job under "
            '`if __name__ == "__main__":`.'
        ) from error


@contextmanager
def _interrupts_postponed() -> Iterator[None]:
    """Dask cannot close a cluster that is half started."""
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


def _kill_workers(cluster: LocalCluster) -> None:
    """A polite close waits for running tasks. Every write is atomic, so nothing is gained by it."""
    for nanny in list(cluster.workers.values()):
        nanny.close_gracefully()  # or it would start another
        with suppress(psutil.NoSuchProcess):
            if nanny.pid:
                psutil.Process(nanny.pid).kill()
