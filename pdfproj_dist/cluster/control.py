"""Following and stopping a job through its folder alone, with no scheduler."""

import os
import time
from dataclasses import replace

from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import lock, run
from pdfproj_dist.storage.status import Status, read_status, request_cancel

_SILENCE_SECONDS = 60  # longer than a driver takes to move to another worker
_POLL_SECONDS = 0.25


def job_status(out: str | os.PathLike) -> Status:
    """The state, stage, progress, MLflow link and any failure's cause of the run in a folder."""
    folder = run.folder_at(out)
    if (status := _current(folder)) is None:
        raise InputError(f"{folder.location}: no run has started here. Give one run's own folder.")
    return status


def job_statuses(parent: str | os.PathLike) -> dict[str, Status]:
    """By location, the run in a folder, or else those directly below it."""
    folder = run.folder_at(parent)
    if own := _current(folder):
        return {folder.location: own}
    with locations.reading(folder.location):
        below = [folder / name for name in sorted(folder.names())]
    return {each.location: status for each in below if (status := _current(each))}


def cancel_job(out: str | os.PathLike, wait_seconds: float = 30) -> Status:
    """Ask the job to stop, and return its status once it has, or after `wait_seconds`."""
    status, deadline = job_status(out), time.monotonic() + wait_seconds
    if status.state in ("running", "dead"):  # a dead driver may yet be started again
        folder = run.folder_at(out)
        with locations.reading(folder.location):
            request_cancel(folder, status.ticket)
    while status.state == "running" and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        status = job_status(out)
    return status


def _current(folder: Folder) -> Status | None:
    with locations.reading(folder.location):
        status = read_status(folder)
        if status is None or status.state != "running":
            return status
        is_silent = time.time() - status.heartbeat > _SILENCE_SECONDS
        # A submitted job's lock is free while its driver moves to another worker.
        if not (is_silent or (not status.submitted and lock.is_free(folder))):
            return status
        latest = read_status(folder)  # it may have ended since
        return replace(status, state="dead") if latest == status else latest
