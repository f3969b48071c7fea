"""A model at work on an archive, in parts that any process can take in any order."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.io.decoding import Header, read_header
from pdfproj_dist.model.batch import describe_verdicts, judge_readable
from pdfproj_dist.model.detection import Listener, detect_in_span
from pdfproj_dist.model.model import Model

Task = Literal["detect", "predict"]
PART_SECONDS = 300
_LEADS = 10  # in a part at least, as each one also hears the lead before it


class Part(NamedTuple):
    """A span of a file, in seconds. None is the file's own beginning or end."""

    path: str
    start: float | None = None
    end: float | None = None


class Found(NamedTuple):
    """What a part gave. A bad file has a `problem`, beside whatever could be read of it."""

    rows: list[dict[str, Any]]  # events, or the one verdict
    seconds: float = 0.0  # of audio, in which events were sought
    time: str | None = None  # of the file's beginning, in ISO 8601
    problem: str | None = None

    def time_at(self, seconds: float | None) -> datetime | None:
        began = self.time and datetime.fromisoformat(self.time)
        return began + timedelta(seconds=seconds or 0) if began else None

    def records(self, part: Part, threshold: float = 0) -> Iterator[dict[str, Any]]:
        """The rows of at least that probability, with their path, span and time where known."""
        place = {key: value for key, value in part._asdict().items() if value is not None}
        for row in self.rows:
            if row["probability"] >= threshold:
                record = place | row
                if time := self.time_at(record.get("start")):
                    record["time"] = time.isoformat(timespec="milliseconds")
                yield record


def divide(model: Model, path: str) -> list[tuple[Part, float]]:
    """A recording's parts and their seconds, which depend only on the file and the model."""
    try:
        header = read_header(path)
        seconds = header.frames / header.sample_rate
        if seconds < 2 * PART_SECONDS:
            return [(Part(path), seconds)]
        length = max(PART_SECONDS, math.ceil(_LEADS * Listener(model, header.sample_rate).lead))
    except InputError, RunError:  # which its one part will report
        return [(Part(path), 0)]
    edges = [None, *range(length, int(seconds) - length // 2, length), None]
    spans = pairwise(edges)
    return [(Part(path, start, end), (end or seconds) - (start or 0)) for start, end in spans]


def detect_in_part(model: Model, part: Part) -> Found:
    """The events of any probability that start in a part."""
    rows, heard, time, problem = [], [0.0], None, None
    try:
        header, span = read_header(part.path), (part.start or 0, part.end or math.inf)
        time = _time_of(header)
        for event in detect_in_span(model, part.path, header, *span, 0, heard.append):
            rows.append(event._asdict())  # one at a time, to keep those before a fault
    except (InputError, RunError) as error:
        problem = str(error)
    return Found(rows, heard[-1], time, problem)


def predict_parts(model: Model, parts: Sequence[Part]) -> list[Found]:
    """Each clip's verdict."""
    clips = [Clip(path, "", start=start, end=end) for path, start, end in parts]
    verdicts, problems, headers = judge_readable(model, clips)
    described = zip(describe_verdicts(model, verdicts), headers, strict=True)
    good = (Found([row], time=_time_of(header)) for row, header in described)
    return [
        Found([], problem=problems[index]) if index in problems else next(good)
        for index in range(len(parts))
    ]


def _time_of(header: Header) -> str | None:
    return header.time.isoformat() if header.time else None
