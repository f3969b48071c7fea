"""The plan of a detector: annotated time in stretches of bounded length, and their folds."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from pdfproj_dist import limits
from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.recordings import (
    Annotated,
    annotated_spans,
    deal_stretches,
    marked_events,
    times,
)
from pdfproj_dist.data.splits import TESTED, confined
from pdfproj_dist.data.survey import Facts, inspect_clips
from pdfproj_dist.data.table import NOT_TESTED, ClipTable, Links, Sound
from pdfproj_dist.detection.confirming import ConfirmingSettings
from pdfproj_dist.detection.detector import DetectorSettings, default_collar
from pdfproj_dist.detection.finder import FinderSettings
from pdfproj_dist.detection.frames import FrontEnd
from pdfproj_dist.detection.scoring import Events
from pdfproj_dist.errors import InputError
from pdfproj_dist.io.audio_file import Header
from pdfproj_dist.io.decoding import clip_span, read_header
from pdfproj_dist.model.settings import Settings
from pdfproj_dist.storage.pieces import Arrays
from pdfproj_dist.workflow.plan import Plan, make_plan

_STRETCH_SECONDS, _STRETCH_SAMPLES = 30, 1 << 22
_FEWEST_STRETCHES = 12  # so that one short recording still makes folds
_INNER_FOLDS = 3
_LONGEST_MARGIN = 0.1  # seconds
_UNITS = ("group", "recording")  # the levels that a fold may have to divide
_SETTINGS = TypeAdapter(DetectorSettings)


@dataclass(frozen=True)
class DetectionPlan:
    """A stretch's row holds the audio around it too, which its floor and its last events need."""

    settings: DetectorSettings  # all but those that each fit chooses
    stretches: ClipTable
    bounds: np.ndarray  # (stretches, 2): the time that is its own
    span: np.ndarray  # (stretches,): the annotated span that it is a part of
    roles: np.ndarray  # (fits, stretches): TESTED, or an inner fold. The last fit is kept.
    marks: Events  # by span, in order of time

    @cached_property
    def owners(self) -> np.ndarray:
        """The stretch that holds each mark's middle."""
        return _owners(self.marks, self.span, self.bounds)

    @property
    def test_fits(self) -> list[int]:
        return np.flatnonzero((self.roles == TESTED).any(axis=1)).tolist()

    def fold_name(self, fit: int) -> str:
        return str(self.stretches.fold[np.argmax(self.roles[fit] == TESTED)])

    def to_arrays(self) -> Arrays:
        return {
            "settings": np.array(_SETTINGS.dump_json(self.settings)),
            **{f"stretches.{key}": column for key, column in self.stretches.columns.items()},
            **{f"marks.{key}": column for key, column in self.marks._asdict().items()},
            **{key: getattr(self, key) for key in ("bounds", "span", "roles")},
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> DetectionPlan:
        def part(prefix: str) -> dict:
            return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

        return cls(
            _SETTINGS.validate_python(json.loads(arrays["settings"].item())),
            ClipTable(**part("stretches.")),
            arrays["bounds"],
            arrays["span"],
            arrays["roles"],
            Events(**part("marks.")),
        )


class _BadRecordingsError(InputError):
    """Files that cannot be decoded, each with its first problem."""

    def __init__(self, by_path: Mapping[str, str]) -> None:
        super().__init__(*by_path.values())
        self.by_path = dict(by_path)


@dataclass(frozen=True)
class Surveyor:
    """Looks at recordings: files, or else `waveforms` by the names that stand for their paths."""

    apply: Callable[[Any, Sequence], list] = lambda function, items: function(items)
    waveforms: Mapping[str, Sound] | None = None

    def headers(self, paths: Sequence[str]) -> dict[str, Header]:
        if self.waveforms:
            return {k: Header(r, x.shape[1], len(x), False) for k, (x, r) in self.waveforms.items()}
        return dict(zip(paths, _all_good(paths, self.apply(_headers, paths)), strict=True))

    def facts(self, clips: Sequence[Clip]) -> list[Facts]:
        if sounds := self.sounds(clips):
            return [Facts.of(*sound) for sound in sounds]
        return _all_good([clip.path for clip in clips], self.apply(inspect_clips, clips))

    def sounds(self, clips: Sequence[Clip]) -> list[Sound] | None:
        """Views of the waveforms, if there are any."""
        if not (waveforms := self.waveforms):
            return None
        headers = self.headers([])
        spans = ((c.path, clip_span(c.path, headers[c.path], c.start, c.end)) for c in clips)
        return [(waveforms[k][0][at.start : at.stop], waveforms[k][1]) for k, at in spans]


def _headers(paths: Sequence[str]) -> list[Header | str]:
    def header(path: str) -> Header | str:
        try:
            return read_header(path)
        except InputError as error:
            return str(error)

    return [header(path) for path in paths]


def _all_good(paths: Sequence[str], results: list) -> list:
    problems: dict[str, str] = {}
    for path, result in zip(paths, results, strict=True):
        if isinstance(result, str):
            problems.setdefault(path, result)
    if problems:
        raise _BadRecordingsError(problems)
    return results


class Planned(NamedTuple):
    excerpts: Plan  # of the marked events, as the fusion hears them; it gives the design
    detection: DetectionPlan
    facts: list[Facts]  # of the stretches
    notes: list[str]
    caveats: list[str]


def plan_detection(
    settings: Settings,
    rows: Sequence[Clip],
    surveyor: Surveyor,
    folds: int | None = None,
    collar: float | None = None,
    sample_rate: int | None = None,
    skip_bad_files: bool = False,
) -> Planned:
    """Plan a detector, and with `folds` its test."""
    skipped: list[str] = []
    while True:
        try:
            planned = _plan(settings, rows, surveyor, folds, collar, sample_rate)
            return planned._replace(notes=[*skipped, *planned.notes])
        except _BadRecordingsError as error:
            rows = [row for row in rows if row.path not in error.by_path]
            if not (skip_bad_files and rows):
                raise InputError(*error.problems) from None
            skipped += (f"Skipped: {problem}" for problem in error.problems)


def _plan(
    settings: Settings,
    rows: Sequence[Clip],
    surveyor: Surveyor,
    folds: int | None,
    collar: float | None,
    sample_rate: int | None,
) -> Planned:
    headers = surveyor.headers([*dict.fromkeys(row.path for row in rows)])
    spans = annotated_spans(rows, headers)
    marks = [mark for each in spans for mark in each.marks]
    _check(settings, marks)
    labels = sorted({mark.label for mark in marks})
    events = marked_events(spans, labels)
    lengths = (events.end - events.start)[[mark.split != "test" for mark in marks]]
    typical = float(np.median(lengths))
    margin = min(typical / 2, _LONGEST_MARGIN)

    def widened(clip: Clip, start: float, end: float) -> Clip:
        header = headers[clip.path]
        return replace(clip, start=max(0, start), end=min(end, header.frames / header.sample_rate))

    heard = [widened(m, times(m)[0] - margin, times(m)[1] + margin) for m in marks]
    facts = surveyor.facts(heard)
    table = ClipTable.of(heard, facts, events.label, Links([], [], [], [], []))
    excerpts = make_plan(settings, table, facts, labels, sample_rate, for_events=True)
    front = FrontEnd.for_events(excerpts.design.sample_rate, typical)
    longest = math.ceil(2 * lengths.max() * front.frame_rate) + front.reach[1]
    finder = FinderSettings(front, longest)

    span, bounds = _stretches(spans, headers, typical)
    # A stretch's audio starts on the floor's own grid, so its levels are the whole recording's.
    step = front.floor_step / front.frame_rate
    before = max(front.floor_steps * step, lengths.max())
    after = max(front.first_steps * step, lengths.max())
    clips = [
        widened(spans[index].span, (start - before) // step * step, end + after)
        for index, (start, end) in zip(span, bounds.tolist(), strict=True)
    ]
    facts = surveyor.facts(clips)
    stretches = replace(_stretch_table(clips, facts), sounds=surveyor.sounds(clips))
    owners = _owners(events, span, bounds)
    names, caveats = _name_folds(clips, stretches, owners, events.label, folds, settings.seed)
    roles = _roles(replace(stretches, fold=names), owners, events.label, settings.seed)
    chosen = DetectorSettings(
        finder, ConfirmingSettings(margin, typical), collar or default_collar(typical)
    )
    plan = DetectionPlan(chosen, replace(stretches, fold=names), bounds, span, roles, events)
    return Planned(excerpts, plan, facts, list(_notes(plan, labels, folds)), caveats)


def _check(settings: Settings, marks: Sequence[Clip]) -> None:
    problems = [
        mark.locate(
            f"{mark.path}: an event of {seconds:.6g} s is over the limit of "
            f"{limits.MAX_EVENT_SECONDS} s. Give each event its own `start` and `end`."
        )
        for mark in marks
        if (seconds := times(mark)[1] - times(mark)[0]) > limits.MAX_EVENT_SECONDS
    ]
    if all(mark.split == "test" for mark in marks):
        problems.append("No event is marked to train on. Mark some, and run it again.")
    if len({mark.label for mark in marks}) >= limits.MAX_LABELS or len(marks) > limits.MAX_CLIPS:
        problems.append(
            f"A detector takes under {limits.MAX_LABELS:,} labels and up to "
            f"{limits.MAX_CLIPS:,} events. Use fewer."
        )
    if settings.decision.priors:
        problems.append("A detector learns how common each label is. Remove `priors`.")
    if problems:
        raise InputError(*problems)


def _stretches(
    spans: Sequence[Annotated], headers: Mapping[str, Header], typical: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each stretch's span, and its bounds."""
    total = sum(np.diff(times(each.span))[0] for each in spans if each.span.split != "test")
    wanted = min(_STRETCH_SECONDS, max(total / _FEWEST_STRETCHES, 2 * typical))
    rows = []
    for index, (span, _) in enumerate(spans):
        start, end = times(span)
        size = min(wanted, _STRETCH_SAMPLES / headers[span.path].sample_rate)
        edges = np.linspace(start, end, 1 + math.ceil((end - start) / size))
        rows += [(index, *each) for each in pairwise(edges)]
    return np.array(rows)[:, 0].astype(np.int64), np.array(rows)[:, 1:]


def _owners(marks: Events, span: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    keys = span + 1j * bounds[:, 0]  # complex numbers sort by their real part first
    return keys.searchsorted(marks.recording + 0.5j * (marks.start + marks.end), "right") - 1


def _stretch_table(clips: Sequence[Clip], facts: Sequence[Facts]) -> ClipTable:
    """Its units are groups, then recordings, then single stretches. Copies count as one."""
    links, labels = Links.of(clips, facts), np.zeros(len(clips), np.int64)
    table = ClipTable.of(clips, facts, labels, links)
    ungrouped = [replace(clip, group=None) for clip in clips]
    recordings = ClipTable.of(ungrouped, facts, labels, links._replace(groups=[])).units[:, 0]
    single = np.lexsort((table.start, recordings)).argsort().astype(np.uint64)
    return replace(table, units=np.column_stack([table.units[:, 0], recordings, single]))


def _name_folds(
    clips: Sequence[Clip],
    table: ClipTable,
    owners: np.ndarray,
    label: np.ndarray,
    folds: int | None,
    seed: int,
) -> tuple[np.ndarray, list[str]]:
    """The fold that tests each stretch, and the reasons why the test is optimistic."""
    if folds is None:
        return table.fold, []
    if not table.trains.all():
        names = np.where(table.trains, NOT_TESTED, "test")
    elif any(clip.fold for clip in clips):
        names = np.array([clip.fold or NOT_TESTED for clip in clips])
    else:
        names = deal_stretches(table.units, owners, label, folds, seed)[0].astype(str)
    if len(set(names)) > limits.MAX_FOLDS:
        raise InputError(f"There are more folds than the limit of {limits.MAX_FOLDS}. Use fewer.")
    sides = np.unique(names, return_inverse=True)[1]
    divided = [
        unit
        for unit, keys in zip(_UNITS, table.units.T, strict=False)
        if not confined(np.unique(keys, return_inverse=True)[1], sides).all()
    ]
    return names, [
        f"A {unit}, or a copy of it, is both trained and tested on, so the figures say little of "
        f"a new one. Give each label in several {unit}s."
        for unit in divided[-1:]
    ]


def _roles(table: ClipTable, owners: np.ndarray, label: np.ndarray, seed: int) -> np.ndarray:
    tested = [table.fold == name for name in np.unique(table.fold) if name != NOT_TESTED]
    roles = []
    for held_out in [*tested, *[np.zeros(len(table), bool)] * bool(table.trains.all())]:
        rows, own = np.flatnonzero(~held_out), ~held_out[owners]
        role = np.full(len(table), TESTED, np.int8)
        if own.any():
            stretch = rows.searchsorted(owners[own])
            role[rows] = deal_stretches(table.units[rows], stretch, label[own], _INNER_FOLDS, seed)[
                0
            ]
        if len(np.unique(role[owners[own]])) < 2:
            raise InputError(
                "Too few events are marked, or they lie too close together, to both learn from "
                "them and choose a threshold. Mark more, in every fold."
            )
        roles.append(role)
    return np.array(roles)


def _notes(plan: DetectionPlan, labels: Sequence[str], folds: int | None) -> Iterable[str]:
    label, unlearned = plan.marks.label, set()
    for roles in plan.roles[:, plan.owners]:
        unlearned |= set(label[roles == TESTED]) - set(label[roles != TESTED])
    if unlearned:
        names = ", ".join(repr(labels[each]) for each in sorted(unlearned)[:10])
        yield f"Counted as missed, for having no events outside the fold that tests them: {names}."
    if folds and plan.stretches.trains.all() and len(plan.test_fits) < folds:
        yield f"There are {len(plan.test_fits)} folds, not {folds}."
