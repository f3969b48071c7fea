"""status.json, by which any machine can follow a run, and the file that asks it to stop."""

import json
import socket
import time
from dataclasses import asdict, dataclass, field, fields
from typing import Literal

from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import run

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
