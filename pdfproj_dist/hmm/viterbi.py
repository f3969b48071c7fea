"""Frame scores, and Viterbi decoding of a stream with a bounded delay."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pdfproj_dist.hmm.emissions import emit, log_normalisers, pack_frames
from pdfproj_dist.hmm.model import kept_entries
from pdfproj_dist.simd import FLOAT_LANES as LANES
from pdfproj_dist.simd import exceeds, kernel, load, maximum, packs, splat, store, transpose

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
    states, size = len(whiteners), _TILES_AT_ONCE * LANES
    normalisers = np.empty(states, np.float32)
    log_normalisers(whiteners, dimension, 1 + dimension, normalisers)
    densities = packs((states, _TILES_AT_ONCE), np.float32)
    origin, square = np.zeros(dimension, np.float32), packs((LANES,), np.float32)
    scores = np.empty(count * states + LANES, np.float32)
    for first in range(0, count, size):
        tiles = pack_frames(frames[first : first + size], origin)
        emit(tiles, whiteners, normalisers, dimension, densities, 0)
        for tile in range(len(tiles)):
            row = first + tile * LANES
            # The last states come first, as their spare lanes run on into the next row.
            for low in range((states - 1) // LANES * LANES, -1, -LANES):
                for lane in range(LANES):
                    store(square, lane, load(densities, (min(low + lane, states - 1), tile)))
                transpose(square)
                for lane in range(min(LANES, count - row)):
                    store(scores, (row + lane) * states + low, load(square, lane))
    return scores[: count * states].reshape(count, states)


class Arcs(NamedTuple):
    """A sparse transition matrix of log probabilities, laid out for the lanes.

    Beside the two diagonals of a chain, the arcs are *jumps*. Their targets are taken a pack at a
    time, each with the sources that reach any of it.
    """

    stay: np.ndarray  # (states,)
    step: np.ndarray  # (states,): from the state before
    targets: np.ndarray  # (jumped to,)
    offsets: np.ndarray  # (packs + 1,): into the next two
    sources: np.ndarray
    jumps: np.ndarray  # (sources, lanes)

    @classmethod
    def of(cls, states: int, *groups: tuple[ArrayLike, ArrayLike, ArrayLike]) -> Arcs:
        """From groups of sources, targets and probabilities, which are broadcast together."""
        columns = zip(*(np.broadcast_arrays(*group) for group in groups), strict=True)
        sources, targets, chances = (np.concatenate(each, axis=None) for each in columns)
        sources, targets = sources[chances > 0], targets[chances > 0]
        weights, distance = np.log(chances[chances > 0]), targets - sources
        chain, far = np.full((2, states), -np.inf, np.float32), (distance < 0) | (distance > 1)
        np.maximum.at(chain, (distance[~far], targets[~far]), weights[~far])
        reached, place = np.unique(targets[far], return_inverse=True)
        pairs, row = np.unique(place // LANES * states + sources[far], return_inverse=True)
        jumps = packs((len(pairs),), np.float32)
        jumps[:] = -np.inf
        np.maximum.at(jumps, (row, place % LANES), weights[far])
        offsets = pairs.searchsorted(np.arange(-(-len(reached) // LANES) + 1) * states)
        return cls(chain[0], chain[1], reached, offsets, pairs % states, jumps)


@kernel
def advance(
    best: np.ndarray, scores: np.ndarray, arcs: Arcs, beam: float, pointers: np.ndarray
) -> None:
    """Move each state's best path on through `scores`, in place, and note where it came from.

    `best` is relative to the leading path. Paths over `beam` behind it are dropped.
    """
    states, nothing, least = len(best), np.float32(-np.inf), np.float32(-beam)
    scratch = np.full(2 * states + 3 * LANES + 1, nothing)
    jumped, following = scratch[: 2 * LANES], scratch[2 * LANES : 3 * LANES + states]
    before, live = scratch[-states - 1 :], scratch[-states:]
    for t in range(len(scores)):
        origin, row = pointers[t], scores[t]
        for state in range(states):
            live[state] = best[state] if best[state] >= least else nothing
        for state in range(states):
            stayed, stepped = live[state] + arcs.stay[state], before[state] + arcs.step[state]
            following[state] = stepped if stepped > stayed else stayed
            origin[state] = state - (stepped > stayed)
        for pack in range(len(arcs.offsets) - 1):
            top, source = splat(live, nothing), splat(live, 0)
            for entry in range(arcs.offsets[pack], arcs.offsets[pack + 1]):
                score = load(arcs.jumps, entry) + live[arcs.sources[entry]]
                # The sources rise, so the greatest that has led is the one that leads.
                source = maximum(source, exceeds(score, top) * arcs.sources[entry])
                top = maximum(score, top)
            store(jumped, 0, top)
            store(jumped, LANES, source)
            for lane in range(min(LANES, len(arcs.targets) - pack * LANES)):
                target = np.uint64(arcs.targets[pack * LANES + lane])
                is_better = jumped[lane] > following[target]
                origin[target] = np.int32(jumped[LANES + lane]) if is_better else origin[target]
                following[target] = jumped[lane] if is_better else following[target]
        for state in range(states):
            following[state] += row[state]
        top = splat(live, nothing)
        for low in range(0, states, LANES):
            top = maximum(load(following, low), top)
        store(jumped, 0, top)
        lead = nothing
        for lane in range(LANES):
            lead = jumped[lane] if jumped[lane] > lead else lead
        for state in range(states):
            best[state] = following[state] - lead


@kernel
def retrace(pointers: np.ndarray, state: int, path: np.ndarray) -> int:
    """Make `path` the one that ends in `state`, and return the first frame at which it changed.

    Once the two meet they are the same all the way back. Frames that are new to it hold -1.
    """
    for t in range(len(pointers) - 1, -1, -1):
        if path[t] == state:
            return t + 1
        path[t], state = state, pointers[t, state]
    return 0


@kernel
def trace(pointers: np.ndarray, state: int) -> np.ndarray:
    """The path that ends in `state`."""
    path = np.full(len(pointers), -1)
    retrace(pointers, state, path)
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
