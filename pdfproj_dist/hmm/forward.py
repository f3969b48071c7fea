"""The forward recursion. It is serial in time, so for scoring the lanes hold models."""

from typing import Any

import numpy as np

from pdfproj_dist.hmm.emissions import emit, log_normalisers
from pdfproj_dist.simd import FLOAT_LANES as LANES
from pdfproj_dist.simd import (
    exp,
    inlined,
    kernel,
    load,
    log,
    maximum,
    packs,
    splat,
    store,
    transpose,
)

# A state this many nats behind a frame's best is held there, which keeps denormals out. With the
# floor on transitions, that moves a frame's likelihood by under 1e-5 of itself.
_FARTHEST_BEHIND = -30.0
# Each step's scale is above that floor, so float32 holds the product of this many.
RUN = 8
USUAL_STATES = 8


@inlined
def advance(
    emissions: np.ndarray, transitions: np.ndarray, prior: np.ndarray, alphas: np.ndarray
) -> Any:
    """Up to RUN scaled forward steps. Returns their log-likelihood given the frames before.

    `emissions` come as log densities and leave scaled; `prior` moves on to the next frame.
    """
    if len(prior) == USUAL_STATES:  # a constant count lets the compiler unroll every loop
        return _advance_states(USUAL_STATES, emissions, transitions, prior, alphas)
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
    log_normalisers(whiteners, dimension, tiles.shape[1], normalisers)
    moves = packs((states * states,), np.float32)
    first = packs((states,), np.float32)
    for lane in range(LANES):
        model = min(lane, models - 1)
        for i in range(states):
            first[i, lane] = start[model, i]
            for j in range(states):
                moves[i * states + j, lane] = transitions[model, i, j]
    prior, alphas = packs((states,), np.float32), packs((RUN, states), np.float32)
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
            emit(tiles[tile : tile + stride], whiteners, normalisers, dimension, densities, 0)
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
            run = min(RUN, left, LANES - t)
            store(gain, 0, advance(emissions[t : t + run], moves, prior, alphas))
            for lane in range(models):
                scores[clip, lane] += gain[0, lane]
            t, left = t + run, left - run
    return scores
