"""Carrying out a plan: send the graph, follow it, and keep the status and MLflow informed."""

import logging
import queue
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import batched
from typing import Any, Literal, Self

import numpy as np
from distributed import Client

from pdfproj_dist.cluster.clusters import large_graphs
from pdfproj_dist.cluster.failures import JobCancelledError
from pdfproj_dist.cluster.graph import STAGES, DaskExecutor, JobAddress
from pdfproj_dist.cluster.planning import PlannedJob
from pdfproj_dist.cluster.progress import Monitor
from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.model.design import View
from pdfproj_dist.storage import run
from pdfproj_dist.storage.cache import bound
from pdfproj_dist.storage.pieces import LostPieceError, Piece
from pdfproj_dist.storage.status import Progress, Status
from pdfproj_dist.tracking.store import without_credentials
from pdfproj_dist.tracking.tracker import Tracker
from pdfproj_dist.workflow.executor import fingerprint

logger = logging.getLogger("pdfproj")
_ATTEMPTS = 4  # at a job whose pieces keep being lost
_CHECKED_AT_ONCE = 200
_PARTING_SECONDS = 5
Outcome = Literal["FAILED", "KILLED"]


def drive(
    address: JobAddress,
    client: Client,
    tracking_uri: str,
    monitor: Monitor,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    experiment: str | None = None,
) -> dict[str, Any]:
    """Run what is unfinished, and return the summary. The caller has claimed the folder."""
    planned, status, folder = address.load(), monitor.status, Folder(address.folder)

    def report(progress: Progress) -> None:
        unfinished = (stage for stage, (done, total) in progress.items() if done < total)
        status.stage, status.progress = next(unfinished, "logging"), progress
        on_progress(progress)

    status.stage, status.progress = "planning", {}
    with _JobLog(planned, folder, tracking_uri, experiment, status) as log:
        executor = DaskExecutor(planned, address)
        unlogged = dict(executor.hmms)
        for attempt in reversed(range(_ATTEMPTS)):
            try:
                _compute(executor, client, monitor, report, unlogged, log)
                break
            except LostPieceError:
                if not attempt:
                    raise
                _discard_damaged(executor, client, monitor)
        log.add_folds(executor.detectors)
        log.finish()
        with suppress(OSError):  # the results stand, and the next job trims the cache
            _tidy(executor, log_failed=bool(status.tracking_error))
    return run.read_summary(folder) | {"out": folder.location, "mlflow": status.mlflow}


def _compute(
    executor: DaskExecutor,
    client: Client,
    monitor: Monitor,
    report: Callable[[Progress], None],
    unlogged: dict[View, list[Piece]],
    log: _JobLog,
) -> None:
    tasks, key_of = executor.graph(executor.resume(), sum(client.nthreads().values()))
    totals, done = Counter(key.partition("-")[0] for key in tasks), Counter[str]()
    awaited = {view: {key_of.get(each.name) for each in own} for view, own in unlogged.items()}

    def advance(key: str | None) -> None:
        for view in list(unlogged):
            awaited[view].discard(key)
            if not awaited[view]:
                log.add_branch(view, unlogged.pop(view))
        report({stage: (done[stage], totals[stage]) for stage in STAGES if totals[stage]})

    advance(None)
    monitor.checkpoint()
    with large_graphs():
        futures = client.get(tasks, list(tasks), sync=False)
    with closing(monitor.completed(futures)) as completed:
        for future in completed:
            future.release()
            done[str(future.key).partition("-")[0]] += 1
            advance(str(future.key))


def _discard_damaged(executor: DaskExecutor, client: Client, monitor: Monitor) -> None:
    """Have the workers check all of the job's pieces, as what damaged one may have damaged more."""
    names = sorted(executor.cache.stored() & {step.piece.name for step in executor.steps})
    some = list(batched(names, _CHECKED_AT_ONCE, strict=False))
    monitor.gather(client.map(executor.cache.discard_damaged, some, pure=False))


def _tidy(executor: DaskExecutor, log_failed: bool) -> None:
    training, cache, unwanted = executor.training, executor.cache, set()
    if log_failed:  # only the log reads some of these, and the next run must be able to
        cache.discard_damaged([each.name for stacks in executor.hmms.values() for each in stacks])
    if not executor.to.job.job.keep_features:
        executor.to.features.remove()
        unwanted = {
            p.name for each in (*training.features.values(), training.spectra) for p in each
        }
    cache.trim(bound(), executor.address.ticket, unwanted)


class Log:
    """A run's MLflow log, written on a thread of its own so that it overlaps the work.

    The first failure ends the log and goes into `status`. It never ends the run. As a context, it
    records how a run that raises has ended.
    """

    def __init__(self, tracker: Tracker, status: Status) -> None:
        self._tracker, self._status = tracker, status
        self._entries: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._outcome: Outcome | None = None
        self._written = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._write, daemon=True).start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            return
        # Skip what is still queued, and wait only briefly to record the outcome.
        is_stopped = isinstance(error, JobCancelledError | KeyboardInterrupt)
        self._outcome = "KILLED" if is_stopped else "FAILED"
        self._entries.put(None)
        self._written.wait(_PARTING_SECONDS)
        if isinstance(error, InputError):  # too late to be a refusal
            raise RunError(" ".join(error.problems)) from error

    def finish(self) -> None:
        """Log the published results, and wait until all is written."""
        self._entries.put(self._tracker.finish)
        self._entries.put(None)
        self._written.wait()

    def _write(self) -> None:
        try:
            self._status.mlflow = self._tracker.start()
            while (entry := self._entries.get()) and not self._outcome:
                entry()
            if self._outcome:
                self._tracker.end(self._outcome)
        except Exception as error:
            if self._outcome:  # the job has a failure of its own to report, and may be exiting
                return
            cause = str(error) if isinstance(error, RunError) else without_credentials(repr(error))
            self._status.tracking_error = cause
            logger.warning(
                f"The MLflow log is incomplete: {cause.rstrip('.')}. Results are stored all the "
                "same, and the next run of this command completes the log."
            )
        finally:
            self._written.set()


class _JobLog(Log):
    """Adds a training job's branches and folds."""

    def __init__(
        self, planned: PlannedJob, folder: Folder, uri: str, experiment: str | None, status: Status
    ) -> None:
        self._plan = planned.plan
        job, table = planned.job.model_dump(mode="json", exclude_none=True), planned.plan.table
        table = table.take(np.lexsort((table.fold, table.digest, table.label)))
        key = fingerprint((job, planned.plan.labels, table.digest, table.label, table.fold))
        if plan := planned.detection:
            key = fingerprint((key, plan.stretches.digest, plan.bounds, plan.roles, plan.marks))
        super().__init__(Tracker(uri, folder, job, key, experiment), status)

    def add_branch(self, view: View, stacks: Sequence[Piece]) -> None:
        plan, folds = self._plan, self._plan.folds
        sets = {f"fold-{plan.fold_name(fit)}": folds.set_of(fit) for fit in folds.test_fits}
        sets["final"] = folds.set_of(folds.final)
        inner = sorted(set(range(len(stacks))) - set(sets.values()))
        sets |= {f"inner-{number}": index for number, index in enumerate(inner, 1)}
        named = {name: stacks[index] for name, index in sets.items()}
        parameters, labels = {**vars(view.branch), "form": view.form}, list(map(str, plan.labels))
        self._entries.put(partial(self._tracker.log_branch, view.name, parameters, named, labels))

    def add_folds(self, detectors: Mapping[str, Piece]) -> None:
        for fold, files in detectors.items():
            self._entries.put(partial(self._tracker.log_fold, fold, files))
