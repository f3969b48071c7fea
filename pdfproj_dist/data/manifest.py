"""Read a manifest: a table with a row for each clip."""

import logging
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from heapq import nlargest
from itertools import pairwise

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.folders import AUDIO_EXTENSIONS, Finder
from pdfproj_dist.data.names import split_named, words
from pdfproj_dist.data.tables import Row, Table, Times, as_seconds, read_table, shown, unescaped
from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.io.decoding import seconds_in

logger = logging.getLogger("pdfproj")
MANIFEST_EXTENSIONS = (".csv", ".tsv", ".xlsx")
_REQUIRED = ("path", "label")
_GROUPING = ("group", "fold", "split")
_SPAN = ("start", "end", "duration")
COLUMNS = (*_REQUIRED, *_GROUPING, *_SPAN)

# Other tools' names for our columns, matched against `words`.
_TIME = r"((clip|event|segment|time|t) ?)?({})( ?time)?( (s|sec|secs|seconds))?"
OTHER_NAMES = {
    "path": re.compile(
        r"((audio|wav|sound) ?)?(file ?(name|path)?|path)|fname|audio|wav|recording"
    ),
    "label": re.compile(r"((event|scene) )?labels?|class( ?name)?|category|species|annotation"),
    "start": re.compile(_TIME.format("start|begin|onset")),
    "end": re.compile(_TIME.format("end|stop|offset")),
}
# Names that are not understood, but that it would be a guess to ignore.
_NEAR_MISS = re.compile(r"(group|fold|split|start|end) ?(s|id|time|secs?|seconds|ms)")
_BEGINNING = re.compile(r"\b(start\w*|begin\w*|onset|offset|from|[tx] ?min|t ?(start|0|1))\b")
_ENDING = re.compile(
    r"\b(end\w*|stop|finish|offset|to|[tx] ?max|t ?(end|1|2)|dur(ation)?|len(gth)?)\b"
)
_SAMPLED_ROWS = 5  # whose files are opened, to see whether a column's times lie within them

_Columns = dict[str, int]  # the place in the table of each of COLUMNS that it has


class NoHeaderError(InputError):
    """No row of a table names a path and a label."""


def read_manifest(manifest: str, named: Mapping[str, str], audio: str | None) -> list[Clip]:
    """The clips that a manifest lists, in its order.

    `named` maps our columns to the table's, or to "" to leave one unread. Relative paths start
    from the folder `audio`, or else from the manifest's.
    """
    table = read_table(manifest, lambda cells: all(_places(cells, c, named) for c in _REQUIRED))
    if table is None:
        raise _no_header(manifest, named)
    for row in table.titles:
        if any(map(_names_audio, row.cells)):
            raise InputError(f"{row.origin}: names audio above the header. Move it to the top.")
    if not table.rows:
        raise InputError(f"{table.name}: lists no clips. Add a row for each clip below the header.")
    columns = _choose_columns(table, named)
    finder = Finder(audio or locations.parent(manifest), search=audio is not None)
    spans = (row.cell(columns.get(column)) for column in _SPAN for row in table.rows)
    times = Times(spans, table.delimiter)
    clips, problems = [], list(_header_problems(table, columns, named))
    for row in table.rows:
        try:
            clips.append(_clip(row, table, columns, finder, times))
        except InputError as error:
            problems += [f"{row.origin}: {problem}" for problem in error.problems]
    if problems:
        raise InputError(*problems)
    if words(table.header[columns["path"]]) != "path":
        _refuse_lost_audio(table, columns, clips, finder.folder)
    if named.keys() & set(_SPAN):
        return clips
    if "start" not in columns or not columns.keys() & {"end", "duration"}:
        _refuse_unread_span(table, columns, clips)
    elif named and _are_already_cut(clips):
        logger.warning(f"{table.name}: its times lie outside its files, so whole files are used.")
        return [replace(clip, start=None, end=None) for clip in clips]
    return clips


def _places(header: list[str], column: str, named: Mapping[str, str]) -> list[int]:
    """Where a column may be: under the name given for it, its own, or another tool's."""
    wanted = named.get(column, column)
    exact = [
        place for place, cell in enumerate(header) if wanted and cell.lower() == wanted.lower()
    ]
    if exact or not wanted:
        return exact
    if column in named:
        return [place for place, cell in enumerate(header) if words(cell) == words(wanted) != ""]
    pattern = OTHER_NAMES.get(column)
    return [
        place for place, cell in enumerate(header) if pattern and pattern.fullmatch(words(cell))
    ]


def _choose_columns(table: Table, named: Mapping[str, str]) -> _Columns:
    header, columns, problems = table.header, {}, []
    taken = {place for column in named for place in _places(header, column, named)}
    for column in COLUMNS:
        places = [p for p in _places(header, column, named) if column in named or p not in taken]
        if len(places) > 1:
            names = " and ".join(f"`{header[place]}`" for place in places[:2])
            problems.append(
                f"{table.name}: more than one column may be `{column}`: {names}. Keep one, or "
                f"choose with {_option({**named, column: header[places[0]]})}."
            )
        elif not places and (named.get(column) or column in _REQUIRED):
            problems.append(
                f"{table.name}: has no column `{named.get(column, column)}` for `{column}`. "
                f"Its columns are {_listed(header)}."
            )
        elif places and (column in _REQUIRED or any(row.cell(places[0]) for row in table.rows)):
            columns[column] = places[0]
    if problems:
        raise InputError(*problems)
    # One end under another name, or a duration alone, may be a note about the whole file.
    if "start" not in columns or "end" in columns:
        columns.pop("duration", None)
    if len(span := [column for column in _SPAN if column in columns]) == 1 and not (
        span[0] in named or words(header[columns[span[0]]]) == span[0]
    ):
        del columns[span[0]]
    # One part of a published set, in a table of its own, may still say which part it is.
    is_foreign = words(header[columns["path"]]) != "path"
    for column, other in (("fold", "split"), ("split", "fold")):
        is_one = len({row.cell(columns.get(column)) for row in table.rows}) == 1
        if column not in named and (named.get(other) or (is_foreign and is_one)):
            columns.pop(column, None)
    return columns


def _header_problems(table: Table, columns: _Columns, named: Mapping[str, str]) -> Iterator[str]:
    names = [words(cell) for cell in table.header]
    for place, name in enumerate(names):
        # Ignoring such a column would give a wrong or flattering result.
        miss = _NEAR_MISS.fullmatch(name)
        if miss and place not in columns.values() and miss[1] not in (*columns, *named, *names):
            cell = table.header[place]
            yield (
                f"{table.name}: column `{cell}` looks like `{miss[1]}`. Use it with "
                f"{_option({**named, miss[1]: cell})}, or ignore it with "
                f"{_option({**named, miss[1]: ''})}."
            )
    if "fold" in columns and "split" in columns:
        yield (
            f"{table.name}: `fold` and `split` both say which clips to test. Keep one, or choose "
            f"with {_option({**named, 'fold': ''})}."
        )


def _clip(row: Row, table: Table, columns: _Columns, finder: Finder, times: Times) -> Clip:
    if len(row.cells) > len(table.header):
        raise InputError(
            f"has {len(row.cells)} cells, but the header names {len(table.header)}. Name every "
            f"column, and put quotation marks around a cell that holds {table.delimiter!r}."
        )
    cells = {column: unescaped(row.cell(place)) for column, place in columns.items()}
    problems = [
        f"`{column}` is blank. Fill it in, or remove the row."
        for column in (*_REQUIRED, *_GROUPING)
        if cells.get(column) == ""
    ]
    if (split := cells.get("split")) and not (split := split_named(split)):
        problems.append(f"`split` is {cells['split']!r}. Make it `train`, `val` or `test`.")
    span = {}
    for column in _SPAN:
        try:
            span[column] = times.seconds(cells[column]) if column in cells else None
        except InputError as error:
            problems.append(f"`{column}` {error}")
    start, end, duration = map(span.get, _SPAN)
    if duration is not None:
        end = round((start or 0) + duration, 9)
    if (start or 0) < 0:
        problems.append(f"`start` ({start:g}) is before the file's beginning. Correct it.")
    elif end is not None and end <= (start or 0):
        problems.append(f"`end` ({end:g}) is not after `start` ({start or 0:g}). Correct them.")
    try:
        path = finder.find(cells["path"])
    except InputError as error:
        problems += error.problems
    if problems:
        raise InputError(*problems)
    group, fold = cells.get("group"), cells.get("fold")
    return Clip(path, cells["label"], group, fold, split, start, end, row.origin)


def _refuse_unread_span(table: Table, columns: _Columns, clips: list[Clip]) -> None:
    """No list of names is complete, so the other columns' values are looked at too."""
    header, rows = table.header, table.rows[:_SAMPLED_ROWS]
    read = {place for column, place in columns.items() if column not in _SPAN}
    others = [place for place in range(len(header)) if place not in read]
    timed = {
        place: values
        for place in others
        if (
            values := {
                i: t for i, row in enumerate(rows) if (t := as_seconds(row.cell(place))) is not None
            }
        )
    }
    first = next((place for place in timed if _BEGINNING.search(words(header[place]))), None)
    lasts = [place for place in timed if place != first and _ENDING.search(words(header[place]))]
    suspects = [first, lasts[0]] if first is not None and lasts else []
    if not suspects and len(timed) > 1:
        lengths = [seconds_in(clip.path) for clip in clips[:_SAMPLED_ROWS]]
        for first, last in pairwise(timed):
            spans = [(t, timed[last].get(i, -1), lengths[i]) for i, t in timed[first].items()]
            is_fine = any(start % 1 or end % 1 for start, end, _ in spans) or ":" in rows[0].cell(
                last
            )
            if is_fine and all(0 <= start < min(end, n) and end < n + 1 for start, end, n in spans):
                suspects = [first, last]
                break
    if not suspects:
        suspects = _telling_repeats_apart(table, clips, others)
    if suspects:
        names = [header[place] for place in suspects[:2]]
        given = {column: header[columns[column]] for column in _REQUIRED}
        given = {column: name for column, name in given.items() if name.lower() != column}
        raise InputError(
            f"{table.name}: {' and '.join(f'`{name}`' for name in names)} may give a span of each "
            "file, but would go unread. If they are its start and end in seconds, add "
            f"{_option(given | dict(zip(_SPAN, names, strict=False)))}. To use whole files, add "
            f"{_option(given | {'start': '', 'end': ''})}."
        )


def _telling_repeats_apart(table: Table, clips: list[Clip], others: list[int]) -> list[int]:
    """The unread columns whose numbers are all that tells two rows' audio apart."""
    seen: dict[tuple, Row] = {}
    for clip, row in zip(clips, table.rows, strict=True):
        if (earlier := seen.setdefault((clip.path, clip.start, clip.end), row)) is not row:
            differing = [place for place in others if row.cell(place) != earlier.cell(place)]
            if numbered := [place for place in differing if re.search(r"\d", row.cell(place))]:
                return numbered[-2:]
    return []


def _are_already_cut(clips: list[Clip]) -> bool:
    """Whether the times are those of longer recordings, from which the files were cut."""
    latest = nlargest(_SAMPLED_ROWS, clips, key=lambda clip: clip.start or 0)
    is_one_each = len({clip.path for clip in clips}) == len(clips)
    return is_one_each and all((clip.start or 0) >= seconds_in(clip.path) for clip in latest)


def _refuse_lost_audio(table: Table, columns: _Columns, clips: list[Clip], folder: str) -> None:
    """Published tables tend to lie apart from their audio."""
    is_below = not locations.is_url(folder) and clips[0].path.startswith(folder)
    if is_below and not any(os.path.lexists(clip.path) for clip in clips):
        given = {column: table.header[columns[column]] for column in _REQUIRED}
        raise InputError(
            f"{table.name}: none of its files is found, such as {clips[0].path}. Say where they "
            f"are: {_option(given)} --audio FOLDER"
        )


def _no_header(manifest: str, named: Mapping[str, str]) -> InputError:
    """Says which columns there are, and which of them to try."""
    wanted = " and ".join(f"`{named.get(column, column)}`" for column in _REQUIRED)
    problem = f"{locations.base_name(manifest)}: no row names the columns {wanted}"
    table = read_table(manifest, lambda cells: sum(map(bool, cells)) > 1)
    if table is None or not table.rows or any(map(_names_audio, table.header)):
        return NoHeaderError(
            f"{problem}. Put them in a header row, with commas, semicolons or tabs between them."
        )
    header, example = table.header, table.rows[0]
    files = [place for place, cell in enumerate(example.cells) if _names_audio(cell)]
    path = [*_places(header, "path", {}), *files, 0][0] % len(header)
    texts = [p for p in range(len(header)) if p != path and as_seconds(example.cell(p)) is None]
    label = [*_places(header, "label", {}), *texts, len(header) - 1][0]
    option = _option({**named, "path": header[path], "label": header[label]})
    return NoHeaderError(
        f"{problem}; it has {_listed(header)}. Say which they are, and where the audio is if it "
        f"lies elsewhere: pdfproj run {shlex.quote(manifest)} {option} [--audio FOLDER]"
    )


def _names_audio(cell: str) -> bool:
    return locations.extension(cell) in AUDIO_EXTENSIONS


def _option(named: Mapping[str, str]) -> str:
    pairs = ",".join(f"{ours}={shown(theirs)}" for ours, theirs in named.items())
    return f"--columns {shlex.quote(pairs)}"


def _listed(header: list[str]) -> str:
    return shown(", ".join(header), 300)
