"""Measure what a round of review gains: `python -m benchmarks.review DATA`.

A detector of a few recordings scans others. A script plays the reader: in chromium, by keyboard,
it judges each card by the set's own marks. The detector is trained again with what the page saves.
"""

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import cyclopts
import pandas as pd
from distributed import Client
from playwright.sync_api import Page, sync_playwright

from benchmarks.detection import COLLARS, by_recording, with_events
from pdfproj_dist import run_job, run_scan
from pdfproj_dist.data.clips import CHECKED, Clip
from pdfproj_dist.data.sources import read_source
from pdfproj_dist.workflow.warmup import ensure_compiled

Recordings = Mapping[str, Sequence[Clip]]


def review(page: Page, scan: Path, recordings: Recordings, collar: float) -> tuple[Path, str]:
    """Judge a scan's cards by the marks. Returns the saved manifest, and the page's tally."""
    page.goto((scan / "review.html").as_uri())
    page.uncheck("#autoplay")
    for card in json.loads(page.text_content("#data"))["rows"]:
        start, end = card["span"]
        marks = (row for row in recordings[card["path"]] if row.label != CHECKED)
        heard = [row for row in marks if row.start < end and start < row.end]
        timely = [row.label for row in heard if abs(row.start - start) <= collar]
        if not heard:
            page.keyboard.type("r")
        elif not timely:  # a real event, but badly framed
            page.keyboard.press("ArrowRight")
        else:
            page.keyboard.type("a" if card["label"] in timely else f"l{timely[0]}\n")
    with page.expect_download() as download:
        page.keyboard.type("s")
    download.value.save_as(saved := scan.with_name(download.value.suggested_filename))
    return saved, page.inner_text("#progress")


def one_round(
    page: Page,
    folder: Path,
    source: Sequence[Clip],
    scanned: Recordings,
    collar: float,
    running: Mapping[str, Any],
    **settings: Any,
) -> tuple[dict[str, Any], dict[str, Any], str]:
    """The summaries before and after a review of `scanned`, and the page's tally."""
    columns = ["path", "start", "end", "label", "group", "split"]
    table = pd.DataFrame({key: [getattr(row, key) for row in source] for key in columns})
    table.dropna(axis=1, how="all").to_csv(first := folder / "first.csv", index=False)
    options = {"task": "detect", "collar": collar, "keep_features": False, **settings, **running}
    before = run_job(first, folder / "before", **options)
    run_scan(folder / "before", list(scanned), folder / "scan", **running)
    corrections, tally = review(page, folder / "scan", scanned, collar)
    return before, run_job([first, corrections], folder / "after", **options), tally


def main(data: Path, /, *, sets: Sequence[str] = ("keywords", "field"), events: int = 5) -> None:
    """Measure on the development sets in this folder, on one core.

    Parameters
    ----------
    data
        Holds a folder with an events.csv for each set.
    sets
        The sets' names.
    events
        How many of each label the first detector learns from.
    """
    ensure_compiled()
    loopback = {"host": "tcp://127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        Client(processes=False, threads_per_worker=1, **loopback) as client,
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for name in sets:
            rows = read_source(str(data.absolute() / name / "events.csv"))
            training = by_recording(rows, "train")
            few = with_events(training, events)
            source = [*chain(*few.values(), *by_recording(rows, "test").values())]
            others = {path: own for path, own in training.items() if path not in few}
            with tempfile.TemporaryDirectory() as folder:
                running = {"client": client, "tracking_uri": f"sqlite:///{folder}/mlflow.db"}
                *both, tally = one_round(page, Path(folder), source, others, COLLARS[name], running)
            print(f"{name}: {len(few)} recordings marked, {len(others)} scanned; {tally}")
            for each in both:
                print(*(f"{key} {each[key]:.3f}" for key in ("f1", "precision", "recall")))


if __name__ == "__main__":
    cyclopts.run(main)
