"""The mixtures that every run is compared with, and the choices that they need."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pdfproj_dist.heads.calibration import affordable
from pdfproj_dist.heads.mixture import (
    best_annealing,
    branch_errors,
    class_specific_weights,
    error_curve,
    mixture_scores,
    subset_weights,
)
from pdfproj_dist.heads.search import learn_weights, search_subset


class Rival(NamedTuple):
    """One setting of eq. 6."""

    annealing: float | None
    weights: np.ndarray | None = None

    def predict(
        self, cube: np.ndarray, n_samples: np.ndarray, priors: np.ndarray | None
    ) -> np.ndarray:
        return mixture_scores(cube, n_samples, *self, priors).argmax(axis=1)


def chosen_rivals(
    cube: np.ndarray, n_samples: np.ndarray, truth: np.ndarray, annealing: float
) -> dict[str, Rival]:
    """Those whose branches, weights or l are chosen on these held-out likelihoods."""
    branches = cube.shape[2]
    best_branch = int(branch_errors(cube, truth).argmin())
    best = best_annealing(error_curve(cube, n_samples, truth))
    subset = search_subset(cube, n_samples, truth, annealing)
    # With little annealing one branch decides each clip, and its weight is too brittle to learn.
    gentle = max(best, 0.0)
    few = affordable(*cube.shape[:2])
    return {
        "best_branch": Rival(None, subset_weights([best_branch], branches)),
        "class_specific": Rival(None, class_specific_weights(cube, truth)),
        "annealed_mixture": Rival(best),
        "searched_subset": Rival(annealing, subset_weights(subset, branches)),
        "learned_weights": Rival(
            gentle, learn_weights(cube[few], n_samples[few], truth[few], gentle)
        ),
    }


def to_arrays(rivals: Mapping[str, Rival]) -> dict[str, np.ndarray]:
    arrays = {}
    for name, (annealing, weights) in rivals.items():
        arrays[f"{name}.annealing"] = np.array(annealing, np.float64)
        if weights is not None:
            arrays[f"{name}.weights"] = weights
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, Rival]:
    return {
        name: Rival(None if np.isnan(value) else float(value), arrays.get(f"{name}.weights"))
        for key, value in arrays.items()
        if (name := key.removesuffix(".annealing")) != key
    }
