"""From the fusion's verdict on a proposal to the chance that it is real and rightly labelled.

One multinomial regression weighs each label against "no event starts here". Beside the fusion it
reads the finder's evidence, and the verdicts just before, since a caller tends to call again.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from pdfproj_dist.limits import Positive

# The terms: three for each label, and eight for no event. These weights give the fusion's verdict.
PRIOR_WEIGHTS = np.array([1.0, 0, 0, 0, -1, 0, 0, 0, 0, 0, 0])
_LABEL_TERMS = 3
# On each weight's move from those. A few false proposals may shift the constant, and little else.
_PENALTIES = np.where(np.arange(len(PRIOR_WEIGHTS)) == _LABEL_TERMS, 1.0, 10.0)


@dataclass(frozen=True)
class ConfirmingSettings:
    margin_seconds: Positive  # heard on each side of a proposal
    typical_seconds: Positive  # of an event
    memory_seconds: Positive = 4.0
    decay_seconds: Positive = 1.5
    unheard: Positive = 0.05  # the count of a label that has not been heard lately
    least_probability: Positive = 1e-6
    margin_scale: Positive = 3.0  # nats


def terms(settings: ConfirmingSettings, proposals: np.ndarray, verdicts: np.ndarray) -> np.ndarray:
    """(proposals, labels + 1, terms), for one recording's proposals in order of time.

    `verdicts` (proposals, labels + 1) are the fusion's probabilities, with the background's last.
    """
    starts, count = proposals["start"], len(proposals)
    recent, gaps = (
        np.full(verdicts.shape, settings.unheard),
        np.full(count, settings.memory_seconds),
    )
    for row, first in enumerate(starts.searchsorted(starts - settings.memory_seconds)):
        if first < row:
            decay = np.exp((starts[first:row] - starts[row]) / settings.decay_seconds)
            recent[row] += decay @ verdicts[first:row]
            gaps[row] = max(0, starts[row] - proposals["end"][row - 1])
    verdicts = verdicts + settings.least_probability
    real = verdicts[:, :-1].sum(axis=1)
    result = np.zeros((*verdicts.shape, len(PRIOR_WEIGHTS)))
    result[:, :-1, 0] = np.log(verdicts[:, :-1] / real[:, None])
    result[np.arange(count), proposals["label"], 1] = 1
    result[:, :-1, 2] = np.log(recent[:, :-1] / settings.unheard)
    result[:, -1, _LABEL_TERMS:] = np.column_stack(
        [
            np.ones(count),
            np.log(real / verdicts[:, -1]),
            np.log(recent[:, -1] / settings.unheard),
            np.arcsinh(proposals["margin"] / settings.margin_scale),
            proposals["activity"],
            proposals["onset"],
            np.log((proposals["end"] - starts) / settings.typical_seconds),
            np.log(gaps / settings.typical_seconds + 0.1),
        ]
    )
    return result


def confirm(weights: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each proposal's likeliest label and its probability, from its `terms`."""
    chances = softmax(rows @ weights, axis=1)[:, :-1]
    return chances.argmax(axis=1), chances.max(axis=1)


def fit_weights(rows: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """From held-out `terms`, and the label that starts at each proposal, or -1 for none."""
    from scipy.optimize import minimize

    right = np.arange(len(truth)), truth

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs, moved = log_softmax(rows @ weights, axis=1), weights - PRIOR_WEIGHTS
        errors = np.exp(logs)
        errors[right] -= 1
        value = _PENALTIES * moved @ moved / 2 - logs[right].sum()
        return value, _PENALTIES * moved + np.tensordot(errors, rows, 2)

    return minimize(loss, PRIOR_WEIGHTS, jac=True, method="L-BFGS-B").x
