"""Telling a clip of some trained label from a clip of none, with one label or with many.

A clip is compared with its likeliest label's own clips, by several cues. Each is standardised on
that label's held-out clips, so all labels can pool their scores for one conformal threshold.
"""

from typing import NamedTuple

import numpy as np

from pdfproj_dist.heads.head import Evidence
from pdfproj_dist.heads.mixture import behind_best
from pdfproj_dist.heads.references import Families, References

FALSE_ALARM_RATE = 0.05
_PRIOR_CLIPS = 8  # that the spread of all labels counts as, in each label's own
_IN_SAMPLE_SHARE = 0.2  # of its training clips' lead, under which a clip is unknown
UNBOUNDED = 1e9
# Each cue's weight, and its ceiling in deviations, so that no cue makes up for the rest: a pure
# tone is very likely indeed. A clip's variety counts only when it has far too little.
_CONTRAST, _RESIDUAL = (0.5, 2), (1, 2)
_LIKELIHOOD, _GAIN_OVER_STEADY, _VARIETY = (1, 2), (1, 2), (5, -2)
LIKELIHOOD_CUES = 3


def contrast_cues(evidence: Evidence) -> np.ndarray:
    """How clearly the labels compete for each clip, as (clips, 1 or 2). The last is 0 for none."""
    if evidence.regressions.size:  # every output stays near zero for a clip that resembles nothing
        return evidence.regressions[..., :1].max(axis=1)
    behind = behind_best(evidence.cube, evidence.n_samples)
    agreement = -np.sqrt(behind).mean(axis=2).min(axis=1)  # of the branches, on one label
    best = np.sort(behind.mean(axis=2), axis=1)[:, :2]
    return np.column_stack([agreement, best[:, -1] - best[:, 0]])


def label_cues(
    likelihood: np.ndarray, baselines: np.ndarray, n_samples: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """How well one label explains each clip, as (clips, cues), from its likelihoods in all views.

    The cues are log p(Z|H) / N; its gain over a steady sound with the clip's own features; their
    variety, which silence, noise and tones lack; and the residuals. The projected likelihood would
    not do, as it follows a sound's entropy more than its fit.
    """
    log_j, steady = baselines.mean(axis=1).T / n_samples
    fit = likelihood.mean(axis=1) / n_samples - log_j
    return np.column_stack([fit, fit - steady, -steady, -residuals])


class Cues(NamedTuple):
    """Some held-out clips' cues."""

    values: np.ndarray  # (clips, cues)
    label: np.ndarray
    kind: np.ndarray
    row: np.ndarray  # identifies the clip

    def moments(self, kinds: int, labels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By kind and label: the clips, their mean, and their spread, shrunk towards all's."""
        index, shape = (self.kind, self.label), (kinds, labels, self.values.shape[1])
        counts, sums, squares = np.zeros((kinds, labels, 1)), np.zeros(shape), np.zeros(shape)
        np.add.at(counts, index, 1)
        np.add.at(sums, index, self.values)
        means, freedom = sums / counts.clip(1), (counts - 1).clip(0)
        np.add.at(squares, index, (self.values - means[index]) ** 2)
        pooled = squares.sum(axis=1, keepdims=True) / freedom.sum(axis=1, keepdims=True).clip(1)
        variances = (squares + _PRIOR_CLIPS * pooled) / (freedom + _PRIOR_CLIPS)
        spread = np.sqrt((variances + variances[0]) / 2) + 1e-9  # a kind of copy has few clips
        return counts, means, np.where(counts > 1, spread, UNBOUNDED)


class Novelty(NamedTuple):
    """Cues are those of contrast, and then those of the label."""

    typical: np.ndarray  # (kinds, labels, cues)
    spread: np.ndarray  # (kinds, labels, cues)
    ceilings: np.ndarray  # (cues,), in spreads
    weights: np.ndarray  # (cues,)
    quantiles: np.ndarray  # of held-out clips' familiarity, at even steps from 0 to 1

    @classmethod
    def fit(cls, contrast: Cues, own: Cues, labels: int) -> "Novelty":
        kinds, first = 1 + own.kind.max(), contrast.values.shape[1]
        shared = contrast._replace(label=0 * contrast.label).moments(1 + contrast.kind.max(), 1)
        counts, *moments = own.moments(kinds, labels)
        typical, spread = (
            np.concatenate([np.resize(whole, (kinds, 1, first)).repeat(labels, 1), each], axis=2)
            for whole, each in zip(shared[1:], moments, strict=True)
        )
        _, theirs, ours = np.intersect1d(contrast.row, own.row, return_indices=True)
        theirs, ours = theirs[own.kind[ours] == 0], ours[own.kind[ours] == 0]
        label, residuals = own.label[ours], own.values.shape[1] - LIKELIHOOD_CUES
        cues = np.hstack([contrast.values[theirs], own.values[ours]])
        # A clip drew its label's mean towards itself, which a new clip does not.
        scores = (cues - typical[0, label]) / spread[0, label]
        scores[:, first:] *= counts[0, label] / (counts[0, label] - 1).clip(1)
        # A mixture's contrast would reject the clips of a small label, as it often mistakes them.
        leading = [_CONTRAST] if first == 1 else [(0, 0)] * first
        rows = *leading, _LIKELIHOOD, _GAIN_OVER_STEADY, _VARIETY, *[_RESIDUAL] * residuals
        weights, ceilings = np.array(rows, float).T
        novelty = cls(typical, spread, ceilings, weights, np.empty(0))
        novelty = novelty._replace(weights=weights / max(novelty._combine(scores).std(), 1))
        return novelty.calibrated_on(novelty._combine(scores))

    def calibrated_on(self, familiarity: np.ndarray) -> "Novelty":
        """With the thresholds that these known clips give, none of which was trained on."""
        # Weibull's positions are the rate at which a new clip falls below each value.
        steps = np.linspace(0, 1, 1001)
        return self._replace(quantiles=np.quantile(familiarity, steps, method="weibull"))

    @classmethod
    def in_sample(cls, evidence: Evidence) -> "Novelty":
        """From the training clips' own evidence, for when none can be held out."""
        contrast, labels = contrast_cues(evidence), evidence.cube.shape[1]
        weights = np.eye(contrast.shape[1] + LIKELIHOOD_CUES)[contrast.shape[1] - 1]
        lead = np.full((1, labels, len(weights)), contrast[:, -1].mean() + 1e-9)
        ceilings = np.full(len(weights), UNBOUNDED)
        return cls(lead, lead, ceilings, weights, np.array([_IN_SAMPLE_SHARE - 1]))

    def familiarity(
        self,
        evidence: Evidence,
        labels: np.ndarray,
        references: References | None,
        families: Families,
    ) -> np.ndarray:
        """About 0 for a typical clip of its label, in deviations, and lower for a stranger."""
        residuals, kinds = np.empty((len(labels), 0)), np.zeros(len(labels), np.intp)
        if references:
            residuals, kinds, _ = references.compare(evidence.descriptors, families, labels)
        likelihood = evidence.cube[np.arange(len(labels)), labels]
        own = label_cues(likelihood, evidence.baselines, evidence.n_samples, residuals)
        cues = np.hstack([contrast_cues(evidence), own])
        return self._combine((cues - self.typical[kinds, labels]) / self.spread[kinds, labels])

    def _combine(self, scores: np.ndarray) -> np.ndarray:
        return (np.minimum(scores, self.ceilings) - np.minimum(0, self.ceilings)) @ self.weights

    def threshold(self, false_alarm_rate: float) -> float:
        """The familiarity under which this share of trained labels' clips falls."""
        if false_alarm_rate == 0:
            return -np.inf
        steps = np.linspace(0, 1, len(self.quantiles))
        return float(np.interp(false_alarm_rate, steps, self.quantiles))
