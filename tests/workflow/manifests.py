"""What the tests of whole jobs share."""

import csv
import json

BRANCHES = [
    {"kind": "mfcc", "segment": 768, "size": 16},
    {"kind": "ar", "segment": 384, "size": 6, "form": "lagged_gain"},
]


def rows_of(folder):
    files = sorted(folder.glob("*/*.wav"))
    return [
        {"path": path, "label": path.parent.name, "fold": i % 3} for i, path in enumerate(files)
    ]


def write_manifest(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())
