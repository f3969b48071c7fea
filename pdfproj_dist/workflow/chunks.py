"""Where clips lie in the stored features: the chunks that tasks write, and excerpts to read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.projection.branch import Projection
from pdfproj_dist.storage.features import FeatureArray
from pdfproj_dist.storage.pieces import Piece, Rows, Series
from pdfproj_dist.workflow.plan import Plan

_CHUNK_SAMPLES = 1 << 21
_FEWEST_CHUNKS = 8  # so that a small job still has work for several workers


@dataclass(frozen=True)
class Chunk:
    """A stretch of the clips laid end to end. Both neighbours read a clip that spans an edge."""

    index: int
    clips: tuple[Clip, ...] = field(compare=False)
    digests: np.ndarray
    skip: int  # samples of the first clip that lie in the chunk before, which owns that clip
    samples: int


@dataclass(frozen=True)
class Chunking:
    plan: Plan

    @cached_property
    def total(self) -> int:
        return int(self.plan.n_samples.sum())

    @cached_property
    def samples(self) -> int:
        # A multiple of the longest clip, so that clips of one length never span an edge.
        longest = int(self.plan.n_samples.max())
        return longest * max(1, min(_CHUNK_SAMPLES, self.total // _FEWEST_CHUNKS) // longest)

    @cached_property
    def edges(self) -> np.ndarray:
        """The first clip that each chunk owns, and the number of clips."""
        return np.searchsorted(
            self.plan.starts, np.arange(0, self.total + self.samples, self.samples)
        )

    def chunks(self) -> Iterator[Chunk]:
        plan = self.plan
        for index, begin in enumerate(range(0, self.total, self.samples)):
            first = int(np.searchsorted(plan.starts, begin, side="right")) - 1
            clips = slice(first, self.edges[index + 1])
            skip = int(begin - plan.starts[first])
            yield Chunk(index, plan.clips[clips], plan.digests[clips], skip, self.samples)


@dataclass(frozen=True)
class Excerpt:
    """Some clips' features in one branch: all that a task needs in order to read them."""

    array: FeatureArray
    starts: np.ndarray
    lengths: np.ndarray
    log_j: Rows
    chunks: tuple[Piece, ...]  # the pieces whose tasks write these features

    @classmethod
    def of(cls, plan: Plan, array: FeatureArray, series: Series, clips: np.ndarray) -> "Excerpt":
        starts, lengths = plan.starts[clips], plan.n_samples[clips]
        touched = np.union1d(starts, starts + lengths - 1) // array.chunk_samples
        chunks = tuple(series.pieces[index] for index in np.unique(touched))
        return cls(array, starts, lengths, series.select(clips, "log_j"), chunks)

    def features(self) -> tuple[np.ndarray, np.ndarray]:
        """The clips' features end to end, and how many rows each has."""
        return self.array.read(self.starts, self.lengths), self.lengths // self.array.branch.shift

    def projection(self) -> Projection:
        return Projection(*self.features(), self.log_j.load())
