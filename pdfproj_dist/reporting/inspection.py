"""A one-class job's report.html and review.html, and the figure as a file of its own."""

from itertools import zip_longest
from typing import Any

import numpy as np
import xarray as xr

from pdfproj_dist.heads.metrics import count_errors
from pdfproj_dist.reporting import figures
from pdfproj_dist.reporting.diagnosis import clip_records
from pdfproj_dist.reporting.run_pages import run_pages


def report_files(cube: xr.Dataset, summary: dict[str, Any]) -> dict[str, bytes]:
    """The files by their paths in a run's folder."""
    plots = {}
    if curve := summary["roc"]:
        plots["roc"] = figures.as_svg(figures.roc_figure(curve, summary["synthetic"]))
    clips = cube.drop_dims(["label", "branch"]).load().sortby("familiarity")
    good, rejected, groups = summary["label"], clips.unknown.values, clips.group.values
    records = clip_records(
        clips,
        label=np.full(len(rejected), good, object),
        unknown=rejected,
        familiarity=clips.familiarity.values,
        split=np.where(clips.fold.values == "test", "test", "train"),
    )
    is_fault = clips.truth.values != good
    # The faults that seem most like good clips, in turn with the good clips that seem least so.
    worst = np.flatnonzero(is_fault & ~rejected)[::-1], np.flatnonzero(~is_fault & rejected)
    mistakes = [records[row] for turn in zip_longest(*worst) for row in turn if row is not None]
    intervals = {
        name: count_errors(rejected[own], is_fault[own], groups[own])["interval"]
        for name, own in (("faults_passed", is_fault), ("false_alarms", ~is_fault))
        if own.any()
    }
    return run_pages(
        "inspection.html", summary, plots, mistakes, records, [good], intervals=intervals
    )
