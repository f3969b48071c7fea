"""Emission densities and the forward-backward recursions.

Emissions run with consecutive frames in the lanes (a *tile*). The recursions are serial in time,
so there the lanes hold models when scoring, and clips when training.
"""

import math
from typing import Any

import numpy as np

from pdfproj_dist.simd import FLOAT_LANES as LANES
from pdfproj_dist.simd import (
    exceeds,
    exp,
    inlined,
    kernel,
    load,
    log,
    maximum,
    packs,
    splat,
    store,
    total,
    transpose,
)

# A state this many nats behind a frame's best is held there, which keeps denormals out. With the
# floor on transitions, that moves a frame's likelihood by under 1e-5 of itself.
_FARTHEST_BEHIND = -30.0
# Each step's scale is above that floor, so float32 holds the product of this many.
_RUN = 8
_USUAL_STATES = 8
# For posteriors, a longer clip is cut into stretches that each begin in any state. That fills the
# lanes and keeps the buffers in cache, and blurs only a few frames at each cut.
_LONGEST_STRETCH = 700
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


@kernel
def pack_frames(frames: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Tiles (tiles, 1 + width, lanes) of (1, frame - origin). Spare lanes hold zeros."""
    count, width = frames.shape
    tiles = packs((-(-count // LANES), 1 + width), np.float32)
    for tile in range(len(tiles)):
        rows = frames[tile * LANES : (tile + 1) * LANES]
        tiles[tile, 0, : len(rows)] = 1
        for j in range(width):
            for lane in range(len(rows)):
                tiles[tile, 1 + j, lane] = rows[lane, j] - origin[j]
    return tiles


@inlined
def _log_normalisers(whiteners: np.ndarray, dimension: int, width: int, out: np.ndarray) -> None:
    for state in range(len(whiteners)):
        diagonal, log_det = -1, 0.0
        for i in range(dimension):
            diagonal += width - dimension + i + 1
            log_det += math.log(whiteners[state, diagonal])
        out[state] = log_det - dimension / 2 * math.log(2 * math.pi)


@inlined
def _emit(
    tiles: np.ndarray,
    whiteners: np.ndarray,
    normalisers: np.ndarray,
    dimension: int,
    densities: np.ndarray,
    first: int,
) -> None:
    """Log densities into (states, `first` on, lanes): whitening fused with its sum of squares."""
    lead = tiles.shape[1] - dimension
    zero = splat(tiles, 0)
    last = len(whiteners) - 1
    for s0 in range(0, len(whiteners), 4):  # four states share each load of a tile's row
        s1, s2, s3 = min(s0 + 1, last), min(s0 + 2, last), min(s0 + 3, last)
        w0, w1, w2, w3 = whiteners[s0], whiteners[s1], whiteners[s2], whiteners[s3]
        for tile in range(len(tiles)):
            q0 = q1 = q2 = q3 = zero
            entry = np.uint64(0)  # unsigned, which spares Numba's test for a negative index
            for i in range(dimension):
                e0 = e1 = e2 = e3 = zero
                for j in range(lead + i + 1):
                    x = load(tiles, (tile, j))
                    e0 += x * w0[entry]
                    e1 += x * w1[entry]
                    e2 += x * w2[entry]
                    e3 += x * w3[entry]
                    entry += np.uint64(1)
                q0 += e0 * e0
                q1 += e1 * e1
                q2 += e2 * e2
                q3 += e3 * e3
            store(densities, (s0, first + tile), normalisers[s0] - 0.5 * q0)
            store(densities, (s1, first + tile), normalisers[s1] - 0.5 * q1)
            store(densities, (s2, first + tile), normalisers[s2] - 0.5 * q2)
            store(densities, (s3, first + tile), normalisers[s3] - 0.5 * q3)


@inlined
def _advance(
    emissions: np.ndarray, transitions: np.ndarray, prior: np.ndarray, alphas: np.ndarray
) -> Any:
    """Up to _RUN scaled forward steps. Returns their log-likelihood given the frames before.

    `emissions` come as log densities and leave scaled; `prior` moves on to the next frame.
    """
    if len(prior) == _USUAL_STATES:  # a constant count lets the compiler unroll every loop
        return _advance_states(_USUAL_STATES, emissions, transitions, prior, alphas)
    return _advance_states(len(prior), emissions, transitions, prior, alphas)


@inlined
def _advance_states(
    states: int,
    emissions: np.ndarray,
    transitions: np.ndarray,
    prior: np.ndarray,
    alphas: np.ndarray,
) -> Any:
    zero = shifts = splat(prior, 0)
    for t in range(len(emissions)):
        largest = load(emissions, (t, 0))
        for s in range(1, states):
            largest = maximum(largest, load(emissions, (t, s)))
        shifts += largest
        for s in range(states):
            behind = maximum(load(emissions, (t, s)) - largest, _FARTHEST_BEHIND)
            store(emissions, (t, s), exp(behind))
    scales = splat(prior, 1)
    for t in range(len(emissions)):
        scale = zero
        for s in range(states):
            scale += load(emissions, (t, s)) * load(prior, s)
        scales *= scale
        inverse = 1 / scale
        for s in range(states):
            density = load(emissions, (t, s)) * inverse
            store(emissions, (t, s), density)
            store(alphas, (t, s), density * load(prior, s))
        for s in range(states):
            mass = zero
            for origin in range(states):
                mass += load(alphas, (t, origin)) * load(transitions, origin * states + s)
            store(prior, s, mass)
    return shifts + log(scales)


@kernel
def forward(
    tiles: np.ndarray,
    counts: np.ndarray,
    dimension: int,
    start: np.ndarray,
    transitions: np.ndarray,
    whiteners: np.ndarray,
) -> np.ndarray:
    """Log-likelihoods (clips, models) under a stack of at most LANES models."""
    models, states = start.shape
    whiteners = whiteners.reshape(models * states, -1)
    normalisers = np.empty(models * states, np.float32)
    _log_normalisers(whiteners, dimension, tiles.shape[1], normalisers)
    moves = packs((states * states,), np.float32)
    first = packs((states,), np.float32)
    for lane in range(LANES):
        first[:, lane] = start[min(lane, models - 1)]
        moves[:, lane] = transitions[min(lane, models - 1)].ravel()
    prior, alphas = packs((states,), np.float32), packs((_RUN, states), np.float32)
    gain = packs((1,), np.float32)
    emissions = packs((LANES, states), np.float32)
    # Wide whiteners outgrow the cache, so each is used on several tiles while it is there.
    stride = min(1 + tiles.shape[1] // 16, 8)
    densities = packs((models * states, stride), np.float32)
    square = packs((LANES,), np.float32)

    scores = np.zeros((len(counts), models))
    clip, left = -1, 0
    frames = counts.sum()
    for tile in range(len(tiles)):
        if tile % stride == 0:
            _emit(tiles[tile : tile + stride], whiteners, normalisers, dimension, densities, 0)
        for s in range(states):
            for lane in range(LANES):
                row = min(lane, models - 1) * states + s
                store(square, lane, load(densities, (row, tile % stride)))
            transpose(square)
            for t in range(LANES):
                store(emissions, (t, s), load(square, t))
        t = 0
        while t < min(LANES, frames - tile * LANES):
            if left == 0:
                clip += 1
                left = counts[clip]
                for s in range(states):
                    store(prior, s, load(first, s))
            run = min(_RUN, left, LANES - t)
            store(gain, 0, _advance(emissions[t : t + run], moves, prior, alphas))
            for lane in range(models):
                scores[clip, lane] += gain[0, lane]
            t, left = t + run, left - run
    return scores


@kernel
def forward_backward(
    tiles: np.ndarray,
    counts: np.ndarray,
    dimension: int,
    start: np.ndarray,
    transitions: np.ndarray,
    whiteners: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Posteriors (states, tiles + 1, lanes), expected starts and transitions, and log p."""
    states = len(start)
    normalisers = np.empty(states, np.float32)
    _log_normalisers(whiteners, dimension, tiles.shape[1], normalisers)
    # Log densities until overwritten. The spare tile lets a pack begin at any frame.
    posteriors = packs((states, len(tiles) + 1), np.float32)
    for tile in range(0, len(tiles), 4):
        _emit(tiles[tile : tile + 4], whiteners, normalisers, dimension, posteriors, tile)
    by_frame = posteriors.reshape(states, -1)
    by_frame[:, counts.sum() :] = 0

    moves, flows = packs((states * states,), np.float32), packs((states, states), np.float32)
    for i in range(states):
        for j in range(states):
            store(moves, i * states + j, transitions[i, j])
    prior = packs((states,), np.float32)
    lengths, square = packs((1,), np.float32), packs((LANES,), np.float32)
    counts, opens_clip = _stretches(counts)
    emissions = packs((counts.max() + LANES, states), np.float32)
    alphas = packs((counts.max() + LANES, states), np.float32)
    offsets = counts.cumsum() - counts
    by_length = np.argsort(counts, kind="mergesort")
    started = np.zeros(states)
    log_likelihood = 0.0

    for first in range(0, len(counts), LANES):
        clips = by_length[first : first + LANES]
        own_offsets, own_counts = offsets[clips], counts[clips]
        lengths[:] = 0
        lengths[0, : len(clips)] = own_counts
        _clips_to_lanes(by_frame, own_offsets, own_counts, lengths, square, emissions)
        prior[:] = 1 / states
        for lane, clip in enumerate(clips):
            for s in range(states if opens_clip[clip] else 0):
                prior[s, lane] = start[s]
        for t in range(0, own_counts[-1], _RUN):
            log_likelihood += total(_advance(emissions[t : t + _RUN], moves, prior, alphas[t:]))
        longest = own_counts[-1]
        if states == _USUAL_STATES:
            _retreat(_USUAL_STATES, emissions[:longest], transitions, lengths, prior, alphas, flows)
        else:
            _retreat(states, emissions[:longest], transitions, lengths, prior, alphas, flows)
        _lanes_to_clips(alphas, own_offsets, own_counts, square, by_frame)
        for lane, clip in enumerate(clips):
            for s in range(states if opens_clip[clip] else 0):
                started[s] += alphas[0, s, lane]
    return posteriors, started, flows.sum(axis=2) * transitions, log_likelihood


@kernel
def _stretches(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stretches' lengths, and which of them are the first of a clip."""
    parts = -(-counts // _LONGEST_STRETCH)
    lengths, opens_clip = np.empty(parts.sum(), np.int64), np.empty(parts.sum(), np.bool_)
    index = 0
    for clip, count in enumerate(counts):
        for part in range(parts[clip]):
            lengths[index], opens_clip[index] = (count + part) // parts[clip], part == 0
            index += 1
    return lengths, opens_clip


@inlined
def _retreat(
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
                store(
                    by_time, (first + t, s), load(square, t) * exceeds(load(lengths, 0), first + t)
                )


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
                    at, own = (
                        offsets[lane] + first,
                        exceeds(counts[lane] - first, load(_LANE_NUMBERS, 0)),
                    )
                    store(
                        by_frame[s],
                        at,
                        own * load(square, lane) + (1 - own) * load(by_frame[s], at),
                    )
