"""The one treatment that every clip gets before any branch sees it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.fft
import soxr

from pdfproj_dist.io.channels import to_mono, without_padding
from pdfproj_dist.limits import SampleRate, Share

_QUIETEST, _LOUDEST = 1e-10, 1e10


@dataclass(frozen=True)
class Conditioner:
    """Makes a clip mono, at the working rate, extended, band-limited, and on a floor of noise."""

    sample_rate: SampleRate  # the working rate
    multiple: int  # every branch's shift divides it
    shortest: int  # the longest segment
    bandwidth: Share = 1.0  # the share of the working band that the training clips fill
    trims: bool = False  # digital silence at either end, which `length` must then be given less
    # Resamplers roll off from about 0.9 of the Nyquist frequency, so everything above goes.
    pass_edge: Share = 0.88
    stop_edge: Share = 0.92
    # The floor follows the clip's level, so a gain on the file is only a gain on the result.
    noise_floor: Share = 1e-3
    fade_seconds: Share = 0.0005

    def __post_init__(self) -> None:
        if self.pass_edge >= self.stop_edge:
            raise ValueError("pass_edge must be under stop_edge")

    @property
    def filled_rate(self) -> int:
        """The least sample rate at which a clip has all of the band that is kept."""
        return round(self.bandwidth * self.sample_rate)

    def length(self, frames: np.ndarray | int, sample_rate: np.ndarray | int) -> np.ndarray:
        """N: the number of samples that a clip has once it is conditioned."""
        resampled = -(-frames * self.sample_rate // sample_rate)
        return -(-np.maximum(resampled, self.shortest) // self.multiple) * self.multiple

    def __call__(self, samples: np.ndarray, sample_rate: int) -> np.ndarray:
        samples = without_padding(samples) if self.trims else samples
        length = int(self.length(len(samples), sample_rate))
        mono = to_mono(samples)
        peak = max(mono.max(), -mono.min(), _QUIETEST)
        waveform = (mono / peak).astype(np.float32)
        if sample_rate != self.sample_rate:
            # The zeros keep a clip of a few samples from resampling to nothing.
            spare = max(0, sample_rate // self.sample_rate + 1 - len(waveform))
            waveform = soxr.resample(np.pad(waveform, (0, spare)), sample_rate, self.sample_rate)
        while len(waveform) < length:  # as np.pad's "symmetric", which takes ten times as long
            waveform = np.concatenate([waveform, waveform[::-1][: length - len(waveform)]])
        waveform = waveform[:length]
        # Segments wrap round, so the two ends must meet without a click.
        fade = _fade(min(int(self.fade_seconds * self.sample_rate), length // 2))
        waveform[: len(fade)] *= fade
        waveform[length - len(fade) :] *= fade[::-1]
        noise = _noise(self.noise_floor, 1 << (length - 1).bit_length())[:length]
        waveform = scipy.fft.irfft(self._band_limited(scipy.fft.rfft(waveform), length), length)
        # Both from what is left, so that what a file held above the band leaves no trace.
        level = max(np.sqrt(waveform @ waveform / length), _QUIETEST / peak, 1e-6)
        polarity = 1 if waveform.max() >= -waveform.min() else -1
        return (polarity * waveform + noise * np.float32(level)) * np.float32(min(peak, _LOUDEST))

    def _band_limited(self, spectrum: np.ndarray, length: int) -> np.ndarray:
        top, stop = length * self.bandwidth / 2, self.stop_edge  # in bins, and its share
        first, last = int(self.pass_edge * top), int(stop * top) + 1
        position = (stop - np.arange(first, last) / top) / (stop - self.pass_edge)
        spectrum[first:last] *= _ramp(position).astype(np.float32)
        spectrum[last:] = 0
        return spectrum


def _ramp(position: np.ndarray) -> np.ndarray:
    return np.sin(np.pi / 2 * position.clip(0, 1)) ** 2


@lru_cache(maxsize=4)
def _fade(length: int) -> np.ndarray:
    return _ramp(np.linspace(0, 1, length))


@lru_cache(maxsize=8)
def _noise(level: float, length: int) -> np.ndarray:
    # RandomState's stream is frozen, so a stored model meets the same noise under any NumPy.
    return (np.random.RandomState(0).standard_normal(length) * level).astype(np.float32)
