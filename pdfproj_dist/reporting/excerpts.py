"""Clips and events as something small enough to embed in a page: a sound, and its spectrogram."""

import io
import time
from contextlib import closing
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from PIL import Image

from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.io.channels import to_mono
from pdfproj_dist.io.decoding import decode, read_header, stream

LONGEST_SECONDS = 3
_RATES = 8000, 32000  # browsers play these, and the rates between
_CONTEXT_SECONDS = 0.25, 0.75  # on each side of an event: its own length, within these bounds
_WINDOW, _COLUMNS, _RANGE_DB, _SHADES = 256, 300, 60, 16
_SAMPLE_STEP = 16  # 12 of 16 bits, and FLAC stores no more
_PATIENCE_SECONDS = 60  # for one page, whose audio may lie on a slow server


class Excerpt(NamedTuple):
    flac: bytes
    png: bytes
    seconds: float
    is_whole: bool  # or else it is the loudest part
    top_frequency: float
    slowing: int  # how many times slower it plays, so that ultrasound can be heard
    event: tuple[float, float] | None  # where an event starts and ends, as shares of the excerpt


class Allowance:
    """Makes one page's excerpts, until they take `size` bytes or too much time."""

    def __init__(self, size: int) -> None:
        self._left, self._deadline = size, time.monotonic() + _PATIENCE_SECONDS

    @property
    def is_spent(self) -> bool:
        return self._left <= 0 or time.monotonic() > self._deadline

    def excerpt(
        self, path: str, start: float | None, end: float | None, is_event: bool = False
    ) -> Excerpt | None:
        """As `excerpt_of`, or None if the audio cannot be read: a page stands without it."""
        try:
            excerpt = excerpt_of(path, start, end, is_event)
        except InputError, RunError:
            return None
        self._left -= (len(excerpt.flac) + len(excerpt.png)) * 4 // 3  # in base 64
        return excerpt


def excerpt_of(
    path: str, start: float | None, end: float | None, is_event: bool = False
) -> Excerpt:
    """A clip around its loudest moment, or an event with its surroundings, at full volume."""
    event = np.array([start, end], float)
    if is_event:
        context = np.clip(event[1] - event[0], *_CONTEXT_SECONDS)
        begins, rate = max(0, event[0] - context), read_header(path).sample_rate
        event -= begins
        # Unlike `decode`, this reads a recording that is cut short.
        with closing(stream(path, event[1] + context, round(begins * rate))) as blocks:
            samples = next(blocks, np.zeros((1, 1), np.float32))
    else:
        samples, rate = decode(path, start, end)
    mono = to_mono(samples)
    own = slice(*np.rint(event * rate).astype(int)) if is_event else slice(0, len(mono))
    loudest = own.start + int(np.append(abs(mono[own]), 0).argmax())
    slowing = _slowing(mono[max(0, loudest - 8 * _WINDOW) : loudest + 8 * _WINDOW], rate)
    length = LONGEST_SECONDS * rate // slowing
    first = max(0, min(loudest - length // 3, len(mono) - length))
    sound = mono[first : first + length]
    seconds, playing_rate = len(sound) / rate, int(np.clip(rate / slowing, *_RATES))
    if playing_rate != rate / slowing:
        sound = soxr.resample(sound, rate / slowing, playing_rate)
    sound = np.pad(sound, (0, max(0, _WINDOW - len(sound))))
    sound *= 0.9 / (abs(sound).max() or 1)
    flac, steps = io.BytesIO(), np.rint(sound * 2**15 / _SAMPLE_STEP).astype(np.int16)
    soundfile.write(flac, steps * _SAMPLE_STEP, playing_rate, format="FLAC")
    left, right = ((event - first / rate) / seconds).clip(0, 1).tolist()
    return Excerpt(
        flac.getvalue(),
        _spectrogram(sound),
        seconds,
        len(mono) <= length,
        playing_rate * slowing / 2,
        slowing,
        (left, right) if is_event else None,
    )


def _slowing(sound: np.ndarray, rate: int) -> int:
    """1, unless most of the sound's power lies above what a page plays."""
    power = abs(np.fft.rfft(sound)) ** 2
    is_high = np.fft.rfftfreq(len(sound), 1 / rate) > _RATES[1] / 2
    return -(-rate // _RATES[1]) if power[is_high].sum() > power.sum() / 2 else 1


def _spectrogram(sound: np.ndarray) -> bytes:
    """Dark on white, which also prints."""
    padded, hop = np.pad(sound, _WINDOW // 2), np.clip(len(sound) // _COLUMNS, 1, _WINDOW // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW)[::hop]
    power = abs(np.fft.rfft(frames * np.hanning(_WINDOW))) ** 2
    firsts = np.arange(0, len(power), max(1, len(power) // _COLUMNS))
    level = 10 * np.log10(np.maximum.reduceat(power, firsts).T + 1e-12)  # keeps every click
    quietness = ((max(level.max(), 0) - level[::-1]) / _RANGE_DB).clip(0, 1)
    image = Image.fromarray(np.rint(quietness * (_SHADES - 1)).astype(np.uint8, order="C"))
    image.putpalette(np.linspace([10, 20, 50], [255] * 3, _SHADES).astype(np.uint8).tobytes())
    image.save(png := io.BytesIO(), "png", compress_level=1)
    return png.getvalue()
