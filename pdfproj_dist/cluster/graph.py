"""A job as a Dask graph. A task names some steps of a stored plan; arrays go through the cache."""

import threading
import uuid
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from dask.task_spec import Task, TaskRef

from pdfproj_dist.cluster.detecting import publish_detection
from pdfproj_dist.cluster.planning import PlannedJob
from pdfproj_dist.cluster.publishing import Destination, export_features, publish
from pdfproj_dist.cluster.sweeping import publish_sweep
from pdfproj_dist.errors import RunError
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.model.design import View
from pdfproj_dist.projection.branch import Branch
from pdfproj_dist.provenance import BUILD
from pdfproj_dist.storage.cache import Cache
from pdfproj_dist.storage.pieces import SUFFIX, Piece
from pdfproj_dist.workflow.detection import DetectorTraining
from pdfproj_dist.workflow.evaluate import evaluate
from pdfproj_dist.workflow.executor import Executor, fingerprint
from pdfproj_dist.workflow.inspection import inspect
from pdfproj_dist.workflow.train import Training, train

STAGES = ("features", "training", "scoring", "deciding", "testing", "publishing")
_LOADING = threading.Lock()


class JobAddress(NamedTuple):
    """All that a worker needs in order to lay out a job's steps for itself."""

    build: str
    cache: str
    plan: str  # its piece's name
    folder: str
    ticket: str

    def load(self) -> PlannedJob:
        if self.build != BUILD:  # workers may join at any time
            raise RunError(
                f"A worker has pdfproj_dist {BUILD}, and the job has {self.build}. "
                "Install one version everywhere, and run the same command again."
            )
        return PlannedJob.from_arrays(Piece(Cache(Folder(self.cache)), self.plan).load())


def store_plan(
    planned: PlannedJob, cache: Cache, folder: Folder, ticket: str, pieces: Sequence[str] = ()
) -> JobAddress:
    """Put a plan in the cache, where it and `pieces` stay for as long as its job runs."""
    address = JobAddress(
        BUILD, cache.folder.location, planned.piece(cache).name, folder.location, ticket
    )
    cache.record_use(
        fingerprint((address.plan, folder.location)), folder, ticket, [address.plan, *pieces]
    )
    cache.save(address.plan, planned.to_arrays())
    return address


class DaskExecutor(Executor):
    """The whole job: training, testing and publishing, with its pieces in a cache."""

    def __init__(self, planned: PlannedJob, address: JobAddress) -> None:
        self.cache, self.address = Cache(Folder(address.cache)), address
        super().__init__(self.cache)
        self.to = Destination(planned, Folder(address.folder), address.ticket)
        trainings = [train(each.plan, self) for each in planned.settings or [planned]]
        self.training = trainings[0]
        # What MLflow gets beside the run's files: each branch's HMMs, or each fold's detector.
        self.hmms: dict[View, list[Piece]] = {}
        self.detectors: dict[str, Piece] = {}
        self._chunks: dict[tuple[Branch, int], Piece] = {}
        if planned.settings:
            swept = [*map(self._test, planned.settings, trainings, strict=True)]
            self.goals: list = [self.add("publishing", publish_sweep, to=self.to, settings=swept)]
            return
        results = self._test(planned, self.training)
        if plan := planned.detection:
            self.detectors = {plan.fold_name(fit): results["models"][fit] for fit in plan.test_fits}
        else:
            self.hmms = self.training.hmms
        last: Callable[..., None] = publish_detection if planned.detection else publish
        self.goals = [self.hmms, self.add("publishing", last, to=self.to, **results)]
        if planned.job.keep_features:
            sealed, self._chunks = export_features(self.training, self.to)
            self.goals.append(sealed)

    def _test(self, planned: PlannedJob, training: Training) -> dict[str, Any]:
        """Add the steps that test a job, and return the pieces that its last step is given."""
        if planned.detection:
            detector = DetectorTraining(planned.plan, planned.detection, self)
            return {"models": detector.models, "tests": detector.tests}
        test = evaluate if planned.plan.labels[1:] else inspect
        return {"results": test(training), "model": training.model}

    def resume(self) -> set[str]:
        """Ready the cache and the run's folder, and return the names of the steps that are done."""
        names = [step.piece.name for step in reversed(self.steps)]  # features are the first to go
        store_plan(self.to.job, self.cache, self.to.folder, self.address.ticket, names)
        written = self.to.features.prepare() if self._chunks else ()
        return self.cache.stored() | {self._chunks[each].name for each in written}

    def graph(
        self, finished: Collection[str], threads: int
    ) -> tuple[dict[str, Task], dict[str, str]]:
        """The tasks for the unfinished steps, and by a piece's name the key of its task."""
        pending = self.pending(self.goals, finished, tasks=4 * threads)
        job = uuid.uuid4().hex[:8]  # two jobs on one scheduler must not share tasks
        refs = {
            task: TaskRef(f"{self.steps[task[0]].batch.stage}-{job}{task[0]:08x}")
            for task in pending
        }
        tasks = {
            str(ref.key): Task(
                ref.key, run_steps, self.address, task, *map(refs.get, sorted(pending[task]))
            )
            for task, ref in refs.items()
        }
        return tasks, {self.steps[i].piece.name: str(r.key) for t, r in refs.items() for i in t}


def run_steps(address: JobAddress, steps: tuple[int, ...], *after: None) -> None:
    with _LOADING:
        executor = _executor_of(address)
    # Dask repeats every task whose worker is lost, and those behind it, finished or not.
    folder = executor.cache.folder
    if not all(folder.exists(executor.steps[index].piece.name + SUFFIX) for index in steps):
        executor.run(steps)


@lru_cache(maxsize=4)
def _executor_of(address: JobAddress) -> DaskExecutor:
    return DaskExecutor(address.load(), address)
