"""From spectra back to a waveform."""

import numpy as np
import scipy.fft

from pdfproj_dist.projection.segmentation import OVERLAP, cut_segments, window


def shaped_noise(power: np.ndarray, white: np.ndarray) -> np.ndarray:
    """Unit white noise, filtered so that its segments have the mean spectra `power` (T, bins)."""
    size = 2 * (power.shape[1] - 1)
    # Each of the overlapping segments holds its share of the noise's power.
    spectra = scipy.fft.rfft(cut_segments(white, size)) * np.sqrt(OVERLAP * power)
    parts = (scipy.fft.irfft(spectra) * window(size)).reshape(len(power), OVERLAP, -1)
    return np.sum([np.roll(parts[:, i], i, axis=0) for i in range(OVERLAP)], axis=0).ravel()
