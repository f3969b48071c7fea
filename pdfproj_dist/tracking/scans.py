"""What a scan logs to MLflow. Its parameters name the model, which is not logged again."""

from collections.abc import Iterator, Mapping
from typing import Any

from pdfproj_dist.storage import run
from pdfproj_dist.tracking.tracker import Point, Tracker, _download


class ScanTracker(Tracker):
    """Logs one scan. Call `start`, then `finish` or `end`."""

    def finish(self) -> None:
        """Log the counts and the page. The tables may be of any size, and stay in the folder."""
        if not self._writer:
            return
        with self._step() as scratch:
            files = _download(self._folder, (run.SUMMARY, run.REPORT), scratch)
            self._writer.call("finish_scan", [*_points(run.read_summary(self._folder))], files)
        self._release()


def _points(summary: Mapping[str, Any]) -> Iterator[Point]:
    """Labels are numbered in the summary's order, as a key cannot hold all text."""
    for key in ("files", "bad_files", "seconds", "found", "unknown"):
        yield key, summary[key], 0
    for number, label in enumerate(summary["labels"], start=1):
        yield "by_label/found", label["found"], number
    for each in summary["by_hour"]:
        yield "by_hour/found", sum(each["found"]), each["hour"]
