"""A scan's pages: its counts by label, hour and day, and the review of its doubtful labels."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

from pdfproj_dist.reporting.excerpts import Allowance
from pdfproj_dist.reporting.pages import render
from pdfproj_dist.reporting.review import Record, Task, review_page
from pdfproj_dist.storage import run

_MOST_LABELS = 12  # with a column of their own, so that the tables fit the page
_SHADES = 5
_MOST_CARDS, _CARD_BYTES = 12, 2 << 20


class _Row(NamedTuple):
    period: str
    seconds: float
    total: int
    cells: list[tuple[int, int]]  # each count, and its shade


def scan_pages(summary: Mapping[str, Any], records: Iterable[Record]) -> dict[str, bytes]:
    """The pages by their names in the scan's folder."""
    labels = summary["labels"]
    commonest = sorted(range(len(labels)), key=lambda index: -labels[index]["found"])
    shown = sorted(index for index in commonest[:_MOST_LABELS] if labels[index]["found"])
    hours = [(f"{each['hour']:02d}:00", each) for each in summary["by_hour"]]
    days = [(f"{date.fromisoformat(e['day']):%Y-%m-%d %a}", e) for e in summary["by_day"]]
    doubtful: list[tuple[float, int, Record]] = []  # a heap, with the surest on top

    def noted() -> Iterator[Record]:
        for index, record in enumerate(records):
            push = heapq.heappush if len(doubtful) < _MOST_CARDS else heapq.heappushpop
            push(doubtful, (-record[sureness], -index, record))
            yield record

    names, detects = [each["label"] for each in labels], summary["scan"] == "detect"
    task: Task = "detect" if detects else "one-class" if len(names) == 1 else "classify"
    sureness = "familiarity" if task == "one-class" else "probability"
    review = review_page(noted(), names, name=summary["name"], task=task)
    allowance = Allowance(_CARD_BYTES)
    cards = [
        (record, excerpt)
        for *_, record in sorted(doubtful, reverse=True)
        if not allowance.is_spent
        if (excerpt := allowance.excerpt(record["path"], record["start"], record["end"], detects))
    ]
    page = render(
        "scan.html",
        summary={**summary, "synthetic": False},
        columns=[labels[index]["label"] for index in shown],
        periods={"hour": _rows(hours, shown), "day": _rows(days, shown)},
        task=task,
        cards=cards,
    )
    return {run.REPORT: page, run.REVIEW: review}


def _rows(periods: Sequence[tuple[str, Mapping]], shown: Sequence[int]) -> list[_Row]:
    """The periods with any audio. A shade is a count's share of its label's greatest."""
    periods = [(name, each) for name, each in periods if each["seconds"] or any(each["found"])]
    most = {index: max([1, *(each["found"][index] for _, each in periods)]) for index in shown}
    return [
        _Row(
            name,
            each["seconds"],
            sum(found := each["found"]),
            [(found[index], math.ceil(_SHADES * found[index] / most[index])) for index in shown],
        )
        for name, each in periods
    ]
