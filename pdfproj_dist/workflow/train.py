"""The one recipe by which a model is trained, whichever executor runs it.

Features fan out over blocks of clips; HMMs over branches, labels and training sets; scores over
branches and blocks. Each classifier's head is then fitted on its training clips' held-out scores.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.splits import UNSCORED, confined
from pdfproj_dist.data.survey import Facts
from pdfproj_dist.data.table import ClipTable, Links, Sound
from pdfproj_dist.heads.baselines import log_spectrum, transform_length
from pdfproj_dist.heads.calibration import sample_size
from pdfproj_dist.heads.fusion import Layout, Ridge, fit_ridge
from pdfproj_dist.heads.head import Calibration, Evidence, Rule
from pdfproj_dist.heads.novelty import Novelty
from pdfproj_dist.hmm.background import train_background
from pdfproj_dist.hmm.forms import Form
from pdfproj_dist.hmm.model import Hmm
from pdfproj_dist.hmm.training import Recipe
from pdfproj_dist.model.design import Design, Engine, View, engine_functions
from pdfproj_dist.model.evidence import Bank, Observed, extract, join_columns
from pdfproj_dist.model.model import Head, Label, Model
from pdfproj_dist.model.settings import Settings
from pdfproj_dist.model.statistics import TrainingStatistics, measure
from pdfproj_dist.projection.branch import Branch, Projection
from pdfproj_dist.storage.pieces import Arrays, LostPieceError, Piece
from pdfproj_dist.workflow import familiarity
from pdfproj_dist.workflow.blocks import BLOCK_SAMPLES, Rows, Selection, runs_of
from pdfproj_dist.workflow.executor import Executor, Key, MemoryExecutor, Relatives, fingerprint
from pdfproj_dist.workflow.familiarity import HeldOut, load_cube
from pdfproj_dist.workflow.plan import Plan, make_plan

_BLOCKS_IN_TASK = 4  # of clips to score, or their worth of labels to train
_BACKGROUND_SAMPLES, _FEWEST_BACKGROUND_CLIPS = 1 << 26, 16
_LABELS_IN_STEP = 32
_MEASURED_SAMPLES, _MOST_MEASURED_CLIPS = 1 << 21, 200


class Classifier(NamedTuple):
    """The pieces of one fit's head."""

    ridge: Piece | None
    head: Piece


class Trained(NamedTuple):
    """The pieces of the final model."""

    hmms: list[Piece]
    backgrounds: list[Piece]
    classifier: Classifier
    novelty: Piece
    statistics: Piece

    def load(self, plan: Plan) -> Model:
        (ridge, head), statistics = self.classifier, self.statistics
        return Model(
            plan.settings,
            plan.design,
            plan.labels,
            Bank(
                *(tuple(load(Hmm, each) for each in part) for part in (self.hmms, self.backgrounds))
            ),
            Head(
                load(Ridge, ridge) if ridge else None,
                load(Calibration, head),
                load(Novelty, self.novelty),
                familiarity.unkeyed(self.novelty.load()),
            ),
            load(TrainingStatistics, statistics),
        )


def load(kind: Any, piece: Piece) -> Any:
    """A named tuple of arrays, from the piece that holds its fields."""
    return kind(*piece.load(*kind._fields).values())


def train(plan: Plan, executor: Executor) -> Training:
    """Add the steps that train a plan's model, and score its clips held out, to an executor."""
    return Training(plan, executor)


def train_in_memory(
    settings: Settings,
    sounds: Sequence[Sound],
    truth: np.ndarray,
    labels: Sequence[Label],
    clips: Sequence[Clip] = (),
    lossy: Sequence[bool] | None = None,
    threads: int = 1,
) -> Model:
    """Train a model in this process. `truth` indexes `labels`; `clips` give names and groups."""
    clips = clips or [Clip(f"clip {n}", "") for n in range(len(sounds))]
    facts = [Facts.of(*sound, bool(lossy and lossy[n])) for n, sound in enumerate(sounds)]
    table = replace(ClipTable.of(clips, facts, truth, Links.of(clips, facts)), sounds=sounds)
    plan, executor = make_plan(settings, table, facts, labels), MemoryExecutor()
    model = train(plan, executor).model
    executor.compute(model, threads)
    return model.load(plan)


def train_validated(plan: Plan, threads: int = 1) -> tuple[Model, np.ndarray]:
    """Train a model in this process, and give each clip's held-out probabilities by position.

    A clip that no inner fold can hold out gets the model's own.
    """
    executor, fit = MemoryExecutor(), plan.folds.final
    training, clips = train(plan, executor), plan.select(plan.ordered(plan.folds.validation(fit)))
    cube, ridge = training.cube(fit, clips), plan.design.fused and training.fit_ridge(fit, clips)
    executor.compute([training.model, cube, ridge], threads)
    model, rows = training.model.load(plan), plan.table.position
    outputs = ridge["outputs"] if ridge else None
    evidence = Evidence.of(load_cube(cube), plan.n_samples[clips.clips], outputs)
    verdicts, others = np.empty((len(rows), len(plan.labels))), ~plan.folds.validation(fit)
    verdicts[rows[clips.clips]] = model.head.calibration.probabilities(plan.design.rule, evidence)
    verdicts[rows[others]] = model.judge(plan.table.take(others).read()).probability
    return model, verdicts


class Training:
    """A plan's steps. An executor runs only those behind the pieces that it is asked for."""

    def __init__(self, plan: Plan, executor: Executor) -> None:
        self.plan, self.executor = plan, executor
        self.offsets, self._members = cache(self._offsets), cache(self._label_clips)
        design, final = plan.design, plan.folds.set_of(plan.folds.final)

        self.features, self.spectra = self._extract()
        self.hmms = {view: self._train_hmms(view) for view in design.views}
        self.backgrounds = {view: self._train_backgrounds(view) for view in design.backgrounds}
        self.scores = {view: self._score(view) for view in design.views}
        self.fisher_scores = {view: self._fisher_scores(view) for view in design.backgrounds}
        self.model = Trained(
            [stacks[final] for stacks in self.hmms.values()],
            [each[final] for each in self.backgrounds.values()],
            self.classifier(plan.folds.final),
            self.novelty(plan.folds.final),
            self._measure(),
        )

    def feature_rows(self, branch: Branch, clips: Selection) -> Rows:
        return clips.of(self.features[branch], "features", self.offsets(shift=branch.shift))

    def cube(self, fit: int, clips: Selection) -> list[Rows]:
        """For each view, some clips' held-out likelihoods in one fit."""
        key, offsets = f"likelihood_{fit}", self.offsets(fit=fit)
        return [clips.of(series, key, offsets) for series in self.scores.values()]

    def columns(self, fit: int, clips: Selection) -> list[Rows]:
        """What one fit's ridge reads of some clips."""
        design, key = self.plan.design, f"statistics_{self.plan.folds.set_of(fit)}"
        return [
            *self.descriptors(clips),
            *(clips.of(self.fisher_scores[view], key) for view in design.backgrounds),
        ]

    def by_view(self, clips: Selection, key: str) -> list[Rows]:
        """For each view, some clips' "log_j" or "baselines"."""
        return [clips.of(self.features[view.branch], key) for view in self.plan.design.views]

    def descriptors(self, clips: Selection) -> list[Rows]:
        return [clips.of(self.features[each], "descriptors") for each in self.plan.design.described]

    def classifier(self, fit: int) -> Classifier:
        """One fit's ridge and calibration, from its own training clips alone."""
        plan, training, clips = self.plan, self.plan.folds.training(fit), self._validation(fit)
        ridge = self.fit_ridge(fit, clips) if plan.design.fused else None
        counted = (plan.table.label[each] for each in (training, plan.originals(training)))
        head = self.executor.add(
            "deciding",
            head_of,
            rule=plan.design.rule,
            cube=self.cube(fit, clips),
            n_samples=plan.n_samples[clips.clips],
            ridge=ridge,
            truth=plan.table.label[clips.clips],
            counts=np.array([np.bincount(each, minlength=len(plan.labels)) for each in counted]),
            held_out=plan.folds.holds_out(fit),
        )
        return Classifier(ridge, head)

    def novelty(self, fit: int) -> Piece:
        """What one fit needs in order to tell its labels' clips from strangers."""
        plan, table, add = self.plan, self.plan.table, self.executor.add
        labels, validated, some = len(plan.labels), plan.folds.roles[fit] >= 0, []

        def held_out(clips: Selection) -> HeldOut:
            rows, kinds = clips.clips, familiarity.kinds_of(table, clips.clips)
            return HeldOut(
                rows, table.label[rows], kinds, plan.n_samples[rows], self.cube(fit, clips)
            )

        if validated.any():
            chosen = validated & (table.copy > 0)
            chosen[
                plan.sample(plan.originals(validated), 0, familiarity.reference_count(labels))
            ] = True
            rows = plan.ordered(chosen)
            whole = table.units[rows, 0]
            units = np.where(
                confined(table.label[rows], whole),
                plan.folds.roles[fit, rows].astype(np.uint64),
                whole,
            )
            for own in np.split(
                np.arange(len(rows)), np.flatnonzero(np.diff(table.label[rows])) + 1
            ):
                clips, names = plan.select(rows[own]), familiarity.names_of(table, rows[own])
                read = self.by_view(clips, "baselines"), self.descriptors(clips)
                label = int(table.label[rows[own[0]]])
                some.append(
                    familiarity.LabelClips(label, held_out(clips), units[own], names, *read)
                )
        shared: dict[str, Any] = {"families": plan.design.compared, "labels": labels}
        shared["bins"] = plan.design.layout.resonances
        references = [
            add("deciding", familiarity.references_of, some=some[i : i + _LABELS_IN_STEP], **shared)
            for i in range(0, len(some), _LABELS_IN_STEP)
        ]
        sample, ridge = held_out(self._validation(fit)), self.classifier(fit).ridge
        return add(
            "deciding", familiarity.novelty_of, sample=sample, ridge=ridge, references=references
        )

    def _validation(self, fit: int) -> Selection:
        """The held-out clips that a fit is calibrated on."""
        plan = self.plan
        return plan.select(plan.sample(plan.folds.validation(fit), sample_size(len(plan.labels))))

    def _offsets(self, shift: int | None = None, fit: int = 0) -> np.ndarray:
        """Where each clip's rows begin: its segments of a shift, or else its scores in a fit."""
        plan = self.plan
        counts = plan.n_samples // shift if shift else plan.folds.scorers[fit] != UNSCORED
        return np.append(0, counts.cumsum())

    def _extract(self) -> tuple[dict[Branch, list[Piece]], list[Piece]]:
        plan, design = self.plan, self.plan.design
        branches = sorted(design.branches, key=lambda branch: branch.segment)
        described = design.descriptors, design.precision
        wanted: list[Branch | int] = [*branches, transform_length(plan.n_samples)]
        kinds = [
            fingerprint(
                (
                    design.conditioner,
                    design.levelling_seconds,
                    each,
                    each in design.described and (described, design.resonances_in(each)),
                )
            )
            for each in wanted
        ]
        by_block = [
            self.executor.add_each(
                "features",
                features_of,
                wanted,
                [Key((kind, plan.table.digest[block])) for kind in kinds],
                design=design,
                clips=plan.table.take(block),
            )
            for block in plan.blocks
        ]
        *series, spectra = map(list, zip(*by_block, strict=True))
        return dict(zip(branches, series, strict=True)), spectra

    def _label_clips(self, with_copies: bool) -> list[_LabelClips]:
        plan, sets = self.plan, list(self.plan.folds.training_sets())
        trained = plan.folds.trained
        rows = plan.ordered(trained if with_copies else plan.originals(trained))
        members = []
        for clips in np.split(rows, np.bincount(plan.table.label[rows]).cumsum()[:-1]):
            subsets = [np.flatnonzero(training[clips]) for training in sets]
            keys = [fingerprint(plan.table.digest[clips[each]]) for each in subsets]
            members.append(_LabelClips(plan.select(clips), subsets, keys))
        return members

    def _hmm_kind(self, view: View) -> str:
        design = self.plan.design
        parts = (
            design.conditioner,
            design.levelling_seconds,
            view.branch,
            design.form(view),
            design.recipe_for(view),
        )
        return fingerprint((parts, design.engine))

    def _train_hmms(self, view: View) -> list[Piece]:
        """For each training set, a stack of all labels' HMMs, each named for its own clips."""
        plan, design, kind = self.plan, self.plan.design, self._hmm_kind(view)
        members = self._members(design.learns_from_copies(view))
        samples = np.array([plan.n_samples[each.clips.clips].sum() for each in members])
        pieces = []
        for labels in runs_of(samples / (_BLOCKS_IN_TASK * BLOCK_SAMPLES)):
            some = [members[label] for label in labels]
            rows = [self.feature_rows(view.branch, each.clips) for each in some]
            pieces += self.executor.add_each(
                "training",
                hmm_of,
                [(own, s) for own, each in zip(rows, some, strict=True) for s in each.subsets],
                [Key((kind, key)) for each in some for key in each.keys],
                divisible=True,
                form=design.form(view),
                recipe=design.recipe_for(view),
                engine=design.engine,
            )
        sets = len(pieces) // len(plan.labels)
        return self.executor.add_each("training", stack_of, [pieces[i::sets] for i in range(sets)])

    @cached_property
    def _background_clips(self) -> tuple[Selection, dict[int, np.ndarray]]:
        """A sample of bounded size, and for each fit's training set its own part of that."""
        plan, samples = self.plan, {}
        for fit in range(plan.folds.final + 1):
            training = plan.folds.training(fit)
            size = int(_BACKGROUND_SAMPLES / plan.n_samples[training].mean())
            samples[plan.folds.set_of(fit)] = plan.sample(
                training, max(size, _FEWEST_BACKGROUND_CLIPS)
            )
        clips = plan.ordered(np.isin(np.arange(len(plan.table)), np.hstack([*samples.values()])))
        parts = {index: np.flatnonzero(np.isin(clips, own)) for index, own in samples.items()}
        return plan.select(clips), parts

    def _train_backgrounds(self, view: View) -> dict[int, Piece]:
        """By training set, the HMM of all labels together."""
        (clips, parts), design = self._background_clips, self.plan.design
        pieces = self.executor.add_each(
            "training",
            background_of,
            list(parts.values()),
            features=self.feature_rows(view.branch, clips),
            form=design.form(view),
            states=design.fisher_scores.states,
        )
        return dict(zip(parts, pieces, strict=True))

    def _score(self, view: View) -> list[Piece]:
        plan, design, pieces = self.plan, self.plan.design, []
        members = self._members(design.learns_from_copies(view))
        columns = np.array([fingerprint(each.keys).encode() for each in members])
        kind, content = self._hmm_kind(view), fingerprint(columns)
        blocks = list(zip(plan.blocks, self.features[view.branch], strict=True))
        for first in range(0, len(blocks), _BLOCKS_IN_TASK):
            variants, keys = [], []
            for block, features in blocks[first : first + _BLOCKS_IN_TASK]:
                scorers, counts = plan.folds.scorers[:, block], plan.n_samples[block]
                family = kind, features, scorers
                earlier = self.executor.relatives(scores_of, family)
                variants.append(_Block(features, counts // view.branch.shift, scorers, earlier))
                keys.append(Key(content, family))
            pieces += self.executor.add_each(
                "scoring",
                scores_of,
                variants,
                keys,
                design=design,
                view=view,
                stacks=self.hmms[view],
                columns=columns,
            )
        return pieces

    def _fisher_scores(self, view: View) -> list[Piece]:
        """Steps of their own, so that they and the ridges outlast a change to the labels' HMMs."""
        plan, design, backgrounds = self.plan, self.plan.design, self.backgrounds[view]
        content = fingerprint((backgrounds, design.fisher_scores, design.precision))
        counts = (plan.n_samples[block] // view.branch.shift for block in plan.blocks)
        blocks, pieces = list(zip(self.features[view.branch], counts, strict=True)), []
        for first in range(0, len(blocks), _BLOCKS_IN_TASK):
            some = blocks[first : first + _BLOCKS_IN_TASK]
            keys = [Key((content, features)) for features, _ in some]
            shared: dict[str, Any] = {"design": design, "view": view, "backgrounds": backgrounds}
            pieces += self.executor.add_each("scoring", fisher_scores_of, some, keys, **shared)
        return pieces

    def fit_ridge(self, fit: int, validation: Selection) -> Piece:
        """The average of the shards' ridges, and of their held-out outputs for `validation`."""
        plan, add, roles = self.plan, self.executor.add, self.plan.folds.roles[fit]
        shards = [plan.select(clips) for clips in plan.shards(plan.folds.training(fit))]
        centre = add(
            "deciding", centre_of, columns=self.columns(fit, shards[0]), layout=plan.design.layout
        )
        others = self.columns(fit, validation), roles[validation.clips]
        fitted = [
            add(
                "deciding",
                shard_of,
                columns=self.columns(fit, shard),
                layout=plan.design.layout,
                centre=centre,
                truth=plan.table.label[shard.clips],
                labels=len(plan.labels),
                inner_fold=roles[shard.clips],
                wanted=others if shards[1:] else np.isin(shard.clips, validation.clips),
            )
            for shard in shards
        ]
        return add("deciding", ridge_of, centre=centre, shards=fitted)

    def _measure(self) -> Piece:
        plan, design = self.plan, self.plan.design
        training, labels = plan.originals(plan.folds.training(plan.folds.final)), len(plan.labels)
        size = min(_MOST_MEASURED_CLIPS, _MEASURED_SAMPLES / plan.n_samples[training].mean())
        clips = plan.table.take(plan.sample(training, 0, least=max(1, int(size / labels))))
        rows = (each.clips.clips for each in self._members(False))
        lengths = np.array([np.median(plan.n_samples[own]) for own in rows])
        key = Key(
            (
                design.conditioner,
                design.levelling_seconds,
                design.views,
                clips.digest,
                clips.label,
                lengths,
            )
        )
        arguments: dict[str, Any] = {"design": design, "lengths": lengths}
        return self.executor.add_each("deciding", statistics_of, [clips], [key], **arguments)[0]


class _LabelClips(NamedTuple):
    clips: Selection
    subsets: list[np.ndarray]  # for each training set, the indices among `clips`
    keys: list[str]  # of each subset's audio


class _Block(NamedTuple):
    features: Piece
    counts: np.ndarray  # each clip's segments
    scorers: np.ndarray  # (fits, clips)
    earlier: Relatives  # the same clips' scores, under HMMs of which some may be these


def features_of(
    wanted: Sequence[Branch | int], design: Design, clips: ClipTable
) -> Iterator[Arrays]:
    """A block's features in each branch; or, for a length, the SVM baseline's spectra."""
    waveforms = [design.conditioner(*sound) for sound in clips.read()]
    branches = [each for each in wanted if isinstance(each, Branch)]
    for (features, _, log_j), descriptors, baselines in extract(design, branches, waveforms):
        arrays = {"features": features, "log_j": log_j, "baselines": baselines}
        yield arrays | {"descriptors": descriptors} if descriptors.size else arrays
    if isinstance(length := wanted[-1], int):
        yield {"spectra": np.array([log_spectrum(each, length) for each in waveforms], np.float16)}


def hmm_of(
    variants: Sequence[tuple[Rows, np.ndarray]], form: Form, recipe: Recipe, engine: Engine
) -> Iterator[Arrays]:
    """For a label's features and some of its clips, their HMM."""
    for features, subsets in groupby(variants, key=lambda variant: variant[0]):
        sequences, _ = form.observe(features.load(), features.counts)
        for _, clips in subsets:
            yield engine_functions(engine)[0](sequences.take(clips), recipe)._asdict()


def stack_of(training_sets: Sequence[Sequence[Piece]]) -> Iterator[Arrays]:
    return (Hmm.stack([load(Hmm, each) for each in hmms])._asdict() for hmms in training_sets)


def background_of(
    subsets: Sequence[np.ndarray], features: Rows, form: Form, states: int
) -> Iterator[Arrays]:
    sequences, _ = form.observe(features.load(), features.counts)
    return (train_background(sequences, clips, states)._asdict() for clips in subsets)


def scores_of(
    blocks: Sequence[_Block],
    design: Design,
    view: View,
    stacks: Sequence[Piece],
    columns: np.ndarray,
) -> Iterator[Arrays]:
    """Each block's held-out likelihoods in each fit.

    `columns` names each label's HMMs. Likelihoods that an earlier job has are not computed again.
    """
    hmms = cache(lambda piece: load(Hmm, piece))
    for features, counts, scorers, earlier in blocks:
        observed = _observed(design, view, features, counts)
        scored = [scorer[scorer != UNSCORED] for scorer in scorers]
        found = {f"likelihood_{i}": np.empty((len(s), len(columns))) for i, s in enumerate(scored)}
        missing = _reuse_columns(found, columns, earlier)
        for index in np.setdiff1d(scorers, UNSCORED) if len(missing) else ():
            clips = np.flatnonzero((scorers == index).any(axis=0))
            stack = Hmm(*(array[missing] for array in hmms(stacks[index])))
            likelihoods = observed.take(clips).likelihoods(stack, design.engine)
            for result, own, scorer in zip(found.values(), scored, scorers, strict=True):
                result[np.ix_(own == index, missing)] = likelihoods[scorer[clips] == index]
        yield found | {"columns": columns}


def fisher_scores_of(
    blocks: Sequence[tuple[Piece, np.ndarray]],
    design: Design,
    view: View,
    backgrounds: dict[int, Piece],
) -> Iterator[Arrays]:
    """For a block's features and its clips' segment counts, its statistics by training set."""
    hmms = {f"statistics_{index}": load(Hmm, piece) for index, piece in backgrounds.items()}
    for features, counts in blocks:
        observed = _observed(design, view, features, counts)
        yield {key: observed.statistics(design, hmm) for key, hmm in hmms.items()}


def _observed(design: Design, view: View, features: Piece, counts: np.ndarray) -> Observed:
    stored = features.load("features", "log_j")
    return Observed.of(design, view, Projection(stored["features"], counts, stored["log_j"]))


def _reuse_columns(likelihoods: Arrays, columns: np.ndarray, earlier: Relatives) -> np.ndarray:
    """Fill in the columns that earlier pieces have, and return the indices of the others."""
    missing = np.arange(len(columns))
    for piece in earlier:
        with suppress(LostPieceError):
            _, ours, theirs = np.intersect1d(
                columns[missing], piece["columns"], return_indices=True
            )
            if len(ours):
                for key, array in piece.load(*likelihoods).items():
                    likelihoods[key][:, missing[ours]] = array[:, theirs]
                missing = np.delete(missing, ours)
    return missing


def centre_of(columns: Sequence[Rows], layout: Layout) -> Arrays:
    """The ridge's `centre` and `scales`."""
    loaded = (each.load().astype(np.float32) for each in columns)
    centre, spread = np.hstack([(each.mean(axis=0), each.std(axis=0)) for each in loaded])
    return {"centre": centre, "scales": layout.scales(spread)}


def shard_of(
    columns: Sequence[Rows],
    layout: Layout,
    centre: Piece,
    truth: np.ndarray,
    labels: int,
    inner_fold: np.ndarray,
    wanted: np.ndarray | tuple[Sequence[Rows], np.ndarray],
) -> Arrays:
    """A shard's ridge, with held-out outputs for some of its clips or for others."""

    def normalised(some: Sequence[Rows]) -> np.ndarray:
        rows = join_columns(layout, len(some[0].clips), (each.load() for each in some))
        return layout.normalise(rows, **centre.load())

    others = (normalised(wanted[0]), wanted[1]) if isinstance(wanted, tuple) else None
    weights, outputs = fit_ridge(normalised(columns), layout, truth, labels, inner_fold, others)
    return {
        "weights": weights,
        "outputs": outputs if isinstance(wanted, tuple) else outputs[wanted],
    }


def ridge_of(centre: Piece, shards: Sequence[Piece]) -> Arrays:
    means = {
        key: sum((shard[key] for shard in shards[1:]), shards[0][key]) / np.float32(len(shards))
        for key in ("weights", "outputs")
    }
    return centre.load() | means


def head_of(
    rule: Rule,
    cube: Sequence[Rows],
    n_samples: np.ndarray,
    ridge: Piece | None,
    truth: np.ndarray,
    counts: np.ndarray,
    held_out: bool,
) -> Arrays:
    """The calibration, from some training clips' evidence."""
    evidence = Evidence.of(load_cube(cube), n_samples, ridge["outputs"] if ridge else None)
    return Calibration.fit(rule, evidence, truth, counts, held_out)._asdict()


def statistics_of(
    samples: Sequence[ClipTable], design: Design, lengths: np.ndarray
) -> Iterator[Arrays]:
    for clips in samples:
        waveforms = (design.conditioner(*sound) for sound in clips.read())
        yield measure(design, waveforms, clips.label, lengths)._asdict()
