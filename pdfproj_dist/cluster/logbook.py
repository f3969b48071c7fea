"""A run's MLflow log, written on a thread of its own so that it overlaps the work."""

import logging
import queue
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from pdfproj_dist.errors import RunError
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.model.design import View
from pdfproj_dist.storage.pieces import Piece
from pdfproj_dist.storage.status import Status
from pdfproj_dist.tracking.store import without_credentials
from pdfproj_dist.tracking.tracker import Tracker
from pdfproj_dist.workflow.plan import Plan
from pdfproj_dist.workflow.steps import fingerprint

logger = logging.getLogger("pdfproj")
_PARTING_SECONDS = 5
Outcome = Literal["FAILED", "KILLED"]


class Logbook:
    """The first failure ends the log and goes into `status`. It never ends the run."""

    def __init__(self, plan: Plan, folder: Folder, uri: str, status: Status) -> None:
        self._plan, self._status = plan, status
        job = plan.job.model_dump(mode="json", exclude_none=True)
        key = fingerprint((job, plan.digests, plan.labels, plan.truth, plan.fold.tolist()))
        self._tracker = Tracker(uri, folder, job, key)
        self._entries: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._outcome: Outcome | None = None
        self._written = threading.Event()
        threading.Thread(target=self._write, daemon=True).start()

    def add_branch(self, view: View, stacks: Sequence[Piece]) -> None:
        self._entries.put(partial(self._log_branch, view, stacks))

    def finish(self) -> None:
        self._entries.put(self._tracker.finish)
        self._entries.put(None)
        self._written.wait()

    def abandon(self, outcome: Outcome) -> None:
        """Skip what is still queued, and wait only briefly to record the outcome."""
        self._outcome = outcome
        self._entries.put(None)
        self._written.wait(_PARTING_SECONDS)

    def _log_branch(self, view: View, stacks: Sequence[Piece]) -> None:
        named = {name: stacks[index] for name, index in _training_sets(self._plan).items()}
        parameters = {**vars(view.branch), "form": view.form}
        self._tracker.log_branch(view.name, parameters, named, self._plan.labels)

    def _write(self) -> None:
        try:
            self._status.mlflow = self._tracker.start()
            while (entry := self._entries.get()) and not self._outcome:
                entry()
            if self._outcome:
                self._tracker.end(self._outcome)
        except Exception as error:
            cause = str(error) if isinstance(error, RunError) else without_credentials(repr(error))
            self._status.tracking_error = cause
            logger.warning(
                f"The MLflow log is incomplete: {cause.rstrip('.')}. Results are stored all the "
                "same, and the next run of this command completes the log."
            )
        finally:
            self._written.set()


def _training_sets(plan: Plan) -> dict[str, int]:
    *folds, final = plan.schedule.fits
    named = {f"fold-{plan.fold[fit.tested][0]}": fit.models for fit in folds}
    named["final"] = final.models
    inner = sorted(set(range(len(plan.schedule.sets))) - set(named.values()))
    return named | {f"inner-{number}": index for number, index in enumerate(inner, 1)}
