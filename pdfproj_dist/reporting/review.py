"""review.html, an offline page on which a reader corrects the most doubtful labels."""

import hashlib
import heapq
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise, zip_longest
from typing import Any, Literal, NamedTuple

from pdfproj_dist.data.clips import CHECKED
from pdfproj_dist.data.recordings import BACKGROUND
from pdfproj_dist.io import locations
from pdfproj_dist.reporting.excerpts import Allowance, Excerpt
from pdfproj_dist.reporting.pages import printable, render

MOST_CARDS = 200
MOST_BYTES = 16 << 20  # of their sounds and spectrograms
_MOST_AGREED = 40  # cards on which a run's model and source agree
_MOST_EXAMPLES, _EXAMPLE_BYTES = 40, 3 << 20
_SECTIONS = ("disputed", "unknown", "uncertain")
_NOT_UTF_8 = re.compile("[\ud800-\udfff]")

Record = Mapping[str, Any]
Task = Literal["classify", "detect", "one-class"]


class _Candidate(NamedTuple):
    urgency: float
    order: int  # falls, so that the earlier of two equals is kept
    before: Record | None
    record: Record
    after: Record | None


class _Card(NamedTuple):
    record: Record
    excerpt: Excerpt
    row: dict[str, Any]  # what the page's script makes the manifest's rows from


def review_page(
    records: Iterable[Record],
    labels: Sequence[Any],
    *,
    name: str,
    task: Task,
    synthetic: bool = False,
) -> bytes:
    """Make the page in one pass over the records. Its size does not grow with their number.

    Parameters
    ----------
    records
        The model's verdicts, each with `path`, `label`, `probability` and `unknown`. Events have
        `start` and `end`, and each recording's come together in order of time. Clips may have
        them, and for a one-class model have `familiarity`. A run's records add `given`: the
        source's label, or None for an unmarked event. A missed event's `label` is None.
    labels
        The model's labels.
    name
        The run's or scan's, for the title.
    task
        `detect` for events, and otherwise `classify`. Clips of one label are `one-class`.
    synthetic
        Whether to mark the sounds as generated.
    """
    labels = [str(label) for label in labels if label != BACKGROUND]
    task = "one-class" if task != "detect" and len(labels) == 1 else task
    candidates, totals, surest = _select(records, task)
    cards: dict[str, list[_Card]] = {section: [] for section in _SECTIONS if totals[section]}
    allowance, unusable = Allowance(MOST_BYTES), 0
    for section, candidate in _in_turn(candidates)[:MOST_CARDS]:
        if allowance.is_spent:
            break
        row = _row(candidate, task)
        if row and (excerpt := _excerpt(allowance, candidate.record, task)):
            cards[section].append(_Card(candidate.record, excerpt, row))
        else:
            unusable += 1
    allowance = Allowance(_EXAMPLE_BYTES)
    examples = [
        (label, excerpt)
        for label in labels[:_MOST_EXAMPLES]
        if label in surest and not allowance.is_spent
        if (excerpt := _excerpt(allowance, surest[label], task))
    ]
    rows = [card.row for each in cards.values() for card in each]
    choices = list(dict.fromkeys([*labels, *(row["label"] for row in rows)]))
    data = {
        # Browsers share one store between local files, so decisions are filed by what they judge.
        "key": hashlib.sha256(json.dumps([task, rows]).encode()).hexdigest(),
        "task": task,
        "rows": rows,
        "labels": [[label, printable(label)] for label in choices],
        "checked": CHECKED,
        "reserved": [CHECKED, BACKGROUND],
    }
    return render(
        "review.html",
        summary={"name": name, "synthetic": synthetic},
        task=task,
        labels=choices,
        cards=cards,
        totals=totals,
        unusable=unusable,
        examples=examples,
        data=data,
    )


def _select(
    records: Iterable[Record], task: Task
) -> tuple[dict[str, list[_Candidate]], Counter[str], dict[str, Record]]:
    """Each section's candidates, the most urgent first; its count; and each label's surest."""
    heaps: dict[str, list[_Candidate]] = defaultdict(list)
    totals: Counter[str] = Counter()
    surest: dict[str, Record] = {}
    sureness = "familiarity" if task == "one-class" else "probability"
    for index, (before, record, after) in enumerate(_with_neighbours(records)):
        section, urgency = _doubt(record, task)
        totals[section] += 1
        heap = heaps[section]
        most = _MOST_AGREED if "given" in record and section != "disputed" else MOST_CARDS
        push = heapq.heappush if len(heap) < most else heapq.heappushpop
        push(heap, _Candidate(urgency, -index, before, record, after))
        if section == "uncertain":
            best = surest.setdefault(label := str(record["label"]), record)
            if (record[sureness] or 0) >= (best[sureness] or 0):
                surest[label] = record
    return {key: sorted(heap, reverse=True) for key, heap in heaps.items()}, totals, surest


def _with_neighbours(records: Iterable[Record]) -> Iterator[tuple[Any, Any, Any]]:
    for (before, record), (_, after) in pairwise(pairwise(chain([None], records, [None]))):
        yield before, record, after


def _doubt(record: Record, task: Task) -> tuple[str, float]:
    """The section for a record, and how urgent it is there."""
    label, is_unknown = record["label"], record["unknown"]
    if task == "one-class":
        # Those nearest the threshold are the least certain, and those furthest dispute the most.
        beyond = record["familiarity"] * (-1 if is_unknown else 1)
        if "given" in record and (record["given"] == label) == is_unknown:
            return "disputed", beyond
        return "unknown" if is_unknown else "uncertain", -beyond
    if record.get("given", label) != label:
        return "disputed", record["probability"] or 0
    return "unknown" if is_unknown else "uncertain", -(record["probability"] or 0)


def _in_turn(candidates: Mapping[str, Sequence[_Candidate]]) -> list[tuple[str, _Candidate]]:
    """One from each section and so on, so that a page that fills up has some of each."""
    named = ([(section, each) for each in own] for section, own in candidates.items())
    return [each for turn in zip_longest(*named) for each in turn if each]


def _excerpt(allowance: Allowance, record: Record, task: Task) -> Excerpt | None:
    path, start, end = record["path"], record.get("start"), record.get("end")
    return allowance.excerpt(path, start, end, task == "detect")


def _row(candidate: _Candidate, task: Task) -> dict[str, Any] | None:
    """None for a record that a manifest cannot name, or cannot tell from its neighbour."""
    record = candidate.record
    span = [record.get("start"), record.get("end")]
    checked = _checked_span(candidate) if task == "detect" else span
    path, heard = locations.absolute(record["path"]), record["label"]
    label = str(record.get("given") or heard)
    if not checked or _NOT_UTF_8.search(path + label):
        return None
    return {
        "path": path,
        "span": span,
        "checked": checked,
        "label": label,
        "heard": None if heard is None or task == "one-class" else str(heard),
        "split": record.get("split", "train"),
    }


def _checked_span(candidate: _Candidate) -> list[float] | None:
    """The event's own time, less what it shares with a neighbour that may go unreviewed.

    An event belongs to the span that holds its middle, so this holds its own and no other.
    """
    record = candidate.record
    start, end = record["start"], record["end"]
    middle = (start + end) / 2
    for other in (candidate.before, candidate.after):
        if other and other["path"] == record["path"]:
            between = (middle + (other["start"] + other["end"]) / 2) / 2
            if between <= middle:
                start = max(start, min(other["end"], between))
            else:
                end = min(end, max(other["start"], between))
    return [start, end] if start < middle < end else None
