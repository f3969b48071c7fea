"""The headline classifier's last stage: from evidence to calibrated probabilities."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import softmax

from pdfproj_dist.heads.calibration import affordable, stack
from pdfproj_dist.heads.evidence import Evidence
from pdfproj_dist.heads.mixture import PAPER_ANNEALING, behind_best, mixture_scores

Method = Literal["fusion", "mixture"]


@dataclass(frozen=True)
class Rule:
    method: Method
    annealing: float = PAPER_ANNEALING
    weights: tuple[float, ...] | None = None  # the mixture's α, by branch
    priors: tuple[float, ...] | None = None  # by label

    def mixture(self, evidence: Evidence) -> np.ndarray:
        """Eq. 6 to the letter, priors included."""
        weights, priors = (None if x is None else np.array(x) for x in (self.weights, self.priors))
        return mixture_scores(evidence.cube, evidence.n_samples, self.annealing, weights, priors)

    def experts(self, evidence: Evidence) -> np.ndarray:
        """The scores (clips, labels, experts) that a calibration weighs."""
        if self.method == "mixture":
            return self.mixture(evidence)[..., None]
        # The root keeps one branch's wild likelihood from outvoting all the others.
        branches = -np.sqrt(behind_best(evidence.cube, evidence.n_samples))
        return np.concatenate([evidence.regressions, branches], axis=2)


class Calibration(NamedTuple):
    weights: np.ndarray  # (experts,)
    offsets: np.ndarray  # (labels,)

    @classmethod
    def fit(cls, rule: Rule, held_out: Evidence, truth: np.ndarray) -> "Calibration":
        offsets = np.zeros(held_out.cube.shape[1])
        if rule.method == "fusion" and rule.priors is not None:
            # The fusion has learned the training clips' own shares, which the priors replace.
            offsets = np.log(np.array(rule.priors) / np.bincount(truth, minlength=len(offsets)))
        few = affordable(*held_out.cube.shape[:2])
        return cls(stack(rule.experts(held_out.take(few)), truth[few]), offsets)

    def probabilities(self, rule: Rule, evidence: Evidence) -> np.ndarray:
        return softmax(rule.experts(evidence) @ self.weights + self.offsets, axis=1)
