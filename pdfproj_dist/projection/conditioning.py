"""The one treatment that every clip gets before any branch sees it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.fft
import soxr

from pdfproj_dist.io.channels import to_mono

# Resamplers roll off from about 0.9 of the Nyquist frequency, so everything above goes.
_PASS_EDGE, _STOP_EDGE = 0.88, 0.92
# Lossy codecs cut at 15 or 16 kHz, which is above the band limit of this rate.
_LOSSY_RATE = 32_000
# The floor follows the clip's level, so a gain on the file is only a gain on the result.
NOISE_FLOOR = 10 ** (-60 / 20)
_QUIETEST, _LOUDEST = 1e-10, 1e10
_FADE_SECONDS = 0.0005


def working_rate(sample_rates: Iterable[int], any_lossy: bool) -> int:
    """The highest rate at which no clip has an empty band that could give its label away."""
    lowest = min(sample_rates)
    return min(lowest, _LOSSY_RATE) if any_lossy else lowest


@dataclass(frozen=True)
class Conditioner:
    sample_rate: int
    multiple: int  # every branch's shift divides it
    shortest: int  # the longest segment

    def length(self, frames: int, sample_rate: int) -> int:
        """N: the number of samples that a clip has once it is conditioned."""
        resampled = -(-frames * self.sample_rate // sample_rate)
        return -(-max(resampled, self.shortest) // self.multiple) * self.multiple

    def __call__(self, samples: np.ndarray, sample_rate: int) -> np.ndarray:
        """Mono, at the working rate, extended, band-limited, and on a floor of noise."""
        length = self.length(len(samples), sample_rate)
        mono = to_mono(samples)
        peak = max(mono.max(), -mono.min(), _QUIETEST)
        waveform = (mono / peak).astype(np.float32)
        if sample_rate != self.sample_rate:
            # The zeros keep a clip of a few samples from resampling to nothing.
            spare = max(0, sample_rate // self.sample_rate + 1 - len(waveform))
            waveform = soxr.resample(np.pad(waveform, (0, spare)), sample_rate, self.sample_rate)
        waveform = np.pad(waveform[:length], (0, max(0, length - len(waveform))), "symmetric")
        # Segments wrap round, so the two ends must meet without a click.
        fade = _ramp(np.linspace(0, 1, min(int(_FADE_SECONDS * self.sample_rate), length // 2)))
        waveform[: len(fade)] *= fade
        waveform[length - len(fade) :] *= fade[::-1]
        response, noise = _band_limit_and_floor(length)
        waveform = scipy.fft.irfft(scipy.fft.rfft(waveform) * response, length)
        # Both from what is left, so that what a file held above the band leaves no trace.
        level = max(np.sqrt(waveform @ waveform / length), _QUIETEST / peak, 1e-6)
        polarity = 1 if waveform.max() >= -waveform.min() else -1
        return (polarity * waveform + noise * np.float32(level)) * np.float32(min(peak, _LOUDEST))


def _ramp(position: np.ndarray) -> np.ndarray:
    return np.sin(np.pi / 2 * position.clip(0, 1)) ** 2


@lru_cache(maxsize=4)
def _band_limit_and_floor(length: int) -> tuple[np.ndarray, np.ndarray]:
    frequency = 2 * scipy.fft.rfftfreq(length)
    response = _ramp((_STOP_EDGE - frequency) / (_STOP_EDGE - _PASS_EDGE))
    # RandomState's stream is frozen, so a stored model meets the same noise under any NumPy.
    noise = np.random.RandomState(0).standard_normal(length) * NOISE_FLOOR
    return response.astype(np.float32), noise.astype(np.float32)
