"""Each folder here is a run as a release stored it. Never remake one: add one for a new format.

python tests/stored/test_stored_formats.py tests/stored/format-N
"""

import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import fsspec
import numpy as np
import pytest
import soundfile
import xarray as xr

from pdfproj_dist import job_status, load_model, open_cube, run_job
from pdfproj_dist.workflow.job import load_job

STORED = sorted(Path(__file__).parent.glob("format-*"))
RATE = 8000
BRANCHES = [
    {"kind": "mfcc", "segment": 384, "size": 4},
    {"kind": "lfcc", "segment": 192, "size": 3, "form": "lagged_channel", "describe": False},
    {"kind": "ar", "segment": 384, "size": 2, "form": "lagged_gain"},
]


def ring(hertz, seed):
    time = np.arange(1500) / RATE
    noise = np.random.RandomState(seed).standard_normal(len(time))
    return (0.3 * np.sin(2 * np.pi * hertz * time) + 0.03 * noise) * np.exp(-30 * time)


def answers(folder):
    classifier, probes = load_model(folder), [ring(hertz, 99) for hertz in (500, 640, 800)]
    return {
        "log_likelihood": classifier.log_likelihood(probes),
        "probability": classifier.predict_proba(probes),
        "familiarity": classifier.judge(probes).familiarity,
    }


def test_there_is_a_stored_run():
    assert STORED


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_model_gives_the_answers_that_it_gave(folder):
    expected = json.loads((folder / "answers.json").read_text())
    for name, values in answers(folder).items():
        tolerance = 0.1 if name == "log_likelihood" else 0.01
        np.testing.assert_allclose(values, expected[name], atol=tolerance, rtol=0)


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_run_opens_whole(folder):
    cube, summary = open_cube(folder).load(), json.loads((folder / "summary.json").read_text())
    features = xr.open_zarr(folder / "features.zarr").load()
    assert np.isfinite(cube.log_likelihood).all()
    assert (cube.predicted != cube.truth).sum() == summary["errors"]
    assert cube.pdfproj.confusion().sum() == summary["clips"] == 12
    assert np.isfinite(features.mfcc_384_4).all()
    assert job_status(folder).state == "finished"
    assert len(load_job(folder / "job.toml").branches) == len(BRANCHES)


def store(folder):
    from distributed import Client

    for index in range(12):
        label, file = ["low", "high"][index % 2], io.BytesIO()
        soundfile.write(file, ring(500 + 300 * (index % 2) + 9 * index, index), RATE, format="WAV")
        fsspec.filesystem("memory").pipe(f"/rings/{label}/{index}.wav", file.getvalue())
    options = {"processes": False, "host": "tcp://127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(**options) as client, tempfile.TemporaryDirectory() as scratch:
        run_job(
            "memory://rings",
            f"{scratch}/run",
            client=client,
            tracking_uri=f"sqlite:///{scratch}/mlflow.db",
            branches=BRANCHES,
            hmm={"states": 2},
        )
        ignored = shutil.ignore_patterns("figures", "report.html", "review.html", ".lock")
        shutil.copytree(f"{scratch}/run", folder, ignore=ignored)
    status = json.loads((folder / "status.json").read_text()) | {
        "host": "localhost",
        "mlflow": None,
    }
    (folder / "status.json").write_text(json.dumps(status, indent=1))
    (folder / "answers.json").write_text(json.dumps(answers(folder), default=np.ndarray.tolist))


if __name__ == "__main__":
    store(Path(sys.argv[1]))
