"""Fixed-length descriptions of a clip's log band powers, for the fusion.

An HMM treats all frames alike and forgets their order within a state. These keep what it lets
go: they weight frames by loudness, and measure time from the onset. None depends on gain.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Literal

import numpy as np
import scipy.fft
from annotated_types import Interval, MinLen

from pdfproj_dist.limits import Count, Positive
from pdfproj_dist.projection.convolutions import Convolutions
from pdfproj_dist.simd import kernel

_Frames = Annotated[tuple[Annotated[int, Interval(ge=-9999, le=9999)], ...], MinLen(2)]
Family = Literal[
    "timbre", "texture", "motion", "decay", "centred_decay", "course", "ripple", "contour"
]


@dataclass(frozen=True)
class Descriptors:
    """The descriptors' constants. An exponent is that of the power by which frames are weighted."""

    # The others lower no error beside these. Models of format 1 read them all.
    families: tuple[Family, ...] = ("timbre", "texture", "decay", "motion", "course")
    # Those by which a clip is compared with a label's own, to see if it is a stranger.
    compared: Annotated[tuple[Family, ...], MinLen(1)] = ("timbre", "motion", "decay")
    convolutions: Convolutions = field(default_factory=Convolutions)
    onset_nats: Positive = 2.0  # the onset is the first frame this near the loudest
    timbre_exponents: tuple[Positive, Positive] = (0.25, 1.0)
    texture_scales: Annotated[int, Interval(ge=1, le=30)] = 6
    texture_exponent: Positive = 0.15
    texture_floor: Positive = 0.05
    envelope_size: Count = 12
    motion_lag: Count = 3
    motion_exponent: Positive = 0.15
    motion_floor: Positive = 3e-3
    # Frames after the onset at which each window begins: fine at the attack, coarse in the decay.
    decay_edges: _Frames = (-6, -2, 0, 1, 2, 4, 7, 12, 20, 36, 64)
    phases: Count = 8
    phase_exponent: Positive = 0.3
    ripple_reach: Count = 3
    contour_frames: _Frames = (*range(-4, 8), *range(8, 16, 2), 16, 20, 24, 28, *range(32, 96, 8))
    contour_registers: tuple[Count, ...] = (16, 6, 3)  # each ends at the bands over this
    contour_root: Positive = 0.25

    def sizes(self, bands: int) -> list[int]:
        """The length of each family, and then of each dilation's convolutions."""
        envelope, windows = min(bands, self.envelope_size), len(self.decay_edges) - 1
        sizes = {
            "timbre": 4 * bands,
            "texture": self.texture_scales * (4 * bands - 2),
            "motion": envelope * (2 * envelope + 1),
            "decay": windows * bands,
            "centred_decay": windows * bands,
            "course": self.phases * bands,
            "ripple": windows * _ripple_transform(bands, self.ripple_reach).shape[1],
            "contour": (len(self.contour_registers) + 1) * len(self.contour_frames),
        }
        return [sizes[family] for family in self.families] + self.convolutions.sizes

    @property
    def dynamic(self) -> tuple[bool, ...]:
        """For each of those, whether it describes only how the spectrum changes."""
        families = (family in ("motion", "course") for family in self.families)
        return (*families, *[True] * len(self.convolutions.sizes))

    def describe(self, cepstra: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Descriptors (clips, values) of clips whose cepstra lie end to end."""
        log_bands, bands = scipy.fft.idct(cepstra, norm="ortho"), cepstra.shape[1]
        ends = counts.cumsum()
        peaks = np.maximum.reduceat(log_bands.ravel(), (ends - counts) * bands)
        log_bands -= np.repeat(peaks, counts)[:, None]
        powers = np.exp(log_bands)
        totals = np.log(powers @ np.ones(bands, np.float32))
        out = np.empty((len(counts), sum(self.sizes(bands))), np.float32)
        for row, frames in zip(out, map(slice, ends - counts, ends, strict=True), strict=True):
            clip = cepstra[frames], log_bands[frames], powers[frames], totals[frames]
            np.concatenate([each.ravel() for each in self._of_clip(*clip)], out=row)
        return out

    def _of_clip(
        self, cepstra: np.ndarray, log_bands: np.ndarray, power: np.ndarray, totals: np.ndarray
    ) -> Iterator[np.ndarray]:
        peak, bands = totals.max(), power.shape[1]
        level = totals - peak
        onset = int(np.argmax(level > -self.onset_nats))
        decay = np.log(_decay(power, onset + np.array(self.decay_edges)) / np.exp(peak) + 1e-9)
        for family in self.families:
            match family:
                case "timbre":
                    yield _timbre(log_bands, totals, level, self.timbre_exponents)
                case "texture":
                    weights = _emphasis(level, self.texture_exponent)
                    texture = _texture(log_bands, weights, self.texture_scales)
                    yield np.log(texture + self.texture_floor)
                case "motion":
                    shape = self.envelope_size, self.motion_lag
                    yield _motion(cepstra, level, *shape, self.motion_exponent, self.motion_floor)
                case "decay":
                    yield decay
                case "centred_decay":
                    yield decay - decay.mean(axis=0)
                case "course":
                    yield _course(log_bands, _emphasis(level, self.phase_exponent), self.phases)
                case "ripple":
                    yield np.sqrt(abs(decay @ _ripple_transform(bands, self.ripple_reach)))
                case "contour":
                    edges = np.r_[0, bands // np.array(self.contour_registers, int) + 1, bands]
                    moments = onset + np.array(self.contour_frames)
                    yield _contour(power, moments, edges.clip(0, bands), self.contour_root)
        yield from self.convolutions.of(log_bands, _emphasis(level, self.convolutions.exponent))


@kernel
def _emphasis(level: np.ndarray, exponent: float) -> np.ndarray:
    """Weights over frames that follow their power to some exponent."""
    weights = np.exp(np.float32(exponent) * level)
    return weights / weights.sum()


@kernel
def _timbre(
    log_bands: np.ndarray, totals: np.ndarray, level: np.ndarray, exponents: tuple[float, float]
) -> np.ndarray:
    """The mean and deviation of the spectrum's shape, over most of the sound and over its peak."""
    shape = log_bands - totals.reshape(-1, 1)
    out = np.empty((4, shape.shape[1]), np.float32)
    for i, exponent in enumerate(exponents):
        weights = _emphasis(level, exponent)
        out[2 * i] = weights @ shape
        out[2 * i + 1] = np.sqrt(weights @ np.square(shape - out[2 * i]))
    return out


@kernel
def _texture(log_bands: np.ndarray, weights: np.ndarray, scales: int) -> np.ndarray:
    """At time scales an octave apart: each band's rises, falls, and contrast with the next."""
    frames, bands = log_bands.shape
    out = np.zeros((scales, 4 * bands - 2), np.float32)
    smooth, smoother = log_bands.copy(), np.empty_like(log_bands)
    change = np.empty(bands, np.float32)
    zero, half = np.float32(0), np.float32(0.5)
    for scale in range(scales):
        rises, falls = out[scale], out[scale, bands:]
        sweeps, ridges = out[scale, 2 * bands :], out[scale, 3 * bands - 1 :]
        for t in range(frames):
            before = (t - (1 << scale)) % frames
            weight = half * (weights[t] + weights[before])
            for j in range(bands):
                change[j] = smooth[t, j] - smooth[before, j]
                smoother[t, j] = smooth[t, j] - half * change[j]
            for j in range(bands):
                rises[j] += weight * max(change[j], zero)
                falls[j] += weight * max(-change[j], zero)
            for j in range(bands - 1):
                sweeps[j] += weight * abs(change[j + 1] - change[j])
                ridges[j] += weight * abs(smoother[t, j + 1] - smoother[t, j])
        smooth, smoother = smoother, smooth
    return out


@kernel
def _motion(
    cepstra: np.ndarray, level: np.ndarray, envelope: int, lag: int, exponent: float, floor: float
) -> np.ndarray:
    """The matrix logarithm of the covariance of the spectral envelope and its change."""
    frames, size = len(cepstra), min(cepstra.shape[1], envelope)
    weights = _emphasis(level, exponent)
    joint = np.empty((frames, 2 * size), np.float32)
    for t in range(frames):
        before = (t - lag) % frames
        for j in range(size):
            joint[t, j] = cepstra[t, j]
            joint[t, size + j] = cepstra[t, j] - cepstra[before, j]
    scales = np.sqrt(weights / np.float32(cepstra.shape[1])).reshape(-1, 1)
    joint = (joint - weights @ joint) * scales
    variances, axes = np.linalg.eigh(joint.T @ joint)
    logarithm = (axes * np.log(np.abs(variances) + np.float32(floor))) @ axes.T
    return np.array([logarithm[i, j] for i in range(2 * size) for j in range(i + 1)])


@kernel
def _decay(power: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each band's mean power in windows that widen from the onset."""
    out = np.zeros((len(edges) - 1, power.shape[1]), np.float32)
    for window in range(len(out)):
        first = min(max(edges[window], 0), len(power) - 1)
        last = max(min(edges[window + 1], len(power)), first + 1)
        for t in range(first, last):
            for j in range(power.shape[1]):
                out[window, j] += power[t, j] / np.float32(last - first)
    return out


@kernel
def _course(log_bands: np.ndarray, weights: np.ndarray, phases: int) -> np.ndarray:
    """The spectrum, less its mean, at even steps through the sound's accumulated loudness."""
    progress = (weights.cumsum() - weights / 2) * (phases - 1)
    shares = np.empty((phases, len(weights)), np.float32)
    for phase in range(phases):
        nearness = (np.maximum(0, 1 - np.abs(progress - phase)) + 1e-6) * weights
        shares[phase] = nearness / nearness.sum() - weights
    return shares @ log_bands


@cache
def _ripple_transform(bands: int, reach: int) -> np.ndarray:
    """From log bands to the spacing of their peaks, which a change of tuning hardly moves."""
    near = abs(np.subtract.outer(np.arange(bands), np.arange(bands))) <= reach
    lower, upper = np.split(np.eye(bands) - near / near.sum(axis=0), [bands // 2], axis=1)
    halves = np.fft.rfft(lower * np.hanning(bands // 2)), np.fft.rfft(upper)
    return np.hstack(halves).astype(np.complex64)


@kernel
def _contour(power: np.ndarray, moments: np.ndarray, edges: np.ndarray, root: float) -> np.ndarray:
    """The loudness of each register around the onset, each relative to its own peak."""
    frames = len(power)
    out = np.empty((len(edges) - 1, len(moments)), np.float32)
    summed = np.empty(frames, np.float32)
    for register in range(len(out)):
        summed[:] = 1e-9
        for t in range(frames):
            for j in range(edges[register], edges[register + 1]):
                summed[t] += power[t, j]
        peak = summed.max()
        for i, t in enumerate(moments):
            out[register, i] = (summed[min(max(t, 0), frames - 1)] / peak) ** root
    return out
