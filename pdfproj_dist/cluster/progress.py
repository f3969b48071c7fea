"""Following a job's futures, and keeping its status current from its start to however it ends."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

from distributed import Client, Future

from pdfproj_dist.cluster.failures import RESUME, JobCancelledError, explain
from pdfproj_dist.cluster.preflight import NO_WORKERS, has_workers
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import run
from pdfproj_dist.storage.lock import ticking
from pdfproj_dist.storage.status import Status, is_cancelled, write_status

logger = logging.getLogger("pdfproj")
READING, QUEUED = "reading", "queued"  # the stages before a driver has the job
_BEAT_SECONDS = 1.0
_CHECKPOINT_SECONDS = 0.5
_QUIET_SECONDS = 30


@dataclass(frozen=True)
class Monitor:
    status: Status  # which is stored as its holder changes it
    confirm_duty: Callable[[], None] = lambda: None  # raises once the run is another's
    cancelled: threading.Event = field(default_factory=threading.Event)

    def checkpoint(self) -> None:
        """Raise if the job must stop."""
        self.confirm_duty()
        if self.cancelled.is_set():
            raise JobCancelledError(f"The job was cancelled. {RESUME}")

    def map(self, client: Client, function: Callable[[Any], list], items: Sequence) -> list:
        """Apply on the cluster a function that gives a result for each of some items."""
        size = min(500, len(items) // (4 * max(1, sum(client.nthreads().values()))) + 1)
        blocks = batched(items, size, strict=False)
        # One at a time, so that no message to the scheduler grows with the job.
        futures = [client.submit(function, block, pure=False) for block in blocks]
        return [each for some in self.gather(futures) for each in some]

    def gather(self, futures: Sequence[Future]) -> list:
        """The futures' results, unless the job is stopped first."""
        with closing(self.completed(futures)) as completed:
            for done, _ in enumerate(completed, 1):
                self.status.progress = {self.status.stage: (done, len(futures))}
                if done == len(futures):
                    return futures[0].client.gather(list(futures))
        return []

    def completed(self, futures: Sequence[Future]) -> Generator[Future]:
        """Each future as it finishes, or the first failure. Closing this withdraws them all."""
        ended: queue.SimpleQueue[Future] = queue.SimpleQueue()
        try:
            for future in futures:
                future.add_done_callback(ended.put)
            for _ in futures:
                future = self._next(ended, futures[0])
                if future.status not in ("finished", "lost"):  # Dask redoes one that is lost
                    future.result()
                yield future
        finally:
            for future in futures:
                future.release()  # unlike cancelling, this needs no answer from the scheduler

    def _next(self, ended: queue.SimpleQueue[Future], first: Future) -> Future:
        quiet_since = time.monotonic()
        while True:
            self.checkpoint()
            with suppress(queue.Empty):
                return ended.get(timeout=_CHECKPOINT_SECONDS)
            if time.monotonic() - quiet_since > _QUIET_SECONDS:
                quiet_since = time.monotonic()
                if not has_workers(first.client, _CHECKPOINT_SECONDS):
                    logger.warning(f"{NO_WORKERS} The job goes on when one joins.")


@contextmanager
def monitored(
    folder: Folder, status: Status, confirm_duty: Callable[[], None]
) -> Iterator[Monitor]:
    """Store a status every second, and record how the job ends.

    A job that is refused or interrupted while it reads its audio leaves the earlier status.
    """
    monitor = Monitor(status, confirm_duty)
    earlier = folder.read(run.STATUS) if folder.exists(run.STATUS) else None

    def store() -> None:
        confirm_duty()
        status.heartbeat = time.time()
        write_status(folder, status)

    def beat() -> None:
        if is_cancelled(folder, status.ticket):
            monitor.cancelled.set()
        store()

    try:
        beat()
        with ticking(beat, _BEAT_SECONDS):
            yield monitor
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
            if status.stage == READING and status.state != "cancelled":
                folder.write(run.STATUS, earlier) if earlier else folder.remove([run.STATUS])
        raise
    if status.stage != QUEUED:
        status.state = "finished"
    store()
