"""Turning scores into probabilities, and measuring how well they hold."""

from collections.abc import Callable
from typing import Any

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


def reliability(
    probability: np.ndarray, truth: np.ndarray, bins: int = 10
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each occupied bin of confidence: its clips, mean confidence and accuracy."""
    confidence, right = probability.max(axis=1), probability.argmax(axis=1) == truth
    _, member, clips = np.unique(
        np.minimum(confidence * bins, bins - 1).astype(int), return_inverse=True, return_counts=True
    )
    return clips, np.bincount(member, confidence) / clips, np.bincount(member, right) / clips


def calibration_error(probability: np.ndarray, truth: np.ndarray) -> float:
    """Expected calibration error, over ten equal bins of confidence."""
    clips, confidence, accuracy = reliability(probability, truth)
    return float(clips @ abs(confidence - accuracy) / len(truth))


def error_interval(errors: int, clips: int) -> tuple[float, float]:
    """Wilson's 95% interval for an error rate, which takes the clips as independent."""
    # scipy.stats has it too, but takes half a second to import.
    z = 1.959964
    centre = (errors + z * z / 2) / (clips + z * z)
    half = z * (errors * (clips - errors) / clips + z * z / 4) ** 0.5 / (clips + z * z)
    return max(0.0, centre - half), min(1.0, centre + half)


def count_errors(predicted: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    errors = int((predicted != truth).sum())
    interval = error_interval(errors, len(truth))
    return {"errors": errors, "error_rate": errors / len(truth), "interval": list(interval)}
