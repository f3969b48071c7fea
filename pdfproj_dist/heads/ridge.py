"""Ridge regression from a clip's statistics to its label: the fusion's discriminative half.

There are two regressions. The first reads descriptors and state statistics together. The second
reads descriptors alone, and carries over better to a speaker or tuning that it has not met.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from pdfproj_dist.heads.calibration import affordable, cross_entropy, stack

# A job of more clips is fitted in shards of this many and their weights are averaged, so time is
# linear in the clips and no matrix is larger than this squared.
SHARD_CLIPS = 3072
REGRESSIONS = 2
_STATE_SHARE = 0.3
_PENALTIES = (0.03, 0.3, 1.5)


@dataclass(frozen=True)
class Layout:
    """The lengths of the blocks in a row of statistics: descriptors first, then states."""

    descriptors: tuple[int, ...]
    states: tuple[int, ...]

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array(self.descriptors + self.states)

    def normalise(self, rows: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """In place: centre, and scale so that blocks count alike and each half has unit length."""
        counts = len(self.descriptors), len(self.states)
        share = np.repeat(counts, counts).astype(np.float32)
        for first in range(0, len(rows), 16):  # a few rows stay in cache
            some = rows[first : first + 16]
            some -= centre
            lengths = np.add.reduceat(some * some, self.sizes.cumsum() - self.sizes, axis=1)
            some *= np.repeat((lengths * share + 1e-6) ** -0.5, self.sizes, axis=1)
        return rows


class Ridge(NamedTuple):
    centre: np.ndarray  # (values,)
    weights: np.ndarray  # (values, labels, REGRESSIONS)

    def outputs(self, rows: np.ndarray, layout: Layout) -> np.ndarray:
        """Scores (clips, labels, REGRESSIONS). Overwrites `rows`."""
        flat = layout.normalise(rows, self.centre) @ self.weights.reshape(len(self.centre), -1)
        return flat.reshape(len(rows), *self.weights.shape[1:])

    @classmethod
    def average(cls, centre: np.ndarray, shard_weights: Iterable[np.ndarray]) -> "Ridge":
        mean = np.zeros(1, np.float32)
        for count, weights in enumerate(shard_weights, 1):
            mean = mean + (weights - mean) / np.float32(count)
        return cls(centre, mean)


def fit_shard(
    rows: np.ndarray,
    layout: Layout,
    centre: np.ndarray,
    truth: np.ndarray,
    labels: int,
    parts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """A shard's weights, and each clip's outputs with its own part held out. Overwrites `rows`."""
    rows = layout.normalise(rows, centre)
    split = sum(layout.descriptors)
    halves = rows[:, :split], rows[:, split:]
    kernels = [half @ half.T for half in halves]
    targets = np.eye(labels, dtype=np.float32)[truth] - np.float32(1 / labels)
    weights = np.empty((rows.shape[1], labels, REGRESSIONS), np.float32)
    held_out = np.empty((len(rows), labels, REGRESSIONS), np.float32)
    for index, state_share in enumerate((_STATE_SHARE, 0.0) if split else (1.0, 1.0)):
        kernel = (1 - state_share) * kernels[0] + state_share * kernels[1]
        trials = _held_out(kernel, targets, parts, _PENALTIES)
        best = int(np.argmin([_calibrated_loss(trial, truth) for trial in trials]))
        held_out[..., index] = trials[best]
        dual = _solve(kernel, targets, _PENALTIES[best])
        weights[:split, :, index] = (1 - state_share) * (dual.T @ halves[0]).T
        weights[split:, :, index] = state_share * (dual.T @ halves[1]).T
    return weights, held_out


def _solve(kernel: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    system = kernel.copy()
    system[np.diag_indices_from(system)] += penalty
    factor = scipy.linalg.cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, targets, check_finite=False)


def _held_out(
    kernel: np.ndarray, targets: np.ndarray, parts: np.ndarray, penalties: Sequence[float]
) -> np.ndarray:
    outputs = np.zeros((len(penalties), *targets.shape), np.float32)
    for part in np.unique(parts):
        inside, outside = np.flatnonzero(parts == part), np.flatnonzero(parts != part)
        if len(outside):
            columns = kernel.take(outside, axis=1)
            known, across = columns[outside], columns[inside]
            for index, penalty in enumerate(penalties):
                outputs[index, inside] = across @ _solve(known, targets[outside], penalty)
    return outputs


def _calibrated_loss(outputs: np.ndarray, truth: np.ndarray) -> float:
    few = affordable(*outputs.shape)
    return cross_entropy(outputs * stack(outputs[few, :, None], truth[few]), truth)[0]
