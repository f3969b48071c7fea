"""A clip's resonances: the narrow peaks of its spectrum, which a branch's bands smooth away.

A struck object rings at frequencies of its own, however it is struck. The spectrum's broad shape
is taken off, so neither gain nor a microphone's colouring has much effect.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.fft
from scipy.ndimage import uniform_filter1d

from pdfproj_dist.limits import Positive, Share
from pdfproj_dist.projection.segmentation import OVERLAP, cut_segments


@dataclass(frozen=True)
class Resonances:
    exponent: Positive = 0.3  # of the power by which segments are weighted, so the ringing counts
    band: Share = 0.88  # of the bins, from the lowest; conditioning empties the rest
    broad: Share = 1 / 16  # of the bins: the width of the shape that is taken off

    def size(self, segment: int) -> int:
        return max(1, int(self.band * segment / 2))

    def of(self, waveforms: Sequence[np.ndarray], segment: int) -> np.ndarray:
        """For conditioned clips, each bin's log power above its neighbours', as (clips, bins)."""
        spectra = np.empty((len(waveforms), self.size(segment)), np.float32)
        for spectrum, waveform in zip(spectra, waveforms, strict=True):
            segments = cut_segments(waveform / waveform.std(), segment)
            power = np.square(abs(scipy.fft.rfft(segments)[:, : len(spectrum)])) + 1e-12
            spectrum[:] = np.log(power.sum(axis=1) ** (self.exponent - 1) @ power)
        return spectra - uniform_filter1d(spectra, 1 + 2 * int(self.broad * segment / 4))


def prominence(resonances: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """The log of how far clips' resonances stand out. Smooth noise of any length gets -0.7."""
    return np.log(resonances.var(axis=1) * segments / OVERLAP + 1e-3)
