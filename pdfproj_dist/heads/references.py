"""How far a clip's descriptors lie from all that a label's own clips span: its residuals.

There is one residual for each of a few families of descriptors. Training copies of each kind are a
population of their own, so a noisy clip meets noisy clips. A last residual is the cosine distance
of the clip's resonances from the label's usual ones.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

Families = Sequence[Sequence[slice]]  # each family's columns, in each described branch
_PENALTY = 0.1
_SKETCH_VALUES = 1 << 14  # of a family, over all labels
_SMALLEST_SKETCH = 384


class _Arrays(NamedTuple):
    rows: np.ndarray  # (references, families, sketch), less the label's centre
    label: np.ndarray  # (references,)
    kind: np.ndarray  # (references,): 0, or the kind of training copy
    source: np.ndarray  # (references,): the clip's name
    scales: np.ndarray  # (labels, families, branches)
    centres: np.ndarray  # (labels, families, sketch)
    resonances: np.ndarray  # (labels, bins): the usual ones, which are the last descriptors
    penalty: np.ndarray  # ()


class References(_Arrays):
    """Descriptors of some of each label's clips, scaled for that label and sketched."""

    @classmethod
    def of_label(
        cls,
        descriptors: np.ndarray,
        families: Families,
        label: int,
        labels: int,
        kind: np.ndarray,
        source: np.ndarray,
        units: np.ndarray,
        bins: int,
    ) -> tuple[References, np.ndarray]:
        """One label's references, and each one's residuals when its unit is left out.

        Each branch gets the same variance in a family. The last `bins` descriptors are resonances.
        """
        variance = descriptors[kind == 0].var(axis=0, dtype=np.float32)
        totals = np.array([[variance[block].sum() for block in each] for each in families])
        scales = (totals.shape[1] * totals + 1e-3 * totals.mean(axis=1)[:, None] + 1e-9) ** -0.5
        widest = max(sum(block.stop - block.start for block in each) for each in families)
        size = min(widest, max(_SKETCH_VALUES // labels, _SMALLEST_SKETCH))
        rows = _sketch(descriptors, families, scales, size)
        centre = rows[kind == 0].mean(axis=0, keepdims=True)
        rows = (rows - centre).clip(-6e4, 6e4).astype(np.float16)
        own = np.full(len(rows), label)
        peaks = _unit_length(descriptors[:, -bins:])
        usual = peaks[kind == 0].sum(axis=0, keepdims=True)
        references = cls(rows, own, kind, source, scales[None], centre, usual, np.array(_PENALTY))
        apart = units if np.ptp(units[kind == 0]) else np.arange(len(units))
        others = ((apart[:, None] != apart) & (kind == 0)).astype(np.float32) @ peaks
        distances = _cosine_distance(peaks, others)
        return references, np.column_stack([references._held_out_residuals(units), distances])

    @classmethod
    def join(cls, parts: Sequence[References]) -> References:
        *arrays, penalties = zip(*parts, strict=True)
        return cls._make([*map(np.concatenate, arrays), penalties[0]])

    def _held_out_residuals(self, units: np.ndarray) -> np.ndarray:
        """One label's references' log residuals, from those of their kind in other units."""
        residuals = np.empty(self.rows.shape[:2])
        for kind in np.unique(self.kind):
            own = np.flatnonzero(self.kind == kind)
            inverse = self._span(own)[1]
            own_units = units[own] if np.ptp(units[own]) else own
            for unit in np.unique(own_units):
                left_out = np.flatnonzero(own_units == unit)
                covariance = np.linalg.inv(inverse[:, left_out[:, None], left_out])
                residuals[own[left_out]] = covariance.diagonal(axis1=1, axis2=2).T
        return _bounded_log(residuals - self.penalty)

    def compare(
        self, descriptors: np.ndarray, families: Families, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Under each clip's label: the least residuals, their kind, the nearest reference."""
        least = np.full((len(labels), len(families)), _bounded_log(np.array(np.inf)))
        kinds, nearest = np.zeros((2, len(labels)), np.intp)
        for label in np.intersect1d(labels, self.label):
            clips = np.flatnonzero(labels == label)
            probes = _sketch(descriptors[clips], families, self.scales[label], self.rows.shape[2])
            probes = (probes - self.centres[label]).swapaxes(0, 1)
            lengths = np.square(probes, dtype=np.float64).sum(axis=2)
            for kind in np.unique(self.kind[self.label == label]):
                own = np.flatnonzero((self.label == label) & (self.kind == kind))
                if (label, kind) not in self._spans:
                    self._spans[label, kind] = self._span(own)
                rows, inverse, offset = self._spans[label, kind]
                kernel = (probes @ rows.mT).astype(np.float64) + offset
                explained = ((kernel @ inverse) * kernel).sum(axis=2)
                residuals = _bounded_log(lengths + offset - explained).T
                better = residuals.sum(axis=1) < least[clips].sum(axis=1)
                least[clips[better]], kinds[clips[better]] = residuals[better], kind
                closeness = 2 * kernel.sum(axis=0) - np.square(rows).sum(axis=(0, 2))
                nearest[clips[better]] = own[closeness.argmax(axis=1)[better]]
        usual = self.resonances[labels]
        distances = _cosine_distance(descriptors[:, -usual.shape[1] :], usual)
        return np.column_stack([least, distances]), kinds, nearest

    @cached_property
    def _spans(self) -> dict[tuple[int, int], tuple[np.ndarray, np.ndarray, float]]:
        """By label and kind, those made so far: each costs far more than one clip's residual."""
        return {}

    def _span(self, some: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """By family: these rows, their kernel's inverse, and its constant that frees the mean."""
        rows = self.rows[some].astype(np.float32).swapaxes(0, 1)
        kernel = (rows @ rows.mT).astype(np.float64)
        offset = 100 * (1 + kernel.diagonal(axis1=1, axis2=2).mean())
        return rows, np.linalg.inv(kernel + offset + self.penalty * np.eye(len(some))), offset


def _unit_length(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)


def _cosine_distance(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return 1 - np.vecdot(_unit_length(rows), _unit_length(others))


def _bounded_log(residuals: np.ndarray) -> np.ndarray:
    return np.log(residuals.clip(1e-9, 1e9))


def _sketch(
    descriptors: np.ndarray, families: Families, scales: np.ndarray, size: int
) -> np.ndarray:
    """A projection that keeps distances: values under random signs, added into `size` bins."""
    sketches = []
    for blocks, own in zip(families, scales, strict=True):
        rows = np.hstack(
            [descriptors[:, b] * np.float32(s) for b, s in zip(blocks, own, strict=True)]
        )
        signed = np.pad(rows * _signs(rows.shape[1]), ((0, 0), (0, -rows.shape[1] % size)))
        sketches.append(signed.reshape(len(rows), -1, size).sum(axis=1, dtype=np.float32))
    return np.stack(sketches, axis=1)


@lru_cache(maxsize=8)
def _signs(count: int) -> np.ndarray:
    # RandomState's stream is frozen, so a stored model meets the same signs under any NumPy.
    return np.random.RandomState(0).choice(np.array([-1, 1], np.float32), count)
