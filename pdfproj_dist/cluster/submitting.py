"""`submit_job`: hand a job to a cluster, where a task of its own drives it."""

import os
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from typing import Any

from distributed import Client, Reschedule, fire_and_forget, get_worker, worker_client
from distributed.worker import WORKER_ANY_RUNNING

from pdfproj_dist.cluster import preflight
from pdfproj_dist.cluster.clusters import connect, large_graphs
from pdfproj_dist.cluster.driver import drive
from pdfproj_dist.cluster.failures import JobCancelledError, explained
from pdfproj_dist.cluster.preparing import URGENT, job_and_folder, prepare, refuse_several_clusters
from pdfproj_dist.errors import InputError, taken_over
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import run
from pdfproj_dist.storage.lock import FolderBusyError
from pdfproj_dist.storage.status import Status, read_status
from pdfproj_dist.tracking.store import database_of, resolve_tracking_uri
from pdfproj_dist.workflow.job import Job
from pdfproj_dist.workflow.plan import Plan

_POLL_SECONDS = 0.2


def submit_job(
    source: str | os.PathLike | Job,
    out: str | os.PathLike | None = None,
    *,
    client: Client | None = None,
    scheduler: str | None = None,
    tracking_uri: str | None = None,
    **settings: Any,
) -> str:
    """Check a job, start it on a cluster, and return its folder. The client is then free to go.

    The arguments are those of `run_job`. The tracking server defaults to MLFLOW_TRACKING_URI
    here, or else on the workers.
    """
    refuse_several_clusters(client=client, scheduler=scheduler)
    if not (client or scheduler):
        raise InputError("A submitted job needs a running cluster. Give --scheduler ADDRESS.")
    job, folder = job_and_folder(source, out, settings)
    with explained(folder), connect(scheduler) if scheduler else nullcontext(client) as client:
        assert client is not None
        with run.claimed(folder):
            preflight.check_workers(client)
            uri = _tracking_server(tracking_uri, client)
            plan = prepare(job, folder, client)
            earlier = read_status(folder)
        ticket = uuid.uuid4().hex
        with large_graphs():
            driver = client.submit(
                partial(_drive_on_worker, plan, folder, uri, ticket, earlier),
                key=f"driver-{ticket}",
                priority=URGENT,
            )
        fire_and_forget(driver)
        # Until the driver has stored a status, its failure would leave no trace.
        while not _has_started(folder, ticket):
            if driver.done():
                driver.result()
            time.sleep(_POLL_SECONDS)
    return folder.location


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


def _has_started(folder: Folder, ticket: str) -> bool:
    status = read_status(folder)
    return status is not None and status.ticket == ticket


def _drive_on_worker(
    plan: Plan, folder: Folder, tracking_uri: str, ticket: str, earlier: Status | None
) -> None:
    """If its worker is lost, Dask starts this again on another, and the job resumes."""
    worker = get_worker()
    with worker_client() as client, ExitStack() as stack:
        confirm_lock = _claim(folder, ticket, stack)
        # Dask may start this days later, or after the last driver has already ended the job.
        if (found := read_status(folder)) and found != earlier:
            if found.ticket != ticket:
                raise taken_over(folder.location)
            if found.state in ("finished", "cancelled"):
                return

        def confirm_duty() -> None:
            confirm_lock()
            if worker.status not in WORKER_ANY_RUNNING:
                raise Reschedule  # any other exception, and Dask would start no successor

        status = Status(plan.job.name, ticket, submitted=True)
        status.host = worker.address
        with suppress(JobCancelledError):  # which Dask would log as a failure
            drive(plan, folder, client, tracking_uri, status, confirm_duty)


def _claim(folder: Folder, ticket: str, stack: ExitStack) -> Callable[[], None]:
    while True:
        try:
            return stack.enter_context(run.claimed(folder))
        except FolderBusyError:
            if not _has_started(folder, ticket):  # or else the holder is this job's last driver
                raise
