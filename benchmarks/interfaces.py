"""Time each feature by command and in Python: `python -m benchmarks.interfaces [CLIPS...]`."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import cyclopts
import soundfile

from benchmarks import commands
from benchmarks.accuracy import as_markdown
from pdfproj_dist import EventDetector, MixtureClassifier, load_model, open_cube
from pdfproj_dist.data import synthetic
from pdfproj_dist.workflow.warmup import ensure_compiled

SEED = 7  # not the demo's
Trials = Iterator[tuple[str, Callable[[], object]]]


def sorting(folder: Path, labels: int, clips: int) -> Trials:
    synthetic.write_demo_set(folder / "sounds", labels=labels, clips=clips, seed=SEED)
    files, command = sorted(folder.glob("sounds/*/*.wav")), _commands_in(folder)
    yield "`run`", command("run sounds")
    yield "`fit`", lambda: MixtureClassifier().fit(files, [file.parent.name for file in files])
    (folder / "curve.toml").write_text('source = "sounds"\n[sweep]\nclips_per_label = [3, 6]')
    yield "`run` of a learning curve, after that", command("run curve.toml")
    yield "`compare`", command("compare runs/sounds runs/curve")
    cubes = [open_cube(folder / "runs" / name) for name in ("sounds", "curve")]
    yield "`compare` on the cube", partial(cubes[0].pdfproj.compare, cubes[1])
    model = load_model(folder / "runs/sounds")
    yield "`predict`", command("predict runs/sounds sounds")
    yield "`predict --explain`", command("predict runs/sounds sounds --explain")
    yield "`predict --out`", command("predict runs/sounds sounds --out scans/sounds")
    yield "`judge`", partial(model.judge, files)
    yield "`adapt`", command("adapt runs/sounds sounds --out adapted")
    yield "`adapt` in Python", partial(model.adapt, files)


def inspecting(folder: Path, labels: int, clips: int) -> Trials:
    synthetic.write_demo_set(folder / "parts", labels=1, clips=labels * clips, seed=SEED)
    files, command = sorted(folder.glob("parts/*/*.wav")), _commands_in(folder)
    yield "One label: `run`", command("run parts")
    yield "One label: `fit`", lambda: MixtureClassifier().fit(files, ["good"] * len(files))
    yield "One label: `evaluate`", command("evaluate runs/parts parts")


def detecting(folder: Path, labels: int, clips: int) -> Trials:
    (folder / "marked").mkdir()
    numbers, command = range(synthetic.demo_recordings(labels, clips)), _commands_in(folder)
    for number in numbers:
        for name, content in synthetic.demo_recording_files(number, labels, SEED):
            (folder / "marked" / name).write_bytes(content)
    made = (synthetic.demo_recording(number, labels, SEED) for number in numbers)
    detector = EventDetector(synthetic.SAMPLE_RATE)
    yield "Events: `run`", command("run marked --task detect")
    yield "Events: `fit`", partial(detector.fit, *zip(*made, strict=True))
    yield "Events: `detect`", command("detect runs/marked marked")
    yield "Events: `detect --out`", command("detect runs/marked marked --out scans/marked")
    files = sorted(folder.glob("marked/*.wav"))
    yield "Events: `detect` in Python", lambda: [detector.detect(file) for file in files]

    def listen() -> None:
        listener = detector.listen(synthetic.SAMPLE_RATE)
        for file in files:
            for block in soundfile.blocks(file, 1024):
                listener.push(block)

    yield "Events: `listen`, in blocks of 32 ms", listen


def _commands_in(folder: Path) -> Callable[[str], Callable[[], object]]:
    return lambda line: partial(commands.command, *line.split(), folder=folder)


def main(clips: Sequence[int] = (10, 200), /, *, labels: int = 5) -> None:
    """Time every feature on synthetic sets with so many clips, or events, of each label."""
    ensure_compiled()
    columns: dict[str, dict[str, str]] = {}
    for count in clips:
        column = columns[f"{labels * count:,} clips or events"] = {}
        with tempfile.TemporaryDirectory() as folder:
            for job in (sorting, inspecting, detecting):
                for name, trial in job(Path(folder), labels, count):
                    began = time.perf_counter()
                    trial()
                    column[name] = f"{time.perf_counter() - began:.1f}"
    print(as_markdown(columns, "Seconds"))


if __name__ == "__main__":
    cyclopts.run(main)
