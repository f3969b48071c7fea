"""Several sources as one, in which each later source corrects those before it."""

import logging
import math
import os
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from pdfproj_dist.data.clips import CHECKED, Clip
from pdfproj_dist.data.manifest import NoHeaderError
from pdfproj_dist.data.names import merge_spellings
from pdfproj_dist.data.recordings import merged_spans
from pdfproj_dist.data.sources import read_source
from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.io.decoding import seconds_in

logger = logging.getLogger("pdfproj")
_SAME_SECONDS = 1e-3  # a spreadsheet may round the times
_Change = tuple[list[Clip | None], list[Clip]]  # what each earlier row becomes, and the new rows


def read_corrected(
    sources: Sequence[str],
    has_events: bool,
    columns: Mapping[str, str] | None = None,
    audio: str | None = None,
) -> list[Clip]:
    """The rows of the first source, as the others correct them in turn.

    Parameters
    ----------
    sources
        Locations, as for `read_source`.
    has_events
        Whether the rows are events in annotated recordings, and not clips.
    columns, audio
        As for `read_source`. They are left out for a later source that cannot be read with them.
    """
    rows = read_source(sources[0], columns, audio)
    for source in sources[1:]:
        later = _read_later(source, columns, audio)
        rows = merge_spellings(correct(rows, later, has_events, locations.base_name(source)))
    return rows


def _read_later(source: str, columns: Mapping[str, str] | None, audio: str | None) -> list[Clip]:
    try:
        return read_source(source, columns, audio)
    except InputError as with_options:
        if not (columns or audio):
            raise
        try:
            return read_source(source)
        except NoHeaderError:
            raise with_options from None


def real_location(path: str) -> str:
    """The one name of a file that links may also lead to."""
    return path if locations.is_url(path) else os.path.realpath(path)


def correct(
    earlier: Sequence[Clip], later: Sequence[Clip], has_events: bool, name: str
) -> list[Clip]:
    """The earlier rows that stand, in their order, and then the new ones of the source `name`."""
    real = cache(real_location)
    places: dict[str, list[int]] = defaultdict(list)
    for place, row in enumerate(earlier):
        places[real(row.path)].append(place)
    by_file: dict[str, list[Clip]] = defaultdict(list)
    for row in later:
        by_file[real(row.path)].append(row)

    kept: list[Clip | None] = list(earlier)
    added: list[Clip] = []
    for file, new in by_file.items():
        old = [earlier[place] for place in places.get(file, ())]
        new = [replace(row, path=(old or new)[0].path) for row in new]
        changed, more = (_correct_events if has_events else _correct_clips)(old, new)
        for place, result in zip(places.get(file, ()), changed, strict=True):
            kept[place] = result
        added += more

    labelled = [(a, b) for a, b in zip(earlier, kept, strict=True) if a.label != CHECKED]
    counts = {
        "relabelled": sum(b is not None and a.label != b.label for a, b in labelled),
        "removed": sum(b is None for _, b in labelled),
        "added": sum(row.label != CHECKED for row in added),
    }
    known = sum(file in places for file in by_file)
    logger.info(
        f"{name}: {', '.join(f'{count:,} {what}' for what, count in counts.items())}. "
        f"{known:,} of its {len(by_file):,} files are in an earlier source."
    )
    return _with_one_test(earlier, [*filter(None, kept), *added], name)


def _correct_clips(old: Sequence[Clip], new: Sequence[Clip]) -> _Change:
    """Within one file, relabel the same clips, and drop the others that lie in a checked span."""
    ends = {row.end is None for row in (*old, *new)}
    length = (old and len(ends) > 1 and seconds_in(old[0].path)) or math.inf
    spans = [_span(row, length) for row in old]
    order = sorted(range(len(old)), key=spans.__getitem__)
    starts = [spans[index][0] for index in order]

    def beginning_in(first: float, last: float) -> list[int]:
        low, high = first - _SAME_SECONDS, last + _SAME_SECONDS
        return order[bisect_left(starts, low) : bisect_right(starts, high)]

    changed: list[Clip | None] = list(old)
    for start, end in (_span(row, length) for row in new if row.label == CHECKED):
        for index in beginning_in(start, end):
            if spans[index][1] <= end + _SAME_SECONDS:
                changed[index] = None
    added, placed = [], _placer(old)
    for row in (row for row in new if row.label != CHECKED):
        start, end = _span(row, length)
        same = [
            index
            for index in beginning_in(start, start)
            if old[index].label != CHECKED
            and math.isclose(spans[index][1], end, abs_tol=_SAME_SECONDS)
        ]
        for index in same:
            clip = old[index]
            changed[index] = replace(_placed_like(row, clip), start=clip.start, end=clip.end)
        if not same:
            added.append(placed(row))
    return changed, added


def _correct_events(old: Sequence[Clip], new: Sequence[Clip]) -> _Change:
    """Within one recording, replace the events in the time that the new rows annotate.

    A recording with no `(checked)` row is wholly annotated. Each source gets such a row here, as
    the other's would otherwise take that meaning away.
    """
    new = [*new, *_whole_recording(new)]
    spans = merged_spans(sorted(_span(row) for row in new if row.label == CHECKED))
    starts = [start for start, _ in spans]
    is_open = any(row.end is None and row.label != CHECKED for row in (*old, *new))
    length = (is_open and seconds_in(new[0].path)) or math.inf

    def is_checked(row: Clip) -> bool:
        middle = sum(_span(row, length)) / 2
        index = bisect_right(starts, middle) - 1
        return row.label != CHECKED and index >= 0 and middle < spans[index][1]

    if outside := [row for row in new if row.label != CHECKED and not is_checked(row)]:
        logger.warning(
            outside[0].locate(
                f"{len(outside):,} events of {new[0].path} are ignored, as they lie outside "
                f"this source's {CHECKED} rows."
            )
        )
    added = [row for row in new if row.label == CHECKED or is_checked(row)]
    changed = [None if is_checked(row) else row for row in old]
    return changed, [*_whole_recording(old), *map(_placer(old), added)]


def _whole_recording(rows: Sequence[Clip]) -> list[Clip]:
    """The `(checked)` row that one recording's rows imply, if they have none."""
    if any(row.label == CHECKED for row in rows):
        return []
    return [replace(row, label=CHECKED, start=None, end=None) for row in rows[:1]]


def _span(row: Clip, length: float = math.inf) -> tuple[float, float]:
    return row.start or 0.0, min(row.end or length, length)


def _placer(old: Iterable[Clip]) -> Callable[[Clip], Clip]:
    """A function that places a row like the nearest of these rows of its file."""
    rows = sorted(old, key=_span)
    starts = [_span(row)[0] for row in rows]

    def place(row: Clip) -> Clip:
        start, end = _span(row)
        after = bisect_right(starts, start)
        beside = rows[max(0, after - 1) : after + 1]
        gaps = [max(_span(each)[0] - end, start - _span(each)[1]) for each in beside]
        return _placed_like(row, beside[gaps.index(min(gaps))]) if beside else row

    return place


def _placed_like(row: Clip, other: Clip) -> Clip:
    """The row, with the other's group, fold and split where it has none of its own."""
    # A group cannot lie on both sides of a split.
    stays = row.split in (None, other.split or "train")
    return replace(
        row,
        group=row.group or (other.group if stays else None),
        fold=row.fold or other.fold,
        split=row.split or other.split,
    )


def _with_one_test(earlier: Sequence[Clip], rows: list[Clip], name: str) -> list[Clip]:
    """The rows under one way of testing: a split, the earlier folds, or else dealt folds.

    A row that has no place there takes its group's, or else only trains.
    """
    if any(row.split for row in earlier) or any(row.split == "test" for row in rows):
        sides = {row.group: row.split for row in reversed(rows) if row.group and row.split}
        return [
            replace(row, fold=None, split=row.split or sides.get(row.group or "", "train"))
            for row in rows
        ]
    if any(row.fold for row in earlier):
        folds = {row.group: row.fold for row in reversed(rows) if row.group and row.fold}
        rows = [
            replace(row, fold=row.fold or folds.get(row.group or ""), split=None) for row in rows
        ]
        if any(row.fold is None for row in rows):
            logger.info(
                f"{name}: rows with no `fold` are trained on in every fold, and not tested."
            )
        return rows
    if any(row.fold for row in rows):
        logger.warning(f"{name}: its `fold` is ignored, as the first source has none.")
    return [replace(row, fold=None, split=None) for row in rows]
