"""Random convolutions of a clip's log band powers, after MiniRocket (Dempster and others, 2021).

Each kernel mixes the bands at random, and its taps in time sum to zero, so a microphone's
colouring has no effect. A feature is the share of the clip in which a response passes a threshold.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np
from annotated_types import Interval, MaxLen

from pdfproj_dist.limits import Count, Positive
from pdfproj_dist.simd import kernel

_TAPS = np.array([2, 2, 2, -1, -1, -1, -1, -1, -1]) / 18**0.5


@dataclass(frozen=True)
class Convolutions:
    """The constants. The thresholds are drawn in nats, so no feature depends on other clips."""

    dilations: Annotated[tuple[Count, ...], MaxLen(16)] = (1, 2, 3, 4)  # frames between taps
    kernels: Annotated[int, Interval(ge=1, le=4096)] = 128  # for each dilation
    thresholds: Annotated[int, Interval(ge=1, le=16)] = 3  # for each kernel
    threshold_nats: Positive = 1.3  # their deviation
    # A response passes over a ramp this wide, so that rounding cannot flip it.
    ramp_nats: Positive = 0.5
    exponent: Positive = 0.15  # of the power by which frames are weighted

    @property
    def sizes(self) -> list[int]:
        """The number of features of each dilation."""
        return [self.kernels * self.thresholds] * len(self.dilations)

    def of(self, log_bands: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """For each dilation, the features of a clip (frames, bands) whose frames weigh so much."""
        drawn = zip(self.dilations, *self.draw(log_bands.shape[1]), strict=True)
        return [
            _shares(log_bands @ mixes, weights, dilation, taps, levels, 1 / self.ramp_nats)
            for dilation, mixes, taps, levels in drawn
        ]

    def draw(self, bands: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Mixes, taps and thresholds, each as (dilations, bands or taps or thresholds, kernels)."""
        return _draw(self, bands)


@lru_cache(maxsize=32)
def _draw(constants: Convolutions, bands: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # RandomState's stream is frozen, so a stored model meets the same kernels under any NumPy.
    random, first, last = np.random.RandomState(bands), len(constants.dilations), constants.kernels
    mixes = random.normal(0, bands**-0.5, (first, bands, last))
    taps = _TAPS[random.rand(first, len(_TAPS), last).argsort(axis=1)]
    levels = random.normal(0, constants.threshold_nats, (first, constants.thresholds, last))
    return mixes.astype(np.float32), taps.astype(np.float32), levels.astype(np.float32)


@kernel
def _shares(
    mixed: np.ndarray,
    weights: np.ndarray,
    dilation: int,
    taps: np.ndarray,
    levels: np.ndarray,
    slope: float,
) -> np.ndarray:
    """Time wraps round, as it does for segments."""
    frames, kernels = mixed.shape
    shares, response = np.zeros(levels.shape, np.float32), np.empty(kernels, np.float32)
    zero, half, one, gain = np.float32(0), np.float32(0.5), np.float32(1), np.float32(slope)
    for t in range(frames):
        response[:] = 0
        for tap in range(len(taps)):
            frame = mixed[(t + (tap - len(taps) // 2) * dilation) % frames]
            for k in range(kernels):
                response[k] += taps[tap, k] * frame[k]
        for level in range(len(levels)):
            for k in range(kernels):
                passed = half + gain * (response[k] - levels[level, k])
                shares[level, k] += weights[t] * min(max(passed, zero), one)
    return shares
