"""Training copies: a clip as it might have come, loosely cut, noisy, at a lower rate or as MP3.

A copy depends only on its clip's audio and its own number, so every job makes the same one.
"""

import io
from dataclasses import dataclass

import numpy as np
import scipy.fft
import soundfile

from pdfproj_dist.io.channels import to_mono, without_padding

KINDS = ("margins", "noise", "band", "codec")  # of copies 1, 2, 3 and 4, and so on round
_WIDEST_MARGIN = 0.4  # of the clip's length, at each end
_NOISE_DB = (12, 36)  # under the clip
_STEEPEST_NOISE = 2  # power falls as frequency to at most this
_BANDS = (1 / 3, 1 / 2, 1 / 2, 1 / 2, 3 / 4)  # the usual steps between sample rates
_FLOOR_FRAMES = 20  # the quietest of this many is the clip's own background
_MP3_RATES = np.array([8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000])


@dataclass(frozen=True)
class Copy:
    """Copy `number`, from 1 up, of the clip with this digest."""

    digest: bytes
    number: int

    @property
    def kind(self) -> str:
        return KINDS[(self.number - 1) % len(KINDS)]

    def margins(self, frames: int) -> np.ndarray:
        """The frames that are added before and after a clip of these frames, padding apart."""
        shares = np.frombuffer(bytes.fromhex(self.digest[8:32].decode()), np.uint8) / 256
        shares = np.roll(shares, -2 * (self.number // len(KINDS)))[:2]
        return (shares * _WIDEST_MARGIN * frames * (self.kind == "margins")).astype(int)

    def __call__(self, samples: np.ndarray, sample_rate: int) -> np.ndarray:
        """The copy of samples (frames, channels), as (frames, 1)."""
        mono = to_mono(without_padding(samples))
        random = np.random.RandomState([int(self.digest[:8], 16), self.number])
        match self.kind:
            case "margins":
                before, after = self.margins(len(mono))
                quietest = np.array_split(mono, min(_FLOOR_FRAMES, len(mono)))
                copy = min(map(np.std, quietest)) * _noise(before + len(mono) + after, random)
                copy[before : before + len(mono)] = mono
            case "noise":
                level = mono.std() * 10 ** (-random.uniform(*_NOISE_DB) / 20)
                copy = mono + level * _noise(len(mono), random)
            case "band":
                frequency = _frequencies(len(mono)) / random.choice(_BANDS)
                copy = _filtered(mono, ((1 - frequency) / 0.09).clip(0, 1))  # as resamplers do
            case _:
                copy = _through_mp3(mono, sample_rate, random.uniform(0.2, 0.7))
        # The least offset keeps a silent end from passing for padding.
        return (copy[:, None] + 1e-20).astype(np.float32)


def _frequencies(frames: int) -> np.ndarray:
    """Those of `_filtered`, as shares of the Nyquist frequency."""
    return 2 * scipy.fft.rfftfreq(scipy.fft.next_fast_len(frames, real=True))


def _filtered(waveform: np.ndarray, response: np.ndarray) -> np.ndarray:
    length = scipy.fft.next_fast_len(len(waveform), real=True)
    return scipy.fft.irfft(scipy.fft.rfft(waveform, length) * response, length)[: len(waveform)]


def _noise(frames: int, random: np.random.RandomState) -> np.ndarray:
    """Noise of unit power: white half the time, and otherwise of some deeper colour."""
    slope = max(0, random.uniform(-_STEEPEST_NOISE, _STEEPEST_NOISE))
    noise = _filtered(random.standard_normal(frames), (_frequencies(frames) + 0.02) ** (-slope / 2))
    return noise / np.sqrt(np.mean(noise**2))


def _through_mp3(waveform: np.ndarray, sample_rate: int, compression: float) -> np.ndarray:
    rate = int(_MP3_RATES[abs(_MP3_RATES - sample_rate).argmin()])  # the samples stay as they are
    scale, file = max(abs(waveform).max(), 1.0), io.BytesIO()
    options = {"compression_level": compression, "bitrate_mode": "VARIABLE"}
    soundfile.write(file, waveform / scale, rate, format="MP3", **options)
    file.seek(0)
    decoded = soundfile.read(file)[0][: len(waveform)]
    return scale * np.pad(decoded, (0, len(waveform) - len(decoded)))
