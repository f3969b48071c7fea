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
)

# A state this many nats behind a frame's best is held there, which keeps denormals out. With the
# floor on transitions, that moves a frame's likelihood by under 1e-5 of itself.
_FARTHEST_BEHIND = -30.0
_ULANES = np.uint64(LANES)


@kernel
def pack_frames(frames: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Tiles (tiles, 1 + width, lanes) of (1, frame - origin)."""
    count, width = frames.shape
    tiles = packs((-(-count // LANES), 1 + width), np.float32)
    for n in range(count):
        tiles[n // LANES, 0, n % LANES] = 1
        for j in range(width):
            tiles[n // LANES, 1 + j, n % LANES] = frames[n, j] - origin[j]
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
) -> None:
    """Log densities (tiles, states, lanes): triangular whitening fused with its sum of squares."""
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
            store(densities, (tile, s0), normalisers[s0] - 0.5 * q0)
            store(densities, (tile, s1), normalisers[s1] - 0.5 * q1)
            store(densities, (tile, s2), normalisers[s2] - 0.5 * q2)
            store(densities, (tile, s3), normalisers[s3] - 0.5 * q3)


@inlined
def _advance(
    emission: np.ndarray, transitions: np.ndarray, prior: np.ndarray, alpha: np.ndarray
) -> Any:
    """One scaled forward step. Returns the frame's log-likelihood given those before it.

    `emission` comes as log densities and leaves as densities over their largest; `prior` moves on
    to the next frame.
    """
    states = len(prior)
    largest = load(emission, 0)
    for s in range(1, states):
        largest = maximum(largest, load(emission, s))
    scale = splat(prior, 0)
    for s in range(states):
        density = exp(maximum(load(emission, s) - largest, _FARTHEST_BEHIND))
        store(emission, s, density)
        scale += density * load(prior, s)
    inverse = 1 / scale
    for s in range(states):
        store(emission, s, load(emission, s) * inverse)
        store(alpha, s, load(emission, s) * load(prior, s))
    for s in range(states):
        mass = splat(prior, 0)
        for origin in range(states):
            mass += load(alpha, origin) * load(transitions, (origin, s))
        store(prior, s, mass)
    return largest + log(scale)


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
    moves = packs((states, states), np.float32)
    first = packs((states,), np.float32)
    for lane in range(LANES):
        first[:, lane] = start[min(lane, models - 1)]
        moves[:, :, lane] = transitions[min(lane, models - 1)]
    prior, alpha = packs((states,), np.float32), packs((states,), np.float32)
    gain = packs((1,), np.float32)
    emissions = packs((LANES, states), np.float32)
    # Wide whiteners outgrow the cache, so each is used on several tiles while it is there.
    stride = min(1 + tiles.shape[1] // 16, 8)
    densities = packs((stride, models * states), np.float32)

    scores = np.zeros((len(counts), LANES))
    clip, left = -1, 0
    frames = counts.sum()
    for tile in range(len(tiles)):
        if tile % stride == 0:
            _emit(tiles[tile : tile + stride], whiteners, normalisers, dimension, densities)
        by_frame = densities[tile % stride]
        for model in range(models):
            for s in range(states):
                for t in range(LANES):
                    emissions[t, s, model] = by_frame[model * states + s, t]
        for t in range(min(LANES, frames - tile * LANES)):
            if left == 0:
                clip += 1
                left = counts[clip]
                for s in range(states):
                    store(prior, s, load(first, s))
            left -= 1
            store(gain, 0, _advance(emissions[t], moves, prior, alpha))
            for lane in range(LANES):
                scores[clip, lane] += gain[0, lane]
    return scores[:, :models]


@kernel
def forward_backward(
    tiles: np.ndarray,
    counts: np.ndarray,
    dimension: int,
    start: np.ndarray,
    transitions: np.ndarray,
    whiteners: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Posteriors (tiles, states, lanes), expected starts and transitions, and log-likelihood."""
    states = len(start)
    normalisers = np.empty(states, np.float32)
    _log_normalisers(whiteners, dimension, tiles.shape[1], normalisers)
    posteriors = packs((len(tiles), states), np.float32)  # log densities until overwritten
    for tile in range(0, len(tiles), 4):
        _emit(tiles[tile : tile + 4], whiteners, normalisers, dimension, posteriors[tile:])

    moves, flows = packs((states, states), np.float32), packs((states, states), np.float32)
    for i in range(states):
        for j in range(states):
            store(moves, (i, j), transitions[i, j])
    prior, beta = packs((states,), np.float32), packs((states,), np.float32)
    ahead, lengths = packs((states,), np.float32), packs((1,), np.float32)
    emissions = packs((counts.max(), states), np.float32)
    alphas = packs((counts.max(), states), np.float32)
    offsets = counts.cumsum() - counts
    by_length = np.argsort(counts, kind="mergesort")
    started = np.zeros(states)
    log_likelihood = 0.0

    for first in range(0, len(counts), LANES):
        clips = by_length[first : first + LANES]
        longest = counts[clips[-1]]
        lengths[:] = 0
        lengths[0, : len(clips)] = counts[clips]
        for s in range(states):
            store(prior, s, start[s])
        for t in range(longest):
            for s in range(states):  # past its end a clip is equally likely in every state
                store(emissions, (t, s), 0)
            for lane, clip in enumerate(clips):
                if t < counts[clip]:
                    n = np.uint64(offsets[clip] + t)
                    for s in range(states):
                        emissions[t, s, lane] = posteriors[n // _ULANES, s, n % _ULANES]
            log_likelihood += total(_advance(emissions[t], moves, prior, alphas[t]))

        for s in range(states):
            store(beta, s, 1)
            store(ahead, s, 0)
        for t in range(longest - 1, -1, -1):
            continues = exceeds(load(lengths, 0), t + 1)
            for i in range(states):
                alpha = load(alphas, (t, i))
                onward, flowing = 1 - continues, alpha * continues
                for j in range(states):
                    onward += load(ahead, j) * transitions[i, j]
                    store(flows, (i, j), load(flows, (i, j)) + flowing * load(ahead, j))
                store(beta, i, onward)
                store(alphas, (t, i), alpha * onward)
            alive = exceeds(load(lengths, 0), t)
            for s in range(states):
                store(ahead, s, alive * load(emissions, (t, s)) * load(beta, s))
            for lane, clip in enumerate(clips):
                if t < counts[clip]:
                    n = np.uint64(offsets[clip] + t)
                    for s in range(states):
                        posteriors[n // _ULANES, s, n % _ULANES] = alphas[t, s, lane]
        for lane in range(len(clips)):
            started += alphas[0, :, lane]

    posteriors[-1] *= tiles[-1, 0]  # the last tile's spare lanes hold no frame
    return posteriors, started, flows.sum(axis=2) * transitions, log_likelihood
