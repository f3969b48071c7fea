"""`run_job` and `submit_job`: a whole job, driven from here or by a task on the cluster."""

import os
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from distributed import Client, Reschedule, fire_and_forget, get_worker, worker_client
from distributed.worker import WORKER_ANY_RUNNING

from pdfproj_dist.cluster import preflight
from pdfproj_dist.cluster.clusters import connect
from pdfproj_dist.cluster.driver import drive
from pdfproj_dist.cluster.failures import JobCancelledError, explained
from pdfproj_dist.cluster.graph import store_plan
from pdfproj_dist.cluster.local_cluster import local_cluster
from pdfproj_dist.cluster.planning import URGENT, prepare
from pdfproj_dist.cluster.progress import QUEUED, READING, Monitor, monitored
from pdfproj_dist.errors import InputError, taken_over
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.io.locations import is_url
from pdfproj_dist.storage import run
from pdfproj_dist.storage.lock import FolderBusyError
from pdfproj_dist.storage.status import Progress, Status, read_status
from pdfproj_dist.tracking.store import check_tracking, database_of, resolve_tracking_uri
from pdfproj_dist.workflow.job import Job, Sources, load_job
from pdfproj_dist.workflow.warmup import ensure_compiled

_POLL_SECONDS = 0.2
# Takes a client, a tracking URI, a monitor, and optionally `on_progress` and `experiment`, and
# returns the summary. It may travel to a worker, so it only says where its plan is stored.
Driver = Callable[..., dict[str, Any]]


class Request(Protocol):
    """A job of any kind, before its folder is claimed."""

    @property
    def name(self) -> str: ...

    @property
    def folder(self) -> Folder: ...

    @property
    def kind(self) -> run.Kind: ...

    @property
    def task(self) -> str: ...

    def prepare(self, client: Client, monitor: Monitor) -> Driver:
        """Refuse the job, or store its plan."""


def run_job(
    source: Sources | Job,
    out: str | os.PathLike | None = None,
    *,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    tracking_uri: str | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    **settings: Any,
) -> dict[str, Any]:
    """Run a job, and return its summary with `out` and `mlflow` added.

    Parameters
    ----------
    source
        A job file, a manifest, or a folder with one subfolder for each label. In a list, later
        sources correct the first.
    out
        The run's folder or URL; runs/NAME by default.
    client, scheduler, workers
        Where it runs: on a Dask client, on the scheduler at an address, or on this many local
        processes. By default there is one local process for each core.
    tracking_uri
        An MLflow server or database; MLFLOW_TRACKING_URI, or else runs/mlflow.db.
    on_progress
        Called with each stage's tasks done and in all.
    settings
        Top-level keys of the job file, such as `preset` and `folds`.
    """
    cluster: dict[str, Any] = {"client": client, "scheduler": scheduler, "workers": workers}
    return run_in(
        _Training(*_job_and_folder(source, out, settings)), tracking_uri, on_progress, **cluster
    )


def submit_job(
    source: Sources | Job,
    out: str | os.PathLike | None = None,
    *,
    client: Client | None = None,
    scheduler: str | None = None,
    tracking_uri: str | None = None,
    **settings: Any,
) -> str:
    """Check a job, start it on a cluster, and return its folder. The client is then free to go.

    Parameters
    ----------
    source, out, settings
        As for `run_job`.
    client, scheduler
        A client of the cluster, or its scheduler's address.
    tracking_uri
        An MLflow server; MLFLOW_TRACKING_URI here, or else on the workers.
    """
    request = _Training(*_job_and_folder(source, out, settings))
    return submit_in(request, tracking_uri, client=client, scheduler=scheduler)


def run_in(
    request: Request,
    tracking_uri: str | None,
    on_progress: Callable[[Progress], None],
    *,
    client: Client | None,
    scheduler: str | None,
    workers: int | None,
) -> dict[str, Any]:
    """Claim a request's folder, and drive its job from this process."""
    _refuse_several_clusters(client=client, scheduler=scheduler, workers=workers)
    folder, uri = request.folder, resolve_tracking_uri(tracking_uri)
    status = Status(request.name, uuid.uuid4().hex, stage=READING)
    with explained(folder), ExitStack() as stack:
        if scheduler:
            client = stack.enter_context(connect(scheduler))
        confirm_lock = stack.enter_context(run.claimed(folder, request.kind))
        monitor = stack.enter_context(monitored(folder, status, confirm_lock))
        check_tracking(uri)
        is_local = not client
        if client:
            preflight.check_workers(client)
        else:  # inside the claim, so that no worker outlives the lock
            client = stack.enter_context(local_cluster(workers))
        driver = request.prepare(client, monitor)
        if is_local:
            ensure_compiled(request.task == "detect")  # only now, so that no refusal waits for it
        return driver(client, uri, monitor, on_progress)


def submit_in(
    request: Request, tracking_uri: str | None, *, client: Client | None, scheduler: str | None
) -> str:
    """Claim a request's folder, and hand its job to a task on the cluster."""
    _refuse_several_clusters(client=client, scheduler=scheduler)
    if not (client or scheduler):
        raise InputError("A submitted job needs a running cluster. Give --scheduler ADDRESS.")
    folder, status = request.folder, Status(request.name, uuid.uuid4().hex, stage=READING)
    with explained(folder), connect(scheduler) if scheduler else nullcontext(client) as client:
        assert client is not None
        with (
            run.claimed(folder, request.kind) as confirm,
            monitored(folder, status, confirm) as monitor,
        ):
            preflight.check_workers(client)
            uri = _tracking_server(tracking_uri, client)
            driver = request.prepare(client, monitor)
            status.stage, status.progress, status.submitted = QUEUED, {}, True
        experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        place = folder.location, request.kind, status.ticket
        task = partial(_drive_on_worker, driver, *place, uri, experiment)
        fire_and_forget(
            future := client.submit(task, key=f"driver-{status.ticket}", priority=URGENT)
        )
        # Until the status changes, the driver's failure would leave no trace.
        while read_status(folder) == status:
            if future.done():
                future.result()
            time.sleep(_POLL_SECONDS)
    return folder.location


@dataclass(frozen=True)
class _Training:
    job: Job
    folder: Folder
    kind: run.Kind = "run"

    @property
    def task(self) -> str:
        return self.job.task

    @property
    def name(self) -> str:
        return self.job.name

    def prepare(self, client: Client, monitor: Monitor) -> Driver:
        planned, cache = prepare(self.job, self.folder, client, monitor)
        return partial(drive, store_plan(planned, cache, self.folder, monitor.status.ticket))


def _job_and_folder(
    source: Sources | Job, out: str | os.PathLike | None, settings: dict[str, Any]
) -> tuple[Job, Folder]:
    job = source if isinstance(source, Job) else load_job(source, **settings)
    folder = run.folder_at(out or os.path.join(run.DEFAULT_PARENT, job.name))
    if not out and job.source != folder.location:  # that slip has a message of its own
        _refuse_namesake(job, folder)
    return job, folder


def _refuse_namesake(job: Job, folder: Folder) -> None:
    """Two sources may share a name. One that is no longer there is taken to have moved."""
    try:
        earlier = load_job(folder.path(run.JOB)).source
    except InputError:  # no finished run
        return
    if earlier != job.source and (not earlier or is_url(earlier) or os.path.exists(earlier)):
        raise InputError(
            f"{folder.location}: holds the results of {earlier or 'synthetic sounds'}. Give "
            "another folder with --out, or give this one to replace them."
        )


def _refuse_several_clusters(**given: object) -> None:
    named = [name for name, value in given.items() if value is not None]
    if len(named) > 1:
        raise InputError(f"{' and '.join(named)} each choose the cluster. Give only one.")


def _tracking_server(given: str | None, client: Client) -> str:
    given = given or os.environ.get("MLFLOW_TRACKING_URI") or preflight.workers_tracking_uri(client)
    uri = resolve_tracking_uri(given)
    if database_of(uri):
        raise InputError(
            "A submitted job logs from the cluster, so it needs an MLflow server and not an "
            "SQLite file. Give --tracking-uri http://HOST:PORT."
        )
    preflight.check_tracking_server(client, uri)
    return uri


def _drive_on_worker(
    driver: Driver,
    location: str,
    kind: run.Kind,
    ticket: str,
    tracking_uri: str,
    experiment: str | None,
) -> None:
    """Drive a submitted job. If this worker is lost, Dask starts it again on another."""
    worker, folder = get_worker(), Folder(location)
    with worker_client() as client, ExitStack() as stack:
        while True:
            # Dask may start this days later, or after the last driver has already ended the job.
            queued = _own_status(folder, ticket)
            with suppress(FolderBusyError):  # the last driver's lock has yet to expire
                confirm_lock = stack.enter_context(run.claimed(folder, kind))
                break
        if _own_status(folder, ticket).state in ("finished", "cancelled"):
            return

        def confirm_duty() -> None:
            confirm_lock()
            if worker.status not in WORKER_ANY_RUNNING:
                raise Reschedule  # any other exception, and Dask would start no successor

        status = Status(queued.name, ticket, True, host=worker.address)
        # Dask would log a cancelled job as a failure.
        with suppress(JobCancelledError), monitored(folder, status, confirm_duty) as monitor:
            driver(client, tracking_uri, monitor, experiment=experiment)


def _own_status(folder: Folder, ticket: str) -> Status:
    if (status := read_status(folder)) is None or status.ticket != ticket:
        raise taken_over(folder.location)
    return status
