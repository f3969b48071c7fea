"""The commands that run a job."""

import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter, validators

from pdfproj_dist.cli.output import (
    error_cells,
    print_detection,
    print_inspection,
    print_table,
    progress_bars,
    short_location,
)

if TYPE_CHECKING:
    from pdfproj_dist.workflow.job import Job


@Parameter(name="*")
@dataclass(kw_only=True)
class JobOptions:
    out: str | None = None
    "The run's folder or URL; runs/NAME by default."
    task: str | None = None
    "`classify` for cut clips, or `detect` to learn to find the events in annotated recordings."
    collar: float | None = None
    "Seconds by which a found event's start may miss; a third of a typical event by default."
    columns: str | None = None
    "A table's own names for its columns, as in path=filename,label=category."
    audio: str | None = None
    "The folder that holds the audio of a table or of annotation files."
    preset: str | None = None
    "`default`, or `paper` for exactly the paper's method."
    folds: int | None = None
    "Stratified folds, 3 by default. A manifest's own `fold` or `split` overrides it."
    workers: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None
    "Local worker processes; one for each core by default."
    scheduler: str | None = None
    "The address of a Dask scheduler to use instead."
    tracking_uri: str | None = None
    "An MLflow server or database; MLFLOW_TRACKING_URI, or else runs/mlflow.db."
    skip_bad_files: bool | None = None
    "List unreadable clips and go on without them, rather than refuse the job."
    drop_features: bool = False
    "Delete features.zarr once the job has finished."

    def settings(self) -> dict[str, Any]:
        """The job file's keys that these options override."""
        values = {
            "task": self.task,
            "collar": self.collar,
            "columns": self.columns,
            "audio": self.audio,
            "preset": self.preset,
            "folds": self.folds,
            "skip_bad_files": self.skip_bad_files,
            "keep_features": False if self.drop_features else None,
        }
        return {key: value for key, value in values.items() if value is not None}


def demo(*, options: JobOptions | None = None) -> None:
    """Run the whole job on synthetic sounds of struck and dropped objects."""
    options = _begin(options)
    from pdfproj_dist.workflow.job import Job

    values: dict[str, Any] = {"name": "demo", "synthetic": {}}
    if (options.task or "").strip().lower() == "detect":
        values = {"name": "demo-detect", "synthetic": {"labels": 6, "clips": 32}}
    _run(Job.checked(values | options.settings(), "demo"), options)


def run(source: str, /, *, options: JobOptions | None = None) -> None:
    """Train and test classifiers on labelled audio, or a detector on annotated recordings.

    Parameters
    ----------
    source
        A job file (.toml), a manifest (.csv, .xlsx), a folder with one subfolder for each label,
        or a folder of recordings with Raven, Audacity or Praat files.
    """
    options = _begin(options)
    from pdfproj_dist.workflow.job import load_job

    _run(load_job(source, **options.settings()), options)


def _begin(options: JobOptions | None) -> JobOptions:
    """Called before any slow import, so that local workers get ready meanwhile."""
    from pdfproj_dist.cluster.local_cluster import preload_workers

    options = options or JobOptions()
    if options.scheduler is None:
        preload_workers()
    return options


def _run(job: "Job", options: JobOptions) -> None:
    from pdfproj_dist.cluster.running import run_job

    with _terminated_like_ctrl_c(), progress_bars() as show:
        summary = run_job(
            job,
            options.out,
            scheduler=options.scheduler,
            workers=options.workers,
            tracking_uri=options.tracking_uri,
            on_progress=show,
        )
    print_results(summary)


@contextmanager
def _terminated_like_ctrl_c() -> Iterator[None]:
    """Batch systems stop a job with SIGTERM, which would otherwise leave no trace."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def print_results(summary: dict[str, Any]) -> None:
    out = short_location(summary["out"])
    model = shlex.quote(f"{out}/model")
    marks = ", optimistic" * summary.get("optimistic", False)
    if summary.get("task") == "detect":
        kind = "synthetic recordings" if summary["synthetic"] else "recordings"
        print(f"{summary['name']}: {summary['recordings']:,} held-out {kind}{marks}\n")
        print_detection(summary)
        uses = [["Events", f"{out}/events.csv"], ["Detect", f"pdfproj detect {model} RECORDING"]]
    elif summary.get("task") == "one-class":
        print(f"{summary['name']}: {summary['clips']:,} held-out clips{marks}\n")
        print_inspection(summary)
        uses = [["Inspect", f"pdfproj predict {model} FILE --explain"]]
    else:
        _print_errors(summary)
        uses = [["Classify", f"pdfproj predict {model} FILE"]]
    cube = ["Cube", f"xarray.open_zarr({out + '/cube.zarr'!r})"]
    mlflow = ["MLflow", summary.get("mlflow") or "pdfproj ui"]
    print()
    print_table(["Report", f"{out}/report.html"], [cube, *uses, mlflow])


def _print_errors(summary: dict[str, Any]) -> None:
    kind = "synthetic clips" if summary["synthetic"] else "clips"
    print(f"{summary['name']}: {summary['clips']:,} held-out {kind}, {summary['labels']} labels\n")
    rows = [
        [
            each["title"],
            *error_cells(each),
            ", ".join(
                ["headline"] * (each["name"] == summary["headline"])
                + ["optimistic"] * each["optimistic"]
            ),
        ]
        for each in summary["comparisons"]
    ]
    print_table(["Classifier", "Errors", "Rate", "95% interval", ""], rows)
    if summary["optimistic"]:
        print("", *(note for note in summary["notes"] if note.startswith("The error is")), sep="\n")
    if any(each["optimistic"] for each in summary["choices"]):
        print("\nOptimistic: branches, weights or l were chosen on the clips that are scored.")
