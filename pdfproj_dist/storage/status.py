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
Progress = dict[str, tuple[int, int]]
_SILENCE_SECONDS = 60  # longer than a driver takes to move to another worker
_POLL_SECONDS = 0.25


@dataclass
class Status:
    """The state of the latest run in a folder.

    Attributes
    ----------
    name, ticket
        The job's name, and the id of one call of `run` or `submit`.
    submitted, host
        Whether a worker drives the job, and the machine or worker that does.
    state
        "dead" is never stored: a reader infers it from the heartbeat or the lock.
    stage, progress
        The first unfinished stage, and for each stage the tasks done and in all.
    started, heartbeat
        Seconds since the epoch.
    mlflow
        The run's link, or the command that shows it.
    error, tracking_error
        Why the job failed, and why its MLflow log is incomplete.
    replaced
        Where the results that later runs replaced are kept, oldest first.
    remaining
        The seconds that a scan is likely still to take.
    """

    name: str
    ticket: str
    submitted: bool = False
    state: State = "running"
    stage: str = "planning"
    progress: Progress = field(default_factory=dict)
    host: str = field(default_factory=socket.gethostname)
    started: float = field(default_factory=time.time)
    heartbeat: float = field(default_factory=time.time)
    mlflow: str | None = None
    error: str | None = None
    tracking_error: str | None = None
    replaced: list[str] = field(default_factory=list)
    remaining: float | None = None


def time_left(began: float, done: int, total: int) -> float | None:
    """Seconds, if tasks go on at their pace since the `time.monotonic()` at which they began."""
    return (time.monotonic() - began) * (total - done) / done if done else None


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
        return Status(**{f.name: values[f.name] for f in fields(Status) if f.name in values})
    except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
        return None


def request_cancel(folder: Folder, ticket: str) -> None:
    """Ask one run to stop. Its ticket keeps a late request from stopping the next."""
    folder.write(run.CANCEL, ticket.encode())


def is_cancelled(folder: Folder, ticket: str) -> bool:
    try:
        return folder.read(run.CANCEL) == ticket.encode()
    except FileNotFoundError:
        return False


def job_status(out: str | os.PathLike) -> Status:
    """Return the state, stage, progress, MLflow link and any failure's cause of a run.

    Parameters
    ----------
    out
        The run's folder or URL.
    """
    folder = run.folder_at(out, writable=False)
    if (status := _current(folder)) is None:
        raise InputError(f"{folder.location}: no run has started here. Give one run's own folder.")
    return status


def job_statuses(parent: str | os.PathLike) -> dict[str, Status]:
    """By location, the run in a folder, or else those directly below it."""
    folder = run.folder_at(parent, writable=False)
    if own := _current(folder):
        return {folder.location: own}
    with locations.reading(folder.location):
        below = [folder / name for name in sorted(folder.names())]
    return {each.location: status for each in below if (status := _current(each))}


def cancel_job(out: str | os.PathLike, wait_seconds: float = 30) -> Status:
    """Ask a job to stop, and return its status.

    Parameters
    ----------
    out
        The run's folder or URL.
    wait_seconds
        How long to wait for it to stop.
    """
    status, deadline = job_status(out), time.monotonic() + wait_seconds
    if status.state in ("running", "dead"):  # a dead driver may yet be started again
        folder = run.folder_at(out, writable=False)
        with locations.reading(folder.location):
            request_cancel(folder, status.ticket)
    while status.state == "running" and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        status = job_status(out)
    return status


def _current(folder: Folder) -> Status | None:
    """Read the status, and add what only a reader can tell."""
    with locations.reading(folder.location):
        status = read_status(folder)
        if status and status.state == "running" and _seems_dead(folder, status):
            latest = read_status(folder)  # it may have ended since
            status = replace(status, state="dead") if latest == status else latest
        return status and replace(status, replaced=run.replaced_results(folder))


def _seems_dead(folder: Folder, status: Status) -> bool:
    is_silent = time.time() - status.heartbeat > _SILENCE_SECONDS
    # A submitted job's lock is free while its driver moves to another worker.
    return is_silent or (not status.submitted and lock.is_free(folder))
