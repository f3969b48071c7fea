"""The paper's classifiers, over a cube of log-likelihoods (clips, labels, branches)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

ANNEALING_GRID = tuple(range(-10, 6))
PAPER_ANNEALING = -3.0
LEAST_L, MOST_L = -30, 15
_BLOCK_VALUES = 1 << 16


def clip_blocks(cube: np.ndarray) -> list[slice]:
    """Blocks small enough to stay in cache, so that no second cube is ever made."""
    step = max(32, _BLOCK_VALUES // (cube.shape[1] * cube.shape[2]))
    return [slice(first, first + step) for first in range(0, len(cube), step)]


def annealed(cube: np.ndarray, n_samples: np.ndarray, annealing: float | None) -> np.ndarray:
    """L / C, where C = N·e^l. With no annealing C is 1."""
    if annealing is None:
        return cube.astype(np.float64)
    return cube / (n_samples * np.exp(annealing))[:, None, None]


def behind_best(cube: np.ndarray, n_samples: np.ndarray) -> np.ndarray:
    """How far each label's L / N is behind the best label's, in each branch."""
    return (cube.max(axis=1, keepdims=True) - cube) / n_samples[:, None, None]


class Mixture(NamedTuple):
    """One setting of eq. 6.

    No annealing gives eq. 4. `weights` are α, by branch or by label and branch, and flat by
    default; one branch for each label gives eq. 3. `priors` are by label.
    """

    annealing: float | None = PAPER_ANNEALING
    weights: ArrayLike | None = None
    priors: ArrayLike | None = None

    def scores(self, cube: np.ndarray, n_samples: np.ndarray) -> np.ndarray:
        """The log of what eq. 6 maximises, as (clips, labels)."""
        alpha = np.ones(cube.shape[2]) if self.weights is None else np.asarray(self.weights, float)
        used = np.flatnonzero(np.atleast_2d(alpha).any(axis=0))
        with np.errstate(divide="ignore"):
            log_alpha = np.log(alpha / alpha.sum(axis=-1, keepdims=True))[..., used]
            log_priors = 0 if self.priors is None else np.log(self.priors)
        scores = np.empty(cube.shape[:2])
        for clips in clip_blocks(cube):
            terms = annealed(cube[clips][..., used], n_samples[clips], self.annealing) + log_alpha
            largest = terms.max(axis=2)  # SciPy's logsumexp makes several copies, and is far slower
            terms -= largest[..., None]
            scores[clips] = largest + np.log(np.exp(terms, out=terms).sum(axis=2))
        return scores + log_priors

    def predict(self, cube: np.ndarray, n_samples: np.ndarray) -> np.ndarray:
        return self.scores(cube, n_samples).argmax(axis=1)


def subset_weights(subset: Sequence[int], branches: int) -> np.ndarray:
    return np.isin(np.arange(branches), subset).astype(np.float64)


def own_likelihoods(cube: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The total log-likelihood of each label's own clips, as (labels, branches)."""
    totals = np.zeros(cube.shape[1:])
    np.add.at(totals, truth, cube[np.arange(len(truth)), truth])
    return totals


def total_likelihoods(cube: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Figure 2: each branch's total likelihood of a label's own clips, averaged over labels."""
    return own_likelihoods(cube, truth)[np.unique(truth)].mean(axis=0)


def class_specific_weights(cube: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Eq. 3: each label keeps the one branch under which its own clips are likeliest."""
    return np.eye(cube.shape[2])[own_likelihoods(cube, truth).argmax(axis=1)]


def branch_errors(cube: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The number of errors that each branch makes alone."""
    wrong = (cube[clips].argmax(axis=1) != truth[clips, None] for clips in clip_blocks(cube))
    return np.sum([each.sum(axis=0) for each in wrong], axis=0)


def error_curve(
    cube: np.ndarray,
    n_samples: np.ndarray,
    truth: np.ndarray,
    grid: Sequence[float] = ANNEALING_GRID,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """The mixture's error rate at each l."""
    wrong = (Mixture(each, weights).predict(cube, n_samples) != truth for each in grid)
    return np.array([each.mean() for each in wrong])


def best_annealing(curve: np.ndarray) -> float:
    """The l of least error on ANNEALING_GRID; among equals, the nearest to the paper's."""
    grid = np.array(ANNEALING_GRID, np.float64)
    return float(grid[np.lexsort((abs(grid - PAPER_ANNEALING), curve))[0]])
