"""Ridge regression from a clip's statistics to its label: the fusion's discriminative half.

The first regression reads the spectrum and its change in time, and the next two read one of those
each, so that the fusion can discount whichever says little about the labels. The last reads the
resonances, which tell struck objects apart and would mislead about words or retuned drums.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
import scipy.linalg

SPECTRAL, DYNAMIC, RESONANT, STATES = _SORTS = range(4)  # of statistics
# Each regression's share of its kernel from each sort.
REGRESSIONS = {
    "whole_regression": (0.25, 0.45, 0, 0.3),
    "spectral_regression": (0.5, 0, 0, 0.5),
    "dynamic_regression": (0, 1, 0, 0),
    "resonance_regression": (0, 0, 1, 0),
}
_PENALTY = 0.3  # choosing it by validation gains nothing
_TYPICAL_SPREAD = 0.3  # of its block, added to a value's own so that a steady one is not blown up


@dataclass(frozen=True)
class Layout:
    """The lengths of the blocks in a row of statistics: descriptors first, then states."""

    descriptors: tuple[int, ...]
    states: tuple[int, ...]
    sorts: tuple[int, ...]  # of each block of descriptors

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array(self.descriptors + self.states)

    @property
    def resonances(self) -> int:
        """How many of the descriptors, the last ones, are resonances."""
        return self.descriptors[-1] if RESONANT in self.sorts else 0

    @cached_property
    def _blocks_in_half(self) -> np.ndarray:
        counts = len(self.descriptors), len(self.states)
        return np.repeat(counts, counts).astype(np.float32)

    def scales(self, spread: np.ndarray) -> np.ndarray:
        """What standardises descriptors of these deviations. The states' statistics already are."""
        typical = np.add.reduceat(spread, self.sizes.cumsum() - self.sizes) / self.sizes
        scales = 1 / (spread + np.repeat(_TYPICAL_SPREAD * typical + 1e-3, self.sizes))
        scales[sum(self.descriptors) :] = 1
        return scales.astype(np.float32)

    def normalise(self, rows: np.ndarray, centre: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """In place: standardise, then make blocks count alike and give each half unit length."""
        for first in range(0, len(rows), 16):  # a few rows stay in cache
            some = rows[first : first + 16]
            some -= centre
            some *= scales
            lengths = np.add.reduceat(some * some, self.sizes.cumsum() - self.sizes, axis=1)
            some *= np.repeat((lengths * self._blocks_in_half + 1e-6) ** -0.5, self.sizes, axis=1)
        return rows

    def kernels(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Normalised rows' kernel in each regression, and each value's weight in it."""
        groups = [*self.sorts, *[STATES] * len(self.states)]
        parts, first = np.zeros((len(_SORTS), len(rows), len(rows)), np.float32), 0
        for group, run in groupby(zip(groups, self.sizes, strict=True), lambda block: block[0]):
            some = rows[:, first : (first := first + sum(size for _, size in run))]
            parts[group] += some @ some.T
        lengths = np.bincount(groups, 1 / self._blocks_in_half, len(_SORTS))
        shares = np.array([*REGRESSIONS.values()]) * (lengths > 0)
        shares /= (shares.sum(axis=1, keepdims=True) * lengths).clip(1e-9)
        shares = shares.astype(np.float32)
        return np.tensordot(shares, parts, 1), shares[:, np.repeat(groups, self.sizes)]


class Ridge(NamedTuple):
    centre: np.ndarray  # (values,)
    scales: np.ndarray  # (values,)
    weights: np.ndarray  # (values, labels, regressions)

    def outputs(self, rows: np.ndarray, layout: Layout) -> np.ndarray:
        """Scores (clips, labels, regressions). Overwrites `rows`."""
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
    kernels, shares = layout.kernels(rows)
    targets = np.eye(labels, dtype=np.float32)[truth] - np.float32(1 / labels)

    def duals(kept: np.ndarray) -> np.ndarray:
        """(regressions, kept rows, labels)."""
        return np.stack(
            [_solve(kernel[kept].take(kept, axis=1), targets[kept]) for kernel in kernels]
        )

    def weights(kept: np.ndarray, solved: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(rows), labels, len(kernels)), np.float32)
        padded[kept] = solved.transpose(1, 2, 0)
        flat = (padded.reshape(len(rows), -1).T @ rows).T
        return flat.reshape(-1, labels, len(kernels)) * shares.T[:, None]

    every, folds = np.arange(len(rows)), np.unique(inner_fold[inner_fold >= 0])
    whole = duals(every)
    outputs = np.zeros((len(others[0] if others else rows), labels, len(kernels)), np.float32)
    if not (others or len(folds)):
        outputs[:] = (kernels @ whole).transpose(1, 2, 0)
    for fold in folds:
        inside, kept = inner_fold == fold, np.flatnonzero(inner_fold != fold)
        if others:
            inside = others[1] == fold
            outputs[inside] = np.tensordot(others[0][inside], weights(kept, duals(kept)), 1)
        else:
            outputs[inside] = (kernels[:, inside].take(kept, axis=2) @ duals(kept)).transpose(
                1, 2, 0
            )
    return weights(every, whole), outputs


def _solve(kernel: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Overwrites the kernel."""
    kernel[np.diag_indices_from(kernel)] += _PENALTY
    factor = scipy.linalg.cho_factor(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, targets, check_finite=False)
