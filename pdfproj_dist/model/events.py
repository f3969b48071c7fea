"""Finding the sounds that stand out from a recording's background, in bounded memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import find_objects, grey_opening, label, uniform_filter1d

from pdfproj_dist.io.channels import to_mono
from pdfproj_dist.model.denoising import OVERLAP, spectrogram

_HOP_SECONDS = 0.008
_SHORTEST_HOP = 48  # samples; with fewer bins, noise alone would stand out
_BANDS = 12
# Decibels above the background: an event reaches the first, and lasts while over the second.
_PEAK_DB, _EDGE_DB = 8.0, 3.0
_PAUSE_SECONDS = 0.13  # a shorter one lies within an event
_MARGIN_SECONDS = 0.02  # around the audible part, for the classifier
_HIDDEN_SECONDS = 0.06  # a soft beginning is under the background for about this long
_STEADY_SECONDS = 1.5  # a sound this long is background, unless the events are long too
_STEP_SECONDS = 20
_NOISE_FRAMES = 100
_RIM_FRAMES = 6  # a resampler turns an offset or a hum into a click at each end of a recording


@dataclass(frozen=True)
class Cut:
    """How the training clips were cut, in seconds."""

    lead: float  # before the attack
    shortest: float  # of the labels' typical lengths
    longest: float


class Excerpt(NamedTuple):
    start: float
    end: float
    samples: np.ndarray  # mono
    noise: np.ndarray  # (frames, size): the nearest background, of which there may be none


def attack(waveform: np.ndarray, sample_rate: int) -> int:
    """The first sample at which the sound comes within 10 dB of its peak."""
    power = uniform_filter1d(
        np.square(waveform, dtype=np.float64), 1 + sample_rate // 200, mode="constant"
    )
    return int(np.argmax(power >= power.max() / 10))


def find_events(blocks: Iterable[np.ndarray], sample_rate: int, cut: Cut) -> Iterator[Excerpt]:
    """The events in consecutive blocks (frames, channels), whose sizes do not matter."""
    hop = scipy.fft.next_fast_len(max(round(_HOP_SECONDS * sample_rate), _SHORTEST_HOP), real=True)
    steady = max(_STEADY_SECONDS, 3 * cut.longest)
    context, step = (
        hop * round(seconds * sample_rate / hop) for seconds in (2 * steady, _STEP_SECONDS + steady)
    )
    taken = 0  # the end of the last event
    for offset, samples, stop in _windows(blocks, step, context):
        scene = _Scene(samples, sample_rate, hop, steady)
        begin = max(taken - offset, stop - step, 0)
        for first, last in scene.spans(cut, begin, stop):
            start = max((offset + first) / sample_rate - _HIDDEN_SECONDS, taken / sample_rate)
            clip, noise = scene.excerpt(cut, first, last, max(taken - offset, 0))
            taken = offset + last
            yield Excerpt(start, taken / sample_rate, clip, noise)


def _windows(
    blocks: Iterable[np.ndarray], step: int, context: int
) -> Iterator[tuple[int, np.ndarray, int]]:
    """Each step with context on both sides: its offset, its samples, and where the step ends."""
    held: list[np.ndarray] = []
    offset, stop, count = 0, step, 0
    for block in blocks:
        held.append(block)
        count += len(block)
        while count >= stop + context:
            samples = np.concatenate(held) if len(held) > 1 else held[0]
            yield offset, samples[: stop + context], stop
            spent = max(0, stop - context)
            held, count = [samples[spent:]], count - spent
            offset, stop = offset + spent, stop - spent + step
    for end in range(stop, count + step, step):
        yield offset, np.concatenate(held), end


class _Scene:
    """A stretch of a recording, and how far each of its frames stands above the background."""

    def __init__(self, samples: np.ndarray, sample_rate: int, hop: int, steady: float) -> None:
        self.samples, self.sample_rate, self.hop = samples, sample_rate, hop
        # Differences remove an offset, and keep rumble from ruling the lowest band.
        slopes = (np.diff(each, prepend=each[:1]) for each in samples.T)
        bands = np.sum([_band_powers(each, hop) for each in slopes], axis=0)
        width = round(steady * sample_rate / hop)
        # Bands that hold only leakage would move as one, and so seem to stand out.
        bands += 1e-3 * _floor(bands.mean(axis=1, keepdims=True), width) + 1e-24
        ratio = (bands / _floor(bands, width)).mean(axis=1, keepdims=True)
        self.excess = 10 * np.log10(_smooth(ratio, 3) / _floor(ratio, width))[:, 0]
        self.quiet = np.flatnonzero(_smooth(self.excess[:, None] > _EDGE_DB, 9) == 0)

    def spans(self, cut: Cut, begin: int, stop: int) -> Iterator[tuple[int, int]]:
        """The first and last audible sample of each event that starts from `begin` to `stop`."""
        pause, shortest, longest = (
            max(1, self._samples(seconds) // self.hop)
            for seconds in (_PAUSE_SECONDS, cut.shortest - cut.lead, 2.5 * cut.longest)
        )
        audible = self.excess > _EDGE_DB
        audible[: -(-begin // self.hop)] = False
        runs = [[run.start, run.stop] for (run,) in find_objects(label(audible)[0])]
        while runs and runs[0][0] * self.hop < stop:
            first, last = runs.pop(0)
            # A later burst, such as a key's release, belongs to the clip that would hold it.
            while runs and (
                runs[0][0] < last + pause
                or (runs[0][0] < first + shortest and self._is_loud(first, last))
            ):
                last = runs.pop(0)[1]
            if last - first > longest:  # events with no pause between them part at a valley
                earliest = first + min(shortest, longest - 1) // 2 + 1
                valley = earliest + int(self.excess[earliest : first + longest + 1].argmin())
                runs.insert(0, [valley, last])
                last = valley
            if self._is_loud(first, last):
                yield first * self.hop, min(last * self.hop, len(self.samples))

    def excerpt(self, cut: Cut, first: int, last: int, free: int) -> tuple[np.ndarray, np.ndarray]:
        """An event cut like a training clip, but not before `free`; and frames of background."""
        margin, rate = self._samples(_MARGIN_SECONDS), self.sample_rate
        heard = self.samples[first:last]
        channel = self.samples[:, heard.var(axis=0).argmax()]
        led = first + attack(to_mono(heard), rate) - self._samples(cut.lead)
        start = max(min(first - margin, led), free)
        stop = min(max(last + margin, start + self._samples(cut.shortest)), len(channel))
        size = OVERLAP * self.hop
        quiet = self.quiet * self.hop - size // 2
        quiet = quiet[(quiet >= 0) & (quiet + size <= len(channel))]
        nearest = quiet[np.argsort(np.abs(quiet - (first + last) / 2))[:_NOISE_FRAMES]]
        return to_mono(channel[start:stop]), channel[nearest[:, None] + np.arange(size)]

    def _is_loud(self, first: int, last: int) -> bool:
        inner = self.excess[max(first, _RIM_FRAMES) : min(last, len(self.excess) - _RIM_FRAMES)]
        return bool((inner > _PEAK_DB).any())

    def _samples(self, seconds: float) -> int:
        return round(seconds * self.sample_rate)


def _band_powers(waveform: np.ndarray, hop: int) -> np.ndarray:
    """(frames, bands), with narrower bands at low frequencies."""
    power = np.square(np.abs(spectrogram(waveform, hop)), dtype=np.float64)
    edges = np.geomspace(1, 8, _BANDS + 1)[:-1] - 1
    return np.add.reduceat(power, (edges / 7 * power.shape[1]).astype(int), axis=1)


def _smooth(values: np.ndarray, frames: int) -> np.ndarray:
    # A running sum would carry a loud frame's rounding error into digital silence.
    padded = np.pad(values, ((frames // 2, frames // 2), (0, 0)), "symmetric")
    return sliding_window_view(padded, frames, axis=0).mean(axis=2)


def _floor(power: np.ndarray, width: int) -> np.ndarray:
    """What is left without the peaks narrower than `width` frames. Ramps and steps remain."""
    return grey_opening(_smooth(power, 11), size=(width | 1, 1))
