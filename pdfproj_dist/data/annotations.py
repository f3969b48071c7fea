"""Read the events that Raven, Audacity or Praat marked in recordings."""

import logging
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice, pairwise
from statistics import median
from typing import NamedTuple

from pdfproj_dist.data.clips import CHECKED, Clip
from pdfproj_dist.data.folders import AUDIO_EXTENSIONS, Finder, Tree, visible_entries
from pdfproj_dist.data.manifest import OTHER_NAMES
from pdfproj_dist.data.names import folded, words
from pdfproj_dist.data.tables import (
    Row,
    Table,
    Times,
    as_seconds,
    parse_table,
    read_table,
    read_text,
    unescaped,
)
from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.io.decoding import END_SLACK_SECONDS, seconds_in

logger = logging.getLogger("pdfproj")
ANNOTATION_EXTENSIONS = (".txt", ".textgrid")
UNNAMED = "event"  # the label of every mark, where none has one
POINT_SECONDS = 0.2  # the length of a point's event, where no mark has a length
_SAMPLED_FILES = 50  # read to tell annotations from transcripts and notes
# What programs and people add to a recording's name: .Table.1.selections, .wav, _labels.
_ADDITION = re.compile(r"\.(?=[^\W\d])|[ _-](?=labels?\b|annotations?\b|selections\b)")
_RAVENS_OWN = re.compile(r"selection|view|channel|(begin|end) .*|.*\(.*\)", re.IGNORECASE)
# Praat's long and short forms hold the same strings and numbers; the rest is comment.
_PRAAT_VALUE = re.compile(r'"((?:[^"]|"")*)"|(?<![^\s=])(-?[\d.]+(?:e[+-]?\d+)?)(?!\S)|!.*')


class Mark(NamedTuple):
    start: float
    end: float  # equal to `start` for a point
    label: str
    origin: str
    recording: str = ""  # as a Raven table names it
    note: str = ""  # for the user, on a choice that was made in reading it


def is_annotated(tree: Tree, named: Mapping[str, str]) -> bool:
    """Whether a folder's labels are in annotation files, rather than in its subfolders' names."""
    files, depth = _annotation_files(tree), 2 if tree.parts() else 1
    # Beside label folders may lie the annotations by which their clips were cut.
    has_labels = bool(tree.audio) and all(len(names) > depth for names in tree.audio.values())
    paired = set(filter(_Recordings(tree).of, files)) if files else set()
    if has_labels and not named:
        files = sorted(paired)
    # An empty file says nothing, unless it is named after a recording that has no other label.
    telling = (
        count
        for path in files
        if (count := _count_marks(path, named)) != 0 or (path in paired and not has_labels)
    )
    if all(count is None for count in islice(telling, _SAMPLED_FILES)):
        return False
    if named or not has_labels or 2 * len(files) >= len(tree.audio):
        return True
    logger.warning(
        f"{tree.root}: few recordings have annotation files, so the subfolders are the labels."
    )
    return False


def read_annotated_folder(tree: Tree, named: Mapping[str, str], audio: str | None) -> list[Clip]:
    """The events of a folder's annotation files. The recordings are beside them, or in `audio`."""
    sounds = Tree(audio) if audio else tree
    clips = _read(_annotation_files(tree), _Recordings(sounds), named, audio, sounds.problems)
    if unread := sorted(sounds.audio.keys() - {clip.path for clip in clips}):
        logger.warning(
            f"{len(unread):,} recordings have no annotation file and are left out, such as "
            f"{unread[0]}. An empty .txt file beside a recording says that it holds no events."
        )
    if not (parts := sounds.parts()):
        return clips
    part_of = {path: parts[names[0]] for path, names in sounds.audio.items()}
    return [
        replace(clip, fold=part.get("fold"), split=part.get("split"))
        for clip in clips
        for part in [part_of.get(clip.path, {})]
    ]


def read_annotation_file(path: str, named: Mapping[str, str], audio: str | None) -> list[Clip]:
    """The events of one annotation file. Its recording is beside it, or in `audio`."""
    if clips := _read([path], _Recordings(Tree(audio) if audio else None), named, audio, []):
        return clips
    raise InputError(f"{path}: marks no events, and no recording has its name. Check the path.")


def read_marks(path: str, label: str | None = None) -> list[Mark] | None:
    """The marks in a file, or None if it is no annotation. `label` names a column or tier."""
    if locations.extension(path) not in ANNOTATION_EXTENSIONS:  # saved again by a spreadsheet
        return _raven(table, label) if (table := read_table(path, _is_raven)) else None
    name = locations.base_name(path)
    is_praat = locations.extension(path) == ".textgrid"
    text = read_text(path, utf_16=is_praat)  # Praat saves any text beyond ASCII as UTF-16
    if is_praat or "ooTextFile" in text[:100]:
        return _praat(text, name, label)
    if table := parse_table(text, name, _is_raven):
        return _raven(table, label)
    return _audacity(text, name)


def _annotation_files(tree: Tree) -> list[str]:
    return [
        path
        for path, names in tree.files.items()
        if names[-1].lower().endswith(ANNOTATION_EXTENSIONS) and path not in tree.audio
    ]


def _count_marks(path: str, named: Mapping[str, str]) -> int | None:
    """None for a file that is no annotation. A faulty one counts, so that its fault is reported."""
    try:
        marks = read_marks(path, named.get("label"))
    except InputError as error:
        return 1 if isinstance(error, _FaultyAnnotationError) or ".selections." in path else None
    return None if marks is None else len(marks)


class _FaultyAnnotationError(InputError):
    """A file that is plainly an annotation, and cannot be read."""


class _Recordings:
    """Finds the recording after which an annotation file is named: beside it, or in a tree."""

    def __init__(self, tree: Tree | None) -> None:
        self._tree = tree
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in tree.audio if tree else ():
            self._add(path)

    def _add(self, path: str) -> None:
        name = folded(locations.base_name(path))
        for key in {name, posixpath.splitext(name)[0]}:
            self._by_name[key].append(path)

    def of(self, annotation: str) -> list[str]:
        folder = locations.parent(annotation)
        if self._tree is None:
            for name in visible_entries(folder):
                if locations.extension(name) in AUDIO_EXTENSIONS:
                    self._add(locations.join(folder, name))
        stem = posixpath.splitext(folded(locations.base_name(annotation)))[0]
        cuts = [found.start() for found in _ADDITION.finditer(stem)]
        for cut in [len(stem), *reversed(cuts)]:
            if found := self._by_name.get(stem[:cut]):
                return [path for path in found if locations.parent(path) == folder] or found
        return []


def _read(
    files: Iterable[str],
    recordings: _Recordings,
    named: Mapping[str, str],
    audio: str | None,
    problems: list[str],
) -> list[Clip]:
    marked: dict[str, list[Mark]] = {}
    finder = cache(Finder)
    for path in files:
        try:
            for recording, marks in _by_recording(path, recordings, named, audio, finder).items():
                marked.setdefault(recording, []).extend(marks)
        except InputError as error:
            problems = [*problems, *error.problems]
    if problems:
        raise InputError(*problems)
    for note in sorted({mark.note for marks in marked.values() for mark in marks} - {""}):
        logger.warning(note)
    every = [mark for marks in marked.values() for mark in marks if mark.label != CHECKED]
    unnamed = "" if any(mark.label for mark in every) else UNNAMED
    lengths = defaultdict(list)
    for mark in every:
        if mark.end > mark.start:
            lengths[mark.label or unnamed].append(mark.end - mark.start)
    usual = median([each for some in lengths.values() for each in some] or [POINT_SECONDS])
    typical = defaultdict(lambda: usual, {label: median(some) for label, some in lengths.items()})
    return [
        clip
        for recording, marks in marked.items()
        for clip in _clips(
            recording, [m._replace(label=m.label or unnamed) for m in marks], typical
        )
    ]


def _by_recording(
    path: str,
    recordings: _Recordings,
    named: Mapping[str, str],
    audio: str | None,
    finder: Callable[..., Finder],
) -> dict[str, list[Mark]]:
    own = recordings.of(path)
    if not own and not _count_marks(path, named):  # such as a README
        return {}
    if (marks := read_marks(path, named.get("label"))) is None:
        raise InputError(
            f"{path}: is named after a recording, but is not a Raven table, a TextGrid, or "
            "Audacity's labels (start, end and label, with tabs between). Mend it or move it."
        )
    names = {mark.recording for mark in marks} or {""}
    if len(names) == 1 and len(own) == 1:
        return {own[0]: marks}
    if "" in names:
        raise InputError(
            f"{path}: may belong to {own[0]} or {own[1]}. Keep one, or put it beside its own."
            if own
            else f"{path}: no recording has its name. Put x.txt or x.TextGrid beside x.wav, or "
            "give the recordings' folder with --audio."
        )
    found: dict[str, list[Mark]] = defaultdict(list)
    find = finder(audio or locations.parent(path), search=True).find
    for mark in marks:
        found[find(mark.recording)].append(mark)
    return found


def _clips(recording: str, marks: list[Mark], typical: Mapping[str, float]) -> Iterator[Clip]:
    """Each mark once, with a span that lies in the recording."""
    # Raven repeats a selection for each view and channel, and may label only one of them.
    named = {mark[:2] for mark in marks if mark.label}
    marks = sorted({m[:3]: m for m in marks[::-1] if m.label or m[:2] not in named}.values())
    if not marks:
        yield Clip(recording, CHECKED)
        return
    length = seconds_in(recording)
    starts = sorted({mark.start for mark in marks})
    following = dict(pairwise(starts))
    gaps = []
    for start, end, label, origin, *_ in marks:
        if start == end and label == CHECKED:
            yield Clip(recording, CHECKED, origin=origin)
            continue
        if start == end:
            if length <= start <= length + END_SLACK_SECONDS:
                start = length - typical[label]
            end = min(start + typical[label], following.get(start, length))
        if start < length < end <= length + END_SLACK_SECONDS or (
            label == CHECKED and end > length
        ):
            end = length
        if label:
            yield Clip(recording, label, start=max(start, 0), end=end, origin=origin)
        else:
            logger.warning(f"{origin}: has no label, so its stretch of the recording is left out.")
            gaps.append((start, end))
    # An event without a label is no example of anything, the background included.
    if gaps and not any(mark.label == CHECKED for mark in marks):
        free = 0.0
        for start, end in [*gaps, (length, length)]:
            if free < start < float("inf"):
                yield Clip(recording, CHECKED, start=free, end=start)
            free = max(free, end)


def _marks(rows: Iterable[tuple[str, str, str, str]], delimiter: str = "") -> list[Mark]:
    """From each row's start, end, label and origin as text."""
    rows = list(rows)
    times = Times((cell for row in rows for cell in row[:2]), delimiter)
    marks, problems = [], []
    for first, last, label, origin in rows:
        try:
            start, end = times.seconds(first), times.seconds(last)
        except InputError as error:
            problems.append(f"{origin}: a time {error}")
            continue
        if start is None or end is None or end < max(start, 0):
            problems.append(f"{origin}: {first!r} to {last!r} is no span. Correct it.")
        else:
            marks.append(Mark(start, end, label, origin))
    if problems:
        raise _FaultyAnnotationError(*problems)
    return marks


def _audacity(text: str, name: str) -> list[Mark] | None:
    """Lines of start, end and label. A line that starts with a backslash holds frequencies."""
    lines = re.split(r"\r\n|\r|\n", text)
    for delimiter in "\t;,":
        rows = [
            Row(f"{name} row {number}", cells)
            for number, line in enumerate(lines, start=1)
            if any(cells := _cells(line, delimiter)) and cells[0] != "\\"
        ]
        timed = [sum(as_seconds(cell) is not None for cell in row.cells[:2]) for row in rows]
        if 2 * timed.count(2) >= len(rows):
            first = next((i for i, times in enumerate(timed) if times), 0)  # below any title
            texts = ((r.cell(0), r.cell(1), r.cell(2), r.origin) for r in rows[first:])
            return _marks(texts, delimiter)
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    """Audacity quotes nothing, so a label may hold anything. A spreadsheet quotes whole cells."""
    cells = [cell.strip() for cell in line.rstrip().rstrip(delimiter).split(delimiter, 2)]
    return [c[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', c) else c for c in cells]


def _is_raven(cells: list[str]) -> bool:
    return {"begin time s", "end time s"} <= set(map(words, cells))


def _raven(table: Table, label: str | None) -> list[Mark]:
    place = {words(cell): index for index, cell in enumerate(table.header)}
    begin, end, offset = map(place.get, ("begin time s", "end time s", "file offset s"))
    labels = _raven_label(table, label) if table.rows else None
    rows = [
        (row.cell(begin), row.cell(end), unescaped(row.cell(labels)), row.origin)
        for row in table.rows
    ]
    marks = _marks(rows, table.delimiter)
    files = place.get("begin path", place.get("begin file"))
    marks = [
        m._replace(recording=unescaped(row.cell(files)))
        for m, row in zip(marks, table.rows, strict=True)
    ]
    # Over a sequence of files, Raven's clock runs on from one to the next.
    if offset is not None:
        rows = [(row.cell(offset), row.cell(offset), "", row.origin) for row in table.rows]
        return [
            mark._replace(start=at.start, end=round(at.start + mark.end - mark.start, 9))
            if at.start != mark.start
            else mark
            for mark, at in zip(marks, _marks(rows, table.delimiter), strict=True)
        ]
    changes = sum(a.recording != b.recording for a, b in pairwise(sorted(marks)))
    if 0 < changes < len({mark.recording for mark in marks}):
        raise _FaultyAnnotationError(
            f"{table.name}: its times may run on from one file to the next. In Raven, add the "
            "measurement `File Offset (s)`, and save the table again."
        )
    return marks


def _raven_label(table: Table, label: str | None) -> int | None:
    """The column that was asked for, or else the only one that may hold labels."""
    filled = {
        place: name
        for place, name in enumerate(table.header)
        if not _RAVENS_OWN.fullmatch(name) and any(row.cell(place) for row in table.rows)
    }
    if label:
        found = [place for place, name in enumerate(table.header) if words(name) == words(label)]
    else:
        found = (
            [place for place, name in filled.items() if words(name) == "label"]
            or [
                place
                for place, name in filled.items()
                if OTHER_NAMES["label"].fullmatch(words(name))
            ]
            or list(filled)
        )
    if len(found) > 1 or (label and not found):
        raise _which(table.name, "column", [table.header[place] for place in found or filled])
    return found[0] if found else None


def _praat(text: str, name: str, label: str | None) -> list[Mark]:
    values = (
        found[2] or found[1].replace('""', '"').strip()
        for found in _PRAAT_VALUE.finditer(text)
        if not found[0].startswith("!")
    )
    tiers: list[tuple[str, list[tuple[str, str, str, str]]]] = []
    is_whole = False
    with suppress(ValueError):
        _, kind, _, _, count = islice(values, 5)
        for _ in range(int(count)):
            form, tier, _, _, size = islice(values, 5)
            tiers.append((tier, rows := []))
            for number in range(1, int(size) + 1):
                if form == "IntervalTier":
                    start, end, mark = islice(values, 3)
                else:
                    start, mark = islice(values, 2)
                    end = start
                if mark:  # a tier's intervals cover the whole recording, the gaps included
                    rows.append((start, end, mark, f"{name} tier {tier} item {number}"))
        is_whole = kind == "TextGrid" and next(values, None) is None
    if not is_whole:
        raise _FaultyAnnotationError(
            f"{name}: is not a whole TextGrid. In Praat, save it again as a text file."
        )
    filled = [(tier, rows) for tier, rows in tiers if rows]
    if label:
        chosen = [(tier, rows) for tier, rows in tiers if folded(tier) == folded(label)]
    else:  # beside intervals, points and other labels for the same spans are comments on them
        chosen = [(tier, rows) for tier, rows in filled if rows[0][0] != rows[0][1]] or filled
        if len({tuple(row[:2] for row in rows) for _, rows in chosen}) == 1:
            chosen = chosen[:1]
    if len(chosen) > 1 or (label and not chosen):
        raise _which(name, "tier", [tier for tier, _ in chosen or tiers])
    if not chosen:
        return []
    [(tier, rows)] = chosen
    note = f"Of Praat's tiers, {tier!r} is read. Choose another with --columns label=TIER."
    return [mark._replace(note=note * (len(filled) > 1 and not label)) for mark in _marks(rows)]


def _which(name: str, what: str, choices: list[str]) -> InputError:
    option = shlex.quote(f"label={[*choices, 'NAME'][0]}")
    return _FaultyAnnotationError(
        f"{name}: say which {what} holds the labels ({', '.join(choices) or 'none has any'}), "
        f"as in --columns {option}."
    )
