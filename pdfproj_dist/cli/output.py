"""Results on stdout, and progress on stderr."""

import json
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.progress import Progress, TaskID

lazy from pdfproj_dist.storage.status import time_left


def print_json(value: Any, indent: int | None = 1) -> None:
    print(json.dumps(value, indent=indent, ensure_ascii=sys.stdout.encoding.lower() != "utf-8"))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns, never wrapped, cut or read as markup. rich's Table is far slower."""
    table = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = (
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        )
        print("  ".join(cells).rstrip())


def printable(text: str) -> str:
    """Escape what a terminal would take for a control code."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def short_location(location: str) -> str:
    return location.removeprefix(os.getcwd() + os.sep)


def error_cells(result: Mapping[str, Any]) -> list[str]:
    low, high = result["interval"]
    return [f"{result['errors']:,}", f"{result['error_rate']:.2%}", f"{low:.2%} to {high:.2%}"]


def print_inspection(result: Mapping[str, Any]) -> None:
    """Print how a one-class model did: at its own threshold, and at others."""
    rows = [[f["label"], f"{f['clips']:,}", f"{f['passed']:.2%}"] for f in result["by_fault"]]
    if result["good"]:
        rows.insert(0, ["(good)", f"{result['good']:,}", f"{1 - result['false_alarms']:.2%}"])
    print_table(["Label", "Clips", "Passed"], rows)
    if result["roc"]:
        print(f"\nArea under the ROC curve: {result['area']:.3f}\n")
        passed = ([f"{n}%", f"{result['roc']['faults_passed'][n]:.2%}"] for n in (1, 5, 10, 20))
        print_table(["False alarms", "Faults that pass"], passed)


def print_detection(result: Mapping[str, Any]) -> None:
    """A detector's figures, by label and overall."""
    rows = (
        [
            each["label"],
            *(f"{each[key]:,}" for key in ("marked", "found")),
            *(f"{each[key]:.3f}" for key in ("precision", "recall", "f1")),
            f"{each['false_alarms_per_hour']:,.1f}",
            "" if each["onset_error"] is None else f"{1000 * each['onset_error']:.1f} ms",
            "" if each["sequence_error"] is None else f"{each['sequence_error']:.2%}",
        ]
        for each in [*result["labels"], {**result, "label": "All labels"}]
    )
    counts, errors = ["Marked", "Found"], ["False/hour", "Onset error", "Sequence error"]
    print_table(["Label", *counts, "Precision", "Recall", "F1", *errors], rows)
    print(f"\nCollar {result['collar']:g} s. Threshold {result['threshold']:g}.")


def print_submitted(out: str) -> None:
    print(out)
    print(f"Submitted. Follow it with: pdfproj status {shlex.quote(out)}", file=sys.stderr)


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def terminated_like_ctrl_c() -> Iterator[None]:
    """Batch systems stop a job with SIGTERM, which would otherwise leave no trace."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


@contextmanager
def progress_bars(timed: bool = False) -> Iterator[Callable[[Mapping[str, tuple[int, int]]], None]]:
    """A bar for each stage on a terminal; elsewhere, a line for each quarter of the job.

    A `timed` job's tasks are alike, so its lines, one for each twentieth, give the time left.
    """
    console, lines = Console(stderr=True), 20 if timed else 4
    bars: dict[str, TaskID] = {}
    shown: dict[int, float] = {}  # when each line was printed

    def show(progress: Mapping[str, tuple[int, int]]) -> None:
        for stage, (done, total) in progress.items():
            if stage not in bars:
                bars[stage] = display.add_task(stage, total=total)
            display.update(bars[stage], completed=done)
        done, total = map(sum, zip(*progress.values(), strict=True))
        if not console.is_terminal and lines * done // total not in shown:
            shown[lines * done // total] = time.monotonic()
            left = timed and time_left(min(shown.values()), done, total)
            counts = [f"{s} {d}/{t}" for s, (d, t) in progress.items()]
            print(*counts, *[f"{clock(left)} remaining"] if left else [], sep=", ", file=sys.stderr)

    with Progress(
        console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal
    ) as display:
        yield show
