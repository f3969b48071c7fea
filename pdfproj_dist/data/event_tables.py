"""Found events as tables that can be corrected, and then trained on."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import IO, Any, TextIO

from pdfproj_dist.data.tables import unescaped

COLUMNS = ("start", "end", "label", "probability", "unknown", "path")
SCAN_COLUMNS = {
    "detect": (*COLUMNS, "time"),
    "predict": ("path", "start", "end", "label", "probability", "unknown", "familiarity", "time"),
}
_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Annotation", "Probability", "Unknown"),
)
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")

Record = Mapping[str, Any]  # has COLUMNS


def write_manifest(
    file: TextIO,
    events: Iterable[Record],
    for_terminal: bool = False,
    columns: Sequence[str] = COLUMNS,
) -> None:
    """Write comma-separated values. Control characters are escaped only `for_terminal`."""
    writer = csv.DictWriter(file, columns, lineterminator="\n")
    writer.writeheader()
    for event in events:
        text = {key: cell(str(event[key])) for key in ("label", "path")}
        writer.writerow(
            {**event, **{k: _one_line(v) if for_terminal else v for k, v in text.items()}}
        )


def read_records(file: TextIO) -> Iterator[Record]:
    """The records that `write_manifest` wrote. A blank cell is None."""
    kinds: dict[str, Any] = {"label": unescaped, "path": unescaped, "time": str}
    kinds["unknown"] = "True".__eq__
    for row in csv.DictReader(file):
        yield {key: kinds.get(key, float)(text) if text else None for key, text in row.items()}


def as_text(file: IO[bytes]) -> TextIO:
    """A table's file. A name that is not UTF-8 is escaped, so that pandas can open it."""
    return io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")


def audacity_lines(events: Iterable[Record]) -> Iterator[str]:
    return (f"{e['start']:.4f}\t{e['end']:.4f}\t{_one_line(str(e['label']))}" for e in events)


def raven_lines(
    events: Iterable[Record], recordings: Mapping[str, tuple[int, float]]
) -> Iterator[str]:
    """A selection table, given each recording's rate and seconds. A selection spans all its band.

    Several recordings are one sequence of files, as Raven opens them.
    """
    is_sequence = len(recordings) > 1
    begins = accumulate((seconds for _, seconds in recordings.values()), initial=0.0)
    begin_of = dict(zip(recordings, begins, strict=False))
    yield "\t".join(_RAVEN_COLUMNS + ("Begin Path", "File Offset (s)") * is_sequence)
    for number, event in enumerate(events, 1):
        path = event["path"]
        span = (f"{begin_of[path] + event[key]:.4f}" for key in ("start", "end"))
        box = *span, 0, recordings[path][0] / 2
        notes = _one_line(cell(str(event["label"]))), event["probability"], event["unknown"]
        place = (_one_line(path), f"{event['start']:.4f}") * is_sequence
        yield "\t".join(map(str, (number, "Spectrogram 1", 1, *box, *notes, *place)))


def _one_line(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def cell(text: str) -> str:
    """A spreadsheet shows a cell as text if it starts with an apostrophe, which reading drops."""
    return "'" * text.lstrip("' ").startswith(tuple("=+-@")) + text
