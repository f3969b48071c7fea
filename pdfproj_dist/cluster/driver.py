"""Carrying out a plan: send the graph, follow it, and keep the status and MLflow informed."""

import logging
import queue
import time
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from distributed import Client, Future

from pdfproj_dist.cluster.clusters import large_graphs
from pdfproj_dist.cluster.failures import JobCancelledError
from pdfproj_dist.cluster.heartbeat import heartbeat
from pdfproj_dist.cluster.logbook import Logbook
from pdfproj_dist.cluster.preflight import NO_WORKERS, has_workers
from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import run
from pdfproj_dist.storage.status import Progress, Status
from pdfproj_dist.workflow.graph import STAGES, JobGraph
from pdfproj_dist.workflow.plan import Plan
from pdfproj_dist.workflow.resuming import tidy, unfinished_tasks

logger = logging.getLogger("pdfproj")
_CHECKPOINT_SECONDS = 0.5
_QUIET_SECONDS = 30


def drive(
    plan: Plan,
    folder: Folder,
    client: Client,
    tracking_uri: str,
    status: Status,
    confirm_duty: Callable[[], None],
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> dict[str, Any]:
    """Run what is unfinished, and return the summary. The caller has claimed the folder."""

    def report(progress: Progress) -> None:
        unfinished = (stage for stage, (done, total) in progress.items() if done < total)
        status.stage, status.progress = next(unfinished, "logging"), progress
        on_progress(progress)

    with heartbeat(folder, status, confirm_duty) as checkpoint:
        logbook = Logbook(plan, folder, tracking_uri, status)
        try:
            graph = JobGraph(plan, folder, sum(client.nthreads().values()))
            _compute(graph, status.ticket, client, logbook, checkpoint, report)
            tidy(graph)
            logbook.finish()
        except BaseException as error:
            was_stopped = isinstance(error, JobCancelledError | KeyboardInterrupt)
            logbook.abandon("KILLED" if was_stopped else "FAILED")
            if isinstance(error, InputError):  # too late to be a refusal
                raise RunError(" ".join(error.problems)) from error
            raise
    return run.read_summary(folder) | {"out": folder.location, "mlflow": status.mlflow}


def _compute(
    graph: JobGraph,
    ticket: str,
    client: Client,
    logbook: Logbook,
    checkpoint: Callable[[], None],
    report: Callable[[Progress], None],
) -> None:
    tasks, key_of = unfinished_tasks(graph, ticket)
    totals, done = Counter(map(_stage, tasks)), Counter[str]()
    awaited = {
        view: {key_of[piece] for piece in stacks if piece in key_of}
        for view, stacks in graph.models.items()
    }

    def advance(key: str | None) -> None:
        for view, keys in list(awaited.items()):
            keys -= {key}
            if not keys:
                logbook.add_branch(view, graph.models[view])
                del awaited[view]
        report({stage: (done[stage], totals[stage]) for stage in STAGES if totals[stage]})

    advance(None)
    with closing(_finishing(tasks, client, checkpoint)) as finishing:
        for key in finishing:
            done[_stage(key)] += 1
            advance(key)


def _finishing(
    tasks: dict[str, Any], client: Client, checkpoint: Callable[[], None]
) -> Generator[str, None, None]:
    """Each task's key as it finishes. Closing the generator withdraws the rest."""
    checkpoint()
    with large_graphs():
        futures = client.get(tasks, list(tasks), sync=False)
    ended: queue.SimpleQueue[Future] = queue.SimpleQueue()
    try:
        for future in futures:
            future.add_done_callback(ended.put)
        for _ in futures:
            future = _next_ended(ended, client, checkpoint)
            if future.status not in ("finished", "lost"):  # a lost task's pieces are stored
                future.result()
            future.release()
            yield str(future.key)
    finally:
        for future in futures:
            future.release()  # unlike cancelling, this needs no answer from the scheduler


def _next_ended(
    ended: queue.SimpleQueue[Future], client: Client, checkpoint: Callable[[], None]
) -> Future:
    quiet_since = time.monotonic()
    while True:
        checkpoint()
        try:
            return ended.get(timeout=_CHECKPOINT_SECONDS)
        except queue.Empty:
            if time.monotonic() - quiet_since > _QUIET_SECONDS:
                quiet_since = time.monotonic()
                if not has_workers(client, _CHECKPOINT_SECONDS):
                    logger.warning(f"{NO_WORKERS} The job goes on when one joins.")


def _stage(key: str) -> str:
    return key.partition("-")[0]
