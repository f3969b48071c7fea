"""What became of each held-out event, and how a detector's F1 varies between groups."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from pdfproj_dist.data.splits import TESTED
from pdfproj_dist.detection.scoring import Events
from pdfproj_dist.heads.metrics import grouped_interval
from pdfproj_dist.workflow.detection_plan import DetectionPlan
from pdfproj_dist.workflow.detection_results import HeldOut


def outcomes(held_out: HeldOut, labels: Sequence[str]) -> list[dict[str, Any]]:
    """A record of each tested mark and each other found event, by recording and time.

    Its `given` label is the mark's and its `label` the found event's; either may be None. A
    mark's `outcome` is `hit`, `confused` with another label, or `missed`. An event with no mark
    is `mistimed` if it overlaps a mark of its label, and otherwise a `false alarm`.
    """
    plan, marks, partners = held_out.plan, held_out.plan.marks, held_out.partners()

    def marked(row: int) -> dict[str, Any]:
        return {
            "path": os.fsdecode(plan.stretches.path[plan.owners[row]]),
            "start": marks.start[row].item(),
            "end": marks.end[row].item(),
            "given": labels[marks.label[row]],
        }

    unfound = {"label": None, "probability": None, "unknown": False, "outcome": "missed"}
    records = [unfound | marked(row) for row in np.setdiff1d(_tested_marks(plan), partners)]
    overlaps = _overlap(held_out.events.take(held_out.kept), marks)
    for event, row, overlap in zip(held_out.records(labels), partners, overlaps, strict=True):
        if row < 0:
            event |= {"given": None, "outcome": "mistimed" if overlap else "false alarm"}
        else:
            event |= marked(row)
            event["outcome"] = "hit" if event["label"] == event["given"] else "confused"
        records.append(event)
    return sorted(records, key=lambda each: (each["path"], each["start"] + each["end"]))


def group_figures(held_out: HeldOut) -> dict[str, Any]:
    """Each group's F1, and a 95% `interval` for the whole, over the units of `interval_over`.

    Those are groups, or failing two of them recordings, or else stretches of the one recording.
    """
    plan, table, kept = held_out.plan, held_out.plan.stretches, held_out.kept
    # The stretch of each found event, each mark and each hit.
    ours, theirs = held_out.stretch[kept], plan.owners[_tested_marks(plan)]
    hits = ours[held_out.truth() == held_out.events.label[kept]]

    def tally(units: np.ndarray) -> list[dict[str, Any]]:
        """The units in which anything is marked or found."""
        names, member = np.unique(units, return_inverse=True)
        counts = (
            np.bincount(member[s], minlength=len(names)).tolist() for s in (hits, ours, theirs)
        )
        return [
            {"group": name, "marked": m, "found": f, "hits": h, "f1": 2 * h / (f + m)}
            for name, h, f, m in zip(names.tolist(), *counts, strict=True)
            if f + m
        ]

    tallies = {
        "groups": tally(table.group),
        "recordings": tally(table.path),
        "stretches": tally(np.arange(len(table))),
    }
    groups = tallies["groups"] if any(each["group"] for each in tallies["groups"]) else []
    for unit, rows in tallies.items():
        if len(rows) > 1:
            # 1 - F1 is an error rate, over the mean of the found and the marked events.
            events = np.array([(each["found"] + each["marked"]) / 2 for each in rows])
            low, high = grouped_interval(events - [each["hits"] for each in rows], events)
            return {"interval": [1 - high, 1 - low], "interval_over": unit, "groups": groups}
    return {"interval": None, "interval_over": None, "groups": groups}


def _tested_marks(plan: DetectionPlan) -> np.ndarray:
    return np.flatnonzero((plan.roles == TESTED).any(axis=0)[plan.owners])


def _overlap(found: Events, marks: Events) -> np.ndarray:
    """Which events overlap the last mark of their label that starts before they end."""
    labels = 1 + max(found.label.max(initial=0), marks.label.max(initial=0))
    ours, theirs = (each.recording * labels + each.label for each in (found, marks))
    order = np.lexsort((marks.start, theirs))
    keys = (theirs + 1j * marks.start)[order]  # complex numbers sort by their real part first
    last = np.append(-1, order)[keys.searchsorted(ours + 1j * found.end)]
    return (np.append(theirs, -1)[last] == ours) & (np.append(marks.end, 0)[last] > found.start)
