"""The task that reads audio: one chunk of every branch's features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pdfproj_dist.audio.clips import Clip
from pdfproj_dist.audio.conditioning import Conditioner
from pdfproj_dist.audio.decoding import decode
from pdfproj_dist.audio.inspection import digest
from pdfproj_dist.decision.baseline import log_spectrum
from pdfproj_dist.decision.descriptors import describe
from pdfproj_dist.errors import RunError
from pdfproj_dist.pipeline.plan import Plan
from pdfproj_dist.projection.branch import Projection, by_segment, project_clips
from pdfproj_dist.storage.features import FeatureArray
from pdfproj_dist.storage.pieces import Piece, Rows, Series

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


class Features(NamedTuple):
    """Asks for a branch's chunk of features, and its clips' log J and perhaps descriptors."""

    array: FeatureArray
    described: bool


class Spectra(NamedTuple):
    """Asks for the baseline's log spectra."""

    length: int


def extract(
    requests: Sequence[Features | Spectra], chunk: Chunk, conditioner: Conditioner
) -> Iterator[dict[str, np.ndarray]]:
    waveforms = [
        conditioner(*decode_unchanged(clip, expected))
        for clip, expected in zip(chunk.clips, chunk.digests, strict=True)
    ]
    owned = slice(int(chunk.skip > 0), None)
    sharing = by_segment(each.array.branch for each in requests if isinstance(each, Features))
    projections: dict = {}
    for request in requests:
        if isinstance(request, Spectra):
            spectra = np.array([log_spectrum(each, request.length) for each in waveforms])
            yield {"spectra": spectra[owned].astype(np.float16)}
            continue
        branch = request.array.branch
        if branch not in projections:  # one segment size at a time bounds the memory
            projections = project_clips(waveforms, sharing[branch.segment], conditioner.sample_rate)
        features, counts, log_j = projections[branch]
        rows = features[chunk.skip // branch.shift : (chunk.skip + chunk.samples) // branch.shift]
        request.array.write_chunk(chunk.index, rows)
        arrays = {"log_j": log_j[owned]}
        if request.described:
            arrays["descriptors"] = describe(features, counts)[owned].astype(np.float16)
        yield arrays


def decode_unchanged(clip: Clip, expected: str) -> tuple[np.ndarray, int]:
    sound = decode(clip.path, clip.start, clip.end)
    if digest(*sound) != expected:
        raise RunError(f"{clip.path} changed while the job ran. Run the same command again.")
    return sound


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
