"""The finder of a model that knows only cut clips: its HMMs, against the recording's own floor.

The HMMs read each frame's spectral shape, so the recording's gain does not matter. The background
is noise with the floor's spectrum.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.fft
import scipy.linalg
from scipy.ndimage import uniform_filter1d

from pdfproj_dist.detection.frames import SILENCE, Bands, FrontEnd, Grid, Windowed, row_maxima
from pdfproj_dist.detection.loop import BACKGROUND, Decoder, Loop
from pdfproj_dist.hmm.model import Hmm
from pdfproj_dist.hmm.viterbi import Arcs, frame_scores, pack_gaussians
from pdfproj_dist.limits import Count, Positive, Share
from pdfproj_dist.projection.branch import Branch
from pdfproj_dist.projection.segmentation import OVERLAP

_BIN_CORRELATIONS = (1, 4 / 9, 1 / 36)  # of the powers of white noise under a Hann window
_DECIBELS = 10 / np.log(10)
_GATE = 1  # the state between the background and the labels' HMMs


@dataclass(frozen=True)
class ClipFinderSettings:
    top: Share = 0.88  # of the Nyquist frequency; resamplers differ above it
    cepstra: Count = 16
    fewest_bands: Count = 8  # that say enough of a sound's shape
    blur: Positive = 0.15  # a variance added to every state's, for another room or microphone
    background_spread: Positive = 3.0  # times the variance of steady noise
    range_db: Positive = 60.0  # a band is never further under its frame's mean
    smoothing: Count = 25  # frames, before the floor is found
    steady_seconds: Positive = 1.5  # a sound this long is background,
    steady_lengths: Positive = 3.0  # unless the longest label's typical clip is over a third of it
    shape_weight: float = 0.07
    most_nats: Positive = 30.0  # that one frame's shape can count for
    level_weight: Positive = 0.3
    lone_level_weight: Positive = 1.0  # where the shape does not count
    audible_db: Positive = 3.0  # above the floor; its weight is full at twice this
    entry: float = -5.0  # nats, for each event
    spacing: Share = 0.8  # between starts, in the shortest label's typical lengths
    beam: Positive = 40.0
    stride: Count = 16


class ClipSearch:
    """Proposes events in a stream of samples (count, channels) at `rate`.

    `view` is a cepstral branch at `model_rate` and the labels' HMMs in it; with none, or one of
    too few bands, only the level counts. `lengths` are the labels' typical clips', in samples.
    """

    def __init__(
        self,
        settings: ClipFinderSettings,
        view: tuple[Branch, Hmm] | None,
        lengths: np.ndarray,
        model_rate: int,
        rate: int,
    ) -> None:
        if view is None or view[0].size < settings.fewest_bands:
            settings = replace(settings, shape_weight=0, level_weight=settings.lone_level_weight)
            view = _any_sound(lengths, model_rate)
        branch, hmms = view
        self._settings, frame_rate = settings, model_rate / branch.shift
        basis = branch.extractor(model_rate).basis
        top = int(settings.top * min(1, rate / model_rate) * len(basis))
        # The lowest two bins hold any offset.
        heard = np.flatnonzero(~basis[top:].any(axis=0) & ~basis[:2].any(axis=0))
        heard = heard if len(heard) > 1 else np.arange(branch.dimension)
        self._bands = Bands(rate, model_rate, branch.shift, basis[:, heard])
        shape = scipy.fft.dct(np.eye(len(heard)), norm="ortho")[:, 1 : settings.cepstra + 1]
        self._shape, blur = shape.astype(np.float32), settings.blur * np.eye(shape.shape[1])

        # A linear map takes the model's cepstra to these, so the Gaussians carry over exactly.
        mapping = scipy.fft.idct(np.eye(branch.dimension), norm="ortho")[:, heard] @ shape
        whiteners = np.concatenate(hmms.dense_whiteners(branch.dimension)).astype(np.float64)
        roots = mapping.T @ np.linalg.inv(whiteners[..., 1:])
        means = -(roots @ whiteners[..., :1])[..., 0]
        self._states = pack_gaussians(means, roots @ roots.mT + blur)

        unit = basis[:, heard] / basis[:, heard].sum(axis=0)
        correlations = np.pad(_BIN_CORRELATIONS, (0, len(basis) - len(_BIN_CORRELATIONS)))
        noise = np.log1p(unit.T @ scipy.linalg.matmul_toeplitz(correlations, unit))
        spread = settings.background_spread * shape.T @ noise @ shape + blur
        self._background = pack_gaussians(np.zeros((1, len(spread))), spread[None])
        bins = 1 / np.square(unit).sum(axis=0)
        self._shares = (bins / bins.sum()).astype(np.float32)

        frames = lengths / branch.shift
        steady = max(settings.steady_seconds * frame_rate, settings.steady_lengths * frames.max())
        self._width = int(steady) | 1
        reach = 2 * (self._width + settings.smoothing)
        self._features = Windowed(reach, reach)
        self.decoder = Decoder(self._loop(hmms, frames), frame_rate)
        self.grid = Grid(model_rate, branch.shift, 1)
        self.lead = reach / frame_rate + self.decoder.lead

    def push(self, samples: np.ndarray, last: bool) -> np.ndarray:
        rows = self._features.push(self._against_floor, self._bands.push(samples, last), last)
        return self.decoder.push(None if rows is None else self._score(rows), last)

    def _loop(self, hmms: Hmm, frames: np.ndarray) -> Loop:
        settings, (labels, size) = self._settings, hmms.start.shape
        states = 1 + _GATE + np.arange(labels * size).reshape(labels, size)
        exits = [_exits(hmms.member(label), int(frames[label])) for label in range(labels)]
        arcs = Arcs.of(
            1 + _GATE + states.size,
            (0, [0, _GATE], [1, np.exp(settings.entry)]),
            (_GATE, states, hmms.start / labels),
            (states[..., None], states[:, None], hmms.transitions),
            (states, 0, exits),
        )
        label = np.concatenate([[BACKGROUND, 0], np.arange(labels).repeat(size)])
        lag, spacing = int(np.median(frames) / 2) + 1, int(settings.spacing * frames.min())
        entry = np.arange(len(label)) == _GATE
        return Loop(arcs, label, entry, settings.beam, lag, settings.stride, self._width, spacing)

    def _against_floor(self, power: np.ndarray) -> np.ndarray:
        """Each frame's shape, the shape of its excess over the floor, and how audible it is."""
        settings, bands = self._settings, power.shape[1]
        depths = np.full(bands, 10 ** (-settings.range_db / 10) / bands, np.float32)
        logs = np.log(power + (power @ depths + SILENCE)[:, None])
        excess = logs - self._floor(logs)
        level = np.float32(_DECIBELS) * np.log(np.exp(excess.clip(-80, 80)) @ self._shares)
        audible = np.clip((level - self._floor(level)) / settings.audible_db - 1, -1, 1)
        return np.column_stack([logs @ self._shape, excess @ self._shape, audible])

    def _score(self, rows: np.ndarray) -> np.ndarray:
        settings, (shape, excess) = self._settings, np.hsplit(rows[:, :-1], 2)
        densities = frame_scores(shape.copy(), self._states)
        best = row_maxima(densities)
        background = frame_scores(excess.copy(), self._background)[:, 0]
        background = np.maximum(background, best - settings.most_nats)
        scores = np.zeros((len(rows), 1 + _GATE + len(self._states) + 2), np.float32)
        scores[:, 0] = settings.shape_weight * background - settings.level_weight * rows[:, -1]
        scores[:, _GATE] = settings.shape_weight * best
        np.multiply(densities, settings.shape_weight, out=scores[:, 1 + _GATE : -2])
        return scores

    def _floor(self, logs: np.ndarray) -> np.ndarray:
        """What is left without the peaks too brief to be steady. Ramps and steps remain."""
        return opening(uniform_filter1d(logs, self._settings.smoothing, axis=0), self._width)


def opening(values: np.ndarray, width: int) -> np.ndarray:
    """SciPy's `grey_opening` along the first axis, for an odd width, in a quarter of its time."""
    for extreme in (np.minimum, np.maximum):
        values, covered = np.pad(values, [(width // 2,) * 2, (0, 0)][: values.ndim], "edge"), 1
        while step := min(covered, width - covered):
            values, covered = extreme(values[:-step], values[step:]), covered + step
    return values


def _any_sound(lengths: np.ndarray, rate: int) -> tuple[Branch, Hmm]:
    """An HMM of one state, for the loop's durations alone."""
    front = FrontEnd.for_events(rate, float(np.median(lengths)) / rate)
    state = pack_gaussians(np.zeros((1, front.bands)), np.eye(front.bands)[None])
    hmm = Hmm(np.ones((1, 1)), np.ones((1, 1, 1)), state[None])
    return Branch("mfcc", OVERLAP * front.hop, front.bands), hmm


def _exits(hmm: Hmm, frames: int) -> np.ndarray:
    """Each state's chance of ending a clip: how often a typical one ends there, for each visit."""
    chances, visits = hmm.start, hmm.start + 1e-3
    for _ in range(frames - 1):
        chances = chances @ hmm.transitions
        visits = visits + chances
    return np.clip(chances / visits, 1e-4, 0.5)
