"""The way from audio to evidence, which training takes in stages and prediction in one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pdfproj_dist.heads.fusion import Layout, Ridge
from pdfproj_dist.heads.head import Evidence
from pdfproj_dist.hmm.model import Hmm, Sequences
from pdfproj_dist.model.design import Design, Engine, View, engine_functions
from pdfproj_dist.projection.branch import Branch, Projection, by_segment, project_clips
from pdfproj_dist.projection.resonances import prominence
from pdfproj_dist.projection.segmentation import OVERLAP
from pdfproj_dist.simd import kernel

_LEAST_VARIANCE = 1e-3


def level_of(design: Design, waveform: np.ndarray) -> float:
    """What a conditioned clip is divided by: the RMS of its loudest stretch, or 1."""
    if not design.levelling_seconds:
        return 1.0
    width = min(len(waveform), max(1, round(design.levelling_seconds * design.sample_rate)))
    energy = np.append(0, np.square(waveform, dtype=np.float64).cumsum())
    return float(np.sqrt((energy[width:] - energy[:-width]).max() / width))


class Extracted(NamedTuple):
    """All that is kept of some clips in one branch."""

    projection: Projection
    descriptors: np.ndarray  # (clips, values); none unless the branch is described
    baselines: np.ndarray  # (clips, 3): see `_baselines`


def extract(
    design: Design, branches: Sequence[Branch], waveforms: Sequence[np.ndarray]
) -> Iterator[Extracted]:
    """What each branch makes of conditioned clips."""
    sharing, levels = by_segment(branches), np.array([level_of(design, w) for w in waveforms])
    if design.levelling_seconds:
        waveforms = [w / np.float32(level) for w, level in zip(waveforms, levels, strict=True)]
    # The division's Jacobian, over all the segments' samples, keeps L a density of the clip itself.
    log_jacobian = -OVERLAP * np.log(levels) * [len(each) for each in waveforms]
    projections: dict[Branch, Projection] = {}
    for branch in branches:
        if branch not in projections:  # one FFT for each segment size, and no more in memory
            projections |= project_clips(waveforms, sharing[branch.segment], design.sample_rate)
        projection = projections.pop(branch)
        projection = projection._replace(log_j=projection.log_j + log_jacobian)
        described = peaks = np.empty((len(waveforms), 0), np.float32)
        if branch in design.described:
            described = design.descriptors.describe(*projection[:2])
        if resonances := design.resonances_in(branch):
            peaks = resonances.of(waveforms, branch.segment)
        descriptors = np.hstack([described, peaks], dtype=design.precision)
        yield Extracted(projection, descriptors, _baselines(projection, peaks))


def _baselines(projection: Projection, peaks: np.ndarray) -> np.ndarray:
    """What is known of each clip under no label.

    That is its log J; its features' log-likelihood under one Gaussian fitted to them, which lacks
    a constant for each segment; and the `prominence` of its resonances, or 0.
    """
    features, counts, log_j = projection
    steady = -0.5 * counts * np.log(_variances(features, counts) + _LEAST_VARIANCE).sum(axis=1)
    return np.column_stack([log_j, steady, prominence(peaks, counts) if peaks.size else 0 * steady])


@kernel
def _variances(features: np.ndarray, counts: np.ndarray) -> np.ndarray:
    shape, first = (len(counts), features.shape[1]), 0
    sums, squares = np.zeros(shape), np.zeros(shape)
    for clip in range(len(counts)):
        total, square, count = sums[clip], squares[clip], counts[clip]
        for t in range(first, first + count):
            for j in range(len(total)):
                value = np.float64(features[t, j])
                total[j] += value
                square[j] += value * value
        for j in range(len(total)):
            square[j] = square[j] / count - (total[j] / count) ** 2
        first += count
    return squares


class Observed(NamedTuple):
    """Some clips as one view sees them."""

    sequences: Sequences
    rest: np.ndarray  # (clips,): log J, and whatever else of the density no HMM models

    @classmethod
    def of(cls, design: Design, view: View, projection: Projection) -> Observed:
        sequences, rest = design.form(view).observe(projection.features, projection.counts)
        return cls(sequences, rest + projection.log_j)

    def take(self, clips: np.ndarray) -> Observed:
        return Observed(self.sequences.take(clips), self.rest[clips])

    def likelihoods(self, hmms: Hmm, engine: Engine = "native") -> np.ndarray:
        """log J + log p(Z|H) of eq. 3, as (clips, HMMs)."""
        return engine_functions(engine)[1](self.sequences, hmms) + self.rest[:, None]

    def statistics(self, design: Design, background: Hmm) -> np.ndarray:
        """The Fisher scores that the ridge reads."""
        return design.fisher_scores.of(self.sequences, background).astype(design.precision)


def join_columns(layout: Layout, clips: int, blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The ridge's input, from the branches' descriptors and then each view's statistics."""
    joined, first = np.empty((clips, layout.sizes.sum()), np.float32), 0
    for block in blocks:
        joined[:, first : first + block.shape[1]] = block
        first += block.shape[1]
    return joined


class Bank(NamedTuple):
    """A model's HMMs."""

    hmms: tuple[Hmm, ...]  # for each view, a stack over labels
    backgrounds: tuple[Hmm, ...]  # for each view, in the fusion

    def observe(
        self, design: Design, waveforms: Sequence[np.ndarray]
    ) -> tuple[Evidence, list[np.ndarray]]:
        """What the HMMs say about conditioned clips, and the columns that a ridge reads."""
        found = dict(zip(design.branches, extract(design, design.branches, waveforms), strict=True))
        columns = [found[branch].descriptors for branch in design.described]
        descriptors = np.hstack([np.empty((len(waveforms), 0), np.float32), *columns])
        likelihoods = []
        for index, view in enumerate(design.views):
            observed = Observed.of(design, view, found[view.branch].projection)
            likelihoods.append(observed.likelihoods(self.hmms[index]))
            if design.fused:
                columns.append(observed.statistics(design, self.backgrounds[index]))
        n_samples = np.array([len(waveform) for waveform in waveforms])
        baselines = np.stack([found[view.branch].baselines for view in design.views], axis=2)
        evidence = Evidence.of(np.stack(likelihoods, axis=2), n_samples, None)
        return evidence._replace(baselines=baselines, descriptors=descriptors), columns


def with_regressions(
    design: Design, ridge: Ridge | None, evidence: Evidence, columns: Iterable[np.ndarray]
) -> Evidence:
    """The evidence, with the ridge's outputs for these `columns`."""
    if ridge is None:
        return evidence
    rows = join_columns(design.layout, len(evidence.cube), columns)
    return evidence._replace(regressions=ridge.outputs(rows, design.layout))
