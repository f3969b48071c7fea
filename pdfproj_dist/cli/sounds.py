"""The commands that find sounds in a recording, and that make them."""

import hashlib
import re
import sys
from pathlib import Path

from pdfproj_dist.cli.models import ready_model
from pdfproj_dist.cli.output import print_json, print_table, printable
from pdfproj_dist.errors import InputError


def detect(
    model: str,
    recording: str,
    /,
    *,
    json: bool = False,
    csv: bool = False,
    audacity: bool = False,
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
        Print comma-separated values.
    audacity
        Print a label track for Audacity.
    """
    from csv import writer

    from pdfproj_dist.model.detection import Event, detect_in_file

    if json + csv + audacity > 1:
        raise InputError("Give only one of --json, --csv and --audacity.")
    events = detect_in_file(ready_model(model), recording)
    if json:
        print_json([event._asdict() for event in events])
    elif csv:
        records = (event._replace(label=_cell(str(event.label))) for event in events)
        writer(sys.stdout, lineterminator="\n").writerows([Event._fields, *records])
    elif audacity:
        for start, end, label, _, unknown in events:
            print(f"{start:.4f}\t{end:.4f}\t{printable(str(label))}{' (unknown)' * unknown}")
    else:
        rows = (
            [f"{start:.3f}", f"{end:.3f}", str(label), f"{probability:.3f}", "unknown" * unknown]
            for start, end, label, probability, unknown in events
        )
        print_table(["Start", "End", "Label", "Probability", ""], rows)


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


def _cell(text: str) -> str:
    """A spreadsheet shows a cell as text if it starts with an apostrophe."""
    return "'" * text.lstrip().startswith(tuple("=+-@")) + printable(text)


def _file_stem(label: str) -> str:
    """The label if it is safe in a name; otherwise a safe part, and a hash to keep it distinct."""
    stem = re.sub(r"[^\w-]+", "_", label)[:48].lstrip("-")
    return stem if stem == label else f"{stem}_{hashlib.sha256(label.encode()).hexdigest()[:6]}"
