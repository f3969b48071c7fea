import csv
import json
import os
import resource
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
import xarray as xr

from pdfproj_dist.cli import main

ODD_LABELS = ["door (slam), loud", "犬 <b>", "NA", "=1+1"]


@pytest.fixture
def pdfproj(capsys):
    def call(*arguments):
        status = main([str(each) for each in arguments])
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def run(pdfproj, client, tracking_uri, tmp_path):
    cluster = ["--scheduler", client.scheduler.address, "--tracking-uri", tracking_uri]
    return lambda source, *more: pdfproj("run", source, "--out", tmp_path / "run", *cluster, *more)


def imported_by(*arguments):
    script = "import sys; from pdfproj_dist.cli import main; assert not main(); print(*sys.modules)"
    command = [sys.executable, "-c", script, *arguments]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_help_and_predict_import_only_what_they_need(finished_run, small_set):
    services = {"dask", "distributed", "mlflow", "xarray", "sklearn", "pandas", "matplotlib"}
    assert not imported_by("--help") & {*services, "numpy", "numba"}
    assert not imported_by("predict", finished_run, next(small_set.glob("*/*.wav"))) & services


def test_predict_keeps_the_order_given(pdfproj, finished_run, small_set):
    files = sorted(small_set.glob("*/000.wav"), reverse=True)
    status, out, _ = pdfproj("predict", finished_run / "model", *files, files[0].parent, "--json")
    results = json.loads(out)
    assert (status, len(results)) == (0, 4 + 9)
    assert [(r["path"], r["label"]) for r in results[:4]] == [
        (str(f), f.parent.name) for f in files
    ]
    assert set(results[0]) == {
        "path",
        "label",
        "probability",
        "unknown",
        "familiarity",
        "probabilities",
    }


def test_evaluate_counts_errors(pdfproj, finished_run, small_set, tmp_path):
    source = shutil.copytree(small_set, tmp_path / "sounds")
    first, second, *_ = sorted(source.iterdir())
    (first / "000.wav").rename(second / "misfiled.wav")
    result = json.loads(pdfproj("evaluate", finished_run, source, "--json")[1])
    assert (result["clips"], result["errors"]) == (36, 1)
    assert "2.78%" in pdfproj("evaluate", finished_run, source)[1]


def test_the_wrong_kind_of_path_is_named(pdfproj, run, finished_run, tmp_path):
    shutil.copy(finished_run / "run.json", tmp_path)
    assert "is a file" in pdfproj("predict", finished_run / "model/model.json", "a.wav")[2]
    assert "no model yet" in pdfproj("predict", tmp_path, "a.wav")[2]
    assert "clips.csv: not found" in pdfproj("predict", finished_run, "clips.csv")[2]
    (tmp_path / "run.json").unlink()
    assert "give its job.toml" in run(finished_run)[2]


def test_output_that_cannot_be_written_draws_no_traceback(finished_run):
    command = [sys.executable, "-m", "pdfproj_dist", "status", finished_run]
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, open("/dev/full", "w") as full:
        results = [
            subprocess.run(command, stdout=f, stderr=subprocess.PIPE) for f in (closed, full)
        ]
    assert [(each.returncode, each.stderr) for each in results] == [
        (1, b""),
        (1, b"error: [Errno 28] No space left on device\n"),
    ]


def test_every_sample_format_is_classified(pdfproj, finished_run, shared_data):
    status, out, _ = pdfproj("predict", finished_run, shared_data / "formats", "--json")
    probabilities = [each["probability"] for each in json.loads(out)]
    assert (status, len(probabilities)) == (0, len(list((shared_data / "formats").iterdir())))
    assert np.isfinite(probabilities).all()


@pytest.mark.slow
def test_untidy_input_scores_as_the_clean_set_does(run, small_set, finished_run, tmp_path):
    """Other formats, rates and channels, odd labels, and a manifest from a spreadsheet."""
    clean = xr.open_zarr(finished_run / "cube.zarr").load()
    renamed = dict(zip(clean.label.values, ODD_LABELS, strict=True))
    (tmp_path / "sons gravés").mkdir()
    with (tmp_path / "clips.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerows([["Notes", "PATH", "Label", "Fold"], []])
        for i, (path, label, fold) in enumerate(
            zip(clean.path.values, clean.truth.values, clean.fold.values, strict=True)
        ):
            samples, rate = soundfile.read(path)
            suffix, subtype = [("WAV", "PCM_24"), ("flac", "PCM_24"), ("aiff", "FLOAT")][i % 3]
            new_rate = [rate, 48000][i % 2]
            samples = np.outer(
                soxr.resample(samples, rate, new_rate), [[1], [0, 1], [1, -1], [1]][i % 4]
            )
            soundfile.write(tmp_path / f"sons gravés/{i}.{suffix}", samples, new_rate, subtype)
            writer.writerow(["", f"sons gravés\\{i}.{suffix}", renamed[label], fold])

    status, out, err = run(tmp_path / "clips.csv")
    cube = xr.open_zarr(tmp_path / "run/cube.zarr").load()
    assert status == 0
    assert "headline" in out
    assert "18 of 36 clips are resampled to 32000 Hz" in err
    assert cube.predicted.values.tolist() == [renamed[each] for each in clean.predicted.values]
    assert "<b>" not in (tmp_path / "run/report.html").read_text().partition("犬")[2][:5]


@pytest.mark.slow
def test_a_labels_sample_rate_does_not_give_it_away(run, tmp_path):
    """Both labels are the same noise, and one has been through a lower rate."""
    random = np.random.default_rng(0)
    for label, rate in (("narrow", 16000), ("wide", 48000)):
        (tmp_path / "noise" / label).mkdir(parents=True)
        for clip in range(30):
            samples = soxr.resample(0.1 * random.standard_normal(9600), 48000, rate)
            soundfile.write(tmp_path / f"noise/{label}/{clip}.wav", samples, rate)
    run(tmp_path / "noise")
    assert json.loads((tmp_path / "run/summary.json").read_text())["error_rate"] > 0.25


@pytest.mark.slow
def test_bad_files_are_all_listed_and_skipped_only_on_request(run, small_set, tmp_path):
    source = shutil.copytree(small_set, tmp_path / "sounds")
    folder = min(source.iterdir())
    (folder / "empty.wav").touch()
    (folder / "text.wav").write_text("not audio")
    soundfile.write(folder / "nan.wav", np.full(100, np.nan), 32000, "FLOAT")
    status, out, err = run(source)
    assert (status, out) == (2, "")
    assert [name for name in ("empty.wav", "text.wav", "nan.wav") if name not in err] == []
    assert not (tmp_path / "run").exists()

    assert run(source, "--skip-bad-files")[0] == 0
    notes = json.loads((tmp_path / "run/summary.json").read_text())["notes"]
    assert sum(note.startswith("Skipped") for note in notes) == 3


@pytest.mark.parametrize(
    ("channels", "rate", "seconds", "remedy"),
    [(1, 48000, 36000, "detect"), (500, 48000, 1, "channels"), (64, 96000, 120, "samples")],
)
def test_input_past_the_limits_is_refused_under_a_cap(
    finished_run, tmp_path, channels, rate, seconds, remedy
):
    size = 2 * channels * rate * seconds
    with (tmp_path / "huge.wav").open("wb") as file:
        form = struct.pack("<IHHIIHH", 16, 1, channels, rate, 2 * channels * rate, 2 * channels, 16)
        file.write(b"RIFF" + struct.pack("<I", size + 36) + b"WAVEfmt " + form)
        file.write(b"data" + struct.pack("<I", size))
        file.truncate(size + 44)  # sparse, so it takes no room

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    command = [sys.executable, "-m", "pdfproj_dist", "predict", finished_run, file.name]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap)
    assert result.returncode == 2
    assert remedy in result.stderr
    assert "Traceback" not in result.stderr
