"""A detection job's report.html, and the figures in it as files of their own."""

from typing import Any

import numpy as np

from pdfproj_dist.heads.metrics import reliability
from pdfproj_dist.reporting import figures
from pdfproj_dist.reporting.report import TEMPLATES
from pdfproj_dist.storage import run


def report_files(
    summary: dict[str, Any], probability: np.ndarray, is_hit: np.ndarray
) -> dict[str, bytes]:
    """The files by their paths in a run's folder. The arrays are of events at any threshold."""
    synthetic, point = summary["synthetic"], (summary["recall"], summary["precision"])
    drawn = {
        "precision_recall": figures.precision_recall_figure(summary["curve"], point, synthetic)
    }
    if len(is_hit):
        drawn["calibration"] = figures.calibration_figure(
            *reliability(probability, is_hit), synthetic
        )
    plots = {name: figures.as_svg(figure) for name, figure in drawn.items()}
    page = TEMPLATES.get_template("detection.html").render(summary=summary, plots=plots)
    return {
        run.REPORT: page.encode(errors="xmlcharrefreplace"),  # a path may not be valid Unicode
        **{f"{run.FIGURES}/{name}.svg": svg for name, svg in plots.items()},
    }
