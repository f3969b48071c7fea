"""The M step: each state's weighted moments, and the Gaussians that they give."""

import numpy as np

from pdfproj_dist.simd import FLOAT_LANES as LANES
from pdfproj_dist.simd import exceeds, inlined, kernel, load, packs, splat, store, total

# Posteriors are sparse: most frames belong to one or two states, and the rest are skipped.
_LEAST_WEIGHT = 1e-3
ROWS_AT_ONCE = 512
_TILES_AT_ONCE = 32
# For narrower frames, gathering rows for BLAS costs more than the whole product does in place.
_NARROWEST_FOR_BLAS = 21


@inlined
def nonzero_posteriors(
    posteriors: np.ndarray, state: int, tile: int, chosen: np.ndarray, weights: np.ndarray
) -> tuple[int, int]:
    """List a state's next frames of any weight, from `tile` on. Returns their count and end."""
    found = 0
    while tile < posteriors.shape[1] and found + LANES <= len(chosen):
        if total(exceeds(load(posteriors, (state, tile)), _LEAST_WEIGHT)) > 0:
            for lane in range(LANES):
                chosen[found] = tile * LANES + lane
                weights[found] = posteriors[state, tile, lane]
                found += posteriors[state, tile, lane] > _LEAST_WEIGHT
        tile += 1
    return found, tile


def weighted_moments(
    frames: np.ndarray, origin: np.ndarray, tiles: np.ndarray, posteriors: np.ndarray
) -> np.ndarray:
    """Σ γ v vᵀ for each state, where v = (1, frame - origin) is what the tiles hold."""
    if len(origin) < _NARROWEST_FOR_BLAS:
        return _moments_across_lanes(tiles, posteriors)
    return _moments_by_blas(frames, origin, posteriors)


@kernel
def _moments_across_lanes(tiles: np.ndarray, posteriors: np.ndarray) -> np.ndarray:
    width, last = tiles.shape[1], tiles.shape[1] - 1
    moments = np.zeros((len(posteriors), width, width))
    chosen, weighted = np.empty(_TILES_AT_ONCE, np.int64), packs((_TILES_AT_ONCE,), np.float32)
    for s in range(len(posteriors)):
        tile = 0
        while tile < len(tiles):
            found = 0
            while tile < len(tiles) and found < _TILES_AT_ONCE:
                chosen[found] = tile
                found += total(exceeds(load(posteriors, (s, tile)), _LEAST_WEIGHT)) > 0
                tile += 1
            for i in range(width):
                for n in range(found):
                    weight = load(posteriors, (s, chosen[n]))
                    store(weighted, n, weight * load(tiles, (chosen[n], i)))
                for j in range(0, i + 1, 4):
                    m0 = m1 = m2 = m3 = splat(tiles, 0)
                    for n in range(found):
                        m0 += load(weighted, n) * load(tiles, (chosen[n], j))
                        m1 += load(weighted, n) * load(tiles, (chosen[n], min(j + 1, last)))
                        m2 += load(weighted, n) * load(tiles, (chosen[n], min(j + 2, last)))
                        m3 += load(weighted, n) * load(tiles, (chosen[n], min(j + 3, last)))
                    sums = (total(m0), total(m1), total(m2), total(m3))
                    for k in range(j, min(j + 4, i + 1)):
                        moments[s, i, k] = moments[s, k, i] = moments[s, i, k] + sums[k - j]
    return moments


@kernel
def _moments_by_blas(frames: np.ndarray, origin: np.ndarray, posteriors: np.ndarray) -> np.ndarray:
    width, states = 1 + len(origin), len(posteriors)
    moments = np.zeros((states, width, width))
    chosen, weights = np.empty(ROWS_AT_ONCE, np.uint64), np.empty(ROWS_AT_ONCE, np.float32)
    scaled = np.empty((ROWS_AT_ONCE, width), np.float32)
    product = np.empty((width, width), np.float32)
    for s in range(states):
        tile = 0
        while tile < posteriors.shape[1]:
            found, tile = nonzero_posteriors(posteriors, s, tile, chosen, weights)
            for n in range(found):
                root = np.sqrt(weights[n])
                scaled[n, 0] = root
                for j in range(width - 1):
                    scaled[n, 1 + j] = root * (frames[chosen[n], j] - origin[j])
            if found:
                np.dot(scaled[:found].T, scaled[:found], product)
                for i in range(width):
                    for j in range(width):
                        moments[s, i, j] += product[i, j]
    return moments


@kernel
def shrunk_gaussians(
    moments: np.ndarray, mean_weight: float, covariance_weight: float, diagonal: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each state's mean and covariance, from moments of (1, frame) about the frames' mean.

    Means shrink towards that origin and covariances towards the states' pooled one, with
    weights that count as so many frames. An empty state therefore stays defined.
    """
    states, width = len(moments), moments.shape[1] - 1
    means = np.empty((states, width))
    covariances = np.empty((states, width, width))
    pooled = np.zeros((width, width))
    frames = 0.0
    for s in range(states):
        frames += moments[s, 0, 0]
    for s in range(states):
        occupancy, sums, mean = moments[s, 0, 0], moments[s, 0, 1:], means[s]
        for i in range(width):
            mean[i] = sums[i] / (occupancy + mean_weight)
        for i in range(width):
            for j in range(width):
                scatter = moments[s, 1 + i, 1 + j] - sums[i] * mean[j]
                covariances[s, i, j] = scatter
                pooled[i, j] += scatter / frames
    for s in range(states):
        inverse = 1 / (moments[s, 0, 0] + covariance_weight)
        for i in range(width):
            for j in range(width):
                covariances[s, i, j] = (
                    covariances[s, i, j] + covariance_weight * pooled[i, j]
                ) * inverse
            covariances[s, i, i] += diagonal * (1 + pooled[i, i])
    return means, covariances


@kernel
def whiten(means: np.ndarray, covariances: np.ndarray, dimension: int) -> np.ndarray:
    """Packed whiteners: the last rows of the inverse Cholesky factor condition on the context."""
    states, width = means.shape
    context = width - dimension
    whiteners = np.empty(
        (states, dimension * (context + 1) + dimension * (dimension + 1) // 2), np.float32
    )
    inverse = np.empty((width, width))
    for s in range(states):
        factor = np.linalg.cholesky(covariances[s])
        entry = 0
        for i in range(width):
            row = inverse[i]
            row[:] = 0
            row[i] = 1
            for k in range(i):
                share, earlier = factor[i, k], inverse[k]
                for j in range(k + 1):
                    row[j] -= share * earlier[j]
            bias = 0.0
            for j in range(i + 1):
                row[j] /= factor[i, i]
                bias -= row[j] * means[s, j]
            if i >= context:
                whiteners[s, entry] = bias
                for j in range(i + 1):
                    whiteners[s, entry + 1 + j] = row[j]
                entry += i + 2
    return whiteners
