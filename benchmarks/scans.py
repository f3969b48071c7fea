"""Time scans and live detection: `python -m benchmarks.scans DATA WORK [PART...]`."""

import csv
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Literal

import cyclopts
import numpy as np
import psutil
import soundfile

from benchmarks.detection import COLLARS, TWEETYNET, by_recording, fit_detector
from pdfproj_dist import EventDetector, run_scan
from pdfproj_dist.cluster.local_cluster import local_cluster
from pdfproj_dist.data.clips import CHECKED, Clip
from pdfproj_dist.data.sources import read_source
from pdfproj_dist.io.decoding import decode, seconds_in
from pdfproj_dist.model.detection import Listener
from pdfproj_dist.model.files import read_model
from pdfproj_dist.workflow.warmup import ensure_compiled, use_every_kernel

Part = Literal["song", "sparse", "clips", "workers", "overhead", "delay", "memory"]
ROOT = Path(__file__).parents[1]
# Run by each checkout, so it uses only what they all have.
_FIT = """
import csv, sys, soundfile
from pdfproj_dist import MixtureClassifier
def read(path, start, end):
    rate = soundfile.info(path).samplerate
    first, last = (round(float(each) * rate) if each else None for each in (start, end))
    return soundfile.read(path, start=first or 0, stop=last)
rows = list(csv.reader(sys.stdin))
waveforms, rates = zip(*(read(*row[:3]) for row in rows))
MixtureClassifier(rates[0], n_jobs=1).fit(waveforms, [row[3] for row in rows]).save(sys.argv[1])
"""


class Bench:
    """Makes each model and file when it is first needed, and keeps it in `work`."""

    def __init__(self, data: Path, work: Path, old: Path | None, scale: float) -> None:
        self.data, self.work, self.old, self.scale = data, work, old, scale

    def kept(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (path := self.work / name).exists():
            make(unfinished := self.work / f"unfinished-{name}")
            unfinished.rename(path)
        return path

    def rows(self, manifest: str) -> list[Clip]:
        return read_source(str(self.data / manifest))

    def detector(self, name: str) -> Path:
        training = by_recording(self.rows(f"{name}/events.csv"), "train")
        return self.kept(
            f"{name}-detector", lambda to: fit_detector(training, COLLARS[name]).save(to)
        )

    def classifier(self, name: str, clips: Sequence[Clip], checkout: Path) -> Path:
        def fit(to: Path) -> None:
            with tempfile.TemporaryFile("w+") as table:
                csv.writer(table).writerows((c.path, c.start, c.end, c.label) for c in clips)
                table.seek(0)
                python(checkout, "-c", _FIT, to, stdin=table)

        return self.kept(f"{name}-{'new' if checkout == ROOT else 'old'}", fit)

    def joined(self, name: str, seconds: float) -> Path:
        """A set's test recordings end to end, and repeated."""

        def write(to: Path) -> None:
            paths = list(by_recording(self.rows(f"{name}/events.csv"), "test"))
            rate = decode(paths[0])[1]
            with soundfile.SoundFile(to, "w", rate, 1) as file:
                for path in cycle(paths):
                    if (left := round(seconds * rate) - file.frames) <= 0:
                        break
                    file.write(decode(path)[0][:left, 0])

        return self.kept(f"{name}-{seconds:g}.wav", write)


def python(checkout: Path, *arguments: object, **options: object) -> tuple[float, float]:
    """Run a checkout's code on one core. Returns its CPU seconds, and those on the clock."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "OPENBLAS_NUM_THREADS": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [str(each) for each in (options.pop("python", sys.executable), "-P", *arguments)]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, **options
    ) as process:
        psutil.Process(process.pid).cpu_affinity(psutil.Process().cpu_affinity()[-1:])
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), time.perf_counter() - began


def race(
    command: str, audio: Path, sample: str, models: dict[str, tuple[Path, Path]], seconds: float
) -> Iterator[str]:
    """Time each checkout's model, once a first run on a `sample` has filled its caches."""
    for name, (checkout, model) in models.items():
        python(checkout, "-m", "pdfproj_dist", command, model, sample)
        yield _timing(name, python(checkout, "-m", "pdfproj_dist", command, model, audio), seconds)


def _timing(name: str, cost: tuple[float, float], seconds: float) -> str:
    return (
        f"{name}: {cost[0]:.2f} s CPU, {cost[1]:.2f} s elapsed, {seconds / cost[0]:.0f}× real time"
    )


def _classifiers(bench: Bench, name: str, clips: Sequence[Clip]) -> dict[str, tuple[Path, Path]]:
    checkouts = {"classifier": ROOT} | ({"old": bench.old} if bench.old else {})
    return {key: (each, bench.classifier(name, clips, each)) for key, each in checkouts.items()}


def song(bench: Bench, peer: Path | None) -> Iterator[str]:
    """Half an hour of dense song."""
    seconds, models = 1800 * bench.scale, {"detector": (ROOT, bench.detector("finch"))}
    marks = [r for r in bench.rows("finch/events.csv") if r.split == "train" and r.label != CHECKED]
    if bench.old:
        models["old"] = bench.old, bench.classifier("finch", marks, bench.old)
    yield from race(
        "detect", audio := bench.joined("finch", seconds), marks[0].path, models, seconds
    )
    if peer:
        script = ROOT / "benchmarks/tweetynet.py", audio, *TWEETYNET["finch"][:2]
        yield _timing("TweetyNet", python(ROOT, *script, python=peer), seconds)


def _strokes(clips: Sequence[Clip], gap: float) -> Iterator[tuple[np.ndarray, int, tuple]]:
    """For each clip: `gap` seconds of faint noise with the clip in them, the rate, and its mark."""
    random = np.random.default_rng(0)
    for number, clip in enumerate(clips):
        (samples, rate), start = decode(clip.path, clip.start, clip.end), random.uniform(0.1, 0.5)
        sound, block = samples[:rate, 0], random.normal(0, 1e-3, round(gap * rate))
        block[round(start * rate) :][: len(sound)] += 0.5 * sound
        start += number * gap
        yield block, rate, (start, start + len(sound) / rate, clip.label)


def sparse(bench: Bench) -> Iterator[str]:
    """An hour of faint noise with a drum stroke every 10 s, for each kind of model."""
    rows, seconds = bench.rows("mridangam/clips.csv"), 3600 * bench.scale
    rows = [rows[each] for each in np.random.default_rng(0).permutation(len(rows))]
    training, tested = rows[: len(rows) // 10], rows[len(rows) // 10 :]

    def write(to: Path) -> None:
        blocks, rates, _ = zip(*_strokes(tested[: round(seconds / 10)], 10), strict=True)
        soundfile.write(to, np.concatenate(blocks), rates[0])

    def fit(to: Path) -> None:
        blocks, rates, marks = zip(*_strokes(training, 2), strict=True)
        EventDetector(rates[0], n_jobs=1).fit([np.concatenate(blocks)], [marks]).save(to)

    models = {"detector": (ROOT, bench.kept("strokes-detector", fit))}
    models |= _classifiers(bench, "strokes", training)
    yield from race(
        "detect", bench.kept(f"strokes-{seconds:g}.wav", write), rows[0].path, models, seconds
    )


def _many_clips(bench: Bench) -> tuple[list[Clip], Path]:
    rows, count = bench.rows("digits/official.csv"), round(10_000 * bench.scale)

    def copy(to: Path) -> None:
        to.mkdir(exist_ok=True)
        for number, row in enumerate(islice(cycle(rows), count)):
            (to / f"{number}{Path(row.path).suffix}").write_bytes(Path(row.path).read_bytes())

    return [row for row in rows if row.split == "train"][::9], bench.kept(f"digits-{count}", copy)


def clips(bench: Bench) -> Iterator[str]:
    """10,000 files of spoken digits."""
    training, folder = _many_clips(bench)
    seconds = sum(seconds_in(str(path)) for path in folder.iterdir())
    yield from race(
        "predict", folder, training[0].path, _classifiers(bench, "digits", training), seconds
    )


def _timed_scan(model: Path, audio: Path, workers: int) -> tuple[float, float, float, int]:
    """A scan's seconds in its graph; this process's CPU seconds in all and after it; its events."""
    times: list[tuple[float, float]] = []
    with local_cluster(workers) as client, tempfile.TemporaryDirectory() as folder:
        client.run(use_every_kernel)
        # A first scan starts MLflow's process, which would otherwise share a worker's core.
        options = {"client": client, "tracking_uri": f"sqlite:///{folder}/mlflow.db"}
        soundfile.write(f"{folder}/first.wav", np.zeros(32000), 32000)
        run_scan(model, f"{folder}/first.wav", f"{folder}/first", **options)
        began = time.process_time()
        options["on_progress"] = lambda _: times.append((time.perf_counter(), time.process_time()))
        found = run_scan(model, audio, f"{folder}/scan", **options)["found"]
        ended = time.process_time()
    return times[-1][0] - times[0][0], ended - began, ended - times[-1][1], found


def workers(bench: Bench) -> Iterator[str]:
    """Two hours of song in one file, on one worker and on two."""
    model, audio = bench.detector("finch"), bench.joined("finch", 7200 * bench.scale)
    (one, *_), (two, _, publishing, found) = (_timed_scan(model, audio, n) for n in (1, 2))
    yield f"the graph takes {one:.2f} s on one worker and {two:.2f} s on two: {one / two:.2f}×"
    yield f"publishing {found:,} events takes {publishing:.2f} s CPU"


def overhead(bench: Bench) -> Iterator[str]:
    """What the driver and the scheduler do for many files, which no worker can share."""
    _, folder = _many_clips(bench)
    _, total, publishing, found = _timed_scan(bench.detector("keywords"), folder, 1)
    counts = f"{len(list(folder.iterdir())):,} files with {found:,} events"
    yield f"{counts}: {total:.2f} s CPU, of which {publishing:.2f} s is publishing"


def delay(bench: Bench) -> Iterator[str]:
    """The audio that is heard between an event's end and its report, in blocks of 20 ms."""
    for name in ("finch", "keywords"):
        model = read_model(str(bench.detector(name)))
        apart = list(by_recording(bench.rows(f"{name}/events.csv"), "test"))
        joined = [str(bench.joined(name, 200 * bench.scale))]
        for title, paths in ("one stream", joined), ("a stream for each file", apart):
            delays, began, seconds = [], time.process_time(), sum(map(seconds_in, paths))
            for samples, rate in map(soundfile.read, paths):
                listener, size = Listener(model, rate), rate // 50
                for end in range(size, len(samples) + size, size):
                    delays += (end / rate - e.end for e in listener.push(samples[end - size : end]))
                delays += (len(samples) / rate - event.end for event in listener.finish())
            median, most = np.quantile(delays, [0.5, 0.95])
            speed = f"{seconds / (time.process_time() - began):.0f}× real time"
            yield f"{name}, {title}: median {median:.3f} s, 95% within {most:.3f} s; {speed}"


def memory(bench: Bench) -> Iterator[str]:
    """The resident memory of `detect -` through a day: each hour has 200 s of speech, and noise."""
    model, speech = bench.detector("keywords"), bench.joined("keywords", 200 * bench.scale)
    sound = soundfile.info(speech)
    noise = np.random.default_rng(0).normal(0, 1e-3, sound.frames)
    quiet = bench.kept(
        f"quiet-{speech.name}", lambda to: soundfile.write(to, noise, sound.samplerate)
    )
    command = [sys.executable, "-m", "pdfproj_dist", "detect", model, "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        for hour in range(1, 25):
            process.stdin.writelines([speech.read_bytes(), *[quiet.read_bytes()] * 17])
            if hour in (1, 12, 24):
                megabytes = psutil.Process(process.pid).memory_info().rss / 1e6
                yield f"{megabytes:.0f} MB after {hour * bench.scale:g} h"


def main(
    data: Path,
    work: Path,
    parts: Sequence[Part] = ("song", "sparse", "clips", "workers", "overhead", "delay", "memory"),
    /,
    *,
    old: Path | None = None,
    peer: Path | None = None,
    scale: float = 1.0,
) -> None:
    """Measure on the development sets in this folder.

    Parameters
    ----------
    data
        Holds finch, keywords, mridangam and digits.
    work
        Keeps the models and about 1 GB of audio, for the next run.
    parts
        `song`, `sparse` and `clips` time whole commands on one core, from process start to exit.
    old
        A checkout of an earlier release, to time too.
    peer
        A Python with tweetynet-requirements.txt, to time TweetyNet too.
    scale
        The share of the full lengths and counts.
    """
    ensure_compiled()
    work.mkdir(parents=True, exist_ok=True)
    bench = Bench(data.absolute(), work.absolute(), old and old.absolute(), scale)
    others = {each.__name__: each for each in (sparse, clips, workers, overhead, delay, memory)}
    for part in parts:
        for text in song(bench, peer) if part == "song" else others[part](bench):
            print(f"{part}: {text}", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
