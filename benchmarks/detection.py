"""Measure detection on annotated recordings: `python -m benchmarks.detection DATA [PART...]`."""

import json
import subprocess
import tempfile
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import cyclopts
import numpy as np
import soundfile

from pdfproj_dist import EventDetector, MixtureClassifier
from pdfproj_dist.data.clips import CHECKED, Clip
from pdfproj_dist.data.sources import read_source
from pdfproj_dist.detection.scoring import Events, score
from pdfproj_dist.io.decoding import decode, seconds_in
from pdfproj_dist.workflow.detection_results import evaluate_detection
from pdfproj_dist.workflow.warmup import ensure_compiled

COLLARS = {"finch": 0.02, "keywords": 0.2, "field": 0.05}
TWEETYNET = {"finch": (512, 64, 900), "keywords": (256, 80, 2400), "field": (512, 176, 3000)}
Part = Literal["table", "clips", "curve", "more", "memory"]


def by_recording(rows: Sequence[Clip], split: str) -> dict[str, list[Clip]]:
    recordings: dict[str, list[Clip]] = {}
    for row in rows:
        if row.split == split:
            recordings.setdefault(row.path, []).append(row)
    return recordings


def fit_detector(recordings: dict[str, list[Clip]], collar: float) -> EventDetector:
    events = [[(r.start, r.end, r.label) for r in own if r.end] for own in recordings.values()]
    groups = [own[0].group for own in recordings.values()]
    return EventDetector(n_jobs=1).fit(
        list(recordings), events, groups if all(groups) else None, collar
    )


def fit_clips(recordings: dict[str, list[Clip]], collar: float) -> MixtureClassifier:
    marks = [row for own in recordings.values() for row in own if row.label != CHECKED]
    waveforms, rates = zip(*(decode(m.path, m.start, m.end) for m in marks), strict=True)
    return MixtureClassifier(rates[0], n_jobs=1).fit(waveforms, [m.label for m in marks])


def trial(
    fit: Callable, recordings: dict[str, list[Clip]], rows: Sequence[Clip], collar: float
) -> str:
    """Train on some recordings, and test on those of the source's `test` split."""
    began = time.process_time()
    model, fitted = fit(recordings, collar).model_, time.process_time()
    result = evaluate_detection(model, rows, collar)
    return line(result, fitted - began, result["seconds"] / (time.process_time() - fitted))


def line(result: dict[str, Any], training: float, speed: float) -> str:
    return (
        f"F1 {result['f1']:.4f}, precision {result['precision']:.3f}, recall {result['recall']:.3f}"
        f", sequence error {result['sequence_error']:.2%}"
        f", onset error {1000 * (result['onset_error'] or 0):.1f} ms"
        + (f", calibration error {e:.3f}" if (e := result.get("calibration_error")) else "")
        + f"; training {training:.1f} s, {speed:.0f}× real time"
    )


def with_events(recordings: dict[str, list[Clip]], count: int) -> dict[str, list[Clip]]:
    """Whole recordings, as a user would mark them, until each label has `count` events."""
    paths, have, chosen = list(recordings), Counter[str](), {}
    for index in np.random.default_rng(0).permutation(len(paths)):
        labels = [row.label for row in recordings[paths[index]] if row.label != CHECKED]
        if any(have[label] < count for label in labels):
            have.update(labels)
            chosen[paths[index]] = recordings[paths[index]]
    return chosen


def tweetynet(python: Path, manifest: Path, collar: float, options: Sequence[int]) -> Iterator[str]:
    """A line for each checkpoint, scored by our own code."""
    tested = by_recording(read_source(str(manifest)), "test")
    paths, marks = list(tested), [r for own in tested.values() for r in own if r.label != CHECKED]
    labels = sorted({row.label for row in read_source(str(manifest))} - {CHECKED})

    def events(rows: Any) -> Events:
        return Events.of((paths.index(p), a, b, labels.index(label), 1) for p, a, b, label in rows)

    command = [python, Path(__file__).with_name("tweetynet.py"), manifest, *map(str, options)]
    marked, seconds = (
        events((m.path, m.start, m.end, m.label) for m in marks),
        sum(map(seconds_in, paths)),
    )
    for text in subprocess.check_output(command, text=True).splitlines():
        run = json.loads(text)
        found = events((str(manifest.parent / path), *rest) for path, *rest in run["events"])
        result = score(found, marked, labels, collar, seconds)
        yield f"{run['steps']} steps: {line(result, run['training'], run['speed'])}"


def memory(recordings: dict[str, list[Clip]], collar: float, minutes: float) -> str:
    """The peaks of traced memory on one long file, made by repeating the recordings."""
    with tempfile.TemporaryDirectory() as folder:
        path, events, rate = Path(folder, "long.wav"), [], decode(next(iter(recordings)))[1]
        with soundfile.SoundFile(path, "w", rate, 1) as file:
            while file.frames < 60 * minutes * rate:
                for source, own in recordings.items():
                    at = file.frames / rate
                    events += [(at + r.start, at + r.end, r.label) for r in own if r.end]
                    file.write(decode(source)[0])
        tracemalloc.start()
        detector = EventDetector(n_jobs=1).fit([path], [events], collar=collar)
        training = tracemalloc.get_traced_memory()[1]
        tracemalloc.clear_traces()
        detector.detect(path)
        use = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        peaks = f"{training / 1e6:.0f} MB in training, {use / 1e6:.0f} MB in use"
        return f"{seconds_in(str(path)) / 60:.0f} min: {peaks}"


def measure(part: Part, rows: Sequence[Clip], collar: float) -> Iterator[str]:
    training = by_recording(rows, "train")
    if part in ("table", "clips"):
        yield trial(fit_detector if part == "table" else fit_clips, training, rows, collar)
    elif part == "curve":
        for count in (5, 10, 20):
            some = with_events(training, count)
            events = sum(row.label != CHECKED for own in some.values() for row in own)
            amount = f"{count} a label ({events} events in {len(some)} recordings)"
            yield f"{amount}: {trial(fit_detector, some, rows, collar)}"
    elif part == "more":
        some = with_events(training, 10)
        for path in [path for path in training if path not in some][:3]:
            more = some | {path: training[path]}
            yield f"10 a label and one recording more: {trial(fit_detector, more, rows, collar)}"
    else:
        yield from (memory(training, collar, minutes) for minutes in (10, 30))


def main(
    data: Path,
    parts: Sequence[Part] = ("table", "clips", "curve", "more"),
    /,
    *,
    sets: Sequence[str] = tuple(COLLARS),
    peer: Path | None = None,
) -> None:
    """Measure on the development sets in this folder, on one core.

    Parameters
    ----------
    data
        Holds a folder with an events.csv for each set.
    parts
        `table` trains on the recordings, `clips` on their cut events, `curve` on fewer events, and
        `more` on one recording more than a point of that curve. `memory` uses one long file.
    sets
        The sets' names.
    peer
        A Python with tweetynet-requirements.txt, to run TweetyNet too.
    """
    ensure_compiled()
    for name in sets:
        manifest = data.absolute() / name / "events.csv"
        for part in parts:
            for text in measure(part, read_source(str(manifest)), COLLARS[name]):
                print(f"{name}, {part}: {text}", flush=True)
        for text in tweetynet(peer, manifest, COLLARS[name], TWEETYNET[name]) if peer else ():
            print(f"{name}, TweetyNet, {text}", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
