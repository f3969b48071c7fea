"""The states' log densities, with consecutive frames in the lanes: a *tile*."""

import math

import numpy as np

from pdfproj_dist.simd import FLOAT_LANES as LANES
from pdfproj_dist.simd import inlined, kernel, load, packs, splat, store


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
def log_normalisers(whiteners: np.ndarray, dimension: int, width: int, out: np.ndarray) -> None:
    for state in range(len(whiteners)):
        diagonal, log_det = -1, 0.0
        for i in range(dimension):
            diagonal += width - dimension + i + 1
            log_det += math.log(whiteners[state, diagonal])
        out[state] = log_det - dimension / 2 * math.log(2 * math.pi)


@inlined
def emit(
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
