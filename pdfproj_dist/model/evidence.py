"""The way from audio to evidence, which training takes in stages and prediction in one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pdfproj_dist.heads.fusion import Layout, Ridge
from pdfproj_dist.heads.head import Evidence
from pdfproj_dist.hmm.model import Hmm, Sequences
from pdfproj_dist.model.design import Design, Engine, View, engine_functions
from pdfproj_dist.projection.branch import Branch, Projection, by_segment, project_clips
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


def extract(
    design: Design, branches: Sequence[Branch], waveforms: Sequence[np.ndarray]
) -> Iterator[tuple[Projection, np.ndarray | None]]:
    """For each branch, the projection of conditioned clips, and their descriptors if it has any."""
    sharing, levels = by_segment(branches), np.array([level_of(design, w) for w in waveforms])
    if design.levelling_seconds:
        waveforms = [w / np.float32(level) for w, level in zip(waveforms, levels, strict=True)]
    # The division's Jacobian, over all the segments' samples, keeps L a density of the clip itself.
    log_jacobian = -OVERLAP * np.log(levels) * [len(each) for each in waveforms]
    projections: dict[Branch, Projection] = {}
    for branch in branches:
        if branch not in projections:  # one FFT for each segment size, and no more in memory
            projections |= project_clips(waveforms, sharing[branch.segment], design.sample_rate)
        projection, descriptors = projections.pop(branch), None
        if branch in design.described:
            descriptors = design.descriptors.describe(*projection[:2]).astype(design.precision)
        yield projection._replace(log_j=projection.log_j + log_jacobian), descriptors


def baselines_of(projection: Projection) -> np.ndarray:
    """Each clip's log J, and its features' log-likelihood under one Gaussian fitted to them.

    The latter lacks a constant for each segment.
    """
    variances = _variances(projection.features, projection.counts) + _LEAST_VARIANCE
    steady = -0.5 * projection.counts * np.log(variances).sum(axis=1)
    return np.column_stack([projection.log_j, steady])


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
    def of(cls, design: Design, view: View, projection: Projection) -> "Observed":
        sequences, rest = design.form(view).observe(projection.features, projection.counts)
        return cls(sequences, rest + projection.log_j)

    def take(self, clips: np.ndarray) -> "Observed":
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
        columns = [rows for branch in design.described if (rows := found[branch][1]) is not None]
        descriptors = np.hstack([np.empty((len(waveforms), 0), np.float32), *columns])
        likelihoods = []
        for index, view in enumerate(design.views):
            observed = Observed.of(design, view, found[view.branch][0])
            likelihoods.append(observed.likelihoods(self.hmms[index]))
            if design.fused:
                columns.append(observed.statistics(design, self.backgrounds[index]))
        n_samples = np.array([len(waveform) for waveform in waveforms])
        by_branch = {branch: baselines_of(projection) for branch, (projection, _) in found.items()}
        baselines = np.stack([by_branch[view.branch] for view in design.views], axis=1)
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
