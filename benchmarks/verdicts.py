"""Measure whether verdicts hold: `python -m benchmarks.verdicts DATA [PART...]`."""

import io
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
import soundfile
import soxr
from sklearn.metrics import roc_auc_score

from benchmarks.uses import Figures, Part, fit, load, noises
from pdfproj_dist import MixtureClassifier, run_job
from pdfproj_dist.data.sources import read_source

SETS = (
    "digits/official.csv",
    "keystrokes/clips.csv",
    "mridangam/clips.csv",
    "finch/events.csv",
    "microphones/clips.csv",
    "ramp/clips.csv",
    "taps/clips.csv",
    "esc10/clips.csv",
)
Results = Iterator[tuple[str, Figures]]


def drawn(part: Part, counts: dict[str, int], seed: int = 0) -> np.ndarray:
    """The rows of at most so many clips of each of some labels, at random."""
    rng = np.random.default_rng(seed)
    rows = [rng.permutation(np.flatnonzero(part.labels == k))[:n] for k, n in counts.items()]
    return np.concatenate(rows)


def take(part: Part, counts: dict[str, int], seed: int = 0) -> Part:
    return subset(part, drawn(part, counts, seed))


def subset(part: Part, rows: np.ndarray) -> Part:
    return Part([part.waveforms[row] for row in rows], part.labels[rows], part.rate)


def mp3_copy(waveform: np.ndarray, rate: int) -> np.ndarray:
    """At libsndfile's default, a variable bit rate."""
    file = io.BytesIO()
    soundfile.write(file, waveform, rate, format="MP3")
    file.seek(0)
    return soundfile.read(file)[0]


def changed(part: Part) -> Iterator[tuple[str, Part]]:
    """The clips under each harmless change."""
    rng, rate = np.random.default_rng(0), part.rate

    def with_margins(clip: np.ndarray) -> np.ndarray:
        floor = min(each.std() for each in np.array_split(clip, 20))
        before, after = rng.normal(0, floor, (2, len(clip) // 4))
        return np.concatenate([before, clip, after])

    changes: dict[str, Callable] = {
        "plain": np.asarray,
        "gain": lambda clip: clip * rng.choice([0.1, 10]),
        "zeros": partial(np.pad, pad_width=rate // 2),
        "margins": with_margins,
        "noise": lambda clip: clip + rng.normal(0, clip.std() / 10, len(clip)),
        "MP3": partial(mp3_copy, rate=rate),
        "half rate": partial(soxr.resample, in_rate=rate, out_rate=rate // 2),
    }
    for name, change in changes.items():
        yield (
            name,
            Part([*map(change, part.waveforms)], part.labels, rate // (1 + ("half" in name))),
        )


def judged(classifier: MixtureClassifier, test: Part) -> Figures:
    """The shares of clips that are wrong, and that are unknown."""
    verdicts = classifier.judge(test.waveforms, test.rate)
    wrong = classifier.classes_[verdicts.probability.argmax(axis=1)] != test.labels
    return {"error": wrong.mean(), "unknown": verdicts.unknown.mean()}


def under_changes(classifier: MixtureClassifier, test: Part) -> dict[str, Figures]:
    return {name: judged(classifier, clips) for name, clips in changed(test)}


def changes(data: Path, sets: Sequence[str]) -> Results:
    """Small jobs: at most ten labels, 20 clips of each to train on, and 20 to test.

    Where a change costs over 3 points, a model of clips so changed shows how much of that is lost
    with the sound itself.
    """
    for name in sets:
        training, test = load(data / name)
        counts = dict.fromkeys(np.unique(training.labels)[:10], 20)
        training, test = take(training, counts), take(test, counts)
        found = under_changes(fit(training), test)
        for (change, clips), (_, tested) in zip(changed(training), changed(test), strict=True):
            if found[change]["error"] > found["plain"]["error"] + 0.03:
                found[change]["error if trained so"] = judged(fit(clips), tested)["error"]
            yield f"{name}, {change}", found[change]


def strangers(rate: int) -> list[np.ndarray]:
    """Silence, noises and tones."""
    tones = [0.1 * np.sin(step * np.arange(rate // 2)) for step in (0.06, 0.3, 1.0)]
    return tones + [noise for _, noise in noises(rate, 0.5)]


def unknown(data: Path) -> Results:
    """Two digits are trained on, and the other eight are strangers.

    False alarms are counted on every clip of the two that was not trained on.
    """
    training, test = load(data / "digits/official.csv")
    pairs = np.unique(training.labels).reshape(-1, 2)

    def rejected(preset: str, sizes: tuple[int, int], draw: int) -> list[float]:
        pair = pairs[draw % len(pairs)]
        rows = drawn(training, dict(zip(pair, sizes, strict=True)), draw)
        model = fit(subset(training, rows), preset)
        groups = [subset(test, np.flatnonzero(~np.isin(test.labels, pair))).waveforms]
        for label in pair:
            spare = subset(training, np.setdiff1d(np.flatnonzero(training.labels == label), rows))
            groups.append(spare.waveforms + take(test, {label: len(test.labels)}).waveforms)
        return [model.judge(each).unknown.mean() for each in (*groups, strangers(test.rate))]

    names = "other digits", "first label", "second label", "silence, noises and tones"
    for preset in ("default", "paper"):
        for sizes, draws in ((30, 30), 5), ((120, 30), 5), ((120, 12), 5), ((30, 5), 10):
            means = np.mean([rejected(preset, sizes, draw) for draw in range(draws)], axis=0)
            yield f"{preset}, {sizes[0]}:{sizes[1]}", dict(zip(names, means, strict=True))


def one_class(training: Part, test: Part, good: str, known: Sequence[str] = ()) -> Figures:
    """How a model of the good label, and five clips of each known fault, rejects other faults."""
    model = fit(take(training, {good: len(training.labels)} | dict.fromkeys(known, 5)))
    test = subset(test, np.flatnonzero(~np.isin(test.labels, known)))
    verdicts, is_good = model.judge(test.waveforms), test.labels == good
    passed = ~verdicts.unknown & (model.classes_[verdicts.probability.argmax(axis=1)] == good)
    area = {} if known else {"area": roc_auc_score(is_good, verdicts.familiarity)}
    return area | {"false alarms": 1 - passed[is_good].mean(), "passed": passed[~is_good].mean()}


def parts(data: Path) -> Results:
    """Each label in turn is the good one, and the rest are faults."""
    with tempfile.TemporaryDirectory() as runs:
        store = f"sqlite:///{runs}/mlflow.db"
        summary = run_job(data / "motors/clips.csv", f"{runs}/motors", tracking_uri=store)
    yield "motors", {key: summary[key] for key in ("area", "false_alarms", "faults_passed")}
    digits, keys = load(data / "digits/official.csv"), load(data / "keystrokes/clips.csv")
    fifths = subset(digits[0], np.arange(0, len(digits[0].labels), 5))
    numbers = [take(each, dict.fromkeys("0123456789", 25)) for each in keys]
    for name, (training, test) in ("digits", (fifths, digits[1])), ("keys", numbers):
        labels = np.unique(training.labels).tolist()
        for count in 0, 2:
            each = [
                one_class(training, test, good, (2 * labels)[at + 1 : at + 1 + count])
                for at, good in enumerate(labels)
            ]
            means = {key: float(np.mean([one[key] for one in each])) for key in each[0]}
            yield f"{name}, {count} known faults", means


def adapting(data: Path) -> Results:
    """Each new microphone's clips are halved: one half adapts the model, and the other tests it."""
    manifest = data / "microphones/clips.csv"
    training, test = load(manifest)
    tested = [clip.path for clip in read_source(str(manifest)) if clip.split == "test"]
    microphones, model = np.array([Path(path).parent.name for path in tested]), fit(training)
    rng, found = np.random.default_rng(0), defaultdict(list)
    for name in np.unique(microphones):
        given, rest = np.array_split(rng.permutation(np.flatnonzero(microphones == name)), 2)
        label = np.unique(test.labels[given])[np.unique_counts(test.labels[given])[1].argmax()]
        own, rest = given[test.labels[given] == label], subset(test, rest)
        samples = {
            "all labels": given,
            "four fifths of one label": np.append(np.resize(own, 48), given[:12]),
            "one label": np.resize(own, 60),
        }
        models = {key: model.adapt(subset(test, rows).waveforms) for key, rows in samples.items()}
        for key, each in ({"not adapted": model} | models).items():
            others = each.judge(strangers(test.rate)).unknown
            found[key].append((*judged(each, rest).values(), others.mean()))
    names = "error", "unknown", "silence, noises and tones"
    for key, figures in found.items():
        yield key, dict(zip(names, np.mean(figures, axis=0), strict=True))


def main(
    data: Path,
    which: Sequence[str] = ("changes", "unknown", "parts", "adapting"),
    /,
    *,
    sets: Sequence[str] = SETS,
) -> None:
    """Measure on the development sets in this folder. `sets` are the manifests for `changes`."""
    measures = {"changes": changes(data, sets), "unknown": unknown(data), "parts": parts(data)}
    measures["adapting"] = adapting(data)
    for name in which:
        for title, figures in measures[name]:
            print(f"{title}: " + "; ".join(f"{k} {v:.3f}" for k, v in figures.items()), flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
