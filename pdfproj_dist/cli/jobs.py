"""The commands that run a job."""

import shlex
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter, validators

from pdfproj_dist.cli.output import (
    error_cells,
    print_detection,
    print_inspection,
    print_json,
    print_table,
    printable,
    progress_bars,
    short_location,
    terminated_like_ctrl_c,
)
lazy from pdfproj_dist.cluster.local_cluster import preload_workers
lazy from pdfproj_dist.cluster.running import run_job
lazy from pdfproj_dist.reporting.accessor import open_cube
lazy from pdfproj_dist.storage import run as stored
lazy from pdfproj_dist.workflow.job import Job, load_job

_SIGNIFICANCE = 0.05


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
    clips_per_label: int | None = None
    "Train on no more clips of each label than this. All clips are still tested."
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
            "clips_per_label": self.clips_per_label,
            "skip_bad_files": self.skip_bad_files,
            "keep_features": False if self.drop_features else None,
        }
        return {key: value for key, value in values.items() if value is not None}


def demo(*, options: JobOptions | None = None) -> None:
    """Run the whole job on synthetic sounds of struck and dropped objects."""
    options = _begin(options)
    values: dict[str, Any] = {"name": "demo", "synthetic": {}}
    if (options.task or "").strip().lower() == "detect":
        values = {"name": "demo-detect", "synthetic": {"labels": 6, "clips": 32}}
    _run(Job.checked(values | options.settings(), "demo"), options)


def run(source: str, /, *corrections: str, options: JobOptions | None = None) -> None:
    """Train and test classifiers on labelled audio, or a detector on annotated recordings.

    Parameters
    ----------
    source
        A job file (.toml), a manifest (.csv, .xlsx), a folder with one subfolder for each label,
        or a folder of recordings with Raven, Audacity or Praat files.
    corrections
        Later sources, such as a review page saves. Each corrects those before it.
    """
    options = _begin(options)
    _run(load_job([source, *corrections], **options.settings()), options)


def compare(
    first: str, second: str, /, *, classifiers: tuple[str, str] | None = None, json: bool = False
) -> None:
    """Test whether two runs' errors differ by more than chance, on the clips that both tested.

    Parameters
    ----------
    first
        A run's folder or URL.
    second
        Another, or the same.
    classifiers
        Each run's classifier, as in `--classifiers svm fusion`; their headlines by default.
    json
        Print one object in place of the table.
    """
    names, sides, flattered = [first, second], [], []
    for number, location in enumerate((first, second)):
        cube, folder = open_cube(location), stored.folder_at(location, writable=False)
        summary = stored.read_summary(folder) if folder.exists(stored.SUMMARY) else {}
        if classifiers:
            names[number] += f" ({(name := classifiers[number])})"
            cube = cube.assign(predicted=cube.pdfproj.labels_of(name))
            own = [each for each in summary.get("comparisons", ()) if each["name"] == name]
            summary = {"optimistic": any(each.get("optimistic") for each in (summary, *own))}
        sides.append(cube)
        flattered.append(bool(summary.get("optimistic")))
    result = sides[0].pdfproj.compare(sides[1]) | {"runs": names, "optimistic": flattered}
    (print_json if json else _print_comparison)(result)


def _print_comparison(result: dict[str, Any]) -> None:
    names, groups, (low, high) = result["runs"], result["groups"], result["interval"]
    print(f"{result['clips']:,} clips in common{f', in {groups:,} groups' if groups else ''}\n")
    columns = (result[key] for key in ("error_rates", "only_wrong", "left_out", "optimistic"))
    rows = (
        [name, f"{rate:.2%}", f"{alone:,}", f"{others:,}", "optimistic" * is_flattered]
        for name, rate, alone, others, is_flattered in zip(names, *columns, strict=True)
    )
    print_table(["Run", "Error", "Alone wrong", "Other clips", ""], rows)
    print(
        f"\nThe second's error differs by {100 * result['difference']:+.2f} points, with a 95% "
        f"interval of {100 * low:+.2f} to {100 * high:+.2f}. p = {result['p_value']:.2g}."
    )
    if result["p_value"] < _SIGNIFICANCE:
        print(f"{printable(names[result['difference'] < 0])} errs less, by more than chance.")
    elif 2.0 ** (1 - (groups or result["clips"])) >= _SIGNIFICANCE:
        print("Under 6 groups are too few for this test to tell any two classifiers apart.")
    else:
        print("Chance could explain the difference.")


def _begin(options: JobOptions | None) -> JobOptions:
    """Called before any slow import, so that local workers get ready meanwhile."""
    options = options or JobOptions()
    if options.scheduler is None:
        preload_workers()
    return options


def _run(job: Job, options: JobOptions) -> None:
    with terminated_like_ctrl_c(), progress_bars() as show:
        summary = run_job(
            job,
            options.out,
            scheduler=options.scheduler,
            workers=options.workers,
            tracking_uri=options.tracking_uri,
            on_progress=show,
        )
    print_results(summary)


def print_results(summary: dict[str, Any]) -> None:
    out = short_location(summary["out"])
    model = shlex.quote(f"{out}/model")
    marks = ", optimistic" * summary.get("optimistic", False)
    if "sweep" in summary:
        _print_sweep(summary)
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
    pages = [["Sweep", f"{out}/sweep.html"]] * ("sweep" in summary)
    print_table(["Report", f"{out}/report.html"], [*pages, cube, *uses, mlflow])


def _print_sweep(summary: dict[str, Any]) -> None:
    settings, detects = summary["sweep"], summary.get("task") == "detect"
    scores = ["F1"] if detects else ["Errors", "Rate", "95% interval"]
    rows = (
        [
            *each["texts"].values(),
            *([f"{each['f1']:.3f}"] if detects else error_cells(each)),
            ", ".join(key for key in ("best", "optimistic") if each[key]),
        ]
        for each in settings
    )
    print_table([*settings[0]["texts"], *scores, ""], rows)
    print("\nThe run's folder holds the best setting's model and results.\n")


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
