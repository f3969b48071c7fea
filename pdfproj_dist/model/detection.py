"""The labelled events of a recording or stream of any length, in bounded memory."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pdfproj_dist.detection import confirming
from pdfproj_dist.detection.clip_finder import ClipSearch
from pdfproj_dist.detection.detector import ClipDetector, Detector
from pdfproj_dist.detection.excerpts import denoise
from pdfproj_dist.detection.finder import Search
from pdfproj_dist.detection.loop import PROPOSAL
from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.io.channels import sound_channel
from pdfproj_dist.io.checks import check_format
from pdfproj_dist.io.decoding import Header, read_header, stream
from pdfproj_dist.io.waveforms import check_block
from pdfproj_dist.model.model import Label, Model, Sound, Verdicts
from pdfproj_dist.model.statistics import attack

_BLOCK_SAMPLES = 1 << 21  # at most, over all channels
_BATCH_SAMPLES, _ROW = 1 << 19, 1 << 10  # a proposal counts as so many, even with no excerpt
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
    patient
        Hold events back until there are enough to judge at once, which is quicker.
    """

    def __init__(
        self,
        model: Model,
        sample_rate: int,
        threshold: float | None = None,
        name: str = "the recording",
        patient: bool = False,
    ) -> None:
        check_format(name, sample_rate, 1)
        model.design.check_rate(sample_rate, name)
        detector, self._tape = model.detector, _Tape(sample_rate)
        self._judge = (
            _LearnedJudge(model, detector, self._tape)
            if isinstance(detector, Detector)
            else _ClipJudge(model, detector, self._tape)
        )
        self._threshold, self._name = threshold_of(model, threshold), name
        self._channels: int | None = None
        self._is_finished = False
        self._model, self._patience = model, _BATCH_SAMPLES * patient
        # The proposals that await a verdict, what the model is to hear of them, and its samples.
        self._proposals: list[np.ndarray] = []
        self._sounds: list[Sound] = []
        self._waiting = 0

    @property
    def lead(self) -> float:
        """The seconds of earlier audio on which an event depends."""
        return self._judge.search.lead + self._judge.memory

    @property
    def decided(self) -> float:
        """The time before which every event has been found, and needs no more audio."""
        return self._judge.search.decoder.undecided - self._judge.past

    def block_size(self, channels: int) -> int:
        """The frames that are best heard at once. Some of the lead is heard again with each."""
        return min(round(2 * self.lead * self._tape.rate), _BLOCK_SAMPLES // channels)

    def begin_before(self, seconds: float) -> int:
        """Before any block: skip what no event from this time on depends on.

        Returns the stream's sample with which the first block must then begin.
        """
        search = self._judge.search
        frame, self._tape.first = search.grid.before(seconds - self.lead, self._tape.rate)
        search.decoder.begin_at(frame)
        return self._tape.first

    def push(self, samples: ArrayLike) -> list[Event]:
        """Take more audio, and return the events that are newly decided, in order of time.

        Parameters
        ----------
        samples
            The next block, of any length: (frames,) or (frames, channels), floats or PCM.
        """
        block = check_block(samples, self._name)
        if self._is_finished:
            raise InputError(f"{self._name}: has been finished. Start another listener.")
        if len(block) and block.shape[1] != self._channels:
            check_format(self._name, self._tape.rate, block.shape[1])
            if self._channels:
                raise InputError(
                    f"{self._name}: a block has {block.shape[1]} channels, and the first had "
                    f"{self._channels}. Give each as (frames, channels)."
                )
            self._channels = block.shape[1]
        size = self.block_size(block.shape[1])
        return [
            e for at in range(0, len(block), size) for e in self._hear(block[at:][:size], False)
        ]

    def finish(self) -> list[Event]:
        """End the audio, and return the rest of its events."""
        was_finished, self._is_finished = self._is_finished, True
        return [] if was_finished else self._hear(np.empty((0, 1), np.float32), True)

    def follow(self, blocks: Iterable[ArrayLike]) -> Iterator[Event]:
        """Yield the events of a whole stream, each as soon as it is decided.

        Parameters
        ----------
        blocks
            As for `push`. If they end in a fault, what came before it still gives its events.
        """
        try:
            for block in blocks:
                yield from self.push(block)
        except InputError, RunError:
            yield from self.finish()
            raise
        yield from self.finish()

    def _hear(self, block: np.ndarray, last: bool) -> list[Event]:
        judge, tape = self._judge, self._tape
        tape.add(block)
        if len(proposals := judge.search.push(block, last)):
            self._proposals.append(proposals)
            self._sounds += (sounds := judge.excerpts(proposals))
            self._waiting += sum(samples.size for samples, _ in sounds) + len(proposals) * _ROW
        tape.forget(self.decided)
        if not self._proposals or (self._waiting < self._patience and not last):
            return []
        events = judge(np.concatenate(self._proposals), self._model.judge(self._sounds))
        self._proposals, self._sounds, self._waiting = [], [], 0
        return [event for event in events if event.probability >= self._threshold]


def threshold_of(model: Model, given: float | None) -> float:
    """The threshold that a user gave, or else the model's own."""
    if given is not None and not 0 <= given <= 1:
        raise InputError(f"The threshold is a probability from 0 to 1, not {given}.")
    return model.detector.threshold if given is None else given


def event_labels(model: Model) -> tuple[Label, ...]:
    """The labels that an event can have: not a detector's last, which is the background."""
    return model.labels[:-1] if isinstance(model.detector, Detector) else model.labels


def detect_in_file(model: Model, path: str, threshold: float | None = None) -> Iterator[Event]:
    """A file's events. A bad one gives what it can, and then raises."""
    return detect_in_span(model, path, read_header(path), 0, math.inf, threshold)


def detect_in_span(
    model: Model,
    path: str,
    header: Header,
    start: float,
    stop: float,
    threshold: float | None,
    on_heard: Callable[[float], None] = lambda seconds: None,
) -> Iterator[Event]:
    """Those of a file's events that start in a span. `on_heard` is told how much of it is read."""
    rate = header.sample_rate
    listener = Listener(model, rate, threshold, path, patient=True)

    def blocks() -> Iterator[np.ndarray]:
        position, size = listener.begin_before(start), listener.block_size(header.channels)
        for block in stream(path, size / rate, position):
            inside = int(np.clip(stop * rate - position, 0, len(block)))
            position += len(block)
            on_heard(max(0, min(position / rate, stop) - start))
            for piece in np.split(block, range(inside, len(block), rate)):  # past it, by seconds
                yield piece
                if listener.decided >= stop:
                    return

    return (event for event in listener.follow(blocks()) if start <= event.start < stop)


def detect(
    model: Model,
    blocks: Iterable[np.ndarray],
    sample_rate: int,
    name: str = "the recording",
    threshold: float | None = None,
) -> list[Event]:
    """The events in consecutive float32 blocks (frames, channels), in order of time."""
    return list(Listener(model, sample_rate, threshold, name, patient=True).follow(blocks))


class _Tape:
    """The recent samples, by their time in the stream."""

    def __init__(self, rate: int) -> None:
        self.rate, self.first = rate, 0
        self._samples = np.empty((0, 1), np.float32)

    def add(self, block: np.ndarray) -> None:
        if len(block):
            held = self._samples.reshape(-1, block.shape[1])
            self._samples = np.concatenate([held, block], dtype=np.float32)

    def forget(self, before: float) -> None:
        spent = max(0, int(before * self.rate) - self.first)
        self._samples, self.first = self._samples[spent:], self.first + spent

    def cut(self, start: float, end: float) -> np.ndarray:
        first, stop = (max(0, round(each * self.rate) - self.first) for each in (start, end))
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
        self.memory = detector.settings.confirming.memory_seconds
        self._known: np.ndarray = np.empty(0, PROPOSAL)  # the recent proposals
        self._chances = np.empty((0, len(model.labels)))

    def excerpts(self, proposals: np.ndarray) -> list[Sound]:
        """What the model must hear in order to judge these."""
        tape, margin = self._tape, self.past
        spans = proposals[~self._detector.shortcut.takes(proposals)][["start", "end"]].tolist()
        return [(tape.cut(a - margin, b + margin).copy(), tape.rate) for a, b in spans]

    def __call__(self, proposals: np.ndarray, verdicts: Verdicts) -> Iterator[Event]:
        settings, shortcut = self._detector.settings.confirming, self._detector.shortcut
        spans, heard = proposals[["start", "end"]].tolist(), ~shortcut.takes(proposals)
        chances, unknown = shortcut.verdicts[proposals["label"]], np.zeros(len(proposals), bool)
        chances[heard], unknown[heard] = verdicts.probability, verdicts.unknown
        known = np.concatenate([self._known, proposals])
        chances = np.concatenate([self._chances, chances])
        rows = confirming.terms(settings, known, chances)[-len(proposals) :]
        kept = known["start"] >= known["start"][-1] - settings.memory_seconds
        self._known, self._chances = known[kept], chances[kept]
        labels, probabilities = confirming.confirm(self._detector.weights, rows)
        for row, (start, end) in enumerate(spans):
            label = self._model.labels[labels[row]]
            yield _event(start, end, label, probabilities[row], unknown[row])


class _ClipJudge:
    """Finds and labels events with a model that has never heard a background."""

    def __init__(self, model: Model, detector: ClipDetector, tape: _Tape) -> None:
        self._model, self._settings, self._tape = model, detector.excerpts, tape
        if (references := model.head.references) is not None and references.kind.any():
            # A model that has trained on noisy copies gains nothing from the stronger versions.
            self._settings = replace(self._settings, strengths=self._settings.strengths[:1])
        design, lengths = model.design, model.statistics.lengths
        view = design.spectral_view
        chosen = (view.branch, model.hmms[design.views.index(view)]) if view else None
        self.search = ClipSearch(detector.finder, chosen, lengths, design.sample_rate, tape.rate)
        self._lead = float(model.statistics.lead) / design.sample_rate
        self._shortest, self._typical = np.quantile(lengths, [0, 0.5]) / design.sample_rate
        self.past = self.memory = self._settings.noise_seconds + self._lead + self._typical

    def excerpts(self, proposals: np.ndarray) -> list[Sound]:
        """What the model must hear in order to judge these."""
        return [s for span in proposals[["start", "end"]].tolist() for s in self._versions(*span)]

    def __call__(self, proposals: np.ndarray, every: Verdicts) -> Iterator[Event]:
        settings, spans = self._settings, proposals[["start", "end"]].tolist()
        hidden = settings.hidden_seconds * min(1, self._typical / settings.word_seconds) ** 2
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
