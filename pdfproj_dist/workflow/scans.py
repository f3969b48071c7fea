"""What a scan reads; and its tables and counts, made in one pass over what its parts gave."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any, TextIO

from pdfproj_dist.data.event_tables import cell
from pdfproj_dist.data.sources import find_audio
from pdfproj_dist.model.scanning import Found, Part, Task
lazy from pdfproj_dist.workflow.job import Job

FILE_COLUMNS = ("path", "time", "seconds", "found", "problem")
_LISTED_PROBLEMS = 100  # in the summary; the table of files has them all
_HOUR = timedelta(hours=1)


def list_clips(
    task: Task, sources: Sequence[str], columns: str | None, audio: str | None
) -> tuple[list[Part], list[tuple[str, str]]]:
    """The clips or recordings in order; and each source that could not be listed, with the cause.

    `detect` takes each file once, and whole.
    """
    named = None
    if columns:
        named = Job.checked({"source": sources[0], "columns": columns}, "--columns").columns
    clips, problems = find_audio(sources, named, audio, spans=task == "predict")
    parts = [Part(clip.path, clip.start, clip.end) for clip in clips]
    return parts if task == "predict" else list(dict.fromkeys(parts)), problems


class Tally:
    """Counts by label, hour and day. Hours and days are those of each recorder's own clock."""

    def __init__(self, labels: Sequence[str], files: TextIO) -> None:
        self._labels, self._files = labels, csv.writer(files, lineterminator="\n")
        self._files.writerow(FILE_COLUMNS)
        self._totals = dict.fromkeys(("files", "timed_files", "bad_files", "seconds"), 0.0)
        self._found, self._unknown = Counter[str](), Counter[str]()
        self._by_hour: dict[int, Counter[str]] = defaultdict(Counter)
        self._by_day: dict[str, Counter[str]] = defaultdict(Counter)
        self._heard: dict[int | str, float] = defaultdict(float)  # seconds in each hour and day
        self._problems: list[str] = []

    def records(
        self, results: Iterable[tuple[Part, Found]], threshold: float
    ) -> Iterator[dict[str, Any]]:
        """Yield each event or verdict, count it, and write a row for each file."""
        for path, own in groupby(results, key=lambda each: each[0].path):
            time, seconds, count = None, 0.0, 0
            problems: dict[str, None] = {}
            for part, found in own:
                time, seconds = time or found.time, seconds + found.seconds
                problems |= {found.problem: None} if found.problem else {}
                if began := found.time_at(part.start):
                    self._add_effort(began, found.seconds)
                for record in found.records(part, threshold):
                    self._count(record)
                    count += 1
                    yield record
            problem = " ".join(problems)
            self._files.writerow([cell(path), time, round(seconds, 4), count, cell(problem)])
            for key, more in zip(
                self._totals, (1, bool(time), bool(problem), seconds), strict=True
            ):
                self._totals[key] += more
            self._problems += [*problems][: _LISTED_PROBLEMS - len(self._problems)]

    def _count(self, record: dict[str, Any]) -> None:
        label = str(record["label"])
        self._found[label] += 1
        self._unknown[label] += record["unknown"]
        if time := record.get("time"):
            self._by_day[time[:10]][label] += 1
            self._by_hour[int(time[11:13])][label] += 1

    def _add_effort(self, time: datetime, seconds: float) -> None:
        end = time + timedelta(seconds=seconds)
        while time < end:
            stop = min(end, time.replace(minute=0, second=0, microsecond=0) + _HOUR)
            for period in (time.hour, time.date().isoformat()):
                self._heard[period] += (stop - time).total_seconds()
            time = stop

    def summary(self) -> dict[str, Any]:
        """The counts, once `records` has ended. Each list of `found` is in the labels' order."""

        def period(key: str, value: Any, counts: dict) -> dict[str, Any]:
            found = [counts[value][label] for label in self._labels]
            return {key: value, "seconds": round(self._heard[value], 3), "found": found}

        days = sorted({*self._by_day, *(key for key in self._heard if isinstance(key, str))})
        return {key: round(value) for key, value in self._totals.items()} | {
            "seconds": round(self._totals["seconds"], 3),
            "found": self._found.total(),
            "unknown": self._unknown.total(),
            "labels": [
                {"label": label, "found": self._found[label], "unknown": self._unknown[label]}
                for label in self._labels
            ],
            "by_hour": [period("hour", hour, self._by_hour) for hour in range(24) if days],
            "by_day": [period("day", day, self._by_day) for day in days],
            "problems": self._problems,
        }
