"""What `detect` and `predict` share: their options, and the job that `--out` makes of them."""

from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter, validators

from pdfproj_dist.cli.output import (
    print_submitted,
    print_table,
    progress_bars,
    short_location,
    terminated_like_ctrl_c,
)
from pdfproj_dist.errors import InputError
lazy from pdfproj_dist.cluster.local_cluster import preload_workers
lazy from pdfproj_dist.cluster.scanning import run_scan, submit_scan
lazy from pdfproj_dist.model.scanning import Task

_JOB_OPTIONS = ("workers", "scheduler", "submit", "tracking_uri")


@Parameter(name="*")
@dataclass(kw_only=True)
class ScanOptions:
    columns: str | None = None
    "A manifest's own names for its columns, as in path=filename."
    audio: str | None = None
    "The folder that holds a manifest's audio."
    out: str | None = None
    "A folder or URL for the results. This makes it a job, which is parallel and resumes."
    workers: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None
    "With --out: local worker processes; one for each core by default."
    scheduler: str | None = None
    "With --out: the address of a Dask scheduler to use instead."
    submit: bool = False
    "With --scheduler: leave the job to the cluster, and return."
    tracking_uri: str | None = None
    "With --out: an MLflow server or database; MLFLOW_TRACKING_URI, or else runs/mlflow.db."

    def check(self, **printing: bool) -> None:
        """Refuse options that would be ignored. `printing` are of no use with `--out`."""
        chosen = [name for name, value in printing.items() if value]
        if self.out is not None and chosen:
            raise InputError(f"--{chosen[0]} is for printed results. Leave out either it or --out.")
        if self.out == "":
            raise InputError("--out is empty. Give a folder for the results.")
        if not self.out and (given := [name for name in _JOB_OPTIONS if getattr(self, name)]):
            raise InputError(f"--{given[0].replace('_', '-')} is for a job. Add --out FOLDER.")
        if self.submit and self.workers:
            raise InputError("A submitted scan uses the cluster's workers. Leave out --workers.")


def scan(
    task: Task, model: str, sources: list[str], options: ScanOptions, threshold: float | None
) -> None:
    """Run or submit a scan, and say where its results are."""
    if not (options.scheduler or options.submit):
        preload_workers()
    shared: dict[str, Any] = vars(options) | {"task": task, "threshold": threshold}
    workers = shared.pop("workers")
    if shared.pop("submit"):
        return print_submitted(submit_scan(model, sources, **shared))
    with terminated_like_ctrl_c(), progress_bars(timed=True) as show:
        summary = run_scan(model, sources, workers=workers, on_progress=show, **shared)
    _print_summary(summary)
    if bad := summary["bad_files"]:
        count = f"Bad files: {bad:,} of {summary['files']:,}"
        listing = short_location(f"{summary['out']}/files.csv")
        raise InputError(*summary["problems"], f"{count}. {listing} gives each one's cause.")
    return None


def _print_summary(summary: dict[str, Any]) -> None:
    out, detects = short_location(summary["out"]), summary["scan"] == "detect"
    hours = f", {summary['seconds'] / 3600:,.2f} hours" * detects
    print(f"{summary['name']}: {summary['files']:,} file{'s' * (summary['files'] != 1)}{hours}\n")
    lines = [*summary["labels"], summary | {"label": "All labels"}]
    rows = ([each["label"], f"{each['found']:,}", f"{each['unknown']:,}"] for each in lines)
    print_table(["Label", "Events" if detects else "Clips", "Unknown"], rows)
    print()
    pages = [["Report", f"{out}/report.html"], ["Review", f"{out}/review.html"]]
    table = ["Table", f"{out}/{'events' if detects else 'predictions'}.csv"]
    print_table(table, [*pages, ["MLflow", summary["mlflow"] or "pdfproj ui"]])
