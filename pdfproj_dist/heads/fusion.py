"""Ridge regression from a clip's statistics to its label: the fusion's discriminative half.

There are two regressions. The first reads descriptors and state statistics together. The second
reads descriptors alone, and carries over better to a speaker or tuning that it has not met.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from pdfproj_dist.heads.calibration import cross_entropy, sample_size, stack

REGRESSIONS = 2
_STATE_SHARE = 0.3
_TYPICAL_SPREAD = 0.3  # of its block, added to a value's own so that a steady one is not blown up
_PENALTIES = (0.3, 0.03, 1.5)  # the first is used when no clip can be held out


@dataclass(frozen=True)
class Layout:
    """The lengths of the blocks in a row of statistics: descriptors first, then states."""

    descriptors: tuple[int, ...]
    states: tuple[int, ...]

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array(self.descriptors + self.states)

    def scales(self, spread: np.ndarray) -> np.ndarray:
        """What standardises descriptors of these deviations. The states' statistics already are."""
        typical = np.add.reduceat(spread, self.sizes.cumsum() - self.sizes) / self.sizes
        scales = 1 / (spread + np.repeat(_TYPICAL_SPREAD * typical + 1e-3, self.sizes))
        scales[sum(self.descriptors) :] = 1
        return scales.astype(np.float32)

    def normalise(self, rows: np.ndarray, centre: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """In place: standardise, then make blocks count alike and give each half unit length."""
        counts = len(self.descriptors), len(self.states)
        share = np.repeat(counts, counts).astype(np.float32)
        for first in range(0, len(rows), 16):  # a few rows stay in cache
            some = rows[first : first + 16]
            some -= centre
            some *= scales
            lengths = np.add.reduceat(some * some, self.sizes.cumsum() - self.sizes, axis=1)
            some *= np.repeat((lengths * share + 1e-6) ** -0.5, self.sizes, axis=1)
        return rows


class Ridge(NamedTuple):
    centre: np.ndarray  # (values,)
    scales: np.ndarray  # (values,)
    weights: np.ndarray  # (values, labels, REGRESSIONS)

    def outputs(self, rows: np.ndarray, layout: Layout) -> np.ndarray:
        """Scores (clips, labels, REGRESSIONS). Overwrites `rows`."""
        rows = layout.normalise(rows, self.centre, self.scales)
        flat = rows @ self.weights.reshape(len(self.centre), -1)
        return flat.reshape(len(rows), *self.weights.shape[1:])


def fit_ridge(
    rows: np.ndarray,
    layout: Layout,
    truth: np.ndarray,
    labels: int,
    inner_fold: np.ndarray,
    others: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights for normalised rows, and each row's outputs with its inner fold held out.

    A row whose inner fold is negative is never held out. Given the normalised rows and inner folds
    of `others`, the outputs are theirs instead.
    """
    split = sum(layout.descriptors)
    kernels = [half @ half.T for half in (rows[:, :split], rows[:, split:])]
    targets = np.eye(labels, dtype=np.float32)[truth] - np.float32(1 / labels)
    folds = np.unique(inner_fold[inner_fold >= 0])
    weights = np.empty((rows.shape[1], labels, REGRESSIONS), np.float32)
    outputs = np.zeros((len(others[0] if others else rows), labels, REGRESSIONS), np.float32)
    for index, state_share in enumerate((_STATE_SHARE, 0.0) if split else (1.0, 1.0)):
        kernel = (1 - state_share) * kernels[0] + state_share * kernels[1]
        shares = np.where(np.arange(rows.shape[1]) < split, 1 - state_share, state_share)[:, None]
        duals = np.zeros((len(folds), len(_PENALTIES), *targets.shape), np.float32)
        trials = np.zeros(duals.shape[1:], np.float32)
        for fold, dual in zip(folds, duals, strict=True):
            inside, outside = inner_fold == fold, np.flatnonzero(inner_fold != fold)
            known = kernel[outside].take(outside, axis=1)
            dual[:, outside] = [_solve(known, targets[outside], each) for each in _PENALTIES]
            trials[:, inside] = kernel[inside] @ dual
        best = _best_trial(trials[:, inner_fold >= 0], truth[inner_fold >= 0])
        whole = _solve(kernel, targets, _PENALTIES[best])
        weights[..., index] = shares * (whole.T @ rows).T
        if others:
            for fold, dual in zip(folds, duals[:, best], strict=True):
                primal = (shares * (dual.T @ rows).T).astype(np.float32)
                outputs[others[1] == fold, :, index] = others[0][others[1] == fold] @ primal
        else:
            outputs[..., index] = trials[best] if len(folds) else kernel @ whole
    return weights, outputs


def _solve(kernel: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    system = kernel.copy()
    system[np.diag_indices_from(system)] += penalty
    factor = scipy.linalg.cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, targets, check_finite=False)


def _best_trial(trials: np.ndarray, truth: np.ndarray) -> int:
    """The trial whose held-out outputs (clips, labels) lose least once they are calibrated."""
    if not len(truth):
        return 0
    few = slice(None, None, -(-len(truth) // sample_size(trials.shape[2])))
    logits = (each * stack(each[few, :, None], truth[few]) for each in trials)
    return int(np.argmin([cross_entropy(each, truth)[0] for each in logits]))
