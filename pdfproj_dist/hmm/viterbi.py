"""Frame scores, and Viterbi decoding of a stream with a bounded delay."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pdfproj_dist.hmm.emissions import emit, log_normalisers, pack_frames
from pdfproj_dist.hmm.model import kept_entries
from pdfproj_dist.simd import FLOAT_LANES, kernel, packs

_TILES_AT_ONCE = 8  # their frames and densities stay in cache


def pack_gaussians(means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Whiteners (states, entries), as an `Hmm` keeps them."""
    inverse = np.linalg.inv(np.linalg.cholesky(covariances))
    dense = np.concatenate([-inverse @ means[..., None], inverse], axis=2)
    return np.ascontiguousarray(dense[:, kept_entries(*dense.shape[1:])], np.float32)


@kernel
def frame_scores(frames: np.ndarray, whiteners: np.ndarray) -> np.ndarray:
    """Log densities (frames, states) under packed Gaussians."""
    count, dimension = frames.shape
    states, size = len(whiteners), _TILES_AT_ONCE * FLOAT_LANES
    normalisers = np.empty(states, np.float32)
    log_normalisers(whiteners, dimension, 1 + dimension, normalisers)
    densities = packs((states, _TILES_AT_ONCE), np.float32)
    flat, origin = densities.reshape(states, size), np.zeros(dimension, np.float32)
    scores = np.empty((count, states), np.float32)
    for first in range(0, count, size):
        some = frames[first : first + size]
        emit(pack_frames(some, origin), whiteners, normalisers, dimension, densities, 0)
        for t in range(len(some)):
            for state in range(states):
                scores[first + t, state] = flat[state, t]
    return scores


class Arcs(NamedTuple):
    """A sparse transition matrix by rows, as in CSR, of log probabilities."""

    offsets: np.ndarray  # (states + 1,)
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, states: int, *groups: tuple[ArrayLike, ArrayLike, ArrayLike]) -> "Arcs":
        """From groups of sources, targets and probabilities, which are broadcast together."""
        columns = zip(*(np.broadcast_arrays(*group) for group in groups), strict=True)
        sources, targets, chances = (np.concatenate(each, axis=None) for each in columns)
        order = np.flatnonzero(chances > 0)
        order = order[sources[order].argsort(kind="stable")]
        offsets = sources[order].searchsorted(np.arange(states + 1))
        return cls(offsets, targets[order].astype(np.uint32), np.log(chances[order]).astype("f4"))


@kernel
def advance(
    best: np.ndarray, scores: np.ndarray, arcs: Arcs, beam: float, pointers: np.ndarray
) -> None:
    """Move each state's best path on through `scores`, in place, and note where it came from.

    `best` is relative to the leading path. Paths over `beam` behind it are dropped.
    """
    following = np.empty_like(best)
    for t in range(len(scores)):
        following[:] = -np.inf
        for source in range(len(best)):
            if best[source] >= -beam:
                for arc in range(arcs.offsets[source], arcs.offsets[source + 1]):
                    target, score = arcs.targets[arc], best[source] + arcs.weights[arc]
                    if score > following[target]:
                        following[target], pointers[t, target] = score, source
        lead = np.float32(-np.inf)
        for state in range(len(best)):
            following[state] += scores[t, state]
            lead = max(lead, following[state])
        for state in range(len(best)):
            best[state] = following[state] - lead


@kernel
def trace(pointers: np.ndarray, state: int) -> np.ndarray:
    """The path that ends in `state`."""
    path = np.empty(len(pointers), np.int64)
    for t in range(len(pointers) - 1, -1, -1):
        path[t] = state
        state = pointers[t, state]
    return path


@kernel
def align(scores: np.ndarray) -> np.ndarray:
    """The best path that visits every state in order. There must be a frame for each."""
    count, states = scores.shape
    best = np.full(states, -np.inf)
    best[0] = scores[0, 0]
    pointers = np.zeros((count, states), np.int32)
    for t in range(1, count):
        for state in range(states - 1, -1, -1):
            source = state - 1 if state and best[state - 1] > best[state] else state
            best[state], pointers[t, state] = best[source] + scores[t, state], source
    return trace(pointers, states - 1)
