"""The head of a classifier: from what its HMMs say about clips to probabilities."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
from annotated_types import Ge, Gt, Interval
from scipy.special import softmax

from pdfproj_dist.heads.calibration import corrected, scale_by_matrix, stack, stack_in_sample
from pdfproj_dist.heads.mixture import LEAST_L, MOST_L, PAPER_ANNEALING, Mixture, behind_best
from pdfproj_dist.limits import Share

Method = Literal["fusion", "mixture"]
Annealing = Annotated[float, Interval(ge=LEAST_L, le=MOST_L)]
Weight = Annotated[float, Ge(0)]
Prior = Annotated[float, Gt(0)]


class Evidence(NamedTuple):
    """Everything that the models say about some clips."""

    cube: np.ndarray  # (clips, labels, branches): log J + log p(Z|H)
    n_samples: np.ndarray  # (clips,): N of eq. 6
    regressions: np.ndarray  # (clips, labels, regressions); none outside the fusion
    # Only `Novelty.familiarity` reads these two.
    baselines: np.ndarray = np.empty(0)  # (clips, 3, branches): what no label affects
    descriptors: np.ndarray = np.empty(0)  # (clips, values)

    @classmethod
    def of(
        cls, cube: np.ndarray, n_samples: np.ndarray, regressions: np.ndarray | None
    ) -> Evidence:
        none = np.empty((*cube.shape[:2], 0))
        return cls(cube, n_samples, none if regressions is None else regressions)


@dataclass(frozen=True)
class Rule:
    """How the headline classifier decides."""

    method: Method
    annealing: Annealing = PAPER_ANNEALING
    weights: tuple[Weight, ...] | None = None  # the mixture's α, by branch
    priors: tuple[Prior, ...] | None = None  # by label
    # In the fusion, a root keeps one branch's wild likelihood from outvoting all the others.
    branch_root: Share = 0.5

    @property
    def mixture(self) -> Mixture:
        return Mixture(self.annealing, self.weights, self.priors)

    def experts(self, evidence: Evidence) -> np.ndarray:
        """The scores (clips, labels, experts) that a calibration weighs, without priors."""
        cube, n_samples, regressions = evidence[:3]
        if self.method == "mixture":
            return Mixture(self.annealing, self.weights).scores(cube, n_samples)[..., None]
        branches = -(behind_best(cube, n_samples) ** self.branch_root)
        return np.concatenate([regressions, branches], axis=2)


class Calibration(NamedTuple):
    weights: np.ndarray  # (experts,)
    shares: np.ndarray  # (labels,): of the training clips and their copies, which the fusion learns
    offsets: np.ndarray  # (labels,): the log of the clips' own shares, over those
    corrections: np.ndarray  # (labels + 1, labels): in a fusion, for labels that it confuses

    @classmethod
    def fit(
        cls, rule: Rule, evidence: Evidence, truth: np.ndarray, counts: np.ndarray, held_out: bool
    ) -> Calibration:
        """Calibrate on a sample's evidence. `counts` are each label's, with copies and without."""
        experts = rule.experts(evidence)
        weights = stack(experts, truth) if held_out else stack_in_sample(experts)
        learnt, own = counts / counts.sum(axis=1, keepdims=True)
        offsets, corrections = np.zeros(len(own)), np.zeros((len(own) + 1, len(own)))
        if rule.method == "fusion":
            offsets = np.log(own / learnt)
            if held_out:
                corrections = scale_by_matrix(experts @ weights, offsets, truth)
        return cls(weights, learnt, offsets, corrections)

    def probabilities(self, rule: Rule, evidence: Evidence) -> np.ndarray:
        logits = corrected(rule.experts(evidence) @ self.weights, self.corrections)
        if rule.priors and rule.method == "mixture":  # inside eq. 6, so that its choice stands
            logits += self.weights[0] * np.log(rule.priors)
        elif rule.priors:  # in place of the training shares, which the fusion has learned
            logits += np.log(rule.priors / self.shares)
        else:
            logits += self.offsets
        return softmax(logits, axis=1)
