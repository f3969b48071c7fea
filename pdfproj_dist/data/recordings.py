"""Annotated recordings: the time in which every event is marked, its events, and its folds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from pdfproj_dist.data.clips import CHECKED, Clip
from pdfproj_dist.data.splits import confined, partition
from pdfproj_dist.detection.scoring import Events
from pdfproj_dist.errors import InputError
from pdfproj_dist.io.audio_file import Header
from pdfproj_dist.io.decoding import clip_span

BACKGROUND = "(background)"  # a detector's last label
_CHECKED_SECONDS = 10  # of a row, to lie in its file; the whole may be longer than any clip


class Annotated(NamedTuple):
    """A span of a recording in which every event is marked. All times are filled in."""

    span: Clip  # with its rows' group, fold and split
    marks: list[Clip]  # those whose middle lies in it, in order of time

    def holds(self, start: float, end: float) -> bool:
        first, last = times(self.span)
        return first <= (start + end) / 2 < last


def times(clip: Clip) -> tuple[float, float]:
    """The start and end of a clip that has both."""
    assert clip.start is not None
    assert clip.end is not None
    return clip.start, clip.end


def rows_of_marks(path: str, marks: Sequence[Sequence[Any]], group: str | None) -> list[Clip]:
    """A recording's rows, from each mark's start, end and label. With none, all is background."""
    rows = []
    for mark in marks:
        if (
            len(mark) != 3
            or not all(isinstance(t, Real) for t in mark[:2])
            or not mark[0] < mark[1]
        ):
            raise InputError(f"{path}: {mark} is not a start, a later end, and a label.")
        rows.append(Clip(path, str(mark[2]), group, start=float(mark[0]), end=float(mark[1])))
    return rows or [Clip(path, CHECKED, group)]


def annotated_spans(rows: Iterable[Clip], headers: Mapping[str, Header]) -> list[Annotated]:
    """Each recording's `(checked)` spans, or else the whole of it, in order of time."""
    by_path: dict[str, list[Clip]] = defaultdict(list)
    problems: list[str] = []
    for row in rows:
        header = headers[row.path]
        seconds = header.frames / header.sample_rate
        try:
            end = min(row.end or seconds, (row.start or 0) + _CHECKED_SECONDS)
            clip_span(row.path, header, row.start, end)
        except InputError as error:
            problems.append(row.locate(str(error)))
        if row.label == BACKGROUND:
            problems.append(row.locate(f"{BACKGROUND} is the name of unmarked time. Remove it."))
        end = min(row.end or seconds, seconds)
        by_path[row.path].append(replace(row, start=row.start or 0.0, end=end))
    result = []
    for path, own in by_path.items():
        own.sort(key=times)
        whole = 0.0, headers[path].frames / headers[path].sample_rate
        middles = np.array([sum(times(row)) / 2 for row in own])
        checked = merged_spans(times(row) for row in own if row.label == CHECKED)
        for start, end in checked or [whole]:
            inside = [own[i] for i in np.flatnonzero((start <= middles) & (middles < end))]
            shared: dict[str, Any] = {}
            for key in ("group", "fold", "split"):
                values = sorted({getattr(row, key) for row in inside} - {None})
                if len(values) > 1 and key != "group":
                    problems.append(
                        f"{path}: its rows differ in `{key}`, so its unmarked time belongs to "
                        f"none. Give them one, or mark each one's time with a {CHECKED} row."
                    )
                shared[key] = values[0] if values else None
            # An event that is listed twice is one event.
            marks = {
                (*times(r), r.label): replace(r, **shared) for r in inside if r.label != CHECKED
            }
            span = Clip(path, CHECKED, start=start, end=end, **shared)
            result.append(Annotated(span, list(marks.values())))
    if problems:
        raise InputError(*problems)
    return result


def merged_spans(spans: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Spans in order of time, with those that overlap made one."""
    merged: list[tuple[float, float]] = []
    for start, end in spans:
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def marked_events(spans: Sequence[Annotated], labels: Sequence[str]) -> Events:
    """The marks as columns. Each span counts as a recording."""
    index_of = {label: index for index, label in enumerate(labels)}
    return Events.of(
        (number, *times(mark), index_of[mark.label], 1)
        for number, each in enumerate(spans)
        for mark in each.marks
    )


def deal_stretches(
    units: np.ndarray, stretch: np.ndarray, label: np.ndarray, folds: int, seed: int
) -> tuple[np.ndarray, int]:
    """Each stretch's fold, and the level of `units` (stretches, levels) that stayed whole.

    `stretch` and `label` are the events'. The level is the first at which most events have
    another of their label outside their own unit.
    """
    levels = range(units.shape[1])
    level = next((i for i in levels if confined(label, units[stretch, i]).mean() < 0.5), levels[-1])
    # A row for each stretch, under a label of its own, shares out the background too.
    rows = np.concatenate([np.arange(len(units)), stretch])
    fold = partition(np.append(np.full(len(units), -1), label), units[rows, level], folds, seed)
    return np.unique(fold[: len(units)], return_inverse=True)[1], level
