"""report.html, one offline page, and the figures in it as files of their own."""

import base64
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined

from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.heads.metrics import reliability
from pdfproj_dist.reporting import diagnosis, figures
from pdfproj_dist.reporting.accessor import CubeAccessor
from pdfproj_dist.reporting.excerpts import LONGEST_SECONDS, Excerpt, excerpt_of
from pdfproj_dist.storage import run

_MOST_CLIPS = 6  # in each gallery
_MOST_PAIRS = 10
_MOST_LABELS = 40  # in a confusion matrix that fits the page

TEMPLATES = Environment(
    loader=PackageLoader("pdfproj_dist.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals["zip"] = zip
TEMPLATES.filters |= {
    "percent": "{:.2%}".format,
    "grouped": "{:,}".format,
    "base64": lambda content: base64.b64encode(content).decode(),
}


def report_files(cube: xr.Dataset, summary: dict) -> dict[str, bytes]:
    """The files by their paths in a run's folder."""
    counts, labels, bins = CubeAccessor(cube).confusion().values, cube.label.values, None
    if "probability" in cube:
        slabs = diagnosis.slabs(cube.drop_vars("log_likelihood"))
        confidence = np.concatenate([slab.probability.values.max(axis=1) for slab in slabs])
        bins = reliability(confidence, cube.predicted.values == cube.truth.values)
    plots = _plots(summary, bins)
    mistakes = diagnosis.mistakes(cube)
    suspects = [each for each in mistakes if each.is_suspect]
    others = [each for each in mistakes if each not in suspects[:_MOST_CLIPS]]
    cells = [(labels[t], labels[p], int(counts[t, p])) for t, p in np.argwhere(counts)]
    matrix = _matrix(counts, labels, np.arange(len(labels)), summary["synthetic"])
    shown = _most_confused(counts)
    page = TEMPLATES.get_template("report.html").render(
        summary=summary,
        plots=plots,
        bins=bins and list(zip(*bins, strict=True)),
        matrix=matrix,
        part_labels=len(shown),
        part=len(shown) < len(labels) and _matrix(counts, labels, shown, summary["synthetic"]),
        pairs=sorted((c for c in cells if c[0] != c[1]), key=lambda c: -c[2])[:_MOST_PAIRS],
        explanations=diagnosis.explanations(cube, counts),
        suspects=_gallery(suspects),
        suspect_count=len(suspects),
        mistakes=_gallery(others),
        agreement=diagnosis.AGREEMENT,
        certainty=diagnosis.CERTAINTY,
        longest_seconds=LONGEST_SECONDS,
    )
    table = {"columns": ["truth", "predicted", "clips"], "data": cells}  # as MLflow shows tables
    files = {
        **{f"{name}.svg": svg for name, svg in plots.items()},
        "confusion.svg": matrix.encode(),
        "confusion.json": json.dumps(table, ensure_ascii=False).encode(),
    }
    return {
        run.REPORT: page.encode(errors="xmlcharrefreplace"),  # a path may not be valid Unicode
        **{f"{run.FIGURES}/{name}": content for name, content in files.items()},
    }


def _plots(summary: dict[str, Any], bins: tuple | None) -> dict[str, bytes]:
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
    if bins:
        clips, confidence, accuracy = bins
        plots["calibration"] = figures.calibration_figure(clips, confidence, accuracy, synthetic)
    return {name: figures.as_svg(figure) for name, figure in plots.items()}


def _most_confused(counts: np.ndarray) -> np.ndarray:
    """Few enough labels to fit the page, taken from the most frequent mistakes down."""
    pairs = np.argwhere(counts - np.diag(counts.diagonal()))
    ranked = pairs[np.argsort(-counts[tuple(pairs.T)], kind="stable")]
    return np.sort(list(dict.fromkeys([*ranked.ravel(), *range(len(counts))]))[:_MOST_LABELS])


def _matrix(counts: np.ndarray, labels: np.ndarray, shown: np.ndarray, synthetic: bool) -> str:
    """SVG whose labels are text, which the viewer draws in any script."""
    clips, counts = counts.sum(axis=1)[shown], counts[np.ix_(shown, shown)]
    cells = [(t, p, counts[t, p], counts[t, p] / clips[t]) for t, p in np.argwhere(counts).tolist()]
    template = TEMPLATES.get_template("confusion.svg")
    return template.render(labels=list(labels[shown]), cells=cells, synthetic=synthetic)


def _gallery(
    mistakes: Sequence[diagnosis.Mistake],
) -> list[tuple[diagnosis.Mistake, Excerpt | None]]:
    return [(mistake, _excerpt(mistake)) for mistake in mistakes[:_MOST_CLIPS]]


def _excerpt(mistake: diagnosis.Mistake) -> Excerpt | None:
    try:
        return excerpt_of(mistake.path, mistake.start, mistake.end)
    except (InputError, RunError):  # the results stand without it
        return None
