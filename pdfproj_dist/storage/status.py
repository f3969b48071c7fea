"""Following and cancelling a run from any machine, through its folder alone."""

import json
import os
import socket
import time
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Literal

from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import lock, run

State = Literal["running", "finished", "failed", "stopped", "cancelled", "dead"]
Progress = dict[str, tuple[int, int]]  # by stage: tasks done, and in all


@dataclass
class Status:
    name: str
    ticket: str  # of one `run` or `submit`
    submitted: bool = False
    state: State = "running"  # "dead" is never stored: a reader infers it
    stage: str = "planning"
    progress: Progress = field(default_factory=dict)
    host: str = field(default_factory=socket.gethostname)
    started: float = field(default_factory=time.time)
    heartbeat: float = field(default_factory=time.time)
    mlflow: str | None = None
    error: str | None = None
    tracking_error: str | None = None


def write_status(folder: Folder, status: Status) -> None:
    content = json.dumps({"pdfproj_format": run.RUN_FORMAT, **asdict(status)}, indent=1).encode()
    try:
        folder.write(run.STATUS, content)
    except OSError:
        if not (folder.is_local and folder.exists(run.STATUS)):
            raise
        with open(folder.path(run.STATUS), "r+b") as file:  # a full disk still has this block
            file.write(content)
            file.truncate()


def read_status(folder: Folder) -> Status | None:
    try:
        values = json.loads(folder.read(run.STATUS))
        values["progress"] = {stage: tuple(each) for stage, each in values["progress"].items()}
        return Status(**{each.name: values[each.name] for each in fields(Status)})
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None


def request_cancel(folder: Folder, ticket: str) -> None:
    """The ticket keeps a request that came too late from stopping the next run."""
    folder.write(run.CANCEL, ticket.encode())


def is_cancelled(folder: Folder, ticket: str) -> bool:
    try:
        return folder.read(run.CANCEL) == ticket.encode()
    except FileNotFoundError:
        return False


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
