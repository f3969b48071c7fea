"""The one recipe by which a detector is trained and tested, whichever executor runs it.

A finder is fitted without each inner fold, and proposes that fold's events. The fusion then learns
from these held-out proposals, false ones included, and its held-out verdicts on them give the
calibration and the threshold. Every step reads a bounded sample, or one stretch at a time.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.recordings import BACKGROUND
from pdfproj_dist.data.splits import TESTED
from pdfproj_dist.data.survey import Facts
from pdfproj_dist.data.table import ClipTable, Links, Sound
from pdfproj_dist.detection import confirming, scoring
from pdfproj_dist.detection.detector import Detector, DetectorSettings
from pdfproj_dist.detection.finder import (
    NO_BACKGROUND,
    WEIGHTINGS,
    Example,
    Finder,
    FinderArrays,
    fit_finder,
)
from pdfproj_dist.detection.frames import FrontEnd, Levels
from pdfproj_dist.detection.loop import PROPOSAL
from pdfproj_dist.detection.scoring import Events
from pdfproj_dist.errors import InputError
from pdfproj_dist.model.design import Design
from pdfproj_dist.model.detection import detect
from pdfproj_dist.model.files import model_files, model_from_files
from pdfproj_dist.model.model import Label, Model
from pdfproj_dist.model.settings import Settings
from pdfproj_dist.storage.pieces import Arrays, Piece
from pdfproj_dist.workflow.blocks import runs_of
from pdfproj_dist.workflow.detection_plan import DetectionPlan, Surveyor, plan_detection
from pdfproj_dist.workflow.executor import Executor, MemoryExecutor, fingerprint
from pdfproj_dist.workflow.plan import Plan, plan_with
from pdfproj_dist.workflow.train import load, train_validated

# What one fit learns from, at most, so that its memory does not grow with the recordings.
_EVENTS, _EVENT_SAMPLES, _EVENTS_OF_A_LABEL = 2500, 1 << 25, 50
_VALIDATED_SECONDS, _BACKGROUND_FRAMES = 4 * 3600, 150_000
_RUN = 32  # frames of background that are sampled together, or kept beside an event
_BLOCK_SECONDS = 120
_FALSE_PROPOSALS, _FEWEST_BACKGROUND_CLIPS = 1000, 30
_RECALL_WEIGHT = 4  # β² of the F-score that chooses a weighting: the fusion can only reject
_MOST_RECUTS, _RECUT_SHIFT = 3, 0.35  # of an event; and of its length
_SAME_CUT = 0.1  # typical lengths, within which a proposal stands in for its marked event


@dataclass(frozen=True, repr=False)
class Stretch:
    """Some annotated time, with the audio around it. Times are from that audio's start."""

    clip: ClipTable  # of one row
    start: float
    end: float
    marks: Events  # all in the audio, with the fit's labels; -1 for one that it lacks
    learned: np.ndarray  # which of them this fit learns from here
    validated: bool  # whether its background is learned from, and its proposals
    fold: int  # the inner one

    def __repr__(self) -> str:
        own = {key: value for key, value in vars(self).items() if key != "clip"}
        return fingerprint((self.clip.digest, own))

    def read(self) -> Sound:
        return next(self.clip.read())

    def random(self) -> np.random.Generator:
        """Draws that its audio fixes."""
        return np.random.default_rng(int(self.clip.digest[0], 16))

    def holds(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return (self.start <= (start + end) / 2) & ((start + end) / 2 < self.end)

    def features(self, front: FrontEnd) -> np.ndarray:
        samples, rate = self.read()
        levels = Levels(front, rate).push(samples, last=True)
        return front.features(levels if len(levels) else np.zeros((1, front.bands), np.float32))


def train_detector_in_memory(
    settings: Settings,
    rows: Sequence[Clip],
    waveforms: Mapping[str, Sound] | None = None,
    collar: float | None = None,
    threads: int = 1,
) -> Model:
    """Train a detector in this process. The rows' paths are files, or all keys of `waveforms`."""
    excerpts, plan, *_ = plan_detection(
        settings, rows, Surveyor(waveforms=waveforms), collar=collar
    )
    executor = MemoryExecutor()
    model = DetectorTraining(excerpts, plan, executor, threads).models[-1]
    executor.compute(model, threads)
    return load_detector(model)[0]


class DetectorTraining:
    """A detection plan's steps. `excerpts` gives the labels, and the fusion's design."""

    def __init__(
        self, excerpts: Plan, plan: DetectionPlan, executor: Executor, threads: int = 1
    ) -> None:
        self.excerpts, self.plan, self.executor, self._threads = excerpts, plan, executor, threads
        self.models = [self._train(roles) for roles in plan.roles]

    @cached_property
    def tests(self) -> list[tuple[np.ndarray, Piece]]:
        """Blocks of tested stretches, and what the model that held each out finds in it."""
        plan, labels = self.plan, self.excerpts.labels
        return [
            (
                rows,
                self.executor.add(
                    "testing",
                    events_of,
                    stretches=[self._stretch(row) for row in rows],
                    model=self.models[fit],
                    labels=(*labels, BACKGROUND),
                ),
            )
            for fit in plan.test_fits
            for rows in self._blocks(np.flatnonzero(plan.roles[fit] == TESTED))
        ]

    def _blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        seconds = np.diff(self.plan.bounds[rows])[:, 0]
        return [rows[each] for each in runs_of(seconds / _BLOCK_SECONDS)]

    def _near(self, row: int) -> np.ndarray:
        """The marks that lie in a stretch's audio."""
        marks, table = self.plan.marks, self.plan.stretches
        near = np.arange(*marks.recording.searchsorted(self.plan.span[row] + np.arange(2)))
        return near[(marks.end[near] > table.start[row]) & (marks.start[near] < table.end[row])]

    def _stretch(self, row: int) -> Stretch:
        """With no marks, as a test meets it."""
        start, end = (self.plan.bounds[row] - self.plan.stretches.start[row]).tolist()
        clip = self.plan.stretches.take(slice(row, row + 1))
        return Stretch(clip, start, end, Events.of([]), np.zeros(0, bool), False, TESTED)

    def _sample(self, roles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A fit's stretches, in an order that their audio fixes; which of all stretches it
        validates on; and which marks it learns from.
        """
        plan, table, rows = self.plan, self.plan.stretches, np.flatnonzero(roles != TESTED)
        seconds, counts = np.diff(plan.bounds)[:, 0], np.bincount(plan.owners, minlength=len(table))
        rows = rows[np.lexsort((plan.bounds[rows, 0], table.digest[rows]))]
        most, validated = self._most_events, np.zeros(len(table), bool)
        folds = np.unique(roles[rows])
        for fold in folds:
            own = rows[roles[rows] == fold]
            cost = np.maximum(counts[own] / most, seconds[own] / _VALIDATED_SECONDS) * len(folds)
            validated[own[(cost.cumsum() - cost < 1) | (cost.sum() < 1.5)]] = True
        # Each label's events are taken from the stretches in that order, the validated ones first.
        rank = np.full(len(table), len(table))
        rank[rows[np.argsort(~validated[rows], kind="stable")]] = np.arange(len(rows))
        order = np.lexsort((rank[plan.owners], plan.marks.label))
        label, learned = plan.marks.label[order], np.zeros(len(order), bool)
        least = max(_EVENTS_OF_A_LABEL * most // _EVENTS, most // len(self.excerpts.labels), 10)
        learned[order] = np.arange(len(order)) - label.searchsorted(label) < least
        learned = (learned | validated[plan.owners]) & (roles != TESTED)[plan.owners]
        used = validated | (np.bincount(plan.owners, learned, len(table)) > 0)
        return rows[used[rows]], validated, learned

    @property
    def _most_events(self) -> int:
        return max(1, min(_EVENTS, int(_EVENT_SAMPLES / np.median(self.excerpts.n_samples))))

    def _train(self, roles: np.ndarray) -> Piece:
        plan, add, finder = self.plan, self.executor.add, self.plan.settings.finder
        rows, validated, learned = self._sample(roles)
        known = np.unique(plan.marks.label[learned])
        renumbered = np.full(len(self.excerpts.labels), -1)
        renumbered[known] = np.arange(len(known))

        def stretch(row: int) -> Stretch:
            near, first = self._near(row), plan.stretches.start[row]
            _, start, end, label, one = plan.marks.take(near)
            return replace(
                self._stretch(row),
                marks=Events(
                    np.zeros_like(label), start - first, end - first, renumbered[label], one
                ),
                learned=learned[near] & (plan.owners[near] == row),
                validated=bool(validated[row]),
                fold=int(roles[row]),
            )

        def fitted(some: list[Piece]) -> Piece:
            arguments = {"labels": len(known), "seed": self.excerpts.settings.seed}
            return add("training", finder_of, examples=some, front=finder.front, **arguments)

        folds = np.unique(roles[rows]).tolist()
        blocks = [
            [stretch(row) for row in block]
            for fold in folds
            for block in self._blocks(rows[roles[rows] == fold])
        ]
        frames = np.diff(plan.bounds[validated]).sum() * finder.front.frame_rate
        share = min(1.0, float(_BACKGROUND_FRAMES / frames))
        examples = [
            add("features", example_of, stretches=block, front=finder.front, share=share)
            for block in blocks
        ]
        inner = {
            fold: fitted([e for e, b in zip(examples, blocks, strict=True) if b[0].fold != fold])
            for fold in folds
        }
        proposals = [
            add(
                "scoring",
                proposals_of,
                stretches=b,
                settings=plan.settings,
                finder=inner[b[0].fold],
            )
            for b in blocks
        ]
        return add(
            "deciding",
            detector_of,
            recipe=_Recipe(
                self.excerpts.settings,
                self.excerpts.design,
                plan.settings,
                tuple(self.excerpts.labels[each] for each in known),
                self._most_events,
            ),
            blocks=list(zip(blocks, proposals, strict=True)),
            finder=fitted(examples),
            threads=self._threads,
        )


class _Recipe(NamedTuple):
    settings: Settings
    design: Design
    detector: DetectorSettings
    labels: tuple[Label, ...]
    most_events: int


def load_detector(piece: Piece) -> tuple[Model, Detector]:
    model = model_from_files({k: v.tobytes() for k, v in piece.load().items()}, piece.name)
    assert isinstance(model.detector, Detector)
    return model, model.detector


def example_of(stretches: Sequence[Stretch], front: FrontEnd, share: float) -> Arrays:
    """The frames of some stretches' learned events, and a `share` of their background."""
    examples = []
    for stretch in stretches:
        features, marks = stretch.features(front), stretch.marks
        count, rng = len(features), stretch.random()
        starts = front.frame_at(marks.start).clip(0, count - 1)
        ends = front.frame_at(marks.end).clip(starts + 1, count)
        edges = front.frame_at(np.array([stretch.start, stretch.end]))
        own = _covered(edges[:1], edges[1:], count)
        drawn = (rng.random(1 + count // _RUN) < share * stretch.validated).repeat(_RUN)[:count]
        first, last = starts[stretch.learned], ends[stretch.learned]
        beside = _covered(first - _RUN, last + _RUN, count)
        kept = _covered(first, last, count) | (
            own & (drawn | beside) & ~_covered(starts, ends, count)
        )
        place = np.append(0, kept.cumsum())
        events = np.column_stack([place[first], place[last], marks.label[stretch.learned]])
        examples.append(Example(features[kept], events))
    return Example.join(examples)._asdict()


def _covered(starts: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    opened, closed = (
        np.bincount(each.clip(0, count), minlength=count + 1) for each in (starts, ends)
    )
    return (opened - closed).cumsum()[:count] > 0


def finder_of(examples: Sequence[Piece], front: FrontEnd, labels: int, seed: int) -> Arrays:
    example = Example.join([load(Example, each) for each in examples])
    return fit_finder(example, front.dimension, labels, seed)._asdict()


def proposals_of(stretches: Sequence[Stretch], settings: DetectorSettings, finder: Piece) -> Arrays:
    """What a finder proposes in the validated stretches, under each weighting."""
    fitted = Finder(settings.finder, load(FinderArrays, finder))
    found: list[np.ndarray] = [np.empty(0, PROPOSAL)]
    origins: list[tuple[int, int]] = []
    for index, stretch in enumerate(stretches):
        if stretch.validated:
            evidence = fitted.evidence(stretch.features(settings.finder.front))
            for weighting, weights in enumerate(WEIGHTINGS):
                some = fitted.decoder().push(fitted.scores(evidence, weights), last=True)
                found.append(some[stretch.holds(some["start"], some["end"])])
                origins += [(index, weighting)] * len(found[-1])
    every = np.concatenate(found)
    columns = {name: every[name] for name in PROPOSAL.names or ()}
    return columns | {"origin": np.array(origins, np.int64).reshape(-1, 2)}


class _Proposals(NamedTuple):
    """A fit's held-out proposals, by stretch and in order of time."""

    rows: np.ndarray  # of PROPOSAL
    stretch: np.ndarray

    def take(self, rows: np.ndarray) -> _Proposals:
        return _Proposals(self.rows[rows], self.stretch[rows])

    @property
    def events(self) -> Events:
        start, end, label = (self.rows[key].copy() for key in ("start", "end", "label"))
        return Events(self.stretch, start, end, label, np.ones(len(start)))


def detector_of(
    recipe: _Recipe, blocks: Sequence[tuple[list[Stretch], Piece]], finder: Piece, threads: int
) -> Arrays:
    """A model's files: its finder's weighting, its fusion, its calibration and its threshold."""
    settings, stretches = recipe.detector, [each for block, _ in blocks for each in block]
    marks = Events.of(
        (index, *mark[1:])
        for index, each in enumerate(stretches)
        for mark in zip(*each.marks.take(each.learned & each.validated), strict=True)
    )

    def partners(found: _Proposals) -> np.ndarray:
        return scoring.match(found.events.unlabelled(), marks.unlabelled(), settings.collar)

    def f_score(found: _Proposals) -> float:
        hits, marked = np.sum(partners(found) >= 0), len(marks.start)
        return (1 + _RECALL_WEIGHT) * hits / max(len(found.rows) + _RECALL_WEIGHT * marked, 1)

    candidates = list(_gather(blocks))
    chosen = scoring.among_best(np.array([*map(f_score, candidates)]), len(marks.start)).argmax()
    found, weights = candidates[chosen], WEIGHTINGS[chosen]
    # Where the false proposals are too many to learn, the weakest are dropped, here and in use.
    false = np.sort(found.rows["margin"][partners(found) < 0])[::-1]
    most = min(max(_FALSE_PROPOSALS, len(marks.start)), recipe.most_events)
    least = float(false[most]) if len(false) > most else None
    found = found if least is None else found.take(found.rows["margin"] > least)
    truth = np.append(marks.label, -1)[partners(found)]

    model, verdicts = _train_fusion(recipe, stretches, found, truth, threads)
    shortcut = confirming.Shortcut.fit(found.rows, verdicts, truth)
    taken = shortcut.takes(found.rows)
    verdicts[taken] = shortcut.verdicts[found.rows["label"][taken]]
    edges = found.stretch.searchsorted(np.arange(1, len(stretches)))
    parts = zip(np.split(found.rows, edges), np.split(verdicts, edges), strict=True)
    terms = np.concatenate([confirming.terms(settings.confirming, *each) for each in parts])
    calibration = confirming.fit_weights(terms, truth)
    label, probability = confirming.confirm(calibration, terms)
    confirmed = found.events._replace(label=label, probability=probability)
    settings = replace(
        settings,
        finder=replace(settings.finder, weights=weights, least_margin=least),
        threshold=scoring.best_threshold(confirmed, marks, settings.collar),
    )
    detector = Detector(settings, load(FinderArrays, finder), calibration, shortcut)
    files = model_files(replace(model, detector=detector))
    return {name: np.frombuffer(content, np.uint8) for name, content in files.items()}


def _gather(blocks: Sequence[tuple[list[Stretch], Piece]]) -> Iterator[_Proposals]:
    """The proposals under each weighting."""
    loaded = [piece.load() for _, piece in blocks]
    firsts = np.cumsum([0, *(len(block) for block, _ in blocks)])
    origin = np.vstack([each["origin"] + [n, 0] for each, n in zip(loaded, firsts, strict=False)])
    rows = np.empty(len(origin), PROPOSAL)
    for name in PROPOSAL.names or ():
        rows[name] = np.concatenate([each[name] for each in loaded])
    return (_Proposals(rows, origin[:, 0]).take(origin[:, 1] == n) for n in range(len(WEIGHTINGS)))


def _train_fusion(
    recipe: _Recipe,
    stretches: Sequence[Stretch],
    found: _Proposals,
    truth: np.ndarray,
    threads: int,
) -> tuple[Model, np.ndarray]:
    """The classifier of the labels and the background, and its held-out verdicts on `found`."""
    background, settings = len(recipe.labels), recipe.detector.confirming
    margin, typical = settings.margin_seconds, settings.typical_seconds
    taught = [
        _taught(stretch, found.rows[own], truth[own], typical)
        for index, stretch in enumerate(stretches)
        for own in [found.stretch == index]
    ]
    false = sum(int(np.sum(each[:, 2] < 0)) for each in taught)
    marked = sum(int(each.learned.sum()) for each in stretches)
    # Many false proposals would swamp the events, so those are then cut again in other ways.
    recuts = min(_MOST_RECUTS * min(false, marked), recipe.most_events) / marked
    wanted = -(-max(0, _FEWEST_BACKGROUND_CLIPS - false) // sum(s.validated for s in stretches))
    taught = [
        np.vstack([rows, _recut(each, typical, round(recuts)), _unmarked(each, typical, wanted)])
        for rows, each in zip(taught, stretches, strict=True)
    ]
    clips: list[Clip] = []
    sounds: list[Sound] = []
    proposed: list[int] = []
    for index, (stretch, spans) in enumerate(zip(stretches, taught, strict=True)):
        samples, rate = stretch.read()
        proposed += range(len(clips), len(clips) + np.sum(found.stretch == index))
        for start, end, _ in spans.tolist():
            clips.append(Clip(str(index), "", str(stretch.fold), start=start, end=end))
            first = min(max(0, round((start - margin) * rate)), len(samples) - 1)
            sounds.append(
                (samples[first : max(first + 1, round((end + margin) * rate))].copy(), rate)
            )
    label = np.vstack(taught)[:, 2].astype(np.int64) % (background + 1)
    if not (label == background).any():
        raise InputError(NO_BACKGROUND)
    facts = [Facts.of(*sound) for sound in sounds]
    links = Links.of(clips, facts)._replace(identical=[], copies=[])  # silence would join all folds
    table = replace(ClipTable.of(clips, facts, label, links), sounds=sounds)
    plan = plan_with(recipe.settings, recipe.design, (*recipe.labels, BACKGROUND), table)
    model, verdicts = train_validated(plan, threads)
    return model, verdicts[proposed]


def _taught(stretch: Stretch, found: np.ndarray, truth: np.ndarray, typical: float) -> np.ndarray:
    """Rows of start, end and label, or -1 for the background: the proposals, then marked events.

    A proposal that lies mostly in an event has its label, however it is cut.
    """
    start, end, marks = found["start"][:, None], found["end"][:, None], stretch.marks
    inside = np.minimum(end, marks.end) - np.maximum(start, marks.start) > (end - start) / 2
    nearest = np.append(marks.label, -1)[
        np.column_stack([inside, np.ones(len(found))]).argmax(axis=1)
    ]
    label = np.where(truth >= 0, truth, nearest)
    alike = np.maximum(abs(start - marks.start), abs(end - marks.end)) < _SAME_CUT * typical
    others = stretch.learned & ~(alike & (label[:, None] == marks.label)).any(axis=0)
    return np.vstack([np.column_stack([start, end, label]), np.column_stack(marks[1:4])[others]])


def _recut(stretch: Stretch, typical: float, count: int) -> np.ndarray:
    """Rows that give each learned event `count` more times, with its edges moved at random."""
    rows = np.column_stack(stretch.marks[1:4])[stretch.learned].repeat(count, axis=0)
    either, outwards = stretch.random().random((2, len(rows), 2))
    lengths = np.minimum(rows[:, 1] - rows[:, 0], 2 * typical)[:, None]
    rows[:, :2] += _RECUT_SHIFT * (2 * either - 1) * lengths + outwards * typical * [-0.5, 0.5]
    return rows.clip(0)


def _unmarked(stretch: Stretch, typical: float, count: int) -> np.ndarray:
    """Rows of background from a stretch's widest gaps, for a finder that makes few mistakes."""
    marks = stretch.marks
    starts = np.maximum.accumulate(np.append(stretch.start, marks.end))
    gaps = np.minimum(np.append(marks.start, stretch.end), stretch.end) - starts
    rows = [
        (first, first + min(typical, gaps[i]), -1)
        for i in np.argsort(-gaps, kind="stable")[: count * stretch.validated]
        if gaps[i] > 0
        for first in starts[i] + np.arange(max(1, gaps[i] // typical)) * typical
    ]
    return np.array(rows[:: 1 + len(rows) // (count + 1)]).reshape(-1, 3)


def events_of(stretches: Sequence[Stretch], model: Piece, labels: Sequence[Label]) -> Arrays:
    """All that a detector finds in some stretches, and the cube of those over its threshold."""
    trained, detector = load_detector(model)
    margin, rows, cubes = detector.settings.confirming.margin_seconds, [], []
    lengths: list[int] = []
    for index, stretch in enumerate(stretches):
        samples, rate = stretch.read()
        sounds = []
        for start, end, label, chance, unknown in detect(trained, [samples], rate, threshold=0):
            if stretch.holds(np.array(start), np.array(end)):
                kept = chance >= detector.threshold
                rows.append((index, start, end, labels.index(label), chance, unknown, kept))
                cut = slice(max(0, round((start - margin) * rate)), round((end + margin) * rate))
                sounds += [(samples[cut], rate)] * kept
        cubes.append(trained.log_likelihood(sounds))
        lengths += (int(trained.design.conditioner.length(len(x), rate)) for x, _ in sounds)
    cube = np.full((len(lengths), len(labels), len(trained.hmms)), -np.inf)
    cube[:, [labels.index(each) for each in trained.labels]] = np.concatenate(cubes)
    columns = np.array(rows, float).reshape(-1, 7)
    return Events.of(columns[:, :5])._asdict() | {
        "unknown": columns[:, 5] > 0,
        "kept": columns[:, 6] > 0,
        "log_likelihood": cube,
        "n_samples": np.array(lengths, np.int64),
    }
