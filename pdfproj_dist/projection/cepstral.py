"""Cepstral branches: triangular bands, their logarithms, and an untruncated DCT."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.fft

from pdfproj_dist.projection.saddle import (
    MAX_NEWTON_STEPS,
    log_j_at_saddle,
    step_length,
    unconverged,
    unpack,
)
from pdfproj_dist.projection.segmentation import Spectra, bin_weights
from pdfproj_dist.simd import inlined, kernel, load, log, maximum, packs, splat, store, total


def linear_centres(segment: int, size: int, sample_rate: int) -> np.ndarray:
    return np.linspace(0, segment / 2, size)


def mel_centres(segment: int, size: int, sample_rate: int) -> np.ndarray:
    hertz = 700 * np.expm1(np.linspace(0, np.log1p(sample_rate / 2 / 700), size))
    # Centres closer together than the bins would cost the basis its rank.
    return np.maximum(hertz / hertz[-1] * (segment // 2), np.arange(size))


class Cepstrum:
    def __init__(
        self,
        spacing: Callable[[int, int, int], np.ndarray],
        segment: int,
        size: int,
        sample_rate: int,
    ) -> None:
        self.centres = spacing(segment, size, sample_rate)
        self._weights = bin_weights(segment)
        self._position = np.interp(np.arange(segment // 2 + 1), self.centres, np.arange(size))
        # Each bin lies between two centres: `_rise` is its share in the upper one.
        lower = np.minimum(self._position.astype(np.int64), size - 2)
        self._rise = self._position - lower
        self._edges = np.searchsorted(lower, np.arange(size))
        self._dct = scipy.fft.dct(np.eye(size), norm="ortho")

    @cached_property
    def basis(self) -> np.ndarray:
        return np.maximum(0, 1 - np.abs(self._position[:, None] - np.arange(len(self.centres))))

    def project(self, spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
        log_bands, log_j = _project(
            spectra.power, len(spectra.log_level), self._weights, self._rise, self._edges
        )
        features = log_bands @ self._dct
        features[:, 0] += np.sqrt(len(self._dct)) * spectra.log_level
        return features, log_j

    def spectrum(self, features: np.ndarray) -> np.ndarray:
        # Bands drawn from a model may fit no spectrum at all; this multiplicative update heads
        # for the saddle point where there is one, and stays positive where there is not.
        bands = np.exp(features @ self._dct.T)
        theta = (self._weights @ self.basis) / bands
        for _ in range(30):
            theta *= (self._weights / (theta @ self.basis.T)) @ self.basis / bands
        return 1 / (theta @ self.basis.T)


@kernel
def _project(
    power: np.ndarray, count: int, weights: np.ndarray, rise: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    size = len(edges)
    log_bands = np.empty((count, size))
    log_j = packs((len(power),), np.float64)
    precision = packs((len(weights),), np.float64)
    bands, theta, gradient, pivot, coupling, step = packs((6, size), np.float64)
    areas = np.zeros(size)
    for j in range(size - 1):
        for k in range(edges[j], edges[j + 1]):
            areas[j] += weights[k] * (1 - rise[k])
            areas[j + 1] += weights[k] * rise[k]

    for p in range(len(power)):
        _sum_bands(power[p], rise, edges, bands)
        for j in range(size):
            store(theta, j, areas[j] / load(bands, j))
        for _ in range(MAX_NEWTON_STEPS):
            _derivatives(theta, bands, weights, rise, edges, precision, gradient, pivot, coupling)
            moving = unconverged(_solve_tridiagonal(gradient, pivot, coupling, step))
            if total(moving) == 0:
                break
            length = moving * step_length(_steepest_fall(step, precision, rise, edges))
            for j in range(size):
                store(theta, j, load(theta, j) - length * load(step, j))

        log_det = log_jacobian = splat(power, 0)
        for j in range(size):
            log_det += log(load(pivot, j))
            store(bands, j, log(load(bands, j)))
            log_jacobian -= load(bands, j)  # eq. 5; the DCT is orthonormal and adds nothing
        store(log_j, p, log_j_at_saddle(power[p], precision, log_det, size) + log_jacobian)
        unpack(bands, p, log_bands)
    return log_bands, log_j.ravel()[:count]


@inlined
def _sum_bands(power: np.ndarray, rise: np.ndarray, edges: np.ndarray, bands: np.ndarray) -> None:
    upper = splat(power, 0)
    for j in range(len(edges) - 1):
        lower, upper = upper, splat(power, 0)
        for k in range(edges[j], edges[j + 1]):
            lower += load(power, k) * (1 - rise[k])
            upper += load(power, k) * rise[k]
        store(bands, j, lower)
    store(bands, len(edges) - 1, upper)


@inlined
def _derivatives(
    theta: np.ndarray,
    bands: np.ndarray,
    weights: np.ndarray,
    rise: np.ndarray,
    edges: np.ndarray,
    precision: np.ndarray,
    gradient: np.ndarray,
    diagonal: np.ndarray,
    coupling: np.ndarray,
) -> None:
    """The gradient z - Bᵀ(aμ) and the tridiagonal Hessian Bᵀ diag(aμ²) B."""
    last = len(edges) - 1
    zero = upper = upper_curve = splat(theta, 0)
    for j in range(last):
        lower, lower_curve = upper, upper_curve
        upper = upper_curve = cross = zero
        left, right = load(theta, j), load(theta, j + 1)
        for k in range(edges[j], edges[j + 1]):
            up, down = rise[k], 1 - rise[k]
            value = left * down + right * up
            store(precision, k, value)
            mean = 1 / value
            weighted_down, weighted_up = mean * (weights[k] * down), mean * (weights[k] * up)
            lower += weighted_down
            upper += weighted_up
            lower_curve += weighted_down * (mean * down)
            cross += weighted_down * (mean * up)
            upper_curve += weighted_up * (mean * up)
        store(gradient, j, load(bands, j) - lower)
        store(diagonal, j, lower_curve)
        store(coupling, j, cross)
    store(gradient, last, load(bands, last) - upper)
    store(diagonal, last, upper_curve)
    store(coupling, last, 0)


@inlined
def _solve_tridiagonal(
    gradient: np.ndarray, pivot: np.ndarray, coupling: np.ndarray, step: np.ndarray
) -> np.ndarray:
    """Newton's step by LDLᵀ, which leaves D in `pivot`. Returns the squared decrement."""
    decrement = factor = cross = carried = splat(step, 0)
    for j in range(len(step)):
        diagonal = load(pivot, j)
        reduced = maximum(diagonal - factor * cross, diagonal * 1e-15)
        inverse = 1 / reduced
        carried = load(gradient, j) - factor * carried
        cross = load(coupling, j)
        factor = cross * inverse
        decrement += carried * carried * inverse
        store(pivot, j, reduced)
        store(coupling, j, factor)
        store(step, j, carried * inverse)
    for j in range(len(step) - 2, -1, -1):
        store(step, j, load(step, j) - load(coupling, j) * load(step, j + 1))
    return decrement


@inlined
def _steepest_fall(
    step: np.ndarray, precision: np.ndarray, rise: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    fall = splat(step, 0)
    for j in range(len(edges) - 1):
        if edges[j] < edges[j + 1]:
            for k in (edges[j], edges[j + 1] - 1):  # the ratio is monotonic between centres
                change = load(step, j) * (1 - rise[k]) + load(step, j + 1) * rise[k]
                fall = maximum(fall, change / load(precision, k))
    return fall
