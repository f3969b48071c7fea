"""Filling in what a low sample rate or a lossy codec took from a clip's spectrum.

An empty band is far from anything in training, so it would decide the label. It gets noise
instead, at the power that clips of all labels together have there, given the rest of the segment.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.special

from pdfproj_dist.errors import InputError
from pdfproj_dist.hmm.background import train_background
from pdfproj_dist.hmm.model import Sequences
from pdfproj_dist.model.design import Design
from pdfproj_dist.projection.branch import Branch
from pdfproj_dist.projection.segmentation import OVERLAP, bin_weights, cut_segments, shaped_noise

_BANDS = 32
_SEGMENT_SECONDS = 0.012
# As shares of the Nyquist frequency: a resampler is flat up to the first, and half at the second.
_FLAT, _HALF = 0.9, 0.95
_EMPTY = np.log(4e-6 / OVERLAP)  # 6 dB above the conditioner's floor
_CLIFF = 2.0  # nats, within two bands
_FEWEST_CLIFFS = 0.25  # as a share of the segments
_CODEC_HERTZ = 10_000
_GAIN_VARIANCE = 4.0  # lets a segment's shape choose its state, more than its level
_TRUSTED_SHARE = 0.3  # of the model's sample rate
_ALWAYS_ACCEPTED_RATE = 8_000


def is_trusted(design: Design, sample_rate: int) -> bool:
    return sample_rate >= _TRUSTED_SHARE * design.conditioner.filled_rate


def check_rate(design: Design, sample_rate: int, name: str) -> None:
    if sample_rate < _ALWAYS_ACCEPTED_RATE and not is_trusted(design, sample_rate):
        raise InputError(
            f"{name}: audio at {sample_rate:,} Hz holds too little of the spectrum for a model of "
            f"{design.sample_rate:,} Hz. Use the original recording, or train at this rate."
        )


class Bands(NamedTuple):
    """A conditioned clip's mel spectrogram, relative to its level."""

    log_power: np.ndarray  # (segments, bands), for each bin
    basis: np.ndarray  # (bins, bands)

    @classmethod
    def of(cls, design: Design, waveform: np.ndarray) -> "Bands":
        wanted = _SEGMENT_SECONDS * design.sample_rate
        size = min((b.segment for b in design.branches), key=lambda s: abs(np.log(s / wanted)))
        basis = Branch("mfcc", size, min(_BANDS, size // 4)).extractor(design.sample_rate).basis
        spectra = scipy.fft.rfft(cut_segments(waveform / waveform.std(dtype=np.float64), size))
        weights = bin_weights(size)[:, None] * basis
        power = np.abs(spectra) ** 2 @ (weights / weights.sum(axis=0) / size)
        return cls(np.log(power + 1e-30), basis)

    def below(self, share: float) -> int:
        """How many bands lie wholly under this share of the Nyquist frequency."""
        return max(1, int(self.basis[int(share * (len(self.basis) - 1)) :].any(axis=0).argmax()))

    def spectra(self, log_power: np.ndarray) -> np.ndarray:
        return np.exp(log_power @ self.basis.T)


class BandPrior(NamedTuple):
    """A Gaussian mixture of the log band powers of all labels' segments."""

    means: np.ndarray  # (states, bands)
    covariances: np.ndarray  # (states, bands, bands)

    @classmethod
    def fit(cls, log_powers: Sequence[np.ndarray]) -> "BandPrior":
        counts, bands = np.array([len(each) for each in log_powers]), log_powers[0].shape[1]
        sequences = Sequences(np.vstack(log_powers, dtype=np.float32), counts, bands)
        whiteners = train_background(sequences, np.arange(len(counts))).dense_whiteners(bands)
        roots = np.linalg.inv(whiteners[..., 1:].astype(np.float64))
        return cls(-(roots @ whiteners[..., :1])[..., 0], roots @ roots.mT)

    def extend(self, design: Design, waveform: np.ndarray, sample_rate: int) -> np.ndarray:
        """A conditioned clip, with the band above the rate that it came at."""
        if (share := sample_rate / design.sample_rate) >= design.conditioner.bandwidth:
            return waveform
        bands = Bands.of(design, waveform)
        intact = np.full(len(bands.log_power), bands.below(_FLAT * share))
        above = np.linspace(0, 1, len(bands.basis)) > _HALF * share
        return _add_noise(design, waveform, bands.spectra(self._complete(bands, intact)) * above)

    def mend(self, design: Design, waveform: np.ndarray) -> np.ndarray | None:
        """A conditioned clip with a codec's holes filled, or None if it shows no sign of one."""
        bands = Bands.of(design, waveform)
        power = bands.log_power[:, : bands.below(_FLAT)]
        holes = (power < _EMPTY) & (power[:, :1] >= _EMPTY)  # digital silence is not a hole
        # A natural spectrum sinks into the floor gradually, and a codec's falls off a cliff.
        cliffs = holes[:, 2:] & (np.maximum(power[:, :-2], power[:, 1:-1]) > _EMPTY + _CLIFF)
        if cliffs.any(axis=1).mean() < _FEWEST_CLIFFS:
            return None
        # What a codec leaves of the highest bands misleads more than it tells, so that goes too.
        edge = min(2 * _CODEC_HERTZ / design.sample_rate, _FLAT)
        spectrum = scipy.fft.rfft(waveform)
        spectrum[int(edge * len(spectrum)) : int(_FLAT * len(spectrum))] = 0
        found = bands.spectra(bands.log_power) * (np.linspace(0, 1, len(bands.basis)) <= edge)
        # The band under a segment's first hole overlaps it.
        intact = np.where(holes.any(axis=1), holes.argmax(axis=1) - 1, power.shape[1])
        wanted = bands.spectra(self._complete(bands, intact.clip(1, bands.below(edge))))
        return _add_noise(design, scipy.fft.irfft(spectrum), (wanted - found).clip(0))

    def _complete(self, bands: Bands, intact: np.ndarray) -> np.ndarray:
        """Log powers, in which each segment keeps only its `intact` lowest bands."""
        expected = bands.log_power.copy()
        for count in np.unique(intact):
            expected[intact == count, count:] = self._expect(expected[intact == count, :count])
        return expected

    def _expect(self, lower: np.ndarray) -> np.ndarray:
        """The mean of each segment's upper bands, given its lower ones."""
        count, covariances = lower.shape[1], self.covariances + _GAIN_VARIANCE
        known = covariances[:, :count, :count]
        offsets = lower - self.means[:, None, :count]
        scaled = offsets @ np.linalg.inv(known)
        deviance = (scaled * offsets).sum(axis=2) + np.linalg.slogdet(known)[1][:, None]
        upper = self.means[:, None, count:] + scaled @ covariances[:, :count, count:]
        return np.einsum("st,stb->tb", scipy.special.softmax(-deviance / 2, axis=0), upper)


def _add_noise(design: Design, waveform: np.ndarray, power: np.ndarray) -> np.ndarray:
    noise = shaped_noise(power, np.random.RandomState(1).standard_normal(len(waveform)))
    return waveform + design.conditioner(noise * waveform.std(dtype=np.float64), design.sample_rate)
