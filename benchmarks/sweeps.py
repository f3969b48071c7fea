"""The cost of a sweep of four values of `hmm.states`, in single jobs. The target is under 2.5.

python -m benchmarks.sweeps SOURCE [STATES...]
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import tomli_w

from pdfproj_dist.workflow.warmup import ensure_compiled

STATES = (2, 4, 8, 12)


def seconds(**job: object) -> tuple[float, float]:
    """The wall time of a job's whole command, from an empty cache, and its processes' CPU time."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.toml").write_text(tomli_w.dumps(job))
        began, used = time.perf_counter(), {}
        command = [sys.executable, "-m", "pdfproj_dist", "run", "job.toml"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = psutil.Popen(command, cwd=folder, **quiet)
        while process.poll() is None:
            with suppress(psutil.Error):  # the workers' time is not added to their parent's
                for each in (process, *process.children(recursive=True)):
                    used[each.pid] = sum(each.cpu_times()[:2])
            time.sleep(0.1)
        if process.returncode:
            raise RuntimeError(f"the job ended with status {process.returncode}")
        return time.perf_counter() - began, sum(used.values())


def main(source: Path, states: Sequence[int] = STATES) -> None:
    ensure_compiled()
    job = {"source": str(source.absolute())}
    one, sweep = seconds(**job), seconds(**job, sweep={"hmm.states": list(states)})
    for kind, alone, swept in zip(("Wall", "CPU"), one, sweep, strict=True):
        print(f"{kind}: job {alone:.1f} s, sweep {swept:.1f} s, {swept / alone:.2f} jobs")


if __name__ == "__main__":
    main(Path(sys.argv[1]), [*map(int, sys.argv[2:])] or STATES)
