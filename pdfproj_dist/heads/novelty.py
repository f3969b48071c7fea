"""Telling a clip of some trained label from a clip of none, with one label or with many.

A clip is compared with its likeliest label's own clips, by several cues. Each is standardised on
that label's held-out clips, so all labels can pool their scores for one conformal threshold.
Training copies of each kind are a population of their own, so a noisy clip meets noisy clips.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pdfproj_dist.heads.head import Evidence
from pdfproj_dist.heads.mixture import behind_best

FALSE_ALARM_RATE = 0.05
_PENALTY = 0.3
_SKETCH_VALUES, _SMALLEST_SKETCH = 1 << 15, 1024  # over all labels; and for each
_PRIOR_CLIPS = 8  # that the spread of all labels counts as, in each label's own
_RESIDUAL_WEIGHT = 2
# No cue makes up for another by more than so many deviations: a pure tone is very likely indeed.
_CONTRAST_CEILING, _LIKELIHOOD_CEILING = 1, 2
_IN_SAMPLE_SHARE = 0.2  # of its training clips' lead, under which a clip is unknown
UNBOUNDED = 1e9


class References(NamedTuple):
    """Descriptors of some of each label's clips, scaled for that label and sketched."""

    rows: np.ndarray  # (references, sketch), less the label's centre
    label: np.ndarray  # (references,)
    kind: np.ndarray  # (references,): 0, or the kind of training copy
    source: np.ndarray  # (references,): the clip's name
    scales: np.ndarray  # (labels, families)
    centres: np.ndarray  # (labels, sketch)
    penalty: np.ndarray  # ()

    @classmethod
    def of_label(
        cls,
        descriptors: np.ndarray,
        families: Sequence[int],
        label: int,
        labels: int,
        kind: np.ndarray,
        source: np.ndarray,
    ) -> "References":
        """One label's references. Each family of descriptors gets the same variance."""
        variance = descriptors[kind == 0].var(axis=0, dtype=np.float32)
        totals = np.add.reduceat(variance, np.cumsum(families) - families)
        scales = (len(families) * totals + 1e-3 * totals.mean() + 1e-9) ** -0.5
        size = min(sum(families), max(_SMALLEST_SKETCH, _SKETCH_VALUES // labels))
        rows = _sketch(descriptors * np.repeat(scales, families), size)
        centre = rows[kind == 0].mean(axis=0, keepdims=True)
        rows = (rows - centre).clip(-6e4, 6e4).astype(np.float16)
        own = np.full(len(rows), label)
        return cls(rows, own, kind, source, scales[None], centre, np.array(_PENALTY))

    @classmethod
    def join(cls, parts: Sequence["References"]) -> "References":
        *arrays, penalties = zip(*parts, strict=True)
        return cls._make([*map(np.concatenate, arrays), penalties[0]])

    def held_out_residuals(self, units: np.ndarray) -> np.ndarray:
        """Each of one label's references' residual from those of its kind in other units."""
        residuals = np.empty(len(units))
        for kind in np.unique(self.kind):
            own = np.flatnonzero(self.kind == kind)
            inverse = self._inverse(self.rows[own].astype(np.float32))[0]
            own_units = units[own] if np.ptp(units[own]) else own
            for unit in np.unique(own_units):
                left_out = np.ix_(*[own_units == unit] * 2)
                residuals[own[own_units == unit]] = np.linalg.inv(inverse[left_out]).diagonal()
        return np.maximum(residuals - self.penalty, 1e-9)

    def compare(
        self, descriptors: np.ndarray, families: Sequence[int], labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each clip and its label: the least residual, its kind, and the nearest reference."""
        least = np.full(len(labels), np.inf)
        kinds, nearest = np.zeros((2, len(labels)), np.intp)
        for label in np.intersect1d(labels, self.label):
            clips, scales = np.flatnonzero(labels == label), np.repeat(self.scales[label], families)
            probes = _sketch(descriptors[clips] * scales, self.rows.shape[1]) - self.centres[label]
            for kind in np.unique(self.kind[self.label == label]):
                own = np.flatnonzero((self.label == label) & (self.kind == kind))
                inverse, offset = self._inverse(rows := self.rows[own].astype(np.float32))
                kernel = (probes @ rows.T).astype(np.float64) + offset
                lengths = np.square(probes, dtype=np.float64).sum(axis=1) + offset
                residual = lengths - ((kernel @ inverse) * kernel).sum(axis=1)
                better = residual < least[clips]
                closest = (2 * kernel - np.square(rows).sum(axis=1)).argmax(axis=1)
                least[clips[better]], kinds[clips[better]] = residual[better], kind
                nearest[clips[better]] = own[closest[better]]
        return least.clip(1e-9, UNBOUNDED), kinds, nearest

    def _inverse(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """The inverse of the penalised kernel, and the large constant in it that frees the mean."""
        kernel = (rows @ rows.T).astype(np.float64)
        offset = 100 * (1 + kernel.diagonal().mean())
        return np.linalg.inv(kernel + offset + self.penalty * np.eye(len(rows))), offset


def _sketch(rows: np.ndarray, size: int) -> np.ndarray:
    """A projection that keeps distances: values under random signs, added into `size` bins."""
    signed = np.pad(rows * _signs(rows.shape[1]), ((0, 0), (0, -rows.shape[1] % size)))
    return signed.reshape(len(rows), -1, size).sum(axis=1, dtype=np.float32)


@lru_cache(maxsize=4)
def _signs(count: int) -> np.ndarray:
    # RandomState's stream is frozen, so a stored model meets the same signs under any NumPy.
    return np.random.RandomState(0).choice(np.array([-1, 1], np.float32), count)


def contrast_cues(evidence: Evidence) -> np.ndarray:
    """How clearly the labels compete for each clip, as (clips, 1 or 2). The last is 0 for none."""
    if evidence.regressions.size:  # every output stays near zero for a clip that resembles nothing
        return evidence.regressions[..., :1].max(axis=1)
    behind = behind_best(evidence.cube, evidence.n_samples)
    agreement = -np.sqrt(behind).mean(axis=2).min(axis=1)  # of the branches, on one label
    best = np.sort(behind.mean(axis=2), axis=1)[:, :2]
    return np.column_stack([agreement, best[:, -1] - best[:, 0]])


def label_cues(
    likelihood: np.ndarray, log_j: np.ndarray, n_samples: np.ndarray, residual: np.ndarray
) -> np.ndarray:
    """How well one label explains each clip: log p(Z|H) / N in each view, and the residual.

    The projected likelihood would not do, as it follows a sound's entropy more than its fit.
    """
    return np.column_stack([(likelihood - log_j) / n_samples[:, None], -np.log(residual)])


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
        label, views = own.label[ours], own.values.shape[1] - 1
        cues = np.hstack([contrast.values[theirs], own.values[ours]])
        # A clip drew its label's mean towards itself, which a new clip does not.
        scores = (cues - typical[0, label]) / spread[0, label]
        scores[:, first:] *= counts[0, label] / (counts[0, label] - 1).clip(1)
        sizes = first, views, 1
        ceilings = np.repeat([_CONTRAST_CEILING, _LIKELIHOOD_CEILING, UNBOUNDED], sizes)
        scores = np.minimum(scores, ceilings)
        by_view = 1 / max(scores[:, first:-1].sum(axis=1).std(), 1)
        weights = np.repeat([(1 - 1 / labels) / first, by_view, _RESIDUAL_WEIGHT], sizes)
        weights /= max((scores @ weights).std(), 1)
        # Weibull's positions are the rate at which a new clip falls below each value.
        quantiles = np.quantile(scores @ weights, np.linspace(0, 1, 1001), method="weibull")
        return cls(typical, spread, ceilings, weights, quantiles)

    @classmethod
    def in_sample(cls, evidence: Evidence) -> "Novelty":
        """From the training clips' own evidence, for when none can be held out."""
        contrast, (_, labels, views) = contrast_cues(evidence), evidence.cube.shape
        weights = np.eye(contrast.shape[1] + views + 1)[contrast.shape[1] - 1]
        lead = np.full((1, labels, len(weights)), contrast[:, -1].mean() + 1e-9)
        ceilings = np.full(len(weights), UNBOUNDED)
        return cls(lead, lead, ceilings, weights, np.array([_IN_SAMPLE_SHARE - 1]))

    def familiarity(
        self,
        evidence: Evidence,
        labels: np.ndarray,
        references: References | None,
        families: Sequence[int],
    ) -> np.ndarray:
        """About 0 for a typical clip of its label, in deviations, and lower for a stranger."""
        residual, kinds = np.ones(len(labels)), np.zeros(len(labels), np.intp)
        if references:
            residual, kinds, _ = references.compare(evidence.descriptors, families, labels)
        likelihood = evidence.cube[np.arange(len(labels)), labels]
        own = label_cues(likelihood, evidence.log_j, evidence.n_samples, residual)
        cues = np.hstack([contrast_cues(evidence), own])
        scores = (cues - self.typical[kinds, labels]) / self.spread[kinds, labels]
        return np.minimum(scores, self.ceilings) @ self.weights

    def threshold(self, false_alarm_rate: float) -> float:
        """The familiarity under which this share of trained labels' clips falls."""
        if false_alarm_rate == 0:
            return -np.inf
        steps = np.linspace(0, 1, len(self.quantiles))
        return float(np.interp(false_alarm_rate, steps, self.quantiles))
