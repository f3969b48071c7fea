"""Found events as tables that can be corrected, and then trained on."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TextIO

COLUMNS = ("start", "end", "label", "probability", "unknown", "path")
_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Annotation", "Probability", "Unknown"),
)
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")

Record = Mapping[str, Any]  # has COLUMNS


def write_manifest(file: TextIO, events: Iterable[Record], for_terminal: bool = False) -> None:
    """Write comma-separated values. Control characters are escaped only `for_terminal`."""
    writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for event in events:
        text = {key: _cell(str(event[key])) for key in ("label", "path")}
        writer.writerow(
            {**event, **{k: _one_line(v) if for_terminal else v for k, v in text.items()}}
        )


def audacity_lines(events: Iterable[Record]) -> Iterator[str]:
    return (f"{e['start']:.4f}\t{e['end']:.4f}\t{_one_line(str(e['label']))}" for e in events)


def raven_lines(events: Iterable[Record], sample_rate: int) -> Iterator[str]:
    """A selection table of one recording. Each selection spans all its frequencies."""
    yield "\t".join(_RAVEN_COLUMNS)
    for number, event in enumerate(events, 1):
        box = f"{event['start']:.4f}", f"{event['end']:.4f}", 0, sample_rate / 2
        notes = _one_line(_cell(str(event["label"]))), event["probability"], event["unknown"]
        yield "\t".join(map(str, (number, "Spectrogram 1", 1, *box, *notes)))


def _one_line(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def _cell(text: str) -> str:
    """A spreadsheet shows a cell as text if it starts with an apostrophe, which reading drops."""
    return "'" * text.lstrip("' ").startswith(tuple("=+-@")) + text
