"""Measure detection from cut clips, and synthesis: `python -m benchmarks.uses`."""

import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cyclopts
import numpy as np
import scipy.signal
import soundfile

from pdfproj_dist import MixtureClassifier
from pdfproj_dist.data.sources import read_source
from pdfproj_dist.io.decoding import decode
from pdfproj_dist.model.detection import Event

Figures = dict[str, float]
ONSET_TOLERANCE = 0.1


class Part(NamedTuple):
    waveforms: list[np.ndarray]
    labels: np.ndarray
    rate: int


def load(manifest: Path) -> tuple[Part, Part]:
    """Training and held-out clips: by `split`, or else with the first fold held out."""
    clips = read_source(str(manifest))
    first = min(clip.fold or "" for clip in clips)

    def part(held_out: bool) -> Part:
        some = [c for c in clips if (c.split == "test" or c.fold == first) == held_out]
        sounds = [decode(clip.path, clip.start, clip.end) for clip in some]
        labels = np.array([clip.label for clip in some])
        return Part([samples[:, 0] for samples, _ in sounds], labels, sounds[0][1])

    return part(False), part(True)


def fit(part: Part, preset: str = "default") -> MixtureClassifier:
    return MixtureClassifier(part.rate, preset=preset).fit(part.waveforms, part.labels)


def assemble(
    part: Part, longest_gap: float, normalised: bool, seed: int = 0
) -> tuple[np.ndarray, list[tuple[float, str]]]:
    """Shuffled clips in white noise 30 dB under their mean RMS, and their onsets and labels."""
    rng = np.random.default_rng(seed)
    clips = [0.5 * each / np.abs(each).max() if normalised else each for each in part.waveforms]
    pieces, truth, position = [], [], 0
    for index in rng.permutation(len(clips)):
        gap = round(rng.uniform(0.2, longest_gap) * part.rate)
        pieces += [np.zeros(gap), clips[index]]
        truth.append(((position + gap) / part.rate, part.labels[index]))
        position += gap + len(clips[index])
    recording = np.concatenate([*pieces, np.zeros(part.rate)])
    level = np.mean([each.std() for each in clips]) * 10 ** (-30 / 20)
    return (recording + rng.normal(0, level, len(recording))).astype(np.float32), truth


def event_f1(events: Sequence[Event], truth: Sequence[tuple[float, str]]) -> float:
    """Onsets lie over twice the tolerance apart, so no event can match two."""
    hits = sum(
        any(e.label == label and abs(e.start - onset) <= ONSET_TOLERANCE for e in events)
        for onset, label in truth
    )
    return 2 * hits / (len(events) + len(truth))


def detection(classifier: MixtureClassifier, test: Part) -> Figures:
    figures = {}
    for normalised, levels in enumerate(("natural", "normalised")):
        for longest_gap in (0.5, 3.0):
            recording, truth = assemble(test, longest_gap, bool(normalised), seed=int(longest_gap))
            events = classifier.detect(recording)
            figures[f"F1, {levels}, gaps to {longest_gap} s"] = event_f1(events, truth)
        figures[f"unknown, {levels}"] = float(np.mean([event.unknown for event in events]))
    return figures


def noises(rate: int, seconds: float) -> Iterator[tuple[str, np.ndarray]]:
    white = np.random.default_rng(0).normal(0, 0.01, round(rate * seconds))
    times, spectrum = np.arange(len(white)) / rate, np.fft.rfft(white)
    yield "white", white
    yield "pink", np.fft.irfft(spectrum / np.sqrt(np.arange(1, len(spectrum) + 1)))
    yield "brown", scipy.signal.lfilter([0.05], [1, -0.999], white)
    yield "rumble", scipy.signal.sosfilt(scipy.signal.butter(8, 150, fs=rate, output="sos"), white)
    yield "hum", white / 10 + 0.1 * np.sin(2 * np.pi * 50 * times)
    yield "drifting", white * 10 ** (np.sin(2 * np.pi * times / 8) / 2)
    yield "stepping", white * np.where(times % 10 < 5, 1, 10)
    yield "silence", np.zeros_like(white)


def detection_cost(
    classifier: MixtureClassifier, test: Part, lengths: Sequence[int] = (60, 3600)
) -> Figures:
    """Speed over real time in CPU seconds, and the peak of traced memory, by length in seconds."""
    recording, figures = assemble(test, 1.0, normalised=False)[0], {}
    for seconds in lengths:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "recording.wav")
            soundfile.write(path, np.resize(recording, seconds * test.rate), test.rate, "FLOAT")
            figures[f"× real time, {seconds} s"] = seconds / _cpu(partial(classifier.detect, path))
            tracemalloc.start()
            classifier.detect(path)
            figures[f"peak MB, {seconds} s"] = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
    return figures


def synthesis(maker: MixtureClassifier, judge: MixtureClassifier, count: int = 50) -> Figures:
    sounds: list[np.ndarray] = []
    seconds = _cpu(
        lambda: sounds.extend(s for c in maker.classes_ for s in maker.synthesise(c, count))
    )
    return {
        "assigned to their label": np.mean(judge.predict(sounds) == maker.classes_.repeat(count)),
        "sounds a second": len(sounds) / seconds,
    }


def _cpu(action: Callable[[], object]) -> float:
    began = time.process_time()
    action()
    return time.process_time() - began


def measure(data: Path) -> Iterator[tuple[str, Figures]]:
    training, digits = load(data / "digits/official.csv")
    models = {preset: fit(training, preset) for preset in ("paper", "default")}
    for preset, model in models.items():
        yield f"digits, {preset}, synthesis", synthesis(model, models["paper"])

    training, keys = load(data / "keystrokes/clips.csv")
    typist = fit(training)
    for name, model, test in ("digits", models["default"], digits), ("keystrokes", typist, keys):
        yield f"{name}, detection", detection(model, test)
        alone: Figures = {kind: len(model.detect(noise)) for kind, noise in noises(test.rate, 30)}
        yield f"{name}, events in 30 s of noise", alone
        yield f"{name}, cost of detection", detection_cost(model, test)

    training, drums = load(data / "mridangam/clips.csv")
    drummer = fit(training)
    some = drums._replace(waveforms=drums.waveforms[::6], labels=drums.labels[::6])
    yield "mridangam, detection", detection(drummer, some)


def main(data: Path) -> None:
    """Measure on the development sets in this folder."""
    for title, figures in measure(data):
        print(f"{title}: " + "; ".join(f"{k} {v:.3f}" for k, v in figures.items()), flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
