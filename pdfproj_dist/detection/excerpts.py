"""Making a proposal like the clips that a model was trained on: their cut, quiet and level."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter

from pdfproj_dist.limits import Count, Positive, Share
from pdfproj_dist.projection.segmentation import OVERLAP, window


@dataclass(frozen=True)
class ExcerptSettings:
    margin: Positive = 0.04  # heard on each side, in typical lengths
    # A soft beginning lies under the background for this long, in sounds as long as a word. It
    # shrinks with the square of a shorter sound's length.
    hidden_seconds: Positive = 0.08
    word_seconds: Positive = 0.4
    noise_seconds: Positive = 1.0  # on each side of a start, in which the background is sought
    quiet_share: Share = 0.2  # of those segments
    hop_seconds: Share = 0.01
    smoothing: Count = 5  # segments and bins
    # For each version: how many times the noise is subtracted, and the least share that stays.
    strengths: tuple[tuple[float, float], ...] = ((1.0, 0.15), (1.3, 0.03))


def denoise(
    settings: ExcerptSettings, waveform: np.ndarray, surroundings: np.ndarray, rate: int
) -> Iterator[np.ndarray]:
    """Versions of a waveform, less the spectrum of its surroundings' quietest segments."""
    hop = scipy.fft.next_fast_len(max(round(settings.hop_seconds * rate), 16), real=True)
    size, taper = OVERLAP * hop, window(OVERLAP * hop).astype(np.float32)
    nearby = surroundings[: len(surroundings) // size * size].reshape(-1, size)
    # Differences keep rumble from choosing the segments.
    order = np.square(np.diff(nearby)).sum(axis=1).argsort(kind="stable")
    quiet = nearby[order[: int(settings.quiet_share * len(order))]]
    quiet = (quiet - quiet.mean(axis=1, keepdims=True)) * taper
    noise = np.square(np.abs(scipy.fft.rfft(quiet))).sum(axis=0) / max(len(quiet), 1)

    padded = np.pad(waveform.astype(np.float32), (size, size + -len(waveform) % hop), "symmetric")
    spectra = scipy.fft.rfft(sliding_window_view(padded, size)[::hop] * taper)
    power = np.abs(uniform_filter(np.abs(spectra) ** 2, settings.smoothing)) + 1e-30
    for times, least in settings.strengths:
        gains = np.sqrt(np.maximum(1 - times * np.minimum(noise, power) / power, least))
        parts = (scipy.fft.irfft(spectra * gains, size) * taper).reshape(-1, OVERLAP, hop)
        added = sum(
            parts[OVERLAP - part :, part].ravel()[: len(waveform)] for part in range(OVERLAP)
        )
        yield np.asarray(added)
