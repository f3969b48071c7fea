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


def gather_evidence(
    design: Design,
    cube: np.ndarray,
    n_samples: np.ndarray,
    ridge: Ridge | None,
    columns: Iterable[np.ndarray],
) -> Evidence:
    """What a head reads, from the cube and the ridge's `columns`."""
    if ridge is None:
        return Evidence.of(cube, n_samples, None)
    rows = join_columns(design.layout, len(cube), columns)
    return Evidence.of(cube, n_samples, ridge.outputs(rows, design.layout))


class Bank(NamedTuple):
    """A model's HMMs."""

    hmms: tuple[Hmm, ...]  # for each view, a stack over labels
    backgrounds: tuple[Hmm, ...]  # for each view, in the fusion

    def evidence(
        self, design: Design, ridge: Ridge | None, waveforms: Sequence[np.ndarray]
    ) -> Evidence:
        """What the HMMs and the ridge say about conditioned clips."""
        found = dict(zip(design.branches, extract(design, design.branches, waveforms), strict=True))
        columns = [rows for branch in design.described if (rows := found[branch][1]) is not None]
        likelihoods = []
        for index, view in enumerate(design.views):
            observed = Observed.of(design, view, found[view.branch][0])
            likelihoods.append(observed.likelihoods(self.hmms[index]))
            if design.fused:
                columns.append(observed.statistics(design, self.backgrounds[index]))
        n_samples = np.array([len(waveform) for waveform in waveforms])
        evidence = gather_evidence(design, np.stack(likelihoods, axis=2), n_samples, ridge, columns)
        described = [np.empty((len(waveforms), 0), np.float32), *columns[: len(design.described)]]
        log_j = np.column_stack([found[view.branch][0].log_j for view in design.views])
        return evidence._replace(log_j=log_j, descriptors=np.hstack(described))
