"""The part of the J-function that every kind of branch shares.

A branch reduces a segment's power spectrum u to z = Bᵀu. Its saddle point is the θ that minimises
θᵀz - Σ a log(Bθ); the kernels call Bθ the *precision*, since it is one over the spectrum μ.
"""

import math
from typing import Any

import numpy as np

from pdfproj_dist.simd import DOUBLE_LANES, exceeds, inlined, load, log, maximum, splat

MAX_NEWTON_STEPS = 200
# A squared Newton decrement under this leaves about 0.001 nat in log J.
_CONVERGED = 1e-6
# The share of its value that a bin's precision may lose in one step.
_LARGEST_FALL = 0.8
_LOG_2PI = math.log(2 * math.pi)


@inlined
def unconverged(decrement: Any) -> Any:
    """1 in the lanes that still move. The rest stand still, so lanes do not affect each other."""
    return exceeds(decrement, _CONVERGED)


@inlined
def step_length(steepest_fall: Any) -> Any:
    """Newton's step, shortened so that every precision stays positive."""
    return _LARGEST_FALL / maximum(steepest_fall, _LARGEST_FALL)


@inlined
def log_j_at_saddle(power: np.ndarray, precision: np.ndarray, log_det: Any, size: int) -> Any:
    """log p(x|H0) / p(z|H0) of eq. 2, with the huge terms of both cancelled."""
    last = len(power) - 1
    fit = splat(power, 0)
    product = splat(power, 1)
    log_precision = -0.5 * log(load(precision, 0) * load(precision, last))
    for k in range(last + 1):
        fit += load(power, k) * load(precision, k)
        product *= load(precision, k)
        if k % 8 == 7 or k == last:  # one log serves eight bins
            log_precision += log(product)
            product = splat(power, 1)
    return log_precision - fit + 0.5 * log_det + (size / 2 - last) * _LOG_2PI


@inlined
def unpack(packed: np.ndarray, pack: int, rows: np.ndarray) -> None:
    """Copy (values, lanes) into that pack's rows of (segments, values)."""
    for lane in range(min(DOUBLE_LANES, len(rows) - pack * DOUBLE_LANES)):
        for j in range(rows.shape[1]):
            rows[pack * DOUBLE_LANES + lane, j] = packed[j, lane]


def normalising_offset(basis: np.ndarray, weights: np.ndarray) -> float:
    """The saddle point's second-order term. Subtracting it brings the density's mass to 1."""
    root = np.sqrt(weights)[:, None]
    factor = np.linalg.qr(root * basis)[0] / root  # G = factor @ factor.T
    diagonal = np.square(factor).sum(axis=1)
    leverage = weights * diagonal
    cubes = 0.0
    for first in range(0, len(factor), 256):  # G is bins × bins, so take it in strips
        strip = factor[first : first + 256] @ factor.T
        cubes += weights[first : first + 256] @ (strip * strip * strip) @ weights
    return float(0.75 * leverage @ diagonal - 0.5 * np.square(leverage @ factor).sum() - cubes / 3)
