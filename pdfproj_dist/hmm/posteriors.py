"""The E step: the forward and backward recursions of one model, with clips in the lanes."""

import numpy as np

from pdfproj_dist.hmm.emissions import emit, log_normalisers
from pdfproj_dist.hmm.forward import RUN, USUAL_STATES, advance
from pdfproj_dist.simd import FLOAT_LANES as LANES
from pdfproj_dist.simd import exceeds, inlined, kernel, load, packs, store, total, transpose

# For posteriors, a longer clip is cut into stretches that each begin in any state. That fills the
# lanes and keeps the buffers in cache, and blurs only a few frames at each cut.
_LONGEST_STRETCH = 700
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


def forward_backward(
    tiles: np.ndarray,
    counts: np.ndarray,
    dimension: int,
    start: np.ndarray,
    transitions: np.ndarray,
    whiteners: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Posteriors (states, tiles + 1, lanes), expected starts and transitions, and log p."""
    # NumPy does the bookkeeping, which would take Numba seconds to compile.
    lengths, opens_clip = _stretches(counts)
    by_length = lengths.argsort(kind="stable")
    offsets = lengths.cumsum() - lengths
    stretches = lengths[by_length], offsets[by_length], opens_clip[by_length]
    posteriors, started, flows, log_likelihood = _forward_backward(
        tiles, counts.sum(), *stretches, dimension, start, transitions, whiteners
    )
    return posteriors, started, flows.sum(axis=2) * transitions, log_likelihood


@kernel
def _forward_backward(
    tiles: np.ndarray,
    frames: int,
    counts: np.ndarray,
    offsets: np.ndarray,
    opens_clip: np.ndarray,
    dimension: int,
    start: np.ndarray,
    transitions: np.ndarray,
    whiteners: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The stretches come shortest first, and the expected transitions leave by lane."""
    states = len(start)
    normalisers = np.empty(states, np.float32)
    log_normalisers(whiteners, dimension, tiles.shape[1], normalisers)
    # Log densities until overwritten. The spare tile lets a pack begin at any frame.
    posteriors = packs((states, len(tiles) + 1), np.float32)
    for tile in range(0, len(tiles), 4):
        emit(tiles[tile : tile + 4], whiteners, normalisers, dimension, posteriors, tile)
    by_frame = posteriors.reshape(states, -1)
    for s in range(states):
        for t in range(frames, by_frame.shape[1]):
            by_frame[s, t] = 0

    moves, flows = packs((states * states,), np.float32), packs((states, states), np.float32)
    for i in range(states):
        for j in range(states):
            store(moves, i * states + j, transitions[i, j])
    prior = packs((states,), np.float32)
    lengths, square = packs((1,), np.float32), packs((LANES,), np.float32)
    emissions = packs((counts[-1] + LANES, states), np.float32)
    alphas = packs((counts[-1] + LANES, states), np.float32)
    started = np.zeros(states)
    log_likelihood = 0.0

    for first in range(0, len(counts), LANES):
        own_offsets, own_counts = offsets[first : first + LANES], counts[first : first + LANES]
        store(lengths, 0, 0)
        for lane in range(len(own_counts)):
            lengths[0, lane] = own_counts[lane]
        _clips_to_lanes(by_frame, own_offsets, own_counts, lengths, square, emissions)
        for s in range(states):
            store(prior, s, 1 / states)
        for lane in range(len(own_counts)):
            for s in range(states if opens_clip[first + lane] else 0):
                prior[s, lane] = start[s]
        longest = own_counts[-1]
        for t in range(0, longest, RUN):
            log_likelihood += total(advance(emissions[t : t + RUN], moves, prior, alphas[t:]))
        if states == USUAL_STATES:
            _backward_pass(
                USUAL_STATES, emissions[:longest], transitions, lengths, prior, alphas, flows
            )
        else:
            _backward_pass(states, emissions[:longest], transitions, lengths, prior, alphas, flows)
        _lanes_to_clips(alphas, own_offsets, own_counts, square, by_frame)
        for lane in range(len(own_counts)):
            for s in range(states if opens_clip[first + lane] else 0):
                started[s] += alphas[0, s, lane]
    return posteriors, started, flows, log_likelihood


def _stretches(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stretches' lengths, and which of them are the first of a clip."""
    parts = -(-counts // _LONGEST_STRETCH)
    if parts.sum() == len(counts):
        return counts, parts > 0
    clip = np.repeat(np.arange(len(counts)), parts)
    part = np.arange(len(clip)) - (parts.cumsum() - parts)[clip]
    return (counts[clip] + part) // parts[clip], part == 0


@inlined
def _backward_pass(
    states: int,
    emissions: np.ndarray,
    transitions: np.ndarray,
    lengths: np.ndarray,
    beta: np.ndarray,
    alphas: np.ndarray,
    flows: np.ndarray,
) -> None:
    """The backward pass. `alphas` become posteriors; `flows` gain ξ before its transitions."""
    last = len(emissions) - 1
    for s in range(states):
        store(beta, s, 1)
    for t in range(last, 0, -1):
        alive = exceeds(load(lengths, 0), t)
        for s in range(states):
            store(emissions, (t, s), alive * load(emissions, (t, s)) * load(beta, s))
        for i in range(states):
            here, onward = load(alphas, (t - 1, i)), 1 - alive
            for j in range(states):
                ahead = load(emissions, (t, j))
                onward += ahead * transitions[i, j]
                store(flows, (i, j), load(flows, (i, j)) + here * ahead)
            store(beta, i, onward)
            store(alphas, (t - 1, i), here * onward)


@inlined
def _clips_to_lanes(
    by_frame: np.ndarray,
    offsets: np.ndarray,
    counts: np.ndarray,
    lengths: np.ndarray,
    square: np.ndarray,
    by_time: np.ndarray,
) -> None:
    """From (states, frames) to (time, states, clips). Past its end a clip gets zeros."""
    for first in range(0, counts[-1], LANES):
        for s in range(len(by_frame)):
            for lane in range(len(counts)):
                store(square, lane, load(by_frame[s], offsets[lane] + min(first, counts[lane])))
            transpose(square)
            for t in range(LANES):
                alive = exceeds(load(lengths, 0), first + t)
                store(by_time, (first + t, s), load(square, t) * alive)


@inlined
def _lanes_to_clips(
    by_time: np.ndarray,
    offsets: np.ndarray,
    counts: np.ndarray,
    square: np.ndarray,
    by_frame: np.ndarray,
) -> None:
    for first in range(0, counts[-1], LANES):
        for s in range(len(by_frame)):
            for t in range(LANES):
                store(square, t, load(by_time, (first + t, s)))
            transpose(square)
            for lane in range(len(counts)):
                if first < counts[lane]:
                    row, at = by_frame[s], offsets[lane] + first
                    own = exceeds(counts[lane] - first, load(_LANE_NUMBERS, 0))
                    store(row, at, own * load(square, lane) + (1 - own) * load(row, at))
