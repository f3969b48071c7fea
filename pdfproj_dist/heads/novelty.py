"""Telling a clip of some trained class from a clip of none.

The raw likelihood follows loudness, so no cue here depends on it. The fusion's regression reads
how a clip departs from the background models, and a mixture's labels are each other's background.
"""

from typing import NamedTuple

import numpy as np

from pdfproj_dist.heads.head import Evidence
from pdfproj_dist.heads.mixture import behind_best, clip_blocks

FALSE_ALARM_RATE = 0.05
# Held-out clips are scored by models of part of the training set, so they look less familiar
# than new clips will. These are the gaps on the development sets, in standard deviations.
_REGRESSION_PESSIMISM, _MIXTURE_PESSIMISM = 0.3, 0.1
_IN_SAMPLE_SHARE = 0.2


def _cues(evidence: Evidence) -> np.ndarray:
    if evidence.regressions.size:  # every output stays near zero for a clip that resembles nothing
        return evidence.regressions[..., :1].max(axis=1)
    cube, n_samples = evidence.cube, evidence.n_samples
    return np.vstack([_mixture_cues(cube[clips], n_samples[clips]) for clips in clip_blocks(cube)])


def _mixture_cues(cube: np.ndarray, n_samples: np.ndarray) -> np.ndarray:
    behind = behind_best(cube, n_samples)
    agreement = -np.sqrt(behind).mean(axis=2).min(axis=1)  # of the branches, on one label
    best, second = np.sort(behind.mean(axis=2), axis=1).T[:2]
    return np.column_stack([agreement, second - best])


class Novelty(NamedTuple):
    typical: np.ndarray  # (cues,): the mean over held-out clips of trained classes
    spread: np.ndarray  # (cues,)
    quantiles: np.ndarray  # of such clips' familiarity, at even steps from 0 to 1

    @classmethod
    def fit(cls, evidence: Evidence, held_out: bool) -> "Novelty":
        """From training clips' evidence, which is in-sample only if none could be held out."""
        cues = _cues(evidence)
        if not held_out:  # only the last cue is 0 for a clip that resembles no label
            spread = np.append(np.full(cues.shape[1] - 1, 1e9), cues[:, -1].mean() + 1e-9)
            threshold = (_IN_SAMPLE_SHARE - 1) / cues.shape[1]
            return cls(cues.mean(axis=0), spread, np.array([threshold]))
        scaled = cls(cues.mean(axis=0), cues.std(axis=0) + 1e-9, np.empty(0))
        # Weibull's positions are the rate at which a new clip falls below each value.
        steps = np.linspace(0, 1, 1001)
        quantiles = np.quantile(scaled.familiarity(evidence), steps, method="weibull")
        pessimism = _REGRESSION_PESSIMISM if evidence.regressions.size else _MIXTURE_PESSIMISM
        return scaled._replace(quantiles=quantiles + pessimism)

    def familiarity(self, evidence: Evidence) -> np.ndarray:
        """About 0 for a typical clip of a trained class, and lower for a stranger."""
        return ((_cues(evidence) - self.typical) / self.spread).mean(axis=1)

    def threshold(self, false_alarm_rate: float) -> float:
        """The familiarity under which this share of trained classes' clips falls."""
        if false_alarm_rate == 0:
            return -np.inf
        steps = np.linspace(0, 1, len(self.quantiles))
        return float(np.interp(false_alarm_rate, steps, self.quantiles))
