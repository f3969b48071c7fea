"""From a job to its plan: the steps that `run_job` and `submit_job` share."""

import logging
import os
from typing import Any

import dask
from dask.utils import format_bytes
from distributed import Client

from pdfproj_dist.audio.sources import read_source
from pdfproj_dist.errors import InputError
from pdfproj_dist.pipeline.job import Job, load_job
from pdfproj_dist.pipeline.plan import Plan
from pdfproj_dist.pipeline.survey import make_synthetic_audio, survey
from pdfproj_dist.service import preflight
from pdfproj_dist.service.clusters import large_graphs
from pdfproj_dist.storage import run
from pdfproj_dist.storage.folder import Folder

logger = logging.getLogger("pdfproj")
URGENT = 10  # a Dask priority: someone is waiting, and other jobs' tasks may be queued for hours


def job_and_folder(
    source: str | os.PathLike | Job, out: str | os.PathLike | None, settings: dict[str, Any]
) -> tuple[Job, Folder]:
    job = source if isinstance(source, Job) else load_job(source, **settings)
    return job, run.folder_at(out or os.path.join(run.DEFAULT_PARENT, job.name))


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
        plan = survey(job, source, client, clips)
    for note in plan.notes:
        logger.warning(note)
    features, rest = plan.storage_bytes()
    logger.info(
        f"Storage: about {format_bytes(features + rest)}, of which {format_bytes(features)} is "
        f"features{'' if job.keep_features else ', deleted at the end'}."
    )
    return plan
