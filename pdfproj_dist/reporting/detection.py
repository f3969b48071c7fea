"""A detection job's report.html and review.html, and the figures as files of their own."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from pdfproj_dist.heads.metrics import reliability
from pdfproj_dist.reporting import figures
from pdfproj_dist.reporting.review import Record
from pdfproj_dist.reporting.run_pages import run_pages

_MOST_PAIRS = 10


def report_files(
    summary: dict[str, Any], outcomes: Sequence[Record], probability: np.ndarray, is_hit: np.ndarray
) -> dict[str, bytes]:
    """The files by their paths in a run's folder.

    Parameters
    ----------
    summary
        The run's.
    outcomes
        As `workflow.detection_outcomes.outcomes` gives them.
    probability, is_hit
        Of the events at any threshold.
    """
    synthetic, point = summary["synthetic"], (summary["recall"], summary["precision"])
    drawn = {
        "precision_recall": figures.precision_recall_figure(summary["curve"], point, synthetic)
    }
    if len(is_hit):
        drawn["calibration"] = figures.calibration_figure(
            *reliability(probability, is_hit), synthetic
        )
    kinds: dict[str, list[Record]] = {
        "false alarm": [],
        "missed": [],
        "confused": [],
        "mistimed": [],
    }
    wrong = (each for each in outcomes if each["outcome"] != "hit")
    for each in sorted(wrong, key=lambda each: -(each["probability"] or 0)):
        kinds[each["outcome"]].append(each)
    pairs = Counter((each["given"], each["label"]) for each in kinds["confused"])
    return run_pages(
        "detection.html",
        summary,
        {name: figures.as_svg(figure) for name, figure in drawn.items()},
        [each for turn in zip_longest(*kinds.values()) for each in turn if each],
        # Accepting a mistimed event would mark its sound twice.
        [each for each in outcomes if each["outcome"] != "mistimed"],
        [each["label"] for each in summary["labels"]],
        kinds=kinds,
        pairs=pairs.most_common(_MOST_PAIRS),
    )
