"""Autoregressive branches: autocorrelation, Levinson's recursion, and log-area ratios.

The basis cos(jω), j ≤ P, spans the polynomials of degree P in cos ω. Forming the Hessian in that
basis squares the spectrum's range and loses tonal segments to rounding, so Newton's method here
works in the polynomials that are orthogonal under the Hessian's own weights (Stieltjes'
recurrence). That is as safe as a QR factorisation and costs O(KP) in place of O(KP²).
"""

import math

import numpy as np

from pdfproj_dist.projection.saddle import (
    MAX_NEWTON_STEPS,
    log_j_at_saddle,
    step_length,
    unconverged,
    unpack,
)
from pdfproj_dist.projection.segmentation import Spectra, bin_weights
from pdfproj_dist.simd import (
    exceeds,
    inlined,
    kernel,
    load,
    log,
    maximum,
    minimum,
    packs,
    splat,
    store,
    total,
)

_LARGEST_REFLECTION = 1 - 1e-15
# Levinson's recursion breaks down on a segment that it predicts better than this, such as a pure
# tone, so that segment gets this much white power. Conditioned clips have far more.
_LEAST_INNOVATION = 1e-11


class Autoregression:
    def __init__(self, segment: int, size: int, sample_rate: int) -> None:
        self._weights = bin_weights(segment)
        angles = np.outer(np.arange(segment // 2 + 1), np.arange(size + 1)) * (2 * np.pi / segment)
        self.basis = np.cos(angles)
        self._sines = np.sin(angles)

    def project(self, spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
        features, log_j = _project(
            spectra.power, len(spectra.log_level), self._weights, self.basis, self._sines
        )
        features[:, 0] += spectra.log_level
        return features, log_j

    def spectrum(self, features: np.ndarray) -> np.ndarray:
        predictor = np.zeros_like(features)
        predictor[:, 0] = 1
        for i in range(1, features.shape[1]):
            predictor[:, : i + 1] += np.tanh(features[:, i, None] / 2) * predictor[:, i::-1]
        response = np.square(predictor @ self.basis.T) + np.square(predictor @ self._sines.T)
        return np.exp(features[:, :1]) / response


@kernel
def _project(
    power: np.ndarray, count: int, weights: np.ndarray, cosines: np.ndarray, sines: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    bins, size = cosines.shape
    order = size - 1
    features = np.empty((count, size))
    log_j = packs((len(power),), np.float64)
    floored, precision, residual, current, previous = packs((5, bins), np.float64)
    lags, predictor, values, centre, ratio, share = packs((6, size), np.float64)
    nodes, roots = cosines[:, 1].copy(), np.sqrt(weights)

    for p in range(len(power)):
        for j in range(size):
            lag = splat(power, 0)
            for k in range(bins):
                lag += load(power, (p, k)) * cosines[k, j]
            store(lags, j, lag / (bins - 1))
        innovation, log_jacobian = _levinson(lags, predictor, values)
        floor = _LEAST_INNOVATION * exceeds(_LEAST_INNOVATION, innovation)
        if total(floor) > 0:
            store(lags, 0, load(lags, 0) + floor)
            innovation, log_jacobian = _levinson(lags, predictor, values)
        for k in range(bins):
            store(floored, k, load(power, (p, k)) + floor * weights[k])
        log_jacobian += order * math.log(2) - size * log(load(lags, 0) * (bins - 1))  # eq. 5
        _levinson_precision(predictor, innovation, cosines, sines, precision)

        log_det = splat(power, 0)
        for _ in range(MAX_NEWTON_STEPS):
            for k in range(bins):
                store(residual, k, load(floored, k) * load(precision, k) / roots[k] - roots[k])
                store(current, k, roots[k] / load(precision, k))
            decrement, log_det = _stieltjes(
                nodes, residual, current, previous, centre, ratio, share
            )
            moving = unconverged(decrement)
            if total(moving) == 0:
                break
            steepest = _relative_falls(nodes, precision, centre, ratio, share, current)
            length = moving * step_length(steepest)
            for k in range(bins):
                store(precision, k, load(precision, k) * (1 - length * load(current, k)))

        log_det += order * (order - 1) * math.log(2)  # cos(jω) leads with 2^(j-1), not 1
        store(log_j, p, log_j_at_saddle(floored, precision, log_det, size) + log_jacobian)
        unpack(values, p, features)
    return features, log_j.ravel()[:count]


@inlined
def _levinson(lags: np.ndarray, predictor: np.ndarray, features: np.ndarray) -> tuple:
    """Fills the predictor and features. Returns the innovation and the reflections' Jacobian."""
    size = len(lags)
    innovation = load(lags, 0)
    log_jacobian = splat(lags, 0)
    store(predictor, 0, 1)
    for i in range(1, size):
        error = splat(lags, 0)
        for j in range(i):
            error -= load(predictor, j) * load(lags, i - j)
        reflection = maximum(minimum(error / innovation, _LARGEST_REFLECTION), -_LARGEST_REFLECTION)
        store(predictor, i, 0)
        for j in range(i // 2 + 1):
            low, high = load(predictor, j), load(predictor, i - j)
            store(predictor, j, low + reflection * high)
            store(predictor, i - j, high + reflection * low)
        innovation = maximum(innovation * (1 + reflection) * (1 - reflection), 1e-100)
        log_plus, log_minus = log(1 + reflection), log(1 - reflection)
        store(features, i, log_plus - log_minus)
        log_jacobian -= (size - i) * (log_plus + log_minus)
    store(features, 0, log(innovation))
    return innovation, log_jacobian


@inlined
def _levinson_precision(
    predictor: np.ndarray,
    innovation: np.ndarray,
    cosines: np.ndarray,
    sines: np.ndarray,
    precision: np.ndarray,
) -> None:
    """|A|² / e: the saddle point of an endless segment, and Newton's start."""
    inverse = 1 / innovation
    for k in range(len(precision)):
        real = imaginary = splat(predictor, 0)
        for j in range(len(predictor)):
            real += load(predictor, j) * cosines[k, j]
            imaginary += load(predictor, j) * sines[k, j]
        store(precision, k, (real * real + imaginary * imaginary + 1e-30) * inverse)


@inlined
def _stieltjes(
    nodes: np.ndarray,
    residual: np.ndarray,
    current: np.ndarray,
    previous: np.ndarray,
    centre: np.ndarray,
    ratio: np.ndarray,
    share: np.ndarray,
) -> tuple:
    """Expand `residual` in q[j+1] = (x - centre[j]) q[j] - ratio[j] q[j-1], from q[0] = `current`.

    Returns the squared Newton decrement and the Hessian's log determinant in the monic basis.
    """
    zero = decrement = log_det = shift = damping = splat(residual, 0)
    last_norm = splat(residual, np.inf)
    for j in range(len(share)):
        norm = moment = overlap = zero
        for k in range(len(nodes)):
            value = load(current, k)
            if j > 0:
                value = (nodes[k] - shift) * value - damping * load(previous, k)
            store(previous, k, value)
            square = value * value
            norm += square
            moment += square * nodes[k]
            overlap += value * load(residual, k)
        current, previous = previous, current
        shift, damping, last_norm = moment / norm, norm / last_norm, norm
        store(centre, j, shift)
        store(ratio, j, damping)
        store(share, j, overlap / norm)
        decrement += overlap * overlap / norm
        log_det += log(norm)
    return decrement, log_det


@inlined
def _relative_falls(
    nodes: np.ndarray,
    precision: np.ndarray,
    centre: np.ndarray,
    ratio: np.ndarray,
    share: np.ndarray,
    falls: np.ndarray,
) -> np.ndarray:
    """Newton's step at each bin as a share of its precision (Clenshaw's sum), and the largest."""
    steepest = zero = splat(precision, 0)
    for k in range(len(nodes)):
        value = later = later_ratio = zero
        for j in range(len(share) - 1, -1, -1):
            offset = load(share, j) - later_ratio * later
            value, later = offset + (nodes[k] - load(centre, j)) * value, value
            later_ratio = load(ratio, j)
        fall = value / load(precision, k)
        store(falls, k, fall)
        steepest = maximum(steepest, fall)
    return steepest
