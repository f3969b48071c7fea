"""Whether a cluster can do a job at all, asked of every worker before any work."""

import asyncio
import os
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from distributed import Client

from pdfproj_dist import __version__
from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.io import locations
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import run
from pdfproj_dist.tracking.store import check_tracking

NO_WORKERS = "The cluster has no workers, or all are paused for lack of memory."
_WORKER_SECONDS = 5
_ANSWER_SECONDS = 60


def has_workers(client: Client, seconds: float) -> bool:
    """Unlike `Client.nthreads`, this leaves out those that are paused."""
    try:
        client.wait_for_workers(1, timeout=seconds)
    except TimeoutError:
        return False
    return True


def check_workers(client: Client) -> None:
    if not has_workers(client, _WORKER_SECONDS):
        raise RunError(f"{NO_WORKERS} Start some, and try again.")

    def installed() -> str:  # nested, so that it is sent whole to a machine that lacks this module
        try:
            return "pdfproj_dist " + __import__("pdfproj_dist").__version__
        except ImportError:
            return "no pdfproj_dist"

    found = {"the scheduler": client.run_on_scheduler(installed), **_ask(client, installed)}
    own = f"pdfproj_dist {__version__}"
    _refuse(
        f"This is {own}, and the cluster differs",
        {where: f"has {each}" for where, each in found.items() if each != own},
        "Install one version everywhere.",
    )


def check_audio(client: Client, path: str) -> None:
    """A file that nobody can read is bad input, which the survey lists with the rest."""
    problems = _ask(client, _problem_in_thread, _read, path)
    if not all(problems.values()) or _problem(_read, path) is None:
        _refuse(
            "Workers cannot read the audio",
            problems,
            "Put it on a disk or object store that they share, and give them its credentials.",
        )


def check_output(client: Client, folder: Folder) -> None:
    _refuse(
        f"Workers cannot write to {folder.location}",
        _ask(client, _problem_in_thread, _write, folder, run.run_id(folder)),
        "Give --out a disk or object store that they share, and give them its credentials.",
    )


def check_tracking_server(client: Client, uri: str) -> None:
    _refuse(
        "Workers cannot use the tracking server",
        _ask(client, _problem_in_thread, check_tracking, uri),
        "Give --tracking-uri an address that they can reach.",
    )


def workers_tracking_uri(client: Client) -> str | None:
    return next(filter(None, _ask(client, os.getenv, "MLFLOW_TRACKING_URI").values()), None)


def _read(path: str) -> None:
    with locations.open_binary(path) as file:
        file.read(1)


def _write(folder: Folder, run_id: str) -> None:
    if not folder.exists(run.IDENTITY) or run.run_id(folder) != run_id:
        raise RunError("it does not see the folder that this machine does")
    probe = f"{run.IDENTITY}.{uuid.uuid4().hex[:8]}.partial"
    folder.write(probe, b"")
    folder.remove([probe])


def _problem(check: Callable[..., None], *arguments: Any) -> str | None:
    try:
        check(*arguments)
    except (InputError, RunError) as error:
        return str(error)
    except Exception as error:  # each file system has exceptions of its own
        return f"{type(error).__name__}: {error}"
    return None


async def _problem_in_thread(check: Callable[..., None], *arguments: Any) -> str | None:
    """Neither waits behind other jobs' tasks, nor stalls the worker's event loop."""
    try:
        return await asyncio.wait_for(
            asyncio.to_thread(_problem, check, *arguments), _ANSWER_SECONDS
        )
    except TimeoutError:
        return f"no answer in {_ANSWER_SECONDS} s"


def _ask(client: Client, function: Callable, *arguments: Any) -> dict[str, Any]:
    """Each worker's answer. One that leaves meanwhile gives none."""
    return client.run(function, *arguments, on_error="ignore")


def _refuse(finding: str, answers: Mapping[str, str | None], remedy: str) -> None:
    if problems := {where: problem for where, problem in answers.items() if problem}:
        where, problem = min(problems.items())
        others = f" and {len(problems) - 1} more" if len(problems) > 1 else ""
        raise RunError(f"{finding} ({where}{others}: {problem.rstrip('.')}). {remedy}")
