"""`run_job`: a whole job, from its source to its results."""

import os
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from distributed import Client

from pdfproj_dist.cluster.clusters import connect
from pdfproj_dist.cluster.driver import drive
from pdfproj_dist.cluster.failures import explained
from pdfproj_dist.cluster.local_cluster import local_cluster
from pdfproj_dist.cluster.preflight import check_workers
from pdfproj_dist.cluster.preparing import job_and_folder, prepare, refuse_several_clusters
from pdfproj_dist.storage import run
from pdfproj_dist.storage.status import Progress, Status
from pdfproj_dist.tracking.store import check_tracking, resolve_tracking_uri
from pdfproj_dist.workflow.job import Job
from pdfproj_dist.workflow.warmup import ensure_compiled


def run_job(
    source: str | os.PathLike | Job,
    out: str | os.PathLike | None = None,
    *,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    tracking_uri: str | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    **settings: Any,
) -> dict[str, Any]:
    """Run a job file, manifest or folder, and return its summary with `out` and `mlflow` added.

    It runs on `client`, on the `scheduler` at an address, or else on `workers` local processes.
    `settings` are top-level keys of the job file, such as `preset` and `folds`.
    """
    refuse_several_clusters(client=client, scheduler=scheduler, workers=workers)
    job, folder = job_and_folder(source, out, settings)
    uri = resolve_tracking_uri(tracking_uri)
    with explained(folder), ExitStack() as stack:
        if scheduler:
            client = stack.enter_context(connect(scheduler))
        confirm_lock = stack.enter_context(run.claimed(folder))
        check_tracking(uri)
        is_local = not client
        if client:
            check_workers(client)
        else:  # inside the claim, so that no worker outlives the lock
            client = stack.enter_context(local_cluster(workers))
        plan = prepare(job, folder, client)
        if is_local:
            ensure_compiled()  # only now, so that no refusal waits for it
        status = Status(job.name, uuid.uuid4().hex)
        return drive(plan, folder, client, uri, status, confirm_lock, on_progress)
