"""The whole job as one Dask graph. Tasks exchange names; arrays go through storage."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pdfproj_dist.heads.baseline import transform_length
from pdfproj_dist.heads.validation import UNSCORED, Fit, background_clips
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.model.design import View
from pdfproj_dist.model.habits import sample_clips
from pdfproj_dist.storage import features, run
from pdfproj_dist.storage.pieces import Piece, Rows, Series
from pdfproj_dist.workflow import deciding, extraction, modelling, publishing
from pdfproj_dist.workflow.chunks import Chunking, Excerpt
from pdfproj_dist.workflow.likelihoods import Likelihoods
from pdfproj_dist.workflow.plan import Plan
from pdfproj_dist.workflow.results import Findings, fixed_subsets
from pdfproj_dist.workflow.steps import Steps, fingerprint

STAGES = ("features", "training", "scoring", "deciding", "publishing")
_CHUNKS_IN_BLOCK = 4  # of clips to score, or of labels to train


class Regressions(NamedTuple):
    ridge: Piece | None
    outputs: tuple[tuple[np.ndarray, Piece], ...]  # clips, and their held-out outputs


class JobGraph:
    """`threads` sets only how pieces are grouped into tasks, so any cluster can resume a run."""

    def __init__(self, plan: Plan, folder: Folder, threads: int) -> None:
        self.plan, self.folder, self.threads = plan, folder, threads
        self.design, self.fits = plan.design, plan.schedule.fits
        self.steps, self.chunking = Steps(folder / run.WORK), Chunking(plan)
        views, (*tested, final) = self.design.views, self.fits

        self._extract()
        self.models = {view: self._train(view) for view in views}
        self.backgrounds = {view: self._backgrounds(view) for view in self.design.backgrounds}
        self.scores = {view: self._score(view) for view in views}
        *folds, validation = (
            Likelihoods(tuple(self.scores.values()), index, fit, plan.n_samples)
            for index, fit in enumerate(self.fits)
        )
        nested = folds if self.design.fused else []
        self.findings = Findings(
            tuple(folds),
            tuple(self._baseline(fit) for fit in tested),
            tuple(self._fuse(fold) for fold in nested),
            tuple(self._choose(fold) for fold in nested),
            self._decide(deciding.search, folds=folds, truth=plan.truth, annealing=self._annealing),
            self._decide(
                deciding.anneal, folds=folds, truth=plan.truth, subsets=fixed_subsets(self.design)
            ),
            tuple(self.features[branch] for branch in self.design.branches),
        )
        self.model = self._final_model(final, validation)

    @property
    def _annealing(self) -> float:
        return self.design.rule.annealing

    def _extract(self) -> None:
        plan, design, chunking = self.plan, self.design, self.chunking
        key = fingerprint((plan.digests, design.conditioner, chunking.samples))
        self.arrays = {
            branch: features.FeatureArray(
                self.folder / run.FEATURES, branch, chunking.total, chunking.samples, key
            )
            for branch in sorted(design.branches, key=lambda branch: branch.segment)
        }
        requests = [
            *(
                extraction.Features(a, branch in design.described)
                for branch, a in self.arrays.items()
            ),
            extraction.Spectra(transform_length(plan.n_samples)),
        ]
        by_chunk = [
            self.steps.add_variants(
                "features",
                extraction.extract,
                requests,
                chunk=chunk,
                conditioner=design.conditioner,
            )
            for chunk in chunking.chunks()
        ]
        *series, self.spectra = (
            Series(each, chunking.edges) for each in zip(*by_chunk, strict=True)
        )
        self.features = dict(zip(self.arrays, series, strict=True))

    def _excerpt(self, view: View, clips: np.ndarray) -> Excerpt:
        return Excerpt.of(self.plan, self.arrays[view.branch], self.features[view.branch], clips)

    def _train(self, view: View) -> list[Piece]:
        """Branch × fold × block of labels. Returns a stack of all labels for each training set."""
        plan = self.plan
        samples = np.bincount(plan.truth, plan.n_samples)
        block_of = (samples.cumsum() - samples) // (_CHUNKS_IN_BLOCK * self.chunking.samples)
        blocks = [np.flatnonzero(block_of[plan.truth] == each) for each in np.unique(block_of)]
        by_block = [
            self.steps.add_variants(
                "training",
                modelling.train,
                list(plan.schedule.sets[:, clips]),
                together=len(blocks) * len(self.design.views) >= 4 * self.threads,
                excerpt=self._excerpt(view, clips),
                form=view.form,
                truth=plan.truth[clips],
                recipe=self.design.recipe_for(view),
                engine=self.design.engine,
            )
            for clips in blocks
        ]
        return self.steps.add_variants(
            "training", modelling.models, list(zip(*by_block, strict=True))
        )

    def _backgrounds(self, view: View) -> dict[int, Piece]:
        """The model of all labels together, by training set."""
        sets = sorted({fit.models for fit in self.fits})
        plan, training = self.plan, self.plan.schedule.sets[sets]
        clips = background_clips(plan.digests, plan.n_samples, plan.shard_edges, training)
        pieces = self.steps.add_variants(
            "training",
            modelling.background,
            list(training[:, clips]),
            excerpt=self._excerpt(view, clips),
            form=view.form,
        )
        return dict(zip(sets, pieces, strict=True))

    def _score(self, view: View) -> Series:
        """Branch × block of clips."""
        edges = np.union1d(self.chunking.edges[::_CHUNKS_IN_BLOCK], self.chunking.edges[-1:])
        scorers = np.array([fit.scorer for fit in self.fits])
        pieces = (
            self.steps.add(
                "scoring",
                modelling.score,
                excerpt=self._excerpt(view, np.arange(first, last)),
                view=view,
                scorers=scorers[:, first:last],
                stacks={
                    int(each): self.models[view][each]
                    for each in np.setdiff1d(scorers[:, first:last], UNSCORED)
                },
                backgrounds=self.backgrounds.get(view, {}),
                engine=self.design.engine,
            )
            for first, last in pairwise(edges)
        )
        return Series(tuple(pieces), edges)

    def _decide(self, function: Callable, **arguments: Any) -> Piece:
        return self.steps.add("deciding", function, **arguments)

    def _shards(self, marked: np.ndarray) -> Iterator[np.ndarray]:
        for first, last in pairwise(self.plan.shard_edges):
            if marked[first:last].any():
                yield first + np.flatnonzero(marked[first:last])

    def _regress(self, fit: Fit) -> Regressions:
        if not self.design.fused:
            return Regressions(None, ())

        def columns(clips: np.ndarray) -> Sequence[Rows]:
            described = (self.features[each] for each in self.design.described)
            return [
                *(series.select(clips, "descriptors") for series in described),
                *(each.select(clips, f"statistics_{fit.models}") for each in self.scores.values()),
            ]

        layout, shards = self.design.layout, list(self._shards(fit.training))
        centre = self._decide(deciding.centre, columns=columns(shards[0]))
        fitted = [
            self._decide(
                deciding.regress,
                columns=columns(clips),
                layout=layout,
                centre=centre,
                truth=self.plan.truth[clips],
                labels=len(self.plan.labels),
                parts=fit.scorer[clips],
            )
            for clips in shards
        ]
        ridge = self._decide(deciding.ridge, centre=centre, shards=fitted)
        applied = [
            (
                clips,
                self._decide(
                    deciding.apply_ridge, columns=columns(clips), layout=layout, ridge=ridge
                ),
            )
            for clips in self._shards(fit.tested)
        ]
        return Regressions(ridge, (*zip(shards, fitted, strict=True), *applied))

    def _fuse(self, fold: Likelihoods) -> Piece:
        return self._decide(
            deciding.fuse,
            likelihoods=fold,
            design=self.design,
            outputs=self._regress(fold.fit).outputs,
            truth=self.plan.truth[fold.fit.training],
        )

    def _choose(self, fold: Likelihoods) -> Piece:
        truth = self.plan.truth[fold.fit.training]
        return self._decide(
            deciding.choose, likelihoods=fold, truth=truth, annealing=self._annealing
        )

    def _baseline(self, fit: Fit) -> Piece:
        return self._decide(
            deciding.baseline,
            sample=self.spectra.select(next(self._shards(fit.training)), "spectra"),
            spectra=self.spectra,
            fit=fit,
            truth=self.plan.truth[fit.training],
        )

    def _final_model(self, fit: Fit, validation: Likelihoods) -> Piece:
        ridge, outputs = self._regress(fit)
        plan, clips = self.plan, np.flatnonzero(fit.training)
        sample = clips[sample_clips(plan.truth[clips], plan.n_samples[clips])]
        return self._decide(
            publishing.final_model,
            design=self.design,
            labels=self.plan.labels,
            stacks=[stacks[fit.models] for stacks in self.models.values()],
            backgrounds=[each[fit.models] for each in self.backgrounds.values()],
            ridge=ridge,
            likelihoods=validation,
            outputs=outputs,
            truth=plan.truth[clips],
            sample=publishing.Audio(tuple(plan.clips[i] for i in sample), plan.digests[sample]),
        )
