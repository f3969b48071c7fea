"""The commands that find sounds in a recording, and that make them."""

import hashlib
import io
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, cast

from cyclopts import Parameter
lazy import soundfile

from pdfproj_dist.cli.models import ready_model
from pdfproj_dist.cli.output import print_json, print_table, printable, short_location
from pdfproj_dist.cli.scans import ScanOptions, scan
from pdfproj_dist.errors import InputError
lazy from pdfproj_dist.data import event_tables
lazy from pdfproj_dist.data.event_tables import Record
lazy from pdfproj_dist.io import locations
lazy from pdfproj_dist.io.decoding import read_header
lazy from pdfproj_dist.io.wav_stream import WavStream
lazy from pdfproj_dist.model.detection import Listener, threshold_of
lazy from pdfproj_dist.model.scanning import detect_in_part
lazy from pdfproj_dist.model.synthesis import synthesise
lazy from pdfproj_dist.workflow.scans import list_clips

_PIPE = "-"
_HEADER = ["Start", "End", "Label", "Probability", ""]


def detect(
    model: str,
    sources: Annotated[list[str], Parameter(allow_leading_hyphen=True)],
    /,
    *,
    json: bool = False,
    csv: bool = False,
    audacity: bool = False,
    raven: bool = False,
    threshold: float | None = None,
    options: ScanOptions | None = None,
) -> None:
    """Find and label the events in recordings. A bad one is named, and does not stop the rest.

    Parameters
    ----------
    model
        A model's folder, or its run's.
    sources
        Audio files of any length, folders of them, or manifests, at paths or URLs. Or `-`, to
        listen to WAV on standard input and print each event at once.
    json
        Print a list of objects in place of the table; for `-`, one object on each line.
    csv
        Print a manifest of comma-separated values.
    audacity
        Print a label track for Audacity.
    raven
        Print a selection table for Raven.
    threshold
        Keep the events of at least this probability. A detector's default gave its best held-out
        F1; a model of cut clips keeps every event.
    """
    options = options or ScanOptions()
    forms = {"json": json, "csv": csv, "audacity": audacity, "raven": raven}
    if sum(forms.values()) > 1:
        raise InputError("Give only one of --json, --csv, --audacity and --raven.")
    if stray := next((each for each in sources if each[:1] == _PIPE != each), None):
        raise InputError(f"{stray}: is not an option. For a file of that name, write ./{stray}.")
    options.check(**forms)
    form = next((name for name, is_chosen in forms.items() if is_chosen), "table")
    if _PIPE in sources:
        if len(sources) > 1 or options != ScanOptions():
            raise InputError("`-` is one live stream. Give it with no other audio, and no --out.")
        _listen(model, form, threshold)
    elif options.out:
        scan("detect", model, sources, options, threshold)
    else:
        _detect_in_files(model, sources, options, form, threshold)


def _detect_in_files(
    model: str, sources: list[str], options: ScanOptions, form: str, threshold: float | None
) -> None:
    paths = [locations.absolute(each) for each in sources]
    parts, unlisted = list_clips("detect", paths, options.columns, options.audio)
    if form == "audacity" and len(parts) > 1:
        raise InputError(
            "An Audacity track is of one recording. Give one, or use --raven or --csv."
        )
    least = threshold_of(trained := ready_model(model, detection=True), threshold)
    records: list[Record] = []
    recordings, problems = {}, [cause for _, cause in unlisted]
    for part in parts:
        found = detect_in_part(trained, part)
        records += found.records(part, least)
        problems += [found.problem] if found.problem else []
        if found.seconds:
            rate = read_header(part.path).sample_rate if form == "raven" else 0
            recordings[part.path] = rate, found.seconds
    if recordings and form == "json":
        print_json(records)
    elif recordings and form == "table":
        more = ["time"] * any("time" in each for each in records) + ["path"] * (len(parts) > 1)
        rows = ([*_cells(r), *(short_location(r.get(key, "")) for key in more)] for r in records)
        print_table([*_HEADER, *map(str.title, more)], rows)
    elif recordings:
        _print_lines(form, records, recordings, any("time" in each for each in records))
    if problems:
        raise InputError(*problems)


def _listen(model: str, form: str, threshold: float | None) -> None:
    """Print a line for each event on standard input, as soon as it is decided."""
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("`-` reads WAV from a pipe, as in `arecord | pdfproj detect MODEL -`.")
    trained = ready_model(model, detection=True)
    stream = WavStream(cast(io.BufferedIOBase, sys.stdin.buffer), "standard input")
    events = Listener(trained, stream.sample_rate, threshold, "standard input").follow(stream)

    def records() -> Iterator[Record]:
        sys.stdout.flush()  # a header
        for event in events:
            yield {"path": _PIPE, **event._asdict()}
            sys.stdout.flush()

    if form == "json":
        for record in records():
            print_json(record, indent=None)
    elif form == "table":
        labels = [printable(str(each)) for each in (*trained.labels, "Label")]
        line = f"{{:<9}}  {{:<9}}  {{:<{max(map(len, labels))}}}  {{:<11}}  {{}}"
        for cells in chain([_HEADER], map(_cells, records())):
            print(line.format(*map(printable, cells)).rstrip())
    else:
        _print_lines(form, records(), {_PIPE: (stream.sample_rate, 0)}, timed=False)


def _cells(event: Record) -> list[str]:
    start, end, probability = (f"{event[key]:.3f}" for key in ("start", "end", "probability"))
    return [start, end, str(event["label"]), probability, "unknown" * event["unknown"]]


def _print_lines(
    form: str, records: Iterable[Record], recordings: dict[str, tuple[int, float]], timed: bool
) -> None:
    if form == "csv":
        columns = event_tables.SCAN_COLUMNS["detect"] if timed else event_tables.COLUMNS
        event_tables.write_manifest(sys.stdout, records, for_terminal=True, columns=columns)
    elif form == "audacity":
        sys.stdout.writelines(f"{line}\n" for line in event_tables.audacity_lines(records))
    else:
        sys.stdout.writelines(f"{x}\n" for x in event_tables.raven_lines(records, recordings))


def synth(model: str, /, *, label: str, out: Path, count: int = 1, seed: int = 0) -> None:
    """Write sounds drawn from one label's model, to hear what it has learned.

    Parameters
    ----------
    model
        A model's folder, or its run's.
    label
        One of the model's labels.
    out
        The folder for the WAV files. No file in it is overwritten.
    count
        How many sounds.
    seed
        The same seed gives the same sounds.
    """
    trained = ready_model(model)
    sounds = synthesise(trained, label, count, seed)
    paths = [out / f"{_file_stem(label)}-{seed}-{number:03d}.wav" for number in range(count)]
    try:
        if taken := next((path for path in paths if path.exists()), None):
            raise InputError(f"{taken}: already exists. Choose another --out or --seed.")
        out.mkdir(parents=True, exist_ok=True)
        for path, sound in zip(paths, sounds, strict=True):
            with path.open("xb") as file:
                soundfile.write(file, sound, trained.design.sample_rate, "PCM_24", format="WAV")
            print(path)
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}. Choose another --out.") from error


def _file_stem(label: str) -> str:
    """The label if it is safe in a name; otherwise a safe part, and a hash to keep it distinct."""
    stem = re.sub(r"[^\w-]+", "_", label)[:48].lstrip("-")
    return stem if stem == label else f"{stem}_{hashlib.sha256(label.encode()).hexdigest()[:6]}"
