"""Whole commands, from process start to exit, against stock hmmlearn on the same cores."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import psutil
import tomli_w
from dask.system import CPU_COUNT

from benchmarks.engines import core_seconds
from pdfproj_dist.data.synthetic import demo_files
from pdfproj_dist.projection.tables import TABLE_1


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the largest process

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def command(*arguments: object, folder: Path, variables: Mapping[str, str] = {}) -> Cost:
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "pdfproj_dist", *map(str, arguments)],
        cwd=folder,
        env=os.environ | dict(variables),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while True:
        with suppress(psutil.TimeoutExpired):
            if status := process.wait(0.25):
                raise RuntimeError(f"pdfproj {arguments} ended with status {status}")
            return Cost(time.perf_counter() - began, peak / 1024)
        with suppress(psutil.Error, OSError, IndexError):
            for each in (process, *process.children(recursive=True)):
                report = Path(f"/proc/{each.pid}/status").read_text()
                peak = max(peak, int(report.split("VmHWM:")[1].split()[0]))


def run(folder: Path, name: str, **job: object) -> Cost:
    (folder / f"{name}.toml").write_text(tomli_w.dumps(job))
    os.sync()  # so that an earlier job's writes are not timed with this one
    return command("run", f"{name}.toml", folder=folder)


def hmmlearn_seconds(audio: Path, labels: int = 2) -> dict[str, float]:
    """Its fitting and scoring, stock and tuned, with the work shared perfectly over all cores."""
    engines = "hmmlearn", "tuned"
    measure = partial(core_seconds, audio, engines=engines, labels=labels)
    with ProcessPoolExecutor(CPU_COUNT, get_context("spawn")) as pool:
        branches = list(pool.map(measure, TABLE_1))
    return {name: sum(each[name] for each in branches) / CPU_COUNT for name in engines}


def whole_jobs(audio: Path, folder: Path) -> dict[str, Cost]:
    """Each preset from nothing, and then reruns of it with one change."""
    costs = {}
    for preset in ("paper", "default"):
        (home := folder / preset).mkdir()
        job = {"source": str(audio), "preset": preset}
        costs[preset] = run(home, "job", **job)
        costs[f"{preset}, another l"] = run(home, "job", **job, decision={"annealing": -2})
    rows = [*map(vars, TABLE_1), {"kind": "mfcc", "segment": 768, "size": 32}]
    job = {"source": str(audio), "preset": "paper"}
    costs["paper, one more branch"] = run(folder / "paper", "job", **job, branches=rows)
    labels, grown = sorted(audio.iterdir()), shutil.copytree(audio, folder / "grown")
    for name, content in demo_files(len(labels), len(list(labels[0].iterdir())), seed=0):
        (grown / name).parent.mkdir(exist_ok=True)
        (grown / name).write_bytes(content)
    costs["paper, one more label"] = run(folder / "paper", "grown", **job | {"source": str(grown)})
    return costs
