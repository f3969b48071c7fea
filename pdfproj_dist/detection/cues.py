"""Kernels on each side of the finder's network: the cues that it reads, and the scores it moves."""

import numpy as np

from pdfproj_dist.simd import kernel


@kernel
def loudest_band_cues(
    levels: np.ndarray, width: int, registers: int, to_peak: np.ndarray, to_band: np.ndarray
) -> np.ndarray:
    """(frames, cues) of levels averaged over `width` frames. The end frames repeat.

    The cues are each register's peak; the frame's peak, its band and the mean; and then, back and
    ahead, how far that peak is over the peaks `to_peak` frames away, and its band's `to_band` away.
    """
    frames, bands = levels.shape
    smooth, share = np.zeros_like(levels), np.float32(1 / width)
    cues = np.empty((frames, registers + 3 + 2 * (len(to_peak) + len(to_band))), np.float32)
    for t in range(frames):
        for near in range(t - width // 2, t - width // 2 + width):
            source = np.uint64(min(max(near, 0), frames - 1))
            for band in range(bands):
                smooth[t, band] += share * levels[source, band]
    size = bands // registers
    for t in range(frames):
        peak, loudest, total = smooth[t, 0], 0, np.float32(0)
        for register in range(registers):
            own = smooth[t, register * size]
            for band in range(register * size, (register + 1) * size):
                level = smooth[t, np.uint64(band)]
                loudest = band if level > peak else loudest
                peak, own, total = max(peak, level), max(own, level), total + level
            cues[t, register] = own
        cues[t, registers], cues[t, registers + 1] = peak, loudest
        cues[t, registers + 2] = total / bands
    for t in range(frames):
        peak, loudest, column = cues[t, registers], int(cues[t, registers + 1]), registers + 3
        for sign in (-1, 1):
            for by in to_peak:
                cues[t, column] = peak - cues[min(max(t + sign * by, 0), frames - 1), registers]
                column += 1
            for by in to_band:
                cues[t, column] = peak - smooth[min(max(t + sign * by, 0), frames - 1), loudest]
                column += 1
    return cues


@kernel
def weigh(
    densities: np.ndarray,
    scale: float,
    odds: np.ndarray,
    backgrounds: int,
    activity: np.ndarray,
    entries: np.ndarray,
    onset: np.ndarray,
) -> np.ndarray:
    """Scaled densities, then `odds`. The first states gain `activity`, and `entries` `onset`."""
    frames, states = densities.shape
    scores = np.empty((frames, states + 2), np.float32)
    for t in range(frames):
        for state in range(states):
            scores[t, state] = scale * densities[t, state]
        for state in range(backgrounds):
            scores[t, state] += activity[t]
        for state in entries:
            scores[t, state] += onset[t]
        scores[t, states], scores[t, states + 1] = odds[t, 0], odds[t, 1]
    return scores
