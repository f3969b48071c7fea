"""The HMM's parameters, and the sequences that it is trained and scored on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from pdfproj_dist.hmm.emissions import pack_frames


@dataclass(frozen=True)
class Sequences:
    """The frames of several clips, end to end.

    A frame's last `dimension` values are observed. Any before them are *context*: values that
    are known by then, of which each state's mean is a linear function.
    """

    frames: np.ndarray  # (frames, context + dimension), float32
    counts: np.ndarray  # (clips,)
    dimension: int

    @cached_property
    def starts(self) -> np.ndarray:
        return self.counts.cumsum() - self.counts

    @cached_property
    def tiles(self) -> np.ndarray:
        return pack_frames(self.frames, np.zeros(self.frames.shape[1], np.float32))

    def take(self, clips: np.ndarray) -> Sequences:
        """The clips at these indices."""
        return self._runs(self.starts[clips], self.counts[clips])

    def excerpts(self, clips: np.ndarray, frames: int, run: int = 48) -> Sequences:
        """About this many frames of these clips, in evenly spread runs."""
        if (available := self.counts[clips].sum()) <= frames:
            return self.take(clips)
        runs = -(-self.counts[clips] // run)
        before = rows_of(np.zeros_like(runs), runs) * run
        starts = np.repeat(self.starts[clips], runs) + before
        counts = np.minimum(np.repeat(self.counts[clips], runs) - before, run)
        # An irrational stride cannot fall in step with clips of equal length.
        kept = np.arange(len(counts)) * (5**0.5 - 1) / 2 % 1 < frames / available
        return self._runs(starts[kept], counts[kept])

    def _runs(self, starts: np.ndarray, counts: np.ndarray) -> Sequences:
        return Sequences(self.frames.take(rows_of(starts, counts), axis=0), counts, self.dimension)


def rows_of(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The row numbers of several runs of rows, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)


class Hmm(NamedTuple):
    """One HMM with full-covariance Gaussian states, or a stack of them along a first axis.

    A state's whitener W maps (1, context, observation) to a residual that is standard normal.
    Its observation columns are lower triangular, and only that part is kept, row by row.
    """

    start: np.ndarray  # (states,)
    transitions: np.ndarray  # (states, states)
    whiteners: np.ndarray  # (states, packed entries of W)

    @classmethod
    def stack(cls, models: Sequence[Hmm]) -> Hmm:
        return cls(*(np.stack(arrays) for arrays in zip(*models, strict=True)))

    @classmethod
    def from_dense(cls, start: np.ndarray, transitions: np.ndarray, whiteners: np.ndarray) -> Hmm:
        packed = whiteners[..., kept_entries(*whiteners.shape[-2:])]
        return cls(*(np.ascontiguousarray(a, np.float32) for a in (start, transitions, packed)))

    def member(self, index: int | slice) -> Hmm:
        return Hmm(*(array[index] for array in self))

    def dense_whiteners(self, dimension: int) -> np.ndarray:
        """W as (states, dimension, 1 + context + dimension)."""
        width = (self.whiteners.shape[-1] + dimension * (dimension - 1) // 2) // dimension
        dense = np.zeros((*self.whiteners.shape[:-1], dimension, width), np.float32)
        dense[..., kept_entries(dimension, width)] = self.whiteners
        return dense


@cache
def kept_entries(dimension: int, width: int) -> np.ndarray:
    return np.tri(dimension, width, width - dimension, dtype=bool)
