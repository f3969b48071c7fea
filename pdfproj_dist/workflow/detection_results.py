"""How well events are found: held out in a job, or by a saved model in new recordings."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.recordings import BACKGROUND, annotated_spans, marked_events, times
from pdfproj_dist.data.splits import TESTED
from pdfproj_dist.detection import scoring
from pdfproj_dist.detection.detector import Detector, default_collar
from pdfproj_dist.detection.scoring import Events
from pdfproj_dist.errors import InputError
from pdfproj_dist.heads.metrics import calibration_error
from pdfproj_dist.model.detection import detect_in_file, threshold_of
from pdfproj_dist.model.model import Model
from pdfproj_dist.storage.pieces import Piece
from pdfproj_dist.workflow.detection_plan import DetectionPlan, Surveyor


def figures(
    found: Events,
    kept: np.ndarray,
    marked: Events,
    labels: Sequence[str],
    collar: float,
    seconds: float,
) -> dict[str, Any]:
    """The scores of the `kept` events, and the curve and calibration of all that are `found`."""
    hit = scoring.match(found, marked, collar) >= 0
    return {
        "task": "detect",
        "collar": collar,
        "seconds": seconds,
        **scoring.score(found.take(kept), marked, labels, collar, seconds),
        "calibration_error": calibration_error(found.probability, hit) if len(hit) else None,
        "curve": scoring.curve(found, marked, collar),
    }


def evaluate_detection(
    model: Model, rows: Sequence[Clip], collar: float | None = None, threshold: float | None = None
) -> dict[str, Any]:
    """Score a model on annotated recordings; with a `split`, on its test recordings alone."""
    if not (rows := [row for row in rows if row.split != "train"]):
        raise InputError("The source has no `test` rows. Mark some, or remove the `split` column.")
    headers = Surveyor().headers([*dict.fromkeys(row.path for row in rows)])
    spans, detector = annotated_spans(rows, headers), model.detector
    labels = [str(each) for each in model.labels if each != BACKGROUND]
    if strangers := sorted({mark.label for each in spans for mark in each.marks} - set(labels)):
        raise InputError(
            *(f"The model was not trained on {each!r}. Rename or remove it." for each in strangers)
        )
    typical = float(np.median(model.statistics.lengths)) / model.design.sample_rate
    own = detector.settings.collar if isinstance(detector, Detector) else default_collar(typical)
    threshold = threshold_of(model, threshold)
    events = {path: list(detect_in_file(model, path, threshold=0)) for path in headers}
    found = Events.of(
        (index, start, end, labels.index(str(label)), probability)
        for index, each in enumerate(spans)
        for start, end, label, probability, _ in events[each.span.path]
        if each.holds(start, end)
    )
    seconds = sum(end - start for start, end in (times(each.span) for each in spans))
    marked, kept = marked_events(spans, labels), found.probability >= threshold
    result = figures(found, kept, marked, labels, collar or own, seconds)
    return {"recordings": len(headers), "threshold": threshold, **result}


class HeldOut(NamedTuple):
    """All that a job's models find in the stretches that they held out, in the source's order."""

    plan: DetectionPlan
    events: Events  # by span
    stretch: np.ndarray
    unknown: np.ndarray
    kept: np.ndarray  # at or over the threshold of the fit that found it
    place: np.ndarray  # of a kept event, among the rows of the tests' cubes end to end

    @classmethod
    def of(cls, plan: DetectionPlan, tests: Sequence[tuple[np.ndarray, Piece]]) -> HeldOut:
        stretch = np.concatenate([rows[piece["recording"]] for rows, piece in tests])
        start, end, label, probability, unknown, kept = (
            np.concatenate([piece[key] for _, piece in tests])
            for key in (*Events._fields[1:], "unknown", "kept")
        )
        start, end = (np.round(each + plan.stretches.start[stretch], 4) for each in (start, end))
        events = Events(plan.span[stretch], start, end, label, probability)
        order = np.lexsort((start, events.recording))
        columns = (each[order] for each in (stretch, unknown, kept, kept.cumsum() - 1))
        return cls(plan, events.take(order), *columns)

    def figures(self, labels: Sequence[str], fit: int | None = None) -> dict[str, Any]:
        """Over the stretches that one fit tests, or that any does."""
        plan, fits = self.plan, slice(None) if fit is None else [fit]
        tested = (plan.roles[fits] == TESTED).any(axis=0)
        own, marked = tested[self.stretch], plan.marks.take(tested[plan.owners])
        seconds, collar = float(np.diff(plan.bounds[tested]).sum()), plan.settings.collar
        result = figures(self.events.take(own), self.kept[own], marked, labels, collar, seconds)
        return {"recordings": len(np.unique(plan.stretches.path[tested])), **result}

    def reliability(self) -> tuple[np.ndarray, np.ndarray]:
        """Every event's probability, and whether it is a hit."""
        partners = scoring.match(self.events, self.plan.marks, self.plan.settings.collar)
        return self.events.probability, partners >= 0

    def partners(self) -> np.ndarray:
        """The mark that each kept event hits; or else a missed one that starts with it; or -1."""
        found, marks = self.events.take(self.kept), self.plan.marks
        partners = scoring.match(found, marks, self.plan.settings.collar)
        missed = np.setdiff1d(np.arange(len(marks.start)), partners)
        others = found.take(partners < 0).unlabelled(), marks.take(missed).unlabelled()
        confused = scoring.match(*others, self.plan.settings.collar)
        partners[partners < 0] = np.append(missed, -1)[confused]
        return partners

    def truth(self) -> np.ndarray:
        """The label of the marked event that starts with each kept event, or else -1."""
        return np.append(self.plan.marks.label, -1)[self.partners()]

    def records(self, labels: Sequence[str]) -> Iterator[dict[str, Any]]:
        """The kept events, as rows of a manifest."""
        for row in np.flatnonzero(self.kept):
            _, start, end, label, probability = (each[row].item() for each in self.events)
            yield {
                "path": os.fsdecode(self.plan.stretches.path[self.stretch[row]]),
                "start": start,
                "end": end,
                "label": labels[label],
                "probability": probability,
                "unknown": bool(self.unknown[row]),
            }
