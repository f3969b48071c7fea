"""Found events against marked ones.

A hit has a marked event's label and starts within the collar of it. Each event is matched at most
once, by a maximum matching.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pdfproj_dist.simd import kernel

THRESHOLDS = np.arange(100) / 100
_ROUNDING = 1e-9  # seconds: a start exactly one collar away is within it


class Events(NamedTuple):
    """Events of several recordings, as columns."""

    recording: np.ndarray  # indices
    start: np.ndarray  # seconds
    end: np.ndarray
    label: np.ndarray  # indices
    probability: np.ndarray  # 1 for a marked event

    def take(self, rows: np.ndarray) -> Events:
        return Events(*(column[rows] for column in self))

    def unlabelled(self) -> Events:
        return self._replace(label=np.zeros_like(self.label))

    @classmethod
    def of(cls, rows: Iterable[Sequence[float]]) -> Events:
        recording, start, end, label, probability = np.array([*rows], float).reshape(-1, 5).T
        return cls(recording.astype(np.int64), start, end, label.astype(np.int64), probability)


def match(found: Events, marked: Events, collar: float) -> np.ndarray:
    """For each found event the marked one that it hits, or -1."""
    labels = 1 + max(found.label.max(initial=0), marked.label.max(initial=0))
    keys = [each.recording.astype(np.int64) * labels + each.label for each in (found, marked)]
    ours, theirs = np.lexsort((found.start, keys[0])), np.lexsort((marked.start, keys[1]))
    pairs = _pair(
        keys[0][ours], found.start[ours], keys[1][theirs], marked.start[theirs], collar + _ROUNDING
    )
    partners = np.empty(len(ours), np.int64)
    partners[ours] = np.append(theirs, -1)[pairs]
    return partners


@kernel
def _pair(
    keys: np.ndarray, starts: np.ndarray, other_keys: np.ndarray, others: np.ndarray, collar: float
) -> np.ndarray:
    """On a line, giving each point the earliest free partner is a maximum matching."""
    pairs, j = np.full(len(keys), -1), 0
    for i in range(len(keys)):
        while j < len(others) and (other_keys[j], others[j]) < (keys[i], starts[i] - collar):
            j += 1
        if j < len(others) and other_keys[j] == keys[i] and others[j] <= starts[i] + collar:
            pairs[i], j = j, j + 1
    return pairs


@kernel
def edit_distance(first: np.ndarray, second: np.ndarray) -> int:
    row = np.arange(len(second) + 1)
    for i in range(len(first)):
        diagonal, row[0] = row[0], i + 1
        for j in range(len(second)):
            best = min(diagonal + (first[i] != second[j]), row[j] + 1, row[j + 1] + 1)
            diagonal, row[j + 1] = row[j + 1], best
    return row[-1]


def sequence_errors(found: Events, marked: Events) -> int:
    """The edit distance between each recording's found and marked labels, summed."""
    edges = np.union1d(found.recording, marked.recording)[1:]

    def sequences(events: Events) -> list[np.ndarray]:
        events = events.take(np.lexsort((events.start, events.recording)))
        return np.split(events.label.astype(np.int64), events.recording.searchsorted(edges))

    return int(sum(map(edit_distance, sequences(found), sequences(marked), strict=True)))


def curve(found: Events, marked: Events, collar: float) -> dict[str, list[float]]:
    """Precision, recall and F1 at each of `THRESHOLDS`."""
    points = []
    for threshold in THRESHOLDS:
        kept = found.take(found.probability >= threshold)
        hits = int(np.sum(match(kept, marked, collar) >= 0))
        points.append(_rates(hits, len(kept.start), len(marked.start)))
    return {"threshold": THRESHOLDS.tolist(), **{k: [p[k] for p in points] for k in points[0]}}


def among_best(scores: np.ndarray, events: int) -> np.ndarray:
    """Marks the F-scores that lie within a standard error of the best, on this many events."""
    best = scores.max()
    return scores >= best - np.sqrt(best * (1 - best) / max(events, 1))


def best_threshold(found: Events, marked: Events, collar: float) -> float:
    """Of the thresholds `among_best` in F1, the nearest to F1 / 2, which is best in theory."""
    f1 = np.array(curve(found, marked, collar)["f1"])
    choices = THRESHOLDS[among_best(f1, len(marked.start))]
    return float(choices[np.abs(choices - f1.max() / 2).argmin()])


def score(
    found: Events, marked: Events, labels: Sequence[str], collar: float, seconds: float
) -> dict[str, Any]:
    """The figures of `seconds` of annotated audio, overall and under `labels` for each."""

    def figures(found: Events, marked: Events) -> dict[str, Any]:
        partners = match(found, marked, collar)
        hit, counts = partners >= 0, (len(found.start), len(marked.start))
        errors, hits = np.abs(found.start[hit] - marked.start[partners[hit]]), int(hit.sum())
        return {
            "found": counts[0],
            "marked": counts[1],
            "hits": hits,
            **_rates(hits, *counts),
            "false_alarms_per_hour": (counts[0] - hits) * 3600 / seconds,
            "onset_error": float(errors.mean()) if hits else None,
            "sequence_error": sequence_errors(found, marked) / counts[1] if counts[1] else None,
        }

    return figures(found, marked) | {
        "labels": [
            {
                "label": name,
                **figures(*(each.take(each.label == label) for each in (found, marked))),
            }
            for label, name in enumerate(labels)
        ]
    }


def _rates(hits: int, found: int, marked: int) -> dict[str, float]:
    """With nothing found there is no false alarm, and with nothing marked no miss."""
    return {
        "precision": hits / found if found else 1.0,
        "recall": hits / marked if marked else 1.0,
        "f1": 2 * hits / (found + marked) if found + marked else 1.0,
    }
