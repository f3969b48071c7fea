"""The labelled events of a recording or stream of any length, in bounded memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pdfproj_dist.detection import confirming
from pdfproj_dist.detection.clip_finder import ClipSearch
from pdfproj_dist.detection.detector import ClipDetector, Detector
from pdfproj_dist.detection.excerpts import denoise
from pdfproj_dist.detection.finder import Search
from pdfproj_dist.detection.loop import PROPOSAL
from pdfproj_dist.errors import InputError
from pdfproj_dist.io.channels import sound_channel
from pdfproj_dist.io.decoding import CutShortError, read_header, stream
from pdfproj_dist.model.model import Label, Model, Sound
from pdfproj_dist.model.statistics import attack

_BLOCK_SAMPLES = 1 << 18
_DIGITS = 4  # of times and probabilities


class Event(NamedTuple):
    start: float  # seconds
    end: float
    label: Label
    probability: float
    unknown: bool


class Listener:
    """Finds events in audio that comes in blocks, whose sizes do not change the events.

    Parameters
    ----------
    model
        A detector, or a classifier of cut clips.
    sample_rate
        The audio's.
    threshold
        The least probability of an event. By default a detector's own, and 0 for a classifier.
    name
        What messages call the audio.
    """

    def __init__(
        self,
        model: Model,
        sample_rate: int,
        threshold: float | None = None,
        name: str = "the recording",
    ) -> None:
        model.design.check_rate(sample_rate, name)
        detector, self._tape = model.detector, _Tape(sample_rate)
        self._judge = (
            _LearnedJudge(model, detector, self._tape)
            if isinstance(detector, Detector)
            else _ClipJudge(model, detector, self._tape)
        )
        self._threshold = threshold_of(model, threshold)

    def push(self, samples: np.ndarray) -> list[Event]:
        """Take more audio, and return the events that are newly decided, in order of time.

        Parameters
        ----------
        samples
            The next block: float32, (frames, channels).
        """
        firsts = range(0, len(samples), _BLOCK_SAMPLES)
        return [e for first in firsts for e in self._hear(samples[first:][:_BLOCK_SAMPLES], False)]

    def finish(self) -> list[Event]:
        """End the audio, and return the rest of its events."""
        return self._hear(np.empty((0, 1), np.float32), True)

    def _hear(self, block: np.ndarray, last: bool) -> list[Event]:
        judge = self._judge
        self._tape.add(block)
        proposals = judge.search.push(block, last)
        events = list(judge(proposals)) if len(proposals) else []
        self._tape.forget(judge.search.decoder.undecided - judge.past)
        return [event for event in events if event.probability >= self._threshold]


def threshold_of(model: Model, given: float | None) -> float:
    """The threshold that a user gave, or else the model's own."""
    if given is not None and not 0 <= given <= 1:
        raise InputError(f"The threshold is a probability from 0 to 1, not {given}.")
    return model.detector.threshold if given is None else given


def detect_in_file(model: Model, path: str, threshold: float | None = None) -> Iterator[Event]:
    """A file's events. One that is cut short gives all that it holds, and then CutShortError."""
    rate = read_header(path).sample_rate
    listener = Listener(model, rate, threshold, path)
    try:
        for block in stream(path, _BLOCK_SAMPLES / rate):
            yield from listener.push(block)
    except CutShortError:
        yield from listener.finish()
        raise
    yield from listener.finish()


def detect(
    model: Model,
    blocks: Iterable[np.ndarray],
    sample_rate: int,
    name: str = "the recording",
    threshold: float | None = None,
) -> list[Event]:
    """The events in consecutive float32 blocks (frames, channels), in order of time."""
    listener = Listener(model, sample_rate, threshold, name)
    events = [event for block in blocks for event in listener.push(block)]
    return events + listener.finish()


class _Tape:
    """The recent samples, by their time in the stream."""

    def __init__(self, rate: int) -> None:
        self.rate, self._first = rate, 0
        self._samples = np.empty((0, 1), np.float32)

    def add(self, block: np.ndarray) -> None:
        if len(block):
            held = self._samples.reshape(-1, block.shape[1])
            self._samples = np.concatenate([held, block], dtype=np.float32)

    def forget(self, before: float) -> None:
        spent = max(0, int(before * self.rate) - self._first)
        self._samples, self._first = self._samples[spent:], self._first + spent

    def cut(self, start: float, end: float) -> np.ndarray:
        first, stop = (max(0, round(each * self.rate) - self._first) for each in (start, end))
        return self._samples[first:stop]


def _event(start: float, end: float, label: Label, probability: float, unknown: bool) -> Event:
    start, end, probability = (round(float(each), _DIGITS) for each in (start, end, probability))
    return Event(start, end, label, probability, bool(unknown))


class _LearnedJudge:
    """Confirms a learned finder's proposals. The model's last label is the background."""

    def __init__(self, model: Model, detector: Detector, tape: _Tape) -> None:
        self._model, self._detector, self._tape = model, detector, tape
        self.search, self.past = (
            Search(detector.finder, tape.rate),
            detector.settings.confirming.margin_seconds,
        )
        self._known: np.ndarray = np.empty(0, PROPOSAL)  # the recent proposals
        self._chances = np.empty((0, len(model.labels)))

    def __call__(self, proposals: np.ndarray) -> Iterator[Event]:
        settings, tape, margin = self._detector.settings.confirming, self._tape, self.past
        spans = proposals[["start", "end"]].tolist()
        verdicts = self._model.judge(
            (tape.cut(a - margin, b + margin), tape.rate) for a, b in spans
        )
        known = np.concatenate([self._known, proposals])
        chances = np.concatenate([self._chances, verdicts.probability])
        rows = confirming.terms(settings, known, chances)[-len(proposals) :]
        kept = known["start"] >= known["start"][-1] - settings.memory_seconds
        self._known, self._chances = known[kept], chances[kept]
        labels, probabilities = confirming.confirm(self._detector.weights, rows)
        for row, (start, end) in enumerate(spans):
            label = self._model.labels[labels[row]]
            yield _event(start, end, label, probabilities[row], verdicts.unknown[row])


class _ClipJudge:
    """Finds and labels events with a model that has never heard a background."""

    def __init__(self, model: Model, detector: ClipDetector, tape: _Tape) -> None:
        self._model, self._settings, self._tape = model, detector.excerpts, tape
        design, lengths = model.design, model.statistics.lengths
        view = design.spectral_view
        chosen = (view.branch, model.hmms[design.views.index(view)]) if view else None
        self.search = ClipSearch(detector.finder, chosen, lengths, design.sample_rate, tape.rate)
        self._lead = float(model.statistics.lead) / design.sample_rate
        self._shortest, self._typical = np.quantile(lengths, [0, 0.5]) / design.sample_rate
        self.past = self._settings.noise_seconds + self._lead + self._typical

    def __call__(self, proposals: np.ndarray) -> Iterator[Event]:
        settings, spans = self._settings, proposals[["start", "end"]].tolist()
        hidden = settings.hidden_seconds * min(1, self._typical / settings.word_seconds) ** 2
        every = self._model.judge(sound for span in spans for sound in self._versions(*span))
        # How much noise to remove depends on the clips' own background, so the model chooses.
        rows = np.arange(len(every.unknown)).reshape(len(spans), -1)
        for (start, end), versions in zip(spans, rows, strict=True):
            best = versions[every.familiarity[versions].argmax()]
            chances = every.probability[best]
            label = self._model.labels[chances.argmax()]
            yield _event(max(0, start - hidden), end, label, chances.max(), every.unknown[best])

    def _versions(self, start: float, end: float) -> Iterator[Sound]:
        settings, tape = self._settings, self._tape
        heard, margin = tape.cut(start, end), settings.margin * self._typical
        channel = sound_channel(heard)
        peak = start + attack(heard[:, channel] - heard[:, channel].mean(), tape.rate) / tape.rate
        first = min(start - margin, peak - self._lead)
        clip = tape.cut(first, max(end + margin, first + self._shortest))[:, channel]
        around = tape.cut(start - settings.noise_seconds, start + settings.noise_seconds)[
            :, channel
        ]
        for version in denoise(settings, clip - clip.mean(), around, tape.rate):
            # A recording's gain is arbitrary, and some branches have learned the clips' levels.
            level = version.std() + 1e-30
            yield version * (np.clip(level, *self._model.statistics.levels) / level), tape.rate
