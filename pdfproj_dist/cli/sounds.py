"""The commands that find sounds in a recording, and that make them."""

import hashlib
import re
import sys
from pathlib import Path

from pdfproj_dist.cli.models import ready_model
from pdfproj_dist.cli.output import print_json, print_table
from pdfproj_dist.errors import InputError


def detect(
    model: str,
    recording: str,
    /,
    *,
    json: bool = False,
    csv: bool = False,
    audacity: bool = False,
    raven: bool = False,
    threshold: float | None = None,
) -> None:
    """Find and label the events in a long recording.

    Parameters
    ----------
    model
        A model's folder, or its run's.
    recording
        An audio file of any length.
    json
        Print a list of objects in place of the table.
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
    from pdfproj_dist.data import event_tables
    from pdfproj_dist.io import locations
    from pdfproj_dist.io.decoding import CutShortError, read_header
    from pdfproj_dist.model.detection import Event, detect_in_file

    if json + csv + audacity + raven > 1:
        raise InputError("Give only one of --json, --csv, --audacity and --raven.")
    events: list[Event] = []
    unfinished = None
    try:
        events.extend(detect_in_file(ready_model(model), recording, threshold))
    except CutShortError as error:  # what the file holds is still worth printing
        unfinished = error
    records = [{"path": locations.absolute(recording), **event._asdict()} for event in events]
    if json:
        print_json(records)
    elif csv:
        event_tables.write_manifest(sys.stdout, records, for_terminal=True)
    elif audacity:
        sys.stdout.writelines(f"{line}\n" for line in event_tables.audacity_lines(records))
    elif raven:
        print(*event_tables.raven_lines(records, read_header(recording).sample_rate), sep="\n")
    else:
        rows = (
            [f"{start:.3f}", f"{end:.3f}", str(label), f"{probability:.3f}", "unknown" * unknown]
            for start, end, label, probability, unknown in events
        )
        print_table(["Start", "End", "Label", "Probability", ""], rows)
    if unfinished:
        raise unfinished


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
    import soundfile

    from pdfproj_dist.model.synthesis import synthesise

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
