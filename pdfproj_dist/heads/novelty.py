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
# tone is very likely indeed. Variety and prominence count only when a clip has far too little.
_CONTRAST, _FAMILY, _RESONANCES = (0.5, 2), (1, 2), (0.5, 2)
_FIT_OVER_ALL_VIEWS, _VARIETY, _PROMINENCE = (1, 2), (3, -2), (3, -2)


def likelihood_cues(views: int) -> list[tuple[float, float]]:
    """The weight and ceiling of each of `label_cues`, up to its residuals."""
    weight, ceiling = _FIT_OVER_ALL_VIEWS
    return [*[(weight / (2 * views), ceiling)] * (2 * views), _VARIETY, _PROMINENCE]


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

    In each view, the cues are log p(Z|H) / N, and its gain over a steady sound with the clip's own
    features. The projected likelihood would not do, as it follows a sound's entropy more than its
    fit. Then come the features' variety, which silence, noise and tones lack; the prominence of the
    resonances, which tells noise even from a label that hisses; and the residuals.
    """
    log_j, steady, prominence = baselines.swapaxes(0, 1)
    fit, steady = (likelihood - log_j) / n_samples[:, None], steady / n_samples[:, None]
    variety = -steady.mean(axis=1)
    return np.column_stack([fit, fit - steady, variety, prominence.sum(axis=1), -residuals])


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
    def fit(cls, contrast: Cues, own: Cues, labels: int, views: int) -> Novelty:
        kinds, first = 1 + own.kind.max(), contrast.values.shape[1]
        shared = contrast._replace(label=0 * contrast.label).moments(1 + contrast.kind.max(), 1)
        counts, *moments = own.moments(kinds, labels)
        typical, spread = (
            np.concatenate([np.resize(whole, (kinds, 1, first)).repeat(labels, 1), each], axis=2)
            for whole, each in zip(shared[1:], moments, strict=True)
        )
        _, theirs, ours = np.intersect1d(contrast.row, own.row, return_indices=True)
        theirs, ours = theirs[own.kind[ours] == 0], ours[own.kind[ours] == 0]
        label, fixed = own.label[ours], likelihood_cues(views)
        cues = np.hstack([contrast.values[theirs], own.values[ours]])
        # A clip drew its label's mean towards itself, which a new clip does not.
        scores = (cues - typical[0, label]) / spread[0, label]
        scores[:, first:] *= counts[0, label] / (counts[0, label] - 1).clip(1)
        # A mixture's contrast would reject the clips of a small label, as it often mistakes them.
        leading = [_CONTRAST] if first == 1 else [(0, 0)] * first
        families = own.values.shape[1] - len(fixed) - 1
        rows = *leading, *fixed, *[_FAMILY] * families, *[_RESONANCES] * (families > 0)
        weights, ceilings = np.array(rows, float).T
        novelty = cls(typical, spread, ceilings, weights, np.empty(0))
        novelty = novelty._replace(weights=weights / max(novelty._combine(scores).std(), 1))
        return novelty.calibrated_on(novelty._combine(scores))

    def calibrated_on(self, familiarity: np.ndarray) -> Novelty:
        """With the thresholds that these known clips give, none of which was trained on."""
        # Weibull's positions are the rate at which a new clip falls below each value.
        steps = np.linspace(0, 1, 1001)
        return self._replace(quantiles=np.quantile(familiarity, steps, method="weibull"))

    @classmethod
    def in_sample(cls, evidence: Evidence) -> Novelty:
        """From the training clips' own evidence, for when none can be held out."""
        contrast, (_, labels, views) = contrast_cues(evidence), evidence.cube.shape
        weights = np.eye(contrast.shape[1] + len(likelihood_cues(views)))[contrast.shape[1] - 1]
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
        """About 0 for a typical clip of its label, in deviations, and lower for a stranger.

        Without references the label that suits a clip best counts, not the likeliest, as HMMs
        alone take many clips of a small label for a larger one's.
        """
        contrast, clips = contrast_cues(evidence), np.arange(len(labels))

        def under(label: np.ndarray | int, kind: np.ndarray | int, rest: np.ndarray) -> np.ndarray:
            likelihood = evidence.cube[clips, label]
            own = label_cues(likelihood, evidence.baselines, evidence.n_samples, rest)
            cues = np.hstack([contrast, own]) - self.typical[kind, label]
            return self._combine(cues / self.spread[kind, label])

        if references:
            residuals, kinds, _ = references.compare(evidence.descriptors, families, labels)
            return under(labels, kinds, residuals)
        none = np.empty((len(clips), 0))
        # A label of one clip has no spread, and would suit anything.
        others = np.flatnonzero((self.spread[0] < UNBOUNDED).all(axis=1))
        return np.max([under(each, 0, none) for each in (labels, *others)], axis=0)

    def _combine(self, scores: np.ndarray) -> np.ndarray:
        return (np.minimum(scores, self.ceilings) - np.minimum(0, self.ceilings)) @ self.weights

    def threshold(self, false_alarm_rate: float) -> float:
        """The familiarity under which this share of trained labels' clips falls."""
        if false_alarm_rate == 0:
            return -np.inf
        steps = np.linspace(0, 1, len(self.quantiles))
        return float(np.interp(false_alarm_rate, steps, self.quantiles))
