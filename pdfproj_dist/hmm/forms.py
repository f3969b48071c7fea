"""Forms: ways to model one branch's features, each of them a normalised density.

A form that ignores gain or channel changes variables from a clip's T frames to their mean and
the first T - 1 deviations from it. The map is one-to-one with determinant 1/T in each dimension;
the HMM models the deviations, and one broad Gaussian that all classes share models the mean.
The frame left out is the one that wraps round from the clip's end to its start.
"""

from dataclasses import dataclass

import numpy as np

from pdfproj_dist.hmm.model import Sequences
from pdfproj_dist.simd import kernel


@dataclass(frozen=True)
class Form:
    lagged: bool  # a state's mean follows the frame `lag` back
    levelled: slice  # the features whose mean over the clip is ignored
    lag: int = 3  # with three overlaps, the nearest earlier segment that shares no samples
    mean_deviation: float = 50.0  # of the broad Gaussian

    def observe(self, features: np.ndarray, counts: np.ndarray) -> tuple[Sequences, np.ndarray]:
        """What the HMM models, and for each clip the log density of everything else."""
        dimension = features.shape[1]
        levelled = len(range(dimension)[self.levelled])
        if not (levelled or self.lagged):
            return Sequences(features, counts, dimension), np.zeros(len(counts))
        frames, means = _observe(features, counts, levelled, self.lagged, self.lag)
        rest = self._broad_log_density(means) - levelled * np.log(counts)
        if not levelled:
            return Sequences(frames, counts, dimension), rest
        rest += self._broad_log_density(features[counts.cumsum() - 1, levelled:])
        return Sequences(frames, counts - 1, dimension), rest

    def _broad_log_density(self, values: np.ndarray) -> np.ndarray:
        squares = np.square(values / self.mean_deviation, dtype=np.float64)
        return -0.5 * (squares + np.log(2 * np.pi * self.mean_deviation**2)).sum(axis=1)


_NOTHING, _GAIN, _CHANNEL = slice(0), slice(1), slice(None)
FORMS = {
    "plain": Form(False, _NOTHING),
    "gain": Form(False, _GAIN),
    "channel": Form(False, _CHANNEL),
    "lagged": Form(True, _NOTHING),
    "lagged_gain": Form(True, _GAIN),
    "lagged_channel": Form(True, _CHANNEL),
}


@kernel
def _observe(
    features: np.ndarray, counts: np.ndarray, levelled: int, lagged: bool, lag: int
) -> tuple[np.ndarray, np.ndarray]:
    dimension = features.shape[1]
    dropped, context = min(levelled, 1), dimension * lagged
    frames = np.empty((len(features) - dropped * len(counts), context + dimension), np.float32)
    means = np.zeros((len(counts), dimension))
    source = target = 0
    for clip, count in enumerate(counts):
        mean = means[clip]
        for t in range(count):
            for j in range(levelled):
                mean[j] += features[source + t, j]
        mean /= count
        for t in range(count - dropped):
            row, observed = features[source + t], frames[target + t, context:]
            for j in range(dimension):
                observed[j] = row[j] - mean[j]
            # The first frames have none so far back: they follow the first, and it follows zeros.
            earlier = frames[target + max(t - lag, 0), context:]
            for j in range(context):
                frames[target + t, j] = earlier[j] if t else 0
        source += count
        target += count - dropped
    return frames, means[:, :levelled]
