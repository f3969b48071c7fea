"""A detection job's own last step, which writes its events, cube, model and report."""

import io
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from pdfproj_dist.cluster.publishing import Destination, publish_results, summary_of, view_values
from pdfproj_dist.data.event_tables import write_manifest
from pdfproj_dist.data.recordings import BACKGROUND
from pdfproj_dist.storage import run
from pdfproj_dist.storage.pieces import Piece
from pdfproj_dist.storage.schema import build_dataset, store_files
from pdfproj_dist.workflow.blocks import Selection
from pdfproj_dist.workflow.detection import load_detector
from pdfproj_dist.workflow.detection_outcomes import group_figures, outcomes
from pdfproj_dist.workflow.detection_results import HeldOut
lazy from pdfproj_dist.reporting.detection import report_files

_FOLD_FIGURES = ("marked", "found", "hits", "precision", "recall", "f1", "false_alarms_per_hour")


def publish_detection(
    to: Destination, models: Sequence[Piece], tests: Sequence[tuple[np.ndarray, Piece]]
) -> None:
    planned, plan, design = to.job, to.job.detection, to.job.plan.design
    assert plan is not None
    labels, held_out = list(map(str, planned.plan.labels)), HeldOut.of(plan, tests)
    chosen = [load_detector(piece)[1].settings for piece in models]
    figures = {
        "sample_rate": design.sample_rate,
        "threshold": chosen[-1].threshold,
        **held_out.figures(labels),
        **group_figures(held_out),
        "folds": len(plan.test_fits),
        "by_fold": [
            {
                "fold": plan.fold_name(fit),
                "threshold": chosen[fit].threshold,
                "weights": asdict(chosen[fit].finder.weights),
                **{k: v for k, v in held_out.figures(labels, fit).items() if k in _FOLD_FIGURES},
            }
            for fit in plan.test_fits
        ],
    }
    summary = summary_of(planned, figures)

    records, kept = list(held_out.records(labels)), held_out.kept
    write_manifest(table := io.StringIO(), records)
    pieces, names = [piece for _, piece in tests], np.array([*labels, BACKGROUND])
    edges = np.cumsum([0, *(len(piece["n_samples"]) for piece in pieces)])

    def read(key: str, rows: slice) -> np.ndarray:
        return Selection(edges, held_out.place[kept][rows]).of(pieces, key).load()

    values = {
        **{key: [each[key] for each in records] for key in ("path", "start", "end")},
        "predicted": [each["label"] for each in records],
        "truth": names[held_out.truth()],
        "fold": plan.stretches.fold[held_out.stretch[kept]].tolist(),
        "group": plan.stretches.group[held_out.stretch[kept]].tolist(),
        "n_samples": read("n_samples", slice(None)) if records else [],
        "label": names,
        **view_values(design),
    }
    attributes = {key: summary[key] for key in ("name", "task", "synthetic", "sample_rate")}
    streamed = {"log_likelihood": lambda rows: read("log_likelihood", rows)}
    dataset = build_dataset(values, attributes | {"annealing": design.rule.annealing})
    others = {
        **report_files(summary, outcomes(held_out, labels), *held_out.reliability()),
        run.EVENTS: table.getvalue().encode(errors="backslashreplace"),
    }
    model = {name: content.tobytes() for name, content in models[-1].load().items()}
    with store_files(dataset, streamed=streamed) as stored:
        publish_results(to, summary, model, stored, others)
