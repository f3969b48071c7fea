"""The front end: band powers, their running floor, and the features made of them.

Each stage takes a stream in blocks of any size and looks a bounded way back and ahead, so its
output does not depend on the blocks. `last` marks the block that ends the stream.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.fft
import soxr
from scipy.ndimage import maximum_filter1d

from pdfproj_dist.detection.band_powers import Analysis, band_powers
from pdfproj_dist.detection.cues import loudest_band_cues
from pdfproj_dist.limits import Count, Frames, Positive, SampleRate, Share
from pdfproj_dist.projection.cepstral import mel_centres
from pdfproj_dist.projection.segmentation import OVERLAP

_HOPS = (12, 16, 24, 32, 40, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 640, 768, 1024)
SILENCE = 1e-20  # a power


class Grid(NamedTuple):
    """Where frames lie in a stream, and the `step` frames after which all else repeats."""

    rate: int
    hop: int
    step: int

    def before(self, seconds: float, rate: int) -> tuple[int, int]:
        """The last frame by this time that begins both a step and a sample at `rate`; and that."""
        period = math.lcm(self.hop * self.step, self.rate // math.gcd(self.rate, rate))
        first = max(0, int(seconds * self.rate)) // period * period
        return first // self.hop, first * rate // self.rate


class Bands:
    """Turns samples (count, channels) into band powers (frames, bands), summed over channels.

    Frame t is centred on samples (t + 1) · hop to (t + 2) · hop, at the rate `new_rate`.
    """

    def __init__(self, rate: int, new_rate: int, hop: int, basis: np.ndarray) -> None:
        self._rates, self._hop, self._bands = (rate, new_rate), hop, basis.shape[1]
        self._analysis = Analysis.of(OVERLAP * hop, basis)
        self._held: np.ndarray | None = None

    def push(self, samples: np.ndarray, last: bool) -> np.ndarray:
        if self._held is None:
            if not len(samples):
                return np.empty((0, self._bands), np.float32)
            # A resampler would turn an offset into a click at the start.
            self._held, self._offset = samples[:0], samples[0].copy()
            self._resampler = soxr.ResampleStream(*self._rates, samples.shape[1])
        samples, offset = samples.reshape(-1, len(self._offset)), self._offset
        if self._rates[0] != self._rates[1]:
            samples, offset = self._resampler.resample_chunk(samples - offset, last), 0 * offset
        held = np.empty((len(self._held) + len(samples), len(offset)), np.float32)
        held[: len(self._held)] = self._held
        np.subtract(samples, offset, out=held[len(self._held) :])
        count = max(0, len(held) // self._hop - OVERLAP + 1)
        self._held = held[count * self._hop :].copy()
        return band_powers(held, count, self._analysis)


class Windowed:
    """Applies to a stream a function whose row t reads rows t - `before` to t + `after`."""

    def __init__(self, before: int, after: int) -> None:
        self._before, self._after = before, after
        self._held: np.ndarray | None = None
        self._done = 0  # rows of `_held`

    def push(self, function: Callable, rows: np.ndarray, last: bool) -> np.ndarray | None:
        """The rows that are complete, if any."""
        held = self._held = rows if self._held is None else np.concatenate([self._held, rows])
        stop = len(held) - (0 if last else self._after)
        if stop <= self._done:
            return None
        result = function(held)[self._done : stop]
        self._done = min(stop, self._before)
        self._held = held[stop - self._done :]
        return result


@dataclass(frozen=True)
class FrontEnd:
    """How a learned finder hears a recording. Lengths are in frames unless named otherwise."""

    sample_rate: SampleRate
    hop: Frames  # samples
    bands: Count
    floor_step: Frames  # between updates of the floor
    floor_steps: Count = 24  # that the floor looks back over
    first_steps: Count = 2  # that share one floor at a recording's start, which has no past
    floor_quantile: Share = 0.15
    floor_pooling: Count = 4  # frames averaged before the quantile is taken
    range_db: Positive = 70.0  # the floor is never further under the loudest band
    top: Share = 0.88  # of the Nyquist frequency; resamplers differ above it
    cepstra: Count = 14
    deltas: Count = 12
    delta_reach: Count = 2
    registers: Count = 8  # groups of bands
    # For each smoothing: its width, and the distances at which the peak and its band are compared.
    smoothings: tuple[tuple[int, tuple[int, ...], tuple[int, ...]], ...] = (
        (3, (2, 4), (3, 6)),
        (9, (8, 16), (10, 16)),
    )
    peak_reaches: tuple[int, ...] = (12, 76, 376)  # back to the peaks that a frame is held against
    peak_lead: Count = 16  # and ahead, at most

    @classmethod
    def for_events(cls, sample_rate: int, seconds: float) -> FrontEnd:
        """For events of this typical length: segments of 9 ms for 60 ms, and 27 ms for 600 ms."""
        wanted = sample_rate * math.sqrt(min(seconds, 1.0) * 0.00125) / OVERLAP
        hop = min(_HOPS, key=lambda each: abs(math.log(each / wanted)))
        pools = round(min(max(0.25, seconds / 2), 1) * sample_rate / hop / cls.floor_pooling)
        bands = min(32, hop * OVERLAP // 4 // cls.registers * cls.registers)
        return cls(sample_rate, hop, bands, pools * cls.floor_pooling)

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.hop

    def frame_at(self, seconds: np.ndarray) -> np.ndarray:
        """The frames that start nearest to these times."""
        return np.rint(seconds * self.frame_rate).astype(np.int64) - 1

    @property
    def reach(self) -> tuple[int, int]:
        """How far back and ahead `features` reads."""
        blur = max(width for width, _, _ in self.smoothings) // 2
        distances = [each for _, peak, band in self.smoothings for each in peak + band]
        return max(self.peak_reaches) + blur, max(self.peak_lead, *distances) + blur

    @cached_property
    def basis(self) -> np.ndarray:
        """Mel triangles (bins, bands) of unit area, clear of the two bins that an offset fills."""
        bins = np.arange(self.hop * OVERLAP // 2 + 1)
        highest = int(self.top * bins[-1])
        centres = 2 + mel_centres(2 * (highest - 2), self.bands, round(self.top * self.sample_rate))
        position = np.interp(bins, centres, np.arange(self.bands), left=-1, right=-1)
        basis = np.maximum(0, 1 - np.abs(position[:, None] - np.arange(self.bands)))
        return basis / basis.sum(axis=0)

    @cached_property
    def _dct(self) -> np.ndarray:
        return scipy.fft.dct(np.eye(self.bands, dtype=np.float32), norm="ortho")[:, : self.cepstra]

    @property
    def dimension(self) -> int:
        """The number of features that the Gaussians read."""
        return min(self.cepstra, self.bands) + min(self.deltas, self.bands)

    def features(self, levels: np.ndarray) -> np.ndarray:
        """Cepstra and their deltas, which tell labels apart, and then the network's cues.

        The cues describe the loudest band against its surroundings. They say little of the label,
        so a few calls of each label are enough to learn them from.
        """
        cepstra, reach = levels @ self._dct, self.delta_reach
        moving = cepstra[np.arange(-reach, len(levels) + reach).clip(0, len(levels) - 1)]
        deltas = moving[2 * reach :] - moving[: len(levels)]
        columns = [cepstra, deltas[:, : self.deltas]]
        for width, *distances in self.smoothings:
            to_peak, to_band = (np.array(each, np.int64) for each in distances)
            columns.append(loudest_band_cues(levels, width, self.registers, to_peak, to_band))
            peak = columns[-1][:, self.registers].copy()
            for back in self.peak_reaches:
                size = back + 1 + min(back, self.peak_lead)
                nearby = maximum_filter1d(peak, size, mode="nearest", origin=back - size // 2)
                columns.append(nearby - peak)
        return np.column_stack(columns)


class Levels:
    """Turns samples into each band's log(1 + power / floor), which no steady filter changes.

    A band's floor is a low quantile of its recent past.
    """

    def __init__(self, front: FrontEnd, rate: int) -> None:
        self._front = front
        self._bands = Bands(rate, front.sample_rate, front.hop, front.basis)
        self._held = np.empty((0, front.bands), np.float32)
        self._first = self._done = 0  # frames: the first one held, and the first with no level yet

    def push(self, samples: np.ndarray, last: bool) -> np.ndarray:
        front, step = self._front, self._front.floor_step
        held = self._held = np.concatenate([self._held, self._bands.push(samples, last)])
        total, size = self._first + len(held), front.floor_pooling
        is_early = len(held) < size or (total < front.first_steps * step and not last)
        if is_early or total == self._done:
            return held[:0]
        pools = held[: len(held) // size * size]
        pooled = np.divide(sum(pools[each::size] for each in range(size)), size).T.copy()
        steps = np.arange(self._done, total) // step
        quiet, loud = [], []
        for index in range(steps[0], steps[-1] + 1):
            edge = max(index, front.first_steps) * step - self._first
            past = np.sort(
                pooled[:, max(0, edge - front.floor_steps * step) // size : edge // size]
            )
            quiet.append(past[:, int(front.floor_quantile * past.shape[1])].copy())
            loud.append(past[:, -1].max())
        power, steps = held[self._done - self._first :], steps - steps[0]
        loudest = np.maximum(row_maxima(power), np.array(loud)[steps])
        floor = np.array(quiet)[steps]
        floor += np.float32(10 ** (-front.range_db / 10)) * loudest[:, None] + SILENCE
        first = max(0, total // step - front.floor_steps) * step
        self._held, self._first, self._done = held[first - self._first :], first, total
        return np.log1p(np.divide(power, floor, out=floor), out=floor)


def row_maxima(values: np.ndarray) -> np.ndarray:
    """`values.max(axis=1)`, which is several times slower for short rows."""
    return values[np.arange(len(values)), values.argmax(axis=1)]
