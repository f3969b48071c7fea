"""A classifier's report.html and review.html, and the figures as files of their own."""

import json
from typing import Any

import numpy as np
import xarray as xr

from pdfproj_dist.heads.metrics import reliability
from pdfproj_dist.reporting import diagnosis, figures
from pdfproj_dist.reporting.accessor import CubeAccessor
from pdfproj_dist.reporting.pages import render
from pdfproj_dist.reporting.run_pages import run_pages
from pdfproj_dist.storage import run

_MOST_PAIRS = 10
_MOST_LABELS = 30  # in a confusion matrix that is still readable in print
_THRESHOLDS = 0.5, 0.7, 0.9, 0.99


def report_files(cube: xr.Dataset, summary: dict[str, Any]) -> dict[str, bytes]:
    """The files by their paths in a run's folder."""
    counts, labels = CubeAccessor(cube).confusion().values, cube.label.values
    verdicts, results = diagnosis.verdicts(cube), diagnosis.label_results(cube, counts)
    is_right = np.array([each["label"] == each["given"] for each in verdicts])
    plots, thresholds, synthetic = _paper_plots(summary), [], summary["synthetic"]
    if "probability" in cube:
        confidence = np.array([each["probability"] for each in verdicts])
        bins = reliability(confidence, is_right)
        plots["calibration"] = figures.as_svg(figures.calibration_figure(*bins, synthetic))
        thresholds = [
            {"least": least, "set_aside": 1 - kept.mean(), "error_rate": 1 - is_right[kept].mean()}
            for least in _THRESHOLDS
            if (kept := confidence >= least).any()
        ]
    plots["confusion"] = _matrix(counts, labels, np.arange(len(labels)), synthetic)
    worst = cube.indexes["label"].get_indexer([each.label for each in results])
    shown = np.sort(list(dict.fromkeys([*worst, *range(len(labels))]))[:_MOST_LABELS])
    pages = run_pages(
        "report.html",
        summary,
        plots,
        [each for each, right in zip(verdicts, is_right, strict=True) if not right],
        verdicts,
        labels.tolist(),
        results=results,
        matrix=_matrix(counts, labels, shown, synthetic).decode(),
        matrix_labels=len(shown),
        pairs=[
            (labels[first], labels[second], clips)
            for first, second, clips in diagnosis.confused_pairs(counts)[:_MOST_PAIRS]
        ],
        thresholds=thresholds,
        certainty=diagnosis.CERTAINTY,
    )
    cells = [(labels[t], labels[p], int(counts[t, p])) for t, p in np.argwhere(counts)]
    table = {"columns": ["truth", "predicted", "clips"], "data": cells}  # as MLflow shows tables
    text = json.dumps(table, ensure_ascii=False)
    return pages | {f"{run.FIGURES}/confusion.json": text.encode(errors="backslashreplace")}


def _paper_plots(summary: dict[str, Any]) -> dict[str, bytes]:
    synthetic = summary["synthetic"]
    names, errors, likelihoods = (
        [branch[key] for branch in summary["branches"]]
        for key in ("name", "error_rate", "total_likelihood")
    )
    curves = {
        curve["title"] + (" (optimistic)" if curve["optimistic"] else ""): curve["error_rate"]
        for curve in summary["curves"]
    }
    plots = {
        "branches": figures.branch_figure(names, errors, likelihoods, synthetic),
        "error_against_l": figures.curve_figure(summary["annealing_grid"], curves, synthetic),
    }
    return {name: figures.as_svg(figure) for name, figure in plots.items()}


def _matrix(counts: np.ndarray, labels: np.ndarray, shown: np.ndarray, synthetic: bool) -> bytes:
    """SVG whose labels are text, which the viewer draws in any script.

    A last column gathers the labels that are not `shown`, so each row keeps all its mistakes.
    """
    clips, part = counts.sum(axis=1)[shown], counts[np.ix_(shown, shown)]
    part = np.column_stack([part, clips - part.sum(axis=1)])
    cells = [(t, p, part[t, p], part[t, p] / clips[t]) for t, p in np.argwhere(part).tolist()]
    rows = [labels[index] for index in shown]
    columns = rows + ["(any other)"] * (len(rows) < len(labels))
    return render("confusion.svg", rows=rows, columns=columns, cells=cells, synthetic=synthetic)
