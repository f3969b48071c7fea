"""A clip as something small enough to embed in a page: a sound, and its spectrogram."""

import io
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from matplotlib.image import imsave

from pdfproj_dist.io.channels import to_mono
from pdfproj_dist.io.decoding import decode

LONGEST_SECONDS = 3
_RATES = 8000, 32000  # browsers play these, and the rates between
_WINDOW, _COLUMNS, _RANGE_DB = 256, 240, 70


class Excerpt(NamedTuple):
    wav: bytes
    png: bytes
    seconds: float  # of the whole clip
    top_frequency: float


def excerpt_of(path: str, start: float | None, end: float | None) -> Excerpt:
    """The clip around its loudest moment, at full volume."""
    samples, rate = decode(path, start, end)
    mono, length = to_mono(samples), LONGEST_SECONDS * rate
    first = max(0, min(int(abs(mono).argmax()) - length // 3, len(mono) - length))
    sound, playing_rate = mono[first : first + length], int(np.clip(rate, *_RATES))
    if playing_rate != rate:
        sound = soxr.resample(sound, rate, playing_rate)
    sound = np.pad(sound, (0, max(0, _WINDOW - len(sound))))
    sound *= 0.9 / (abs(sound).max() or 1)
    wav = io.BytesIO()
    soundfile.write(wav, sound, playing_rate, "PCM_16", format="WAV")
    return Excerpt(wav.getvalue(), _spectrogram(sound), len(samples) / rate, playing_rate / 2)


def _spectrogram(sound: np.ndarray) -> bytes:
    frames = np.lib.stride_tricks.sliding_window_view(sound, _WINDOW)[:: _WINDOW // 4]
    power = abs(np.fft.rfft(frames * np.hanning(_WINDOW))) ** 2
    firsts = np.arange(0, len(power), -(-len(power) // _COLUMNS))
    level = 10 * np.log10(np.maximum.reduceat(power, firsts).T + 1e-12)  # keeps every click
    png, top = io.BytesIO(), max(level.max(), 0)
    options = {"compress_level": 1}
    imsave(png, level, top - _RANGE_DB, top, "magma", "png", "lower", pil_kwargs=options)
    return png.getvalue()
