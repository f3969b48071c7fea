"""A sweep's last step, which ranks its settings and publishes the best one's results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pdfproj_dist.cluster.detecting import publish_detection
from pdfproj_dist.cluster.planning import PlannedJob, training_counts
from pdfproj_dist.cluster.publishing import Destination, figures_of, publish
from pdfproj_dist.heads.metrics import paired_test
from pdfproj_dist.workflow.detection_results import HeldOut
from pdfproj_dist.workflow.evaluate import Evaluation, Slabs, headline_of, tested_rows
from pdfproj_dist.workflow.plan import Plan

_SCORES = ("clips", "errors", "error_rate", "interval", "area", "f1", "precision", "recall")


def publish_sweep(to: Destination, settings: Sequence[Mapping[str, Any]]) -> None:
    """`settings` holds for each one the pieces that it would publish as a job of its own."""
    job, plans = to.job.job, to.job.settings
    rows: list[dict[str, Any]] = []
    for setting, planned, pieces in zip(job.grid(), plans, settings, strict=True):
        figures = _figures(planned, pieces)
        rows.append(
            setting.values
            | {"name": setting.name, "texts": setting.texts}
            | {key: figures[key] for key in _SCORES if key in figures}
            | {"job": planned.job.model_dump(mode="json", exclude_none=True), "figures": figures}
        )

    def rank(index: int) -> tuple[float, int]:
        row = rows[index]  # of equals, the one that has learnt from the most clips is best
        return -row["f1"] if "f1" in row else row["error_rate"], -row.get("clips_per_label", 0)

    best = min(range(len(rows)), key=rank)
    chosen, is_choice = plans[best], len(rows) > 1
    for index, (row, planned) in enumerate(zip(rows, plans, strict=True)):
        row["best"] = index == best
        row["optimistic"] = bool(planned.caveats) or (index == best and is_choice)
    if not chosen.detection:
        outcomes = [_outcomes(p.plan, s["results"]) for p, s in zip(plans, settings, strict=True)]
        for row, planned, own in zip(rows, plans, outcomes, strict=True):
            row["training_clips"] = float(training_counts(planned.plan).mean())
            row["p_value"] = None if row["best"] else _p_value(outcomes[best], own)

    caveat = (
        f"It is the best of {len(rows)} settings ({rows[best]['name']}), chosen on the clips that "
        "it is scored on."
    )
    published = replace(
        chosen,
        job=job.model_copy(update={"preset": chosen.job.preset}),
        caveats=[*chosen.caveats, *[caveat] * is_choice],
        sweep=rows,
    )
    (publish_detection if chosen.detection else publish)(
        replace(to, job=published), **settings[best]
    )


def _figures(planned: PlannedJob, pieces: Mapping[str, Any]) -> dict[str, Any]:
    if planned.detection:
        held_out = HeldOut.of(planned.detection, pieces["tests"])
        return held_out.figures(list(map(str, planned.plan.labels)))
    return figures_of(planned, pieces["results"])


def _outcomes(plan: Plan, results: Evaluation | Slabs) -> tuple[np.ndarray, ...]:
    """The tested clips' places in the source, which of them are errors, and their groups."""
    table = plan.table.take(tested_rows(plan))
    if isinstance(results, Slabs):
        wrong = results.read("unknown") != (table.fault != "")
    else:
        wrong = results.tested.read(f"predicted.{headline_of(plan.design)}") != table.label
    return table.position, wrong, table.group


def _p_value(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> float:
    _, ours, theirs = np.intersect1d(first[0], second[0], return_indices=True)
    return paired_test(first[1][ours], second[1][theirs], first[2][ours])["p_value"]
