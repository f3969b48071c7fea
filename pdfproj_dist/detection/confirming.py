"""From the fusion's verdict on a proposal to the chance that it is real and rightly labelled.

One multinomial regression weighs each label against "no event starts here". Beside the fusion it
reads the finder's evidence, and the verdicts just before, since a caller tends to call again.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pdfproj_dist.heads.calibration import cross_entropy, minimise
from pdfproj_dist.limits import Positive

# The terms: three for each label, and eight for no event. These weights give the fusion's verdict.
PRIOR_WEIGHTS = np.array([1.0, 0, 0, 0, -1, 0, 0, 0, 0, 0, 0])
_LABEL_TERMS = 3
# On each weight's move from those. A few false proposals may shift the constant, and little else.
_PENALTIES = np.where(np.arange(len(PRIOR_WEIGHTS)) == _LABEL_TERMS, 1.0, 10.0)
_ATYPICAL_SHARE = 0.01  # of a label's right proposals, by each cue
_FEWEST_OF_A_LABEL, _FEWEST_TAKEN, _LEAST_PRECISION = 10, 200, 0.99
_OUT_OF_REACH = 1e30


@dataclass(frozen=True)
class ConfirmingSettings:
    margin_seconds: Positive  # heard on each side of a proposal
    typical_seconds: Positive  # of an event
    memory_seconds: Positive = 4.0
    decay_seconds: Positive = 1.5
    unheard: Positive = 0.05  # the count of a label that has not been heard lately
    least_probability: Positive = 1e-6
    margin_scale: Positive = 3.0  # nats
    # Of a typical event. A label that starts again so soon is one event, which the loop has split.
    soonest_repeat: Positive = 0.15


class Shortcut(NamedTuple):
    """Which proposals are so typical of their label that the fusion need not hear them."""

    least: np.ndarray  # (labels, cues); out of reach for a label that always needs the fusion
    verdicts: np.ndarray  # (labels, labels + 1): the fusion's mean verdict on such proposals

    @classmethod
    def fit(cls, proposals: np.ndarray, verdicts: np.ndarray, truth: np.ndarray) -> Shortcut:
        """From held-out proposals, the fusion's verdicts on them, and their labels or -1.

        A label has a shortcut if the fusion corrects no more of its typical proposals than it
        spoils. None has one unless very many such proposals, all labels together, were right.
        """
        labels, cues = verdicts.shape[1] - 1, _cues(proposals)
        self = cls(np.full((labels, cues.shape[1]), _OUT_OF_REACH), np.eye(labels, labels + 1))
        is_right, is_heard = proposals["label"] == truth, verdicts.argmax(1) == truth % (labels + 1)
        for label in range(labels):
            if np.sum(own := (proposals["label"] == label) & is_right) >= _FEWEST_OF_A_LABEL:
                least = np.quantile(cues[own], _ATYPICAL_SHARE, axis=0)
                typical = (proposals["label"] == label) & (cues >= least).all(axis=1)
                if is_right[typical].sum() >= is_heard[typical].sum():
                    self.least[label], self.verdicts[label] = least, verdicts[typical].mean(axis=0)
        taken = is_right[self.takes(proposals)]
        if len(taken) < _FEWEST_TAKEN or taken.mean() < _LEAST_PRECISION:
            self.least[:] = _OUT_OF_REACH
        return self

    def takes(self, proposals: np.ndarray) -> np.ndarray:
        return (_cues(proposals) >= self.least[proposals["label"]]).all(axis=1)


def _cues(proposals: np.ndarray) -> np.ndarray:
    """How well the label's HMM fits, and by how much it beats the background."""
    return np.column_stack([proposals["fit"], proposals["margin"]])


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
    is_split = np.diff(starts) < settings.soonest_repeat * settings.typical_seconds
    verdicts = verdicts.copy()
    verdicts[1:][is_split & (np.diff(proposals["label"]) == 0)] = np.eye(verdicts.shape[1])[-1]
    verdicts += settings.least_probability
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

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        (loss, slope), moved = cross_entropy(rows @ weights, truth), weights - PRIOR_WEIGHTS
        pull = _PENALTIES * moved
        return loss + pull @ moved / 2, np.tensordot(slope, rows, 2) + pull

    return minimise(objective, PRIOR_WEIGHTS)
