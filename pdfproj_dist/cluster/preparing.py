"""From a job to its plan: the steps that `run_job` and `submit_job` share."""

import logging
import os
from typing import Any

import dask
from distributed import Client
from rich.filesize import decimal

from pdfproj_dist.cluster import preflight
from pdfproj_dist.cluster.clusters import large_graphs
from pdfproj_dist.data.sources import read_source
from pdfproj_dist.errors import InputError
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.io.locations import is_url
from pdfproj_dist.storage import run
from pdfproj_dist.workflow.job import Job, load_job
from pdfproj_dist.workflow.plan import Plan
from pdfproj_dist.workflow.survey import make_synthetic_audio, survey

logger = logging.getLogger("pdfproj")
URGENT = 10  # a Dask priority: someone is waiting, and other jobs' tasks may be queued for hours


def job_and_folder(
    source: str | os.PathLike | Job, out: str | os.PathLike | None, settings: dict[str, Any]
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


def refuse_several_clusters(**given: object) -> None:
    named = [name for name, value in given.items() if value is not None]
    if len(named) > 1:
        raise InputError(f"{' and '.join(named)} each choose the cluster. Give only one.")


def prepare(job: Job, folder: Folder, client: Client) -> Plan:
    """The caller has claimed the folder."""
    preflight.check_output(client, folder)
    source = job.source or (folder / run.AUDIO).location
    with dask.annotate(priority=URGENT), large_graphs():
        if job.synthetic:
            make_synthetic_audio(job.synthetic, folder / run.AUDIO, client)
        clips = read_source(source)
        preflight.check_audio(client, clips[0].path)
        plan = survey(job, source, clips, client)
    for note in plan.notes:
        logger.warning(note)
    features, rest = plan.storage_bytes()
    logger.info(
        f"Storage: about {decimal(features + rest)}, of which {decimal(features)} is "
        f"features{'' if job.keep_features else ', deleted at the end'}."
    )
    return plan
