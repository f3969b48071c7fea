"""Time this release against an earlier one, in turns: `python -m benchmarks.releases CHECKOUT`."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import cyclopts

from benchmarks import commands
from pdfproj_dist.data.synthetic import write_demo_set
from pdfproj_dist.provenance import PACKAGE


def main(earlier: Path, /, *, labels: int = 24, clips: int = 102, turns: int = 3) -> None:
    """Give the median of whole commands' times. Each release starts with no compiled kernels."""
    with tempfile.TemporaryDirectory() as scratch:
        small, demo = Path(scratch, "small"), Path(scratch, "demo")
        write_demo_set(small, labels=3, clips=15)
        write_demo_set(demo, labels=labels, clips=clips)

        def seconds(checkout: Path, source: Path) -> float:
            variables = {"PYTHONPATH": str(checkout), "NUMBA_CACHE_DIR": f"{scratch}/kernels"}
            with tempfile.TemporaryDirectory() as folder:
                run = partial(commands.command, "run", source, folder=Path(folder))
                return run(variables=variables).seconds

        def both(source: Path, turns: int) -> list[float]:
            checkouts = PACKAGE.parent, earlier.absolute()
            times = [[seconds(each, source) for each in checkouts] for _ in range(turns)]
            return [*map(median, zip(*times, strict=True))]

        first, later = both(small, 1), both(small, turns)
        compiling = [cold - warm for cold, warm in zip(first, later, strict=True)]
        times = {"compiling": compiling, "45 clips": later, "default job": both(demo, turns)}
        for name, (ours, theirs) in times.items():
            print(f"{name}: {ours:.1f} s against {theirs:.1f} s; {ours / theirs:.2f}×")


if __name__ == "__main__":
    cyclopts.run(main)
