"""`run_job`: a whole job, from its source to its results."""

import logging
import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from distributed import Client

from pdfproj_dist.audio import locations
from pdfproj_dist.pipeline.job import Job, load_job
from pdfproj_dist.pipeline.survey import make_synthetic_audio, survey
from pdfproj_dist.service.clusters import connect, local_cluster
from pdfproj_dist.service.driver import Progress, drive
from pdfproj_dist.storage import run
from pdfproj_dist.storage.folder import Folder

logger = logging.getLogger("pdfproj")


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
    """Run a job file, manifest or folder, and return its summary with `out` added.

    `settings` are top-level keys of the job file, such as `preset` and `folds`.
    """
    job = source if isinstance(source, Job) else load_job(source, **settings)
    folder = Folder(locations.absolute(os.fspath(out or os.path.join("runs", job.name))))
    run.check_usable(folder)
    opened = (
        nullcontext(client)
        if client
        else connect(scheduler)
        if scheduler
        else local_cluster(workers)
    )
    with opened as client:
        if job.synthetic:
            run.run_id(folder)
            make_synthetic_audio(job.synthetic, folder / run.AUDIO, client)
        plan = survey(job, job.source or (folder / run.AUDIO).location, client)
        for note in plan.notes:
            logger.warning(note)
        run.run_id(folder)
        return drive(plan, folder, client, on_progress) | {"out": folder.location}
