"""Error rates on the development sets, as a Markdown table, with the peers' beside them."""

import json
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import cyclopts
import numpy as np
import soxr

from pdfproj_dist import run_job
from pdfproj_dist.data.sources import read_source
from pdfproj_dist.data.survey import inspect_clips
from pdfproj_dist.io.channels import to_mono
from pdfproj_dist.io.decoding import decode
from pdfproj_dist.workflow.plan import working_rate

MANIFESTS = (
    "digits/official.csv",
    "digits/speakers.csv",
    "keystrokes/clips.csv",
    "mridangam/clips.csv",
    "esc10/clips.csv",
    "microphones/clips.csv",
    "ramp/clips.csv",
    "taps/clips.csv",
)


def our_errors(source: Path, preset: str = "default", **options: object) -> dict[str, str]:
    """A preset's headline; and for the default, what its run is compared with."""
    with tempfile.TemporaryDirectory() as runs:
        options |= {"tracking_uri": f"sqlite:///{runs}/mlflow.db", "keep_features": False}
        summary = run_job(source, f"{runs}/run", preset=preset, **options)
    if preset == "paper":
        return {"Paper preset": f"{100 * summary['error_rate']:.2f}"}
    low, high = summary["interval"]
    return {
        "**Default preset**": f"**{100 * summary['error_rate']:.2f}**",
        "Its 95% interval": f"{100 * low:.1f} to {100 * high:.1f}",
        "Its calibration error (a fraction)": f"{summary['calibration_error']:.3f}",
        **{
            f"In that run: {each['title']}": f"{100 * each['error_rate']:.2f}"
            for each in summary["comparisons"]
            if each["name"] != summary["headline"]
        },
    }


def peer_errors(manifest: Path, python: Path, peers: Sequence[str] = ()) -> dict[str, str]:
    """The peers get the clips that we get, at our working rate."""
    clips = read_source(str(manifest))
    labels, truth = np.unique([clip.label for clip in clips], return_inverse=True)
    rate = working_rate(inspect_clips(clips), truth)
    sounds = (decode(clip.path, clip.start, clip.end) for clip in clips)
    waveforms = [soxr.resample(to_mono(samples), own, rate) for samples, own in sounds]
    sides = np.array([clip.split or clip.fold for clip in clips])
    tested = ["test"] if "test" in sides else np.unique(sides)
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(
            file.name,
            samples=np.concatenate(waveforms, dtype=np.float32),
            ends=np.cumsum([len(each) for each in waveforms]),
            labels=labels[truth],
            folds=np.array([sides == name for name in tested]),
            rate=rate,
        )
        command = [python, Path(__file__).with_name("peers.py"), file.name, *peers]
        rates = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return {f"Peer: {name}": f"{100 * rate:.2f}" for name, rate in rates.items()}


def as_markdown(columns: Mapping[str, Mapping[str, str]], unit: str = "Error, %") -> str:
    rows = [[unit, *columns], ["---"] * (1 + len(columns))]
    titles = dict.fromkeys(title for column in columns.values() for title in column)
    rows += [[title, *(each.get(title, "") for each in columns.values())] for title in titles]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(
    data: Path,
    *,
    sets: Sequence[str] = MANIFESTS,
    presets: Sequence[str] = ("default", "paper"),
    peers_python: Path | None = None,
    peers: Sequence[str] = (),
) -> None:
    """Run the presets, and the peers, on the development sets.

    Parameters
    ----------
    data
        The folder of the development sets.
    sets, presets
        The manifests and presets to run.
    peers_python
        The interpreter of an environment made from peers-requirements.txt.
    peers
        Some of svm, moments, hmm, minirocket and birdnet; all by default.
    """
    columns: dict[str, dict[str, str]] = {}
    for name in sets:
        column = columns.setdefault(name.removesuffix(".csv").removesuffix("/clips"), {})
        for preset in presets:
            column |= our_errors(data / name, preset)
        if peers_python:
            column |= peer_errors(data / name, peers_python, peers)
    print(as_markdown(columns))


if __name__ == "__main__":
    cyclopts.run(main)
