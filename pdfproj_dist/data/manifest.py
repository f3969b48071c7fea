"""Read a table of clips, as typed by hand or as saved by a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import product

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.folders import AUDIO_EXTENSIONS
from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.limits import MAX_CLIPS

MANIFEST_EXTENSIONS = (".csv", ".tsv")
_REQUIRED = ("path", "label")
_GROUPING = ("group", "fold", "split")
COLUMNS = (*_REQUIRED, *_GROUPING, "start", "end")
_NEAR_MISS = re.compile(r"(group|fold|split|start|end)[ _-]*(s|id|time|secs?|seconds|ms|\(.*\))")
# Other tools' names for the two ends of a span. One alone may be a note about the whole file.
_BEGINNING = re.compile(r"(start|begin|onset|offset|from|t_?(min|start|0))([ _(-].*)?")
_ENDING = re.compile(r"(end|stop|finish|offset|to|t_?(max|end|1)|dur(ation)?|len(gth)?)([ _(-].*)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_DELIMITERS = ",;\t|"

_Row = tuple[str, list[str]]  # its origin and its cells


def read_manifest(manifest: str, named: Mapping[str, str], audio: str | None) -> list[Clip]:
    """The clips that a manifest at an absolute path or URL lists, in its order."""
    name = locations.base_name(manifest)
    text = _read_text(manifest)
    for column, theirs in named.items():
        text = re.sub(rf"(?<![\w.]){re.escape(theirs)}(?![\w.])", column, text, count=1)
    delimiter = _sniff_delimiter(text, name)
    rows = _rows(text, delimiter, name)
    header = _skip_to_header(rows, name)
    # Tables that were joined end to end repeat their header.
    body = [(origin, cells) for origin, cells in rows if _names(cells) != header]
    if not body:
        raise InputError(f"{name}: lists no clips. Add a row for each clip below the header.")
    columns = {
        column: index
        for index, column in enumerate(header)
        if column in _REQUIRED
        or (column in COLUMNS and any(any(cells[index : index + 1]) for _, cells in body))
    }
    problems = list(_header_problems(header, columns, name))
    folder = audio or locations.parent(manifest)
    clips = []
    for origin, cells in body:
        try:
            row = _named_cells(cells, columns, len(header), delimiter)
            clips.append(_clip(row, folder, delimiter, origin))
        except InputError as error:
            problems += [f"{origin}: {problem}" for problem in error.problems]
    if problems:
        raise InputError(*problems)
    return clips


def _read_text(manifest: str) -> str:
    with locations.open_binary(manifest) as file:
        content = file.read()
    with suppress(UnicodeDecodeError):
        if b"\0" not in content:  # UTF-16 without a byte order mark is also valid UTF-8
            return content.decode("utf-8-sig")
    raise InputError(f'{manifest}: is not UTF-8 text. Save it again as "CSV UTF-8".')


def _no_header(name: str, first_line: str = "") -> InputError:
    return InputError(
        f"{name}: no row names the columns `path` and `label`"
        + (f" (the first is {locations.redact(first_line)[:80]!r})" if first_line else "")
        + ". Put them in a header row, with commas, semicolons or tabs between the columns."
    )


def _sniff_delimiter(text: str, name: str) -> str:
    """From the header alone, as titles and labels hold commas of their own."""
    for line in io.StringIO(text, newline=None):
        if all(column in line.lower() for column in _REQUIRED):
            with suppress(csv.Error):
                delimiter = csv.Sniffer().sniff(line, _DELIMITERS).delimiter
                if _is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))):
                    return delimiter
    raise _no_header(name, text.strip().partition("\n")[0])


def _rows(text: str, delimiter: str, name: str) -> Iterator[_Row]:
    """The rows that are not blank, numbered as a spreadsheet numbers them."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = kept = 0
    try:
        for number, row in enumerate(reader, start=1):
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                kept += 1
                yield f"{name} row {number}", cells
            if kept > MAX_CLIPS + 1:
                raise InputError(f"{name}: lists more than {MAX_CLIPS:,} clips. Use fewer.")
    except csv.Error as error:
        raise InputError(
            f"{name} row {number + 1}: cannot be parsed ({error}). Check its quotation marks."
        ) from error


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _is_header(cells: list[str]) -> bool:
    return set(_REQUIRED) <= set(_names(cells))


def _skip_to_header(rows: Iterator[_Row], name: str) -> list[str]:
    for origin, cells in rows:
        if _is_header(cells):
            return _names(cells)
        if any(locations.extension(cell) in AUDIO_EXTENSIONS for cell in cells):
            raise InputError(f"{origin}: names audio above the header. Move the header to the top.")
    raise _no_header(name)


def _header_problems(header: list[str], columns: dict[str, int], name: str) -> Iterator[str]:
    for column in COLUMNS:
        if header.count(column) > 1:
            yield f"{name}: more than one column is called `{column}`. Keep one."
    for column in header:
        # Ignoring such a column would give a wrong or flattering result.
        if (miss := _NEAR_MISS.fullmatch(column)) and miss[1] not in header:
            yield (
                f"{name}: column `{column}` looks like `{miss[1]}`. Call it `{miss[1]}` to use it, "
                "or something else to have it ignored."
            )
    if not {"start", "end"} <= set(header) and (span := _span_columns(header)):
        yield (
            f"{name}: columns `{span[0]}` and `{span[1]}` look like a span of the file. To use it, "
            "give `start` and `end`, both in seconds from the file's beginning. To have it "
            "ignored, call them something else."
        )
    if "fold" in columns and "split" in columns:
        yield f"{name}: `fold` and `split` both say which clips to test. Keep one."


def _span_columns(header: list[str]) -> tuple[str, str] | None:
    pairs = product(filter(_BEGINNING.fullmatch, header), filter(_ENDING.fullmatch, header))
    return next(((first, last) for first, last in pairs if first != last), None)


def _named_cells(
    cells: list[str], columns: dict[str, int], width: int, delimiter: str
) -> dict[str, str]:
    if len(cells) > width:
        raise InputError(
            f"has {len(cells)} cells, but the header names {width}. Name every column, and put "
            f"quotation marks around a cell that holds {delimiter!r}."
        )
    padded = cells + [""] * (width - len(cells))
    return {column: padded[index] for column, index in columns.items()}


def _clip(row: dict[str, str], folder: str, delimiter: str, origin: str) -> Clip:
    problems = [
        f"`{column}` is blank. Fill it in, or remove the row."
        for column in (*_REQUIRED, *_GROUPING)
        if row.get(column) == ""
    ]
    split = row.get("split", "").lower() or None
    if split not in (None, "train", "test"):
        problems.append(f"`split` is {row['split']!r}. Make it `train` or `test`.")
    start, end = (_seconds(row, column, delimiter, problems) for column in ("start", "end"))
    if end is not None and end <= (start or 0):
        problems.append(f"`end` ({end:g}) is not after `start` ({start or 0:g}). Correct them.")
    try:
        path = locations.resolve(row["path"], folder)
    except InputError as error:
        problems += error.problems
    if problems:
        raise InputError(*problems)
    return Clip(path, row["label"], row.get("group"), row.get("fold"), split, start, end, origin)


def _seconds(row: dict[str, str], column: str, delimiter: str, problems: list[str]) -> float | None:
    if not (cell := row.get(column)):
        return None
    # Spreadsheets separate by semicolons where the comma is the decimal mark.
    if delimiter == ";" or not _THOUSANDS.fullmatch(cell):
        with suppress(ValueError):
            if 0 <= (seconds := float(cell.replace(",", "."))) < math.inf:
                return seconds
    problems.append(f"`{column}` is {cell!r}. Give seconds from the file's beginning, like 61.5.")
    return None
