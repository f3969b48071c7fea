"""Whether a cluster can do a job at all, asked of every worker before any work."""

import asyncio
import os
import pkgutil
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from distributed import Client

from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.io import locations
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.provenance import BUILD
from pdfproj_dist.storage import run
from pdfproj_dist.tracking.store import check_tracking

NO_WORKERS = "The cluster has no workers, or all are paused for lack of memory."
_SCHEDULER = "the scheduler"
_WORKER_SECONDS = 5
_ANSWER_SECONDS = 60


def has_workers(client: Client, seconds: float) -> bool:
    """Wait for a worker that is not paused. `Client.nthreads` counts paused ones too."""
    try:
        client.wait_for_workers(1, timeout=seconds)
    except TimeoutError:
        return False
    return True


def check_workers(client: Client) -> None:
    """Refuse a cluster with no workers, or whose Python or pdfproj_dist differs from this one.

    No function of ours is sent: it might be missing there, and bytecode from another minor
    version of Python crashes the process that runs it.
    """
    if not has_workers(client, _WORKER_SECONDS):
        raise RunError(f"{NO_WORKERS} Start some, and try again.")
    versions: Any = client.get_versions()
    own = _python(versions["client"])
    machines = {_SCHEDULER: versions["scheduler"], **versions["workers"]}
    _refuse(
        f"This is Python {own}, and the cluster differs",
        {
            at: f"has Python {_python(each)}"
            for at, each in machines.items()
            if _python(each) != own
        },
        "Use one minor version of Python everywhere.",
    )
    builds = _look_up(client, "pdfproj_dist.provenance:BUILD")
    if None in builds.values():  # the first release has only a version
        releases = _look_up(client, "pdfproj_dist:__version__")
        builds = {at: build or releases.get(at) for at, build in builds.items()}
    _refuse(
        f"This is pdfproj_dist {BUILD}, and the cluster differs",
        {
            at: f"has pdfproj_dist {build}" if build else "has no pdfproj_dist"
            for at, build in builds.items()
            if build != BUILD
        },
        "Install the same code everywhere, and restart the scheduler and the workers.",
    )


def check_build(build: str) -> None:
    """Refuse a task of other code. Workers may join after `check_workers`."""
    if build != BUILD:
        raise RunError(
            f"A worker has pdfproj_dist {BUILD}, and the job has {build}. "
            "Install one version everywhere, and run the same command again."
        )


def _python(versions: Mapping[str, Any]) -> str:
    return ".".join(versions["host"]["python"].split(".")[:2])


def _look_up(client: Client, name: str) -> dict[str, str | None]:
    """The value of "module:attribute" on the scheduler and each worker, or None if it is absent."""
    found = client.run(pkgutil.resolve_name, name, on_error="return")
    try:
        found[_SCHEDULER] = client.run_on_scheduler(pkgutil.resolve_name, name)
    except ImportError, AttributeError:
        found[_SCHEDULER] = None
    return {
        at: value if isinstance(value, str) else None
        for at, value in found.items()
        if not isinstance(value, OSError)  # a worker that has just left
    }


def check_audio(client: Client, path: str) -> None:
    """Refuse workers that cannot read a file. One that nobody can read is left to the survey."""
    problems = _ask(client, _problem_in_thread, _read, path)
    if not all(problems.values()) or _problem(_read, path) is None:
        _refuse(
            "Workers cannot read the audio",
            problems,
            "Put it on a disk or object store that they share, and give them its credentials.",
        )


def check_output(client: Client, folder: Folder) -> None:
    """Refuse workers that cannot write to the run's folder, or see another at its path."""
    _refuse(
        f"Workers cannot write to {folder.location}",
        _ask(client, _problem_in_thread, _write, folder, run.run_id(folder)),
        "Give --out a disk or object store that they share, and give them its credentials.",
    )


def check_tracking_server(client: Client, uri: str) -> None:
    """Refuse workers that cannot reach the tracking server, or log in to it."""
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
    """Run a check on a thread, which neither queues behind tasks nor stalls the event loop."""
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
