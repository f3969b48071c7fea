"""Error rates on the development sets, as a Markdown table, with the peers' beside them."""

import json
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import cyclopts

from pdfproj_dist import run_job

# Each manifest, and the rate at which the peers run on it.
MANIFESTS = {
    "digits/official.csv": 8000,
    "digits/speakers.csv": 8000,
    "keystrokes/clips.csv": 32000,
    "mridangam/clips.csv": 32000,
    "esc10/clips.csv": 22050,
}


def our_errors(source: Path, **options: object) -> dict[str, str]:
    """Both presets' headlines, and what the default run is compared with."""
    with tempfile.TemporaryDirectory() as runs:
        options |= {"tracking_uri": f"sqlite:///{runs}/mlflow.db"}
        default = run_job(source, f"{runs}/default", preset="default", **options)
        paper = run_job(source, f"{runs}/paper", preset="paper", **options)
    low, high = default["interval"]
    return {
        "**Default preset**": f"**{100 * default['error_rate']:.2f}**",
        "Its 95% interval": f"{100 * low:.1f} to {100 * high:.1f}",
        "Its calibration error (a fraction)": f"{default['calibration_error']:.3f}",
        **{
            f"In that run: {each['title']}": f"{100 * each['error_rate']:.2f}"
            for each in default["comparisons"]
            if each["name"] != default["headline"]
        },
        "Paper preset": f"{100 * paper['error_rate']:.2f}",
    }


def peer_errors(manifest: Path, rate: int, python: Path) -> dict[str, str]:
    command = [python, Path(__file__).with_name("peers.py"), manifest, str(rate)]
    rates = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return {f"Peer: {name}": f"{100 * rate:.2f}" for name, rate in rates.items()}


def as_markdown(columns: Mapping[str, Mapping[str, str]]) -> str:
    rows = [["Error, %", *columns], ["---"] * (1 + len(columns))]
    titles = dict.fromkeys(title for column in columns.values() for title in column)
    rows += [[title, *(each.get(title, "") for each in columns.values())] for title in titles]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(data: Path, *, peers_python: Path | None = None) -> None:
    """Run both presets on every development set.

    Parameters
    ----------
    data
        The folder of the development sets.
    peers_python
        The interpreter of an environment made from peers-requirements.txt.
    """
    columns = {
        name.removesuffix(".csv").removesuffix("/clips"): our_errors(data / name)
        | (peer_errors(data / name, rate, peers_python) if peers_python else {})
        for name, rate in MANIFESTS.items()
    }
    print(as_markdown(columns))


if __name__ == "__main__":
    cyclopts.run(main)
