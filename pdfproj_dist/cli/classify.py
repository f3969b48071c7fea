"""The commands that apply a saved classifier to clips."""

import os

from pdfproj_dist.cli.models import ready_model
from pdfproj_dist.cli.output import (
    error_cells,
    print_detection,
    print_inspection,
    print_json,
    print_table,
)
from pdfproj_dist.cli.scans import ScanOptions, scan
from pdfproj_dist.errors import InputError
lazy from pdfproj_dist.data.sources import find_audio
lazy from pdfproj_dist.io.decoding import decode
lazy from pdfproj_dist.io.locations import absolute, join
lazy from pdfproj_dist.model import explanation
lazy from pdfproj_dist.model.adaptation import adapt_to_files
lazy from pdfproj_dist.model.batch import evaluate_clips
lazy from pdfproj_dist.model.files import write_model
lazy from pdfproj_dist.model.scanning import predict_parts
lazy from pdfproj_dist.workflow.detection_results import evaluate_detection
lazy from pdfproj_dist.workflow.job import load_job
lazy from pdfproj_dist.workflow.scans import list_clips


def predict(
    model: str,
    sources: list[str],
    /,
    *,
    explain: bool = False,
    json: bool = False,
    options: ScanOptions | None = None,
) -> None:
    """Label audio files. A bad one is named, and does not stop the rest.

    Parameters
    ----------
    model
        A model's folder, or its run's.
    sources
        Audio files, folders of them, or manifests, at paths or URLs.
    explain
        Say when and in which band a clip departs most from its label, and name the nearest
        training clip.
    json
        Print a list of objects in place of the table.
    """
    (options := options or ScanOptions()).check(explain=explain, json=json)
    if options.out:
        return scan("predict", model, sources, options, None)
    clips, unlisted = list_clips("predict", sources, options.columns, options.audio)
    found = predict_parts(trained := ready_model(model), clips)
    problems = [cause for _, cause in unlisted] + [each.problem for each in found if each.problem]
    results = [r for clip, each in zip(clips, found, strict=True) for r in each.records(clip)]
    if not results:
        raise InputError(*problems)
    if explain:
        sounds = (decode(each["path"], each.get("start"), each.get("end")) for each in results)
        reasons = explanation.explain(trained, sounds, (each["label"] for each in results))
        for each, reason in zip(results, reasons, strict=True):
            each["explanation"] = reason._asdict()
    if json:
        print_json(results)
    else:
        rows = (
            [
                r["path"] + (f" from {r['start']:g} s" if "start" in r else ""),
                str(r["label"]),
                f"{r['probability']:.3f}",
                "unknown" * r["unknown"],
                *_reasons(r.get("explanation")),
            ]
            for r in results
        )
        print_table(
            ["File", "Label", "Probability", "", *["Departs most", "Nearest"] * explain], rows
        )
    if problems:
        raise InputError(*problems)
    return None


def _reasons(found: dict | None) -> list[str]:
    if found is None:
        return []
    place = "{decibels:+.0f} dB at {seconds:.3f} s, {low_hertz:.0f} to {high_hertz:.0f} Hz"
    return ["" if found["seconds"] is None else place.format(**found), found["nearest"] or ""]


def evaluate(
    model: str,
    source: str,
    /,
    *,
    task: str | None = None,
    collar: float | None = None,
    threshold: float | None = None,
    columns: str | None = None,
    audio: str | None = None,
    json: bool = False,
) -> None:
    """Test a saved model on new labelled audio.

    Parameters
    ----------
    model
        A model's folder, or its run's.
    source
        A manifest, a folder with one subfolder for each label, or a job file that names one.
    task
        `classify`, or `detect` to score the events that it finds in annotated recordings.
    collar
        Seconds by which a found event's start may miss; the model's own by default.
    threshold
        The least probability of an event; the model's own by default.
    columns
        A table's own names for its columns, as in path=filename,label=category.
    audio
        The folder that holds the audio of a table or of annotation files.
    json
        Print one object in place of the table.
    """
    job = load_job(source, task=task, collar=collar, columns=columns, audio=audio)
    if job.task == "detect":
        result = evaluate_detection(ready_model(model, True), job.rows(), job.collar, threshold)
    elif threshold is not None:
        raise InputError("--threshold is for the task `detect`. Add --task detect.")
    else:
        result = evaluate_clips(ready_model(model), job.clips())
    if json:
        print_json(result)
    elif job.task == "detect":
        print_detection(result)
    elif result.get("task") == "one-class":
        print_inspection(result)
    else:
        lines = [*result["labels"], result | {"label": "All labels"}]
        rows = ([each["label"], f"{each['clips']:,}", *error_cells(each)] for each in lines)
        print_table(["Label", "Clips", "Errors", "Rate", "95% interval"], rows)
        print(f"\nMarked unknown, and counted under their likeliest label: {result['unknown']:,}")


def adapt(model: str, sources: list[str], /, *, out: str) -> None:
    """Fit a saved classifier to a new microphone or room, from unlabelled clips recorded there.

    Parameters
    ----------
    model
        A model's folder, or its run's. It stays as it is.
    sources
        Audio files, folders of them, or manifests: 10 clips or more, of as many labels as may be.
    out
        The folder for the adapted model.
    """
    own = absolute(model), join(absolute(model), "model")
    if os.path.realpath(absolute(out)) in map(os.path.realpath, own):
        raise InputError(f"{out}: holds the model to be adapted. Give --out another folder.")
    clips, problems = find_audio(sources)
    if problems:
        raise InputError(*(cause for _, cause in problems))
    write_model(adapt_to_files(ready_model(model), clips), out)
    print(f"The adapted model is in {out}")
