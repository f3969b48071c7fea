"""The commands for jobs on a shared cluster."""

import os
import shlex
import sys
from dataclasses import asdict
from datetime import datetime
from typing import Annotated

from cyclopts import Parameter, validators

from pdfproj_dist.cli.jobs import JobOptions
from pdfproj_dist.cli.output import clock, print_json, print_submitted, print_table, short_location
from pdfproj_dist.errors import InputError, RunError
lazy from pdfproj_dist.cluster.certificates import ROLES, write_certificates
lazy from pdfproj_dist.cluster.running import submit_job
lazy from pdfproj_dist.storage import run
lazy from pdfproj_dist.storage.status import Status, cancel_job, job_status, job_statuses

_DEAD = "Its process was killed, or its machine went down. Run the same command again to resume."


def submit(source: str, /, *corrections: str, options: JobOptions | None = None) -> None:
    """Check a job, hand it to the cluster at --scheduler, and return.

    Parameters
    ----------
    source
        A job file (.toml), a manifest (.csv), or a folder with one subfolder for each label.
    corrections
        Later sources, such as a review page saves. Each corrects those before it.
    """
    options = options or JobOptions()
    if options.workers:
        raise InputError("--workers is for `pdfproj run`. A submitted job uses the cluster's.")
    out = submit_job(
        [source, *corrections],
        options.out,
        scheduler=options.scheduler,
        tracking_uri=options.tracking_uri,
        **options.settings(),
    )
    print_submitted(out)


def status(out: str | None = None, /, *, json: bool = False) -> None:
    """Show a run's stage, progress, MLflow link and any failure's cause.

    Parameters
    ----------
    out
        A run's folder or URL, or a folder of runs to list; runs/ by default.
    json
        Print JSON: an object for one run, or a list for a folder of runs.
    """
    location = run.folder_at(out or run.DEFAULT_PARENT, writable=False).location
    found = job_statuses(location)
    records = [{"out": where, **asdict(each)} for where, each in found.items()]
    if out and not found:
        job_status(out)  # raises, to say so
    if json:
        print_json(records[0] if location in found else records)
    elif location in found:
        _print_status(location, found[location])
    elif found:
        rows = [
            [short_location(where), each.state, _progress(each), _time(each.heartbeat)]
            for where, each in found.items()
        ]
        print_table(["Run", "State", "Progress", "Updated"], rows)
    else:
        print(f"No runs in {run.DEFAULT_PARENT}{os.sep}.", file=sys.stderr)


def cancel(out: str, /) -> None:
    """Stop a job. Its finished pieces are kept, so running it again resumes.

    Parameters
    ----------
    out
        The run's folder or URL.
    """
    state = cancel_job(out).state
    if state == "running":
        raise RunError(f"{out}: asked to stop, and has not yet. Check with `pdfproj status`.")
    print(f"{out}: {state}")


def certificates(
    folder: str,
    /,
    *,
    days: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=36500))] = 365,
) -> None:
    """Make the certificates for mutual TLS on one cluster.

    Parameters
    ----------
    folder
        A new folder for them.
    days
        How long they are valid.
    """
    written = write_certificates(folder, days)
    rows = [[role, f". {shlex.quote(str(written / f'{role}.env'))}"] for role in ROLES]
    print_table(["Before starting a", "Run"], rows)


def _print_status(location: str, status: Status) -> None:
    stages = (f"{stage} {done}/{total}" for stage, (done, total) in status.progress.items())
    incomplete = status.tracking_error and f"incomplete: {status.tracking_error}"
    rows = {
        "State": status.state,
        "Stage": status.state != "finished" and status.stage,
        "Tasks": ", ".join(stages),
        "Remaining": status.state == "running" and status.remaining and clock(status.remaining),
        "Started": f"{_time(status.started)} on {status.host}",
        "Updated": _time(status.heartbeat),
        "MLflow": status.mlflow,
        "Log": incomplete,
        "Replaced": ", ".join(map(short_location, status.replaced)),
        "Cause": _DEAD if status.state == "dead" else status.error,
    }
    print_table(["Run", short_location(location)], [[k, v] for k, v in rows.items() if v])


def _progress(status: Status) -> str:
    if status.state == "finished":
        return "log incomplete" if status.tracking_error else ""
    counts = status.progress.get(status.stage)
    return status.stage + (" {}/{}".format(*counts) if counts else "")


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
