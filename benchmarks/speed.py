"""Every speed and memory figure but the engines', on synthetic sets. Linux only."""

import json
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import cyclopts
import numpy as np
import soundfile
import soxr

from benchmarks import commands
from benchmarks.graphs import time_graph
from benchmarks.prediction import times_real_time
from pdfproj_dist import MixtureClassifier
from pdfproj_dist.data.synthetic import SAMPLE_RATE, write_demo_set
from pdfproj_dist.workflow.warmup import ensure_compiled

PARTS = ("jobs", "workers", "shapes", "tenfold", "large")
_REPEATS = 3


def show(title: str, value: object) -> None:
    print(f"{title:46} {value}", flush=True)


def _by_stage(seconds: Counter) -> str:
    return f"{seconds.total():.1f} s: " + ", ".join(f"{k} {v:.1f}" for k, v in seconds.items())


def jobs(audio: Path, scratch: Path, labels: int, clips: int) -> None:
    baselines, costs = commands.hmmlearn_seconds(audio), commands.whole_jobs(audio, scratch)
    for name, seconds in baselines.items():
        ratio = seconds / costs["paper"].seconds
        show(f"{name}, fitting and scoring alone", f"{seconds:.0f} s; {ratio:.1f}× the paper's job")
    for name, cost in costs.items():
        show(f"pdfproj run: {name}", cost)
    files = sorted(audio.glob("*/*.wav"))
    run = scratch / "default/runs/job"
    for name, speed in times_real_time(run, audio).items():
        show(f"predict: {name}", f"{speed:.0f}× real time")
    show("pdfproj --help", f"{commands.command('--help', folder=scratch).seconds:.2f} s")
    show("pdfproj predict: one file", commands.command("predict", run, files[0], folder=scratch))
    show("pdfproj predict: every file", commands.command("predict", run, audio, folder=scratch))
    began = time.perf_counter()
    MixtureClassifier().fit(files, [path.parent.name for path in files])
    show("MixtureClassifier.fit", f"{time.perf_counter() - began:.1f} s")


def workers(audio: Path, scratch: Path, labels: int, clips: int) -> None:
    for _ in range(_REPEATS):  # in turns, as the host's speed drifts
        one, two = (time_graph(audio, "paper", count).seconds for count in (1, 2))
        show("graph: one worker, two", f"{one:.1f} s, {two:.1f} s; {one / two:.2f}×")
    for preset in ("paper", "default"):
        spread = time_graph(audio, preset, 2, planned_for=1000)
        show(f"{preset} for 1,000 workers", f"{spread.tasks} tasks, {spread.megabytes:.0f} MB")
        show("  the graph, pickled", f"{spread.sent_megabytes:.1f} MB")
        show("  all tasks", _by_stage(spread.stages))
        show("  longest chain", _by_stage(spread.chain))


def _rewritten(audio: Path, folder: Path, rate: int, joined: int, most: int) -> Path:
    """Each label's first clips at another rate, `joined` of them to a file."""
    for label in sorted(audio.iterdir()):
        (folder / label.name).mkdir(parents=True)
        sounds = [soundfile.read(path)[0] for path in sorted(label.iterdir())]
        for clip in range(min(most, len(sounds))):
            samples = np.hstack([sounds[(clip + i) % len(sounds)] for i in range(joined)])
            samples = soxr.resample(samples, SAMPLE_RATE, rate)
            soundfile.write(folder / label.name / f"{clip}.wav", samples, rate, "FLOAT")
    return folder


def shapes(audio: Path, scratch: Path, labels: int, clips: int) -> None:
    write_demo_set(scratch / "many", labels=labels * 25 // 3, clips=max(3, clips // 8))
    sources = {
        f"{labels * 25 // 3} labels": scratch / "many",
        "30 s clips": _rewritten(audio, scratch / "long", SAMPLE_RATE, 60, 3),
        "96 kHz": _rewritten(audio, scratch / "fast", 96_000, 1, max(3, clips // 3)),
    }
    reference = time_graph(audio, "paper", 2)
    for name, source in sources.items():
        timing = time_graph(source, "paper", 2)
        ratio = timing.stages.total() / reference.expected(timing)
        show(f"graph: {name}", f"{timing.seconds:.1f} s; {ratio:.2f}× its arithmetic's share")


def tenfold(audio: Path, scratch: Path, labels: int, clips: int) -> None:
    write_demo_set(scratch / "tenfold", labels=labels, clips=10 * clips)
    for preset in ("paper", "default"):
        costs = []
        for source in (audio, scratch / "tenfold"):
            costs.append(commands.run(scratch, "job", source=str(source), preset=preset))
            shutil.rmtree(scratch / "runs")
        ratios = np.divide(costs[1], costs[0])
        show(f"tenfold: {preset}", f"{costs[0]}; {costs[1]}; {ratios[0]:.1f}×, {ratios[1]:.2f}×")


def write_taps(folder: Path, labels: int, clips: int) -> Path:
    """A manifest of rings of 50 ms at 8 kHz, 200 to a file. Each label has two modes of its own."""
    random, time, rows = np.random.default_rng(0), np.arange(400) / 8000, ["path,label,start,end"]
    for label, modes in enumerate(random.uniform(300, 3200, (labels, 2, 1, 1))):
        for first in range(0, clips, 200):
            count, name = min(200, clips - first), f"{label}-{first}.wav"
            rings = np.sin(2 * np.pi * modes * random.normal(1, 0.03, (2, count, 1)) * time)
            taps = 0.3 * rings.sum(axis=0) * np.exp(-60 * time) + random.normal(
                0, 0.05, (count, 400)
            )
            soundfile.write(folder / name, taps.ravel(), 8000)
            rows += [f"{name},{label},{n / 20},{(n + 1) / 20}" for n in range(count)]
    (folder / "taps.csv").write_text("\n".join(rows))
    return folder / "taps.csv"


def large(audio: Path, scratch: Path, labels: int, clips: int) -> None:
    """At the default size, 200,000 clips of 50 labels."""
    source = write_taps(scratch, labels * 25 // 12, clips * 4000 // 102)
    cost = commands.run(scratch, "job", source=str(source))
    summary = json.loads((scratch / "runs/job/summary.json").read_text())
    figures = f"error {summary['error_rate']:.2%}, calibration {summary['calibration_error']:.3f}"
    show(f"{summary['clips']:,} clips of {summary['labels']} labels", f"{cost}; {figures}")


def main(parts: Sequence[str] = PARTS, *, labels: int = 24, clips: int = 102) -> None:
    """Run some of: jobs, workers, shapes, tenfold and large. The default size is the paper's."""
    ensure_compiled()
    with tempfile.TemporaryDirectory() as audio:
        write_demo_set(Path(audio), labels=labels, clips=clips)
        for part in parts:
            with tempfile.TemporaryDirectory() as scratch:
                measure = {each.__name__: each for each in (jobs, workers, shapes, tenfold, large)}[
                    part
                ]
                measure(Path(audio), Path(scratch), labels, clips)


if __name__ == "__main__":
    cyclopts.run(main)
