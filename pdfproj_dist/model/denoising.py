"""Spectral subtraction, without scipy.signal, which is slow to import."""

from collections.abc import Iterator

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter

OVERLAP = 4
# How many times the noise is subtracted, and the least share of the power that stays.
_STRENGTHS = ((1.0, 0.15), (1.3, 0.03))
_SMOOTHING = (5, 5)  # frames and bins
VERSIONS = len(_STRENGTHS)


def spectrogram(waveform: np.ndarray, hop: int) -> np.ndarray:
    """(frames, bins), where frame t is centred on sample t · hop."""
    padded = np.pad(waveform, OVERLAP * hop // 2, "reflect")
    return _spectra(sliding_window_view(padded, OVERLAP * hop)[:-1:hop])


def denoise(waveform: np.ndarray, noise: np.ndarray) -> Iterator[np.ndarray]:
    """A mild version and a strong one, given frames (count, size) of the noise alone."""
    size = noise.shape[1]
    hop, taper = size // OVERLAP, _window(size)
    # The padding gives the two ends as many overlaps as the middle.
    spectra = spectrogram(np.pad(waveform, size, "reflect"), hop)
    positions = (np.arange(len(spectra))[:, None] * hop + np.arange(size)).ravel()
    frames = noise - noise.mean(axis=1, keepdims=True, dtype=np.float64)
    background = np.square(np.abs(_spectra(frames))).sum(axis=0) / max(len(noise), 1)
    power = np.abs(uniform_filter(np.abs(spectra) ** 2, _SMOOTHING)) + 1e-300
    for times, least in _STRENGTHS:
        kept = np.maximum(power - times * background, least * power) / power
        frames = scipy.fft.irfft(spectra * np.sqrt(kept)) * (taper * hop / (taper @ taper))
        yield np.bincount(positions, frames.ravel())[size + size // 2 :][: len(waveform)]


def _spectra(frames: np.ndarray) -> np.ndarray:
    return scipy.fft.rfft(frames * _window(frames.shape[1]))


def _window(size: int) -> np.ndarray:
    return np.hanning(size + 1)[:-1].astype(np.float32)
