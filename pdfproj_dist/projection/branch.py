"""Branches: a kind of feature, a segment size and a feature size."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from numbers import Integral
from typing import NamedTuple, Protocol

import numpy as np

from pdfproj_dist import limits
from pdfproj_dist.errors import InputError
from pdfproj_dist.projection.autoregressive import Autoregression
from pdfproj_dist.projection.cepstral import Cepstrum, linear_centres, mel_centres
from pdfproj_dist.projection.saddle import normalising_offset
from pdfproj_dist.projection.segmentation import OVERLAP, Spectra, bin_weights, cut_segments


class Extractor(Protocol):
    """One kind of feature, set up for a segment size, a feature size and a sample rate.

    A gain on the waveform must only shift the first feature.
    """

    @property
    def basis(self) -> np.ndarray:
        """B, (bins, features): the linear stage z = Bᵀu."""

    def project(self, spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
        """Features, and first-order log J of the segments as scaled to unit power."""

    def spectrum(self, features: np.ndarray) -> np.ndarray:
        """The mean power spectrum μ of the segments that have these features."""


class Kind(NamedTuple):
    extractor: Callable[[int, int, int], Extractor]
    extra_features: int = 0  # beyond `size`
    cepstral: bool = False  # the features are the DCT of log band powers


KINDS = {
    "lfcc": Kind(partial(Cepstrum, linear_centres), cepstral=True),
    "mfcc": Kind(partial(Cepstrum, mel_centres), cepstral=True),
    "ar": Kind(Autoregression, extra_features=1),
}

# Samples whose segments and spectra fit in a core's cache together.
_SAMPLES_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class Branch:
    """`kind` is "lfcc", "mfcc" or "ar"; `segment` is K; `size` is bands or the AR order."""

    kind: str
    segment: int
    size: int

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise InputError(f"kind {self.kind!r} is not one of {', '.join(KINDS)}")
        if not (isinstance(self.segment, Integral) and isinstance(self.size, Integral)):
            raise InputError(f"segment {self.segment!r} and size {self.size!r} must be integers")
        if self.segment % (2 * OVERLAP) or not 12 <= self.segment <= limits.MAX_SEGMENT:
            raise InputError(
                f"segment {self.segment} must be a multiple of 6 from 12 to {limits.MAX_SEGMENT}"
            )
        smallest = 2 - KINDS[self.kind].extra_features
        largest = min(self.segment // 4, limits.MAX_BRANCH_SIZE)
        if not smallest <= self.size <= largest:
            raise InputError(
                f"size {self.size} must be from {smallest} to {largest} for segment {self.segment}"
            )

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.segment}_{self.size}"

    @property
    def shift(self) -> int:
        return self.segment // OVERLAP

    @property
    def dimension(self) -> int:
        return self.size + KINDS[self.kind].extra_features

    @property
    def cepstral(self) -> bool:
        return KINDS[self.kind].cepstral

    def extractor(self, sample_rate: int) -> Extractor:
        return _set_up(self, sample_rate)[0]

    def project(self, segments: np.ndarray, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
        """Features (T, D) and log J (T,) of windowed segments (T, K)."""
        segments = np.asarray(segments, np.float64)
        if segments.ndim != 2 or segments.shape[1] != self.segment:
            raise InputError(f"segments must have shape (T, {self.segment}), not {segments.shape}")
        if not sample_rate > 0:
            raise InputError(f"sample_rate must be positive, not {sample_rate}")
        if not np.isfinite(segments).all():
            raise InputError("segments hold NaN or infinite samples")
        return self._project(Spectra.of(segments), sample_rate)

    def _project(self, spectra: Spectra, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
        extractor, offset = _set_up(self, sample_rate)
        features, log_j = extractor.project(spectra)
        return features, log_j - offset - self.segment / 2 * spectra.log_level


@cache
def _set_up(branch: Branch, sample_rate: int) -> tuple[Extractor, float]:
    extractor = KINDS[branch.kind].extractor(branch.segment, branch.size, sample_rate)
    return extractor, normalising_offset(extractor.basis, bin_weights(branch.segment))


def common_shift(branches: Iterable[Branch]) -> int:
    """The number of samples that a clip's length must be a multiple of."""
    return math.lcm(*(branch.shift for branch in branches))


def by_segment(branches: Iterable[Branch]) -> dict[int, list[Branch]]:
    """The branches of each segment size, which can share one FFT."""
    groups: dict[int, list[Branch]] = {}
    for branch in branches:
        groups.setdefault(branch.segment, []).append(branch)
    return groups


class Projection(NamedTuple):
    """One branch's view of some clips."""

    features: np.ndarray  # (segments of all clips, dimension), float32
    counts: np.ndarray  # (clips,): segments in each
    log_j: np.ndarray  # (clips,)


def project_clips(
    waveforms: Sequence[np.ndarray], branches: Iterable[Branch], sample_rate: int
) -> dict[Branch, Projection]:
    """Project conditioned waveforms, with one FFT for the branches that share a segment size."""
    lengths = np.array([len(waveform) for waveform in waveforms])
    batches = np.split(
        np.arange(len(lengths)), np.flatnonzero(np.diff(lengths.cumsum() // _SAMPLES_AT_ONCE)) + 1
    )
    projections = {}
    for size, members in by_segment(branches).items():
        counts = lengths * OVERLAP // size
        starts = np.concatenate([[0], counts.cumsum()])
        outputs = {
            branch: (np.empty((starts[-1], branch.dimension), np.float32), np.empty(starts[-1]))
            for branch in members
        }
        rows_at_once = max(64, 2 * OVERLAP * _SAMPLES_AT_ONCE // size)
        for batch in batches:
            first = starts[batch[0]]
            segments = np.empty((counts[batch].sum(), size), np.float32)
            for i in batch:
                cut_segments(
                    waveforms[i], size, segments[starts[i] - first : starts[i + 1] - first]
                )
            for row in range(0, len(segments), rows_at_once):
                spectra = Spectra.of(segments[row : row + rows_at_once])
                rows = slice(first + row, first + row + len(spectra.log_level))
                for branch, (features, log_j) in outputs.items():
                    features[rows], log_j[rows] = branch._project(spectra, sample_rate)
        for branch, (features, log_j) in outputs.items():
            projections[branch] = Projection(features, counts, np.add.reduceat(log_j, starts[:-1]))
    return projections
