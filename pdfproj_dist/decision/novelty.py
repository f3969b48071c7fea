"""Telling a clip of some trained class from a clip of none.

The raw likelihood follows loudness, so every cue here is a contrast: with the background model,
with the other labels, or with what the regressions output for a clip that resembles nothing.
"""

from typing import NamedTuple

import numpy as np

from pdfproj_dist.decision.evidence import Evidence


def _cues(evidence: Evidence) -> np.ndarray:
    advantage = evidence.advantage.mean(axis=2)
    best = advantage.max(axis=1)
    return np.column_stack([best, evidence.regressions.max(axis=1)])


class Novelty(NamedTuple):
    typical: np.ndarray  # (cues,): the median over held-out clips of trained classes
    spread: np.ndarray  # (cues,)
    quantiles: np.ndarray  # of those clips' familiarity, at even steps from 0 to 1

    @classmethod
    def fit(cls, held_out: Evidence) -> "Novelty":
        cues = _cues(held_out)
        low, typical, high = np.quantile(cues, [0.16, 0.5, 0.84], axis=0)
        scaled = cls(typical, (high - low) / 2 + 1e-9, np.empty(0))
        # Weibull's positions are the rate at which a new clip falls below each value.
        steps = np.linspace(0, 1, 1001)
        return scaled._replace(
            quantiles=np.quantile(scaled.familiarity(held_out), steps, method="weibull")
        )

    def familiarity(self, evidence: Evidence) -> np.ndarray:
        """About 0 for a typical clip of a trained class, and lower for a stranger."""
        # Capped, so that one cue's enthusiasm cannot hide another's doubt.
        return np.minimum((_cues(evidence) - self.typical) / self.spread, 0.5).mean(axis=1)

    def threshold(self, false_alarm_rate: float) -> float:
        """The familiarity under which this share of trained classes' clips falls."""
        if false_alarm_rate == 0:
            return -np.inf
        steps = np.linspace(0, 1, len(self.quantiles))
        return float(np.interp(false_alarm_rate, steps, self.quantiles))
