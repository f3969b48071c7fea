"""Testing a one-class model: good clips should pass, and faults should not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pdfproj_dist.data.splits import TESTED
from pdfproj_dist.heads.head import Evidence
from pdfproj_dist.heads.metrics import inspection_figures
from pdfproj_dist.heads.novelty import Novelty
from pdfproj_dist.model.design import Design
from pdfproj_dist.storage.pieces import Arrays, Piece
from pdfproj_dist.workflow.blocks import Rows
from pdfproj_dist.workflow.evaluate import Slabs, tested_rows
from pdfproj_dist.workflow.familiarity import load_cube, unkeyed
from pdfproj_dist.workflow.plan import Plan
from pdfproj_dist.workflow.train import Training

_SLAB_CLIPS = 2048
_Fit = tuple[np.ndarray, Piece, list[Rows], list[Rows], list[Rows]]


def inspect(training: Training) -> Slabs:
    """Add the steps that judge each tested clip with the model that held it out."""
    plan, tested = training.plan, tested_rows(training.plan)
    novelties = {fit: training.novelty(fit) for fit in plan.folds.test_fits}
    edges, slabs = np.append(np.arange(0, len(tested), _SLAB_CLIPS), len(tested)), []
    for clips in np.split(tested, edges[1:-1]):
        fits = []
        for fit, novelty in novelties.items():
            if len(own := np.flatnonzero(plan.folds.roles[fit, clips] == TESTED)):
                some = plan.select(clips[own])
                rows = training.cube(fit, some), training.by_view(some, "baselines")
                fits.append((own, novelty, *rows, training.descriptors(some)))
        arguments = {"design": plan.design, "fits": fits, "n_samples": plan.n_samples[clips]}
        slabs.append(training.executor.add("deciding", verdicts_of, **arguments))
    return Slabs(slabs, edges)


def verdicts_of(design: Design, fits: Sequence[_Fit], n_samples: np.ndarray) -> Arrays:
    """Some tested clips' cube, familiarity, and whether each is rejected."""
    parts = []
    for own, piece, cube, baselines, described in fits:
        arrays = piece.load()
        novelty = Novelty(*(arrays[key] for key in Novelty._fields))
        evidence = Evidence.of(load_cube(cube), n_samples[own], None)._replace(
            baselines=load_cube(baselines),
            descriptors=np.hstack([np.empty((len(own), 0), "f"), *(c.load() for c in described)]),
        )
        scores = novelty.familiarity(evidence, 0 * own, unkeyed(arrays), design.compared)
        is_unknown = scores < novelty.threshold(design.false_alarm_rate)
        parts.append((evidence.cube, evidence.baselines[:, 0], scores, is_unknown))
    order = np.argsort(np.concatenate([fit[0] for fit in fits]))
    keys = "log_likelihood", "log_j", "familiarity", "unknown"
    return {
        k: np.concatenate(each)[order]
        for k, each in zip(keys, zip(*parts, strict=True), strict=True)
    }


def summarise_inspection(plan: Plan, slabs: Slabs) -> dict[str, Any]:
    """The figures of a one-class job's summary.json."""
    faults = plan.table.fault[tested_rows(plan)]
    return {
        "task": "one-class",
        "label": plan.labels[0],
        "labels": 1,
        "folds": len(plan.folds.test_fits),
        "sample_rate": plan.design.sample_rate,
        "annealing": plan.design.rule.annealing,
        "false_alarm_rate": plan.design.false_alarm_rate,
        **inspection_figures(slabs.read("familiarity"), slabs.read("unknown"), faults),
    }
