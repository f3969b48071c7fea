"""Weights that turn scores into calibrated probabilities."""

from collections.abc import Callable

import numpy as np
lazy from scipy.optimize import Bounds, minimize

# With nothing held out, this is how sure a model may be of its own training clips: Laplace's rule
# for one example.
_IN_SAMPLE_ODDS = 2
_ADMISSION_NATS = 2  # of held-out loss, which each unit of a further expert's weight must save
_CORRECTION_PENALTY = 100  # so strong that a few dozen clips change almost nothing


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
    lowest: float = -np.inf,
    highest: float = np.inf,
) -> np.ndarray:
    """The parameters, within bounds, at which a function that gives its gradient is least."""
    bounds = Bounds(lowest, highest)
    return minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 100}).x


def sample_size(labels: int) -> int:
    """Clips enough to fit a few dozen weights that all labels share, in bounded time and memory."""
    return max(500, 150_000 // labels)


def stack(experts: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Positive weights that make held-out scores (clips, labels, experts) calibrated logits.

    The first expert is trusted until the clips say otherwise, which matters when they are few.
    Any other must earn its weight, so it gets none for merely agreeing with the first.
    """
    experts = experts.astype(np.float64)
    experts -= experts.mean(axis=1, keepdims=True)
    scale = _reciprocal(experts.std(axis=(0, 1)))
    columns = (experts * scale).reshape(-1, len(scale))
    trusted = np.eye(len(scale))[0]
    quadratic, linear = np.where(trusted, 0.1, 0.3), _ADMISSION_NATS * (1 - trusted)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slope = cross_entropy((columns @ weights).reshape(len(truth), -1), truth)
        change = weights - trusted
        penalty = quadratic @ change**2 + linear @ weights
        return loss + penalty, slope.ravel() @ columns + 2 * quadratic * change + linear

    return minimise(objective, trusted, 1e-6) * scale


def scale_by_matrix(logits: np.ndarray, offsets: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The matrix (labels + 1, labels) of `corrected` that undoes held-out logits' confusions.

    This is matrix scaling, shrunk towards no change.
    """
    labels, inputs = logits.shape[1], _centred_with_one(logits)
    scale = np.append(np.full(labels, _reciprocal(inputs[:, :-1].std())), 1)
    inputs *= scale

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slope = cross_entropy(logits + offsets + inputs @ flat.reshape(-1, labels), truth)
        pull = _CORRECTION_PENALTY * flat
        return loss + pull @ flat, (inputs.T @ slope).ravel() + 2 * pull

    return minimise(objective, np.zeros(len(scale) * labels)).reshape(-1, labels) * scale[:, None]


def corrected(logits: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return logits + _centred_with_one(logits) @ matrix


def _centred_with_one(logits: np.ndarray) -> np.ndarray:
    return np.column_stack([logits - logits.mean(axis=1, keepdims=True), np.ones(len(logits))])


def stack_in_sample(experts: np.ndarray) -> np.ndarray:
    """Cautious weights from the training clips' own scores, for when none can be held out."""
    scores, labels = experts[..., 0], experts.shape[1]
    lead = (scores.max(axis=1) - scores.mean(axis=1)).mean() * labels / (labels - 1)
    return np.eye(experts.shape[2])[0] * np.log(_IN_SAMPLE_ODDS * (labels - 1)) * _reciprocal(lead)


def _reciprocal(spread: np.ndarray) -> np.ndarray:
    """1 / spread, or 0 for an expert that gives all labels one score."""
    return (spread > 1e-9) / np.maximum(spread, 1e-9)
