"""Keeping a run's status current, from its start to however it ends."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pdfproj_dist.cluster.failures import RESUME, JobCancelledError, explain
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import run
from pdfproj_dist.storage.lock import ticking
from pdfproj_dist.storage.status import Status, is_cancelled, write_status

_BEAT_SECONDS = 1.0


@contextmanager
def heartbeat(
    folder: Folder, status: Status, confirm_duty: Callable[[], None]
) -> Iterator[Callable[[], None]]:
    """Store `status` as the caller changes it. Yields a function that raises if it must stop.

    `confirm_duty` raises once the run is another's to report on.
    """
    cancelled = threading.Event()

    def store() -> None:
        confirm_duty()
        status.heartbeat = time.time()
        write_status(folder, status)

    def beat() -> None:
        if is_cancelled(folder, status.ticket):
            cancelled.set()
        store()

    def checkpoint() -> None:
        confirm_duty()
        if cancelled.is_set():
            raise JobCancelledError(f"The job was cancelled. {RESUME}")

    beat()
    try:
        with ticking(beat, _BEAT_SECONDS):
            yield checkpoint
    except BaseException as error:
        if isinstance(error, JobCancelledError):
            status.state = "cancelled"
        elif isinstance(error, Exception):
            status.state, status.error = "failed", explain(error, folder)
        else:
            status.state = "stopped"
        with suppress(Exception):  # the first cause is the one to report
            store()
            folder.remove([run.CANCEL])
        raise
    status.state = "finished"
    store()
