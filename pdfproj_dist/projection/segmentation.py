"""Hanning-3 segmentation, and the power spectra that the branches of one size share."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.fft

from pdfproj_dist.simd import DOUBLE_LANES, kernel, load, packs, splat, store

OVERLAP = 3

# Keeps exact zeros and pure tones finite. Conditioned clips never come near it.
_RELATIVE_FLOOR = 1e-14
_ABSOLUTE_FLOOR = 1e-200


@cache
def window(size: int) -> np.ndarray:
    """The window whose three overlaps sum in square to 1, so segments keep a clip's energy."""
    return (1 - np.cos(2 * np.pi * np.arange(size) / size)) * np.sqrt(2) / 3


@cache
def bin_weights(size: int) -> np.ndarray:
    """The Gamma shape of each power bin under H0: the two real bins have half the freedom."""
    weights = np.ones(size // 2 + 1)
    weights[[0, -1]] = 0.5
    return weights


def cut_segments(waveform: np.ndarray, size: int, out: np.ndarray | None = None) -> np.ndarray:
    """The (3N / size, size) windowed segments of N samples, indexed circularly."""
    shift = size // OVERLAP
    if len(waveform) % shift or len(waveform) < size:
        raise ValueError(f"{len(waveform)} samples do not make whole segments of {size}")
    if out is None:
        out = np.empty((len(waveform) // shift, size), waveform.dtype)
    _window_circularly(waveform, window(size).astype(waveform.dtype), out)
    return out


@kernel
def _window_circularly(waveform: np.ndarray, taper: np.ndarray, out: np.ndarray) -> None:
    shift = len(taper) // OVERLAP
    for t in range(len(out)):
        for part in range(OVERLAP):
            source = waveform[(t + part) % len(out) * shift :]
            weight, target = taper[part * shift :], out[t, part * shift :]
            for i in range(shift):
                target[i] = source[i] * weight[i]


@dataclass(frozen=True)
class Spectra:
    """Power spectra, packed across segments and scaled to unit power for each sample."""

    power: np.ndarray  # (packs, bins, lanes)
    log_level: np.ndarray  # (segments,): log of the scale that was divided out

    @classmethod
    def of(cls, segments: np.ndarray) -> Spectra:
        transform = scipy.fft.rfft(segments)
        power, level = _pack_power(transform, bin_weights(segments.shape[1]))
        return cls(power, np.log(level.ravel()[: len(segments)]))


@kernel
def _pack_power(transform: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count, bins = transform.shape
    size = 2 * (bins - 1)
    power = packs((-(-count // DOUBLE_LANES), bins), np.float64)
    levels = packs((len(power),), np.float64)
    for p in range(len(power)):
        for lane in range(DOUBLE_LANES):
            row = transform[min(p * DOUBLE_LANES + lane, count - 1)]
            for k in range(bins):
                power[p, k, lane] = np.float64(row[k].real) ** 2 + np.float64(row[k].imag) ** 2
        energy = splat(power, 0)
        for k in range(bins):
            energy += load(power, (p, k)) * weights[k]
        level = energy * (2 / size**2) + _ABSOLUTE_FLOOR
        store(levels, p, level)
        scale = 1 / (level * size)
        for k in range(bins):
            store(power, (p, k), (load(power, (p, k)) * scale + _RELATIVE_FLOOR) * weights[k])
    return power, levels


def shaped_noise(power: np.ndarray, white: np.ndarray) -> np.ndarray:
    """Unit white noise, filtered so that its segments have the mean spectra `power` (T, bins)."""
    size = 2 * (power.shape[1] - 1)
    # Each of the overlapping segments holds its share of the noise's power.
    spectra = scipy.fft.rfft(cut_segments(white, size)) * np.sqrt(OVERLAP * power)
    parts = (scipy.fft.irfft(spectra) * window(size)).reshape(len(power), OVERLAP, -1)
    return np.sum([np.roll(parts[:, i], i, axis=0) for i in range(OVERLAP)], axis=0).ravel()
