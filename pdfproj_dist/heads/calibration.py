"""Turning scores into probabilities."""

from collections.abc import Callable

import numpy as np

# Enough scores to fit a few dozen weights, however large the job.
_MOST_SCORES = 150_000


def cross_entropy(logits: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed loss, and its derivative by the logits."""
    own = np.arange(len(truth)), truth
    shifted = logits - logits.max(axis=1, keepdims=True)
    slope = np.exp(shifted)
    totals = slope.sum(axis=1)
    slope /= totals[:, None]
    slope[own] -= 1
    return float((np.log(totals) - shifted[own]).sum()), slope


def minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    lowest: float,
    highest: float | None = None,
) -> np.ndarray:
    from scipy.optimize import minimize  # slow to import, and predicting does not need it

    bounds = [(lowest, highest)] * len(start)
    return minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 100}).x


def affordable(clips: int, labels: int) -> np.ndarray:
    """Evenly spread clips, few enough that fitting on them takes bounded time and memory.

    They may be fewer than the labels, which is enough for weights that all labels share.
    """
    return np.linspace(0, clips - 1, min(clips, _MOST_SCORES // labels)).round().astype(np.intp)


def stack(experts: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Positive weights that make held-out scores (clips, labels, experts) calibrated logits.

    The first expert is trusted until the clips say otherwise, which matters when they are few.
    """
    experts = experts.astype(np.float64)
    experts -= experts.mean(axis=1, keepdims=True)
    spread = experts.std(axis=(0, 1)) + 1e-12
    columns = (experts / spread).reshape(-1, len(spread))
    trusted = np.eye(len(spread))[0]

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slope = cross_entropy((columns @ weights).reshape(len(truth), -1), truth)
        doubt = weights - trusted
        return loss + 0.3 * doubt @ doubt, slope.ravel() @ columns + 0.6 * doubt

    return minimise(objective, trusted, 1e-6) / spread
