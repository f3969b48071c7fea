"""A one-class job's report.html, and the figure in it as a file of its own."""

from typing import Any

import numpy as np
import xarray as xr

from pdfproj_dist.reporting import figures
from pdfproj_dist.reporting.report import TEMPLATES
from pdfproj_dist.storage import run

_MOST_CLIPS = 50


def report_files(cube: xr.Dataset, summary: dict[str, Any]) -> dict[str, bytes]:
    """The files by their paths in a run's folder."""
    plots = {}
    if curve := summary["roc"]:
        plots["roc"] = figures.as_svg(figures.roc_figure(curve, summary["synthetic"]))
    clips = cube.drop_dims(["label", "branch"]).load().sortby("familiarity")
    is_good = clips.truth.values == summary["label"]
    rejected, passed = is_good & clips.unknown.values, ~is_good & ~clips.unknown.values
    wrong = {
        "Good clips that were rejected": np.flatnonzero(rejected),
        "Faults that passed": np.flatnonzero(passed)[::-1],
    }
    lists = {
        title: (len(rows), clips.isel(clip=rows[:_MOST_CLIPS]).to_dataframe().to_dict("records"))
        for title, rows in wrong.items()
        if len(rows)
    }
    page = TEMPLATES.get_template("inspection.html").render(
        summary=summary, plots=plots, lists=lists
    )
    return {
        run.REPORT: page.encode(errors="xmlcharrefreplace"),  # a path may not be valid Unicode
        **{f"{run.FIGURES}/{name}.svg": svg for name, svg in plots.items()},
    }
