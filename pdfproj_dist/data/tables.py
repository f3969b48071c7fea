"""Tables and times, as typed by hand or as saved by a spreadsheet."""

import codecs
import csv
import datetime
import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

lazy import openpyxl

from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.limits import MAX_CLIPS

DELIMITERS = "\t;,|"
_TITLE_ROWS = 100  # how far down a header is looked for
_LONGEST_TIME = 64  # characters
_NO_TIME = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"})
_TIME = re.compile(r"(-)?(?:(?:(\d+):)?(\d+):)?((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d\d?)?)(?: ?s)?", re.I)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"\d{1,3}([., '\xa0\u202f])\d{3}(?!\1)[.,]\d+")


class Row(NamedTuple):
    origin: str  # such as "clips.csv row 12", numbered as a spreadsheet numbers it
    cells: list[str]

    def cell(self, index: int | None) -> str:
        return self.cells[index] if index is not None and index < len(self.cells) else ""


class Table(NamedTuple):
    name: str
    titles: list[Row]  # the rows above the header
    header: list[str]
    rows: list[Row]
    delimiter: str


def read_text(location: str, utf_16: bool = False) -> str:
    """A UTF-8 file's text. With `utf_16`, a byte order mark may also announce that encoding."""
    with locations.open_binary(location) as file:
        content = file.read()
    is_wide = utf_16 and content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    with suppress(UnicodeDecodeError):
        # UTF-16 without a byte order mark is also valid UTF-8.
        if "\0" not in (text := content.decode("utf-16" if is_wide else "utf-8-sig")):
            return text
    raise InputError(
        f'{location}: is not UTF-8 text. Save it again as UTF-8 ("CSV UTF-8" in a spreadsheet).'
    )


def read_table(location: str, is_header: Callable[[list[str]], object]) -> Table | None:
    """The table in a text file or workbook, if one of its first rows passes `is_header`."""
    name = locations.base_name(location)
    if locations.extension(location) != ".xlsx":
        return parse_table(read_text(location), name, is_header)
    tables = {
        sheet: table
        for sheet, rows in _sheets(location).items()
        if (table := _table(name, _rows(rows, name), is_header, "\t"))
    }
    if len(tables) > 1:
        raise InputError(f"{name}: sheets {' and '.join(tables)} each hold a table. Keep one.")
    return next(iter(tables.values()), None)


def parse_table(text: str, name: str, is_header: Callable[[list[str]], object]) -> Table | None:
    """The delimiter is found from the header alone, as titles and labels hold commas too."""
    for line in islice(filter(str.strip, io.StringIO(text, newline=None)), _TITLE_ROWS):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                if is_header([cell.strip() for cell in cells]):
                    lines = io.StringIO(text, newline="")
                    rows = csv.reader(
                        lines, delimiter=delimiter, skipinitialspace=True, strict=True
                    )
                    return _table(name, _rows(rows, name), is_header, delimiter)
    return None


def _table(
    name: str, rows: Iterator[Row], is_header: Callable[[list[str]], object], delimiter: str
) -> Table | None:
    titles: list[Row] = []
    for row in islice(rows, _TITLE_ROWS):
        if is_header(header := row.cells):
            # Tables that were joined end to end repeat their header.
            names = [cell.lower() for cell in header]
            body = [
                each
                for each in rows
                if each.cells[0].lower().lstrip("\ufeff") != names[0]
                or [cell.lower() for cell in each.cells[1:]] != names[1:]
            ]
            return Table(name, titles, header, body, delimiter)
        titles.append(row)
    return None


def _rows(rows: Iterable[list[str]], name: str) -> Iterator[Row]:
    """The rows that are not blank, without the spaces around their cells."""
    number = kept = 0
    try:
        for number, row in enumerate(rows, start=1):
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                kept += 1
                yield Row(f"{name} row {number}", cells)
            if kept > MAX_CLIPS + 1:
                raise InputError(f"{name}: lists more than {MAX_CLIPS:,} clips. Use fewer.")
    except csv.Error as error:
        raise InputError(
            f"{name} row {number + 1}: cannot be parsed ({error}). Check its quotation marks."
        ) from error


def _sheets(location: str) -> dict[str, list[list[str]]]:
    def text(value: object) -> str:
        if isinstance(value, datetime.timedelta):
            return str(value.total_seconds())
        return "" if value is None else str(value)

    with locations.open_binary(location) as file:
        content = io.BytesIO(file.read())
    try:
        # It warns of the styles and extensions that it leaves unread.
        with warnings.catch_warnings(action="ignore"):
            sheets = openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs state too few rows
            return {each.title: [list(map(text, row)) for row in each.values] for each in sheets}
    except Exception as error:  # from the archive, its XML or the workbook
        raise InputError(
            f"{location}: is not a workbook that can be read ({error}). Save it again as .xlsx, "
            'or as "CSV UTF-8".'
        ) from error


class Times:
    """Reads the times of one table, whose cells together show what a comma means."""

    def __init__(self, cells: Iterable[str] = (), delimiter: str = "") -> None:
        plain = {cell for cell in cells if "," in cell and "." not in cell}
        self._has_commas = not all(map(_THOUSANDS.fullmatch, plain))
        # Spreadsheets separate by semicolons where the comma is the decimal mark.
        self._takes_commas = self._has_commas or delimiter == ";"

    def seconds(self, cell: str) -> float | None:
        """Seconds from 61.5, 61,5, 1:01.5 or 0:01:01.5, and None for a blank or `NA`."""
        if cell.lower() in _NO_TIME:
            return None
        if (doubt := _THOUSANDS.fullmatch(cell)) and (
            self._has_commas if doubt[1] == "." else not self._takes_commas
        ):
            raise InputError(
                f"is {cell!r}, in which {doubt[1]!r} may mark decimals or thousands. "
                "Write every time with a decimal point, like 61.5."
            )
        if (seconds := as_seconds(cell)) is None:
            raise InputError(
                f"is {shown(cell)!r}. Give the time from the file's beginning, like 61.5 or 1:01.5."
            )
        return seconds


def unescaped(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return cell[1:] if cell[:1] == "'" and re.match("[' ]*[=+@-]", cell[1:]) else cell


def shown(text: str, length: int = 80) -> str:
    """The beginning of a user's text, for a message."""
    return locations.redact(text[:5000])[:length]


def as_seconds(cell: str) -> float | None:
    """The time that a cell seems to hold, if any. A lone comma counts as a decimal mark."""
    if len(cell) > _LONGEST_TIME:
        return None
    if grouped := _GROUPED.fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    if not (found := _TIME.fullmatch(cell.replace(",", "."))):
        return None
    sign, hours, minutes, seconds = found.groups()
    total = float(seconds) + 60 * float(minutes or 0) + 3600 * float(hours or 0)
    return -total if sign else total
