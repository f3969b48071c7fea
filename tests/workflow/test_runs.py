import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.special import logsumexp
from workflow.manifests import rows_of, write_manifest

from pdfproj_dist import Branch, InputError
from pdfproj_dist.projection.conditioning import Conditioner
from pdfproj_dist.projection.segmentation import cut_segments
from pdfproj_dist.workflow import blocks

JOBS = Path(__file__).parents[2] / "jobs"


def test_the_stores_open_with_plain_xarray(finished_run):
    script = f"""
import sys, xarray as xr
cube = xr.open_zarr({str(finished_run / "cube.zarr")!r}).load()
features = xr.open_zarr({str(finished_run / "features.zarr")!r}).load()
assert cube.log_likelihood.dims == ("clip", "label", "branch")
assert (cube.probability.idxmax("label") == cube.predicted).all()
assert cube.log_likelihood.sel(label=cube.truth).dims == ("clip", "branch")
assert {{"path", "fold", "n_samples", "kind", "segment", "size", "form"}} < set(cube.coords)
assert len(features.mfcc_384_32) == features.n_segments.sel(branch="mfcc_384_32").sum()
assert not any(name.startswith("pdfproj") for name in sys.modules)
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)


def test_the_paper_preset_is_the_papers_method(run, small_set, tmp_path):
    cube = run(small_set, preset="paper", branches=None)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert dict(cube.sizes) == {"clip": 36, "label": 4, "branch": 23, "classifier": 9}
    assert (cube.n_samples == 16128).all()
    assert np.isfinite(cube.log_likelihood).all()
    flat = logsumexp(cube.log_likelihood / (cube.n_samples * np.exp(-3)), axis=2).argmax(axis=1)
    assert cube.predicted.values.tolist() == cube.label.values[flat].tolist()
    assert summary["errors"] == (cube.predicted != cube.truth).sum()
    marked = {each["name"] for each in summary["comparisons"] if each["optimistic"]}
    chosen = "best_branch class_specific annealed_mixture searched_subset learned_weights"
    assert marked == set(chosen.split())
    assert [len(each["branches"]) for each in summary["curves"][:3]] == [23, 16, 4]

    waveform = Conditioner(32000, 768, 768)(*soundfile.read(cube.path.item(5), dtype="float32"))
    log_j = Branch("ar", 576, 20).project(cut_segments(waveform, 576), 32000)[1].sum()
    assert cube.log_j.sel(branch="ar_576_20").item(5) == pytest.approx(log_j, abs=0.05)


def test_a_test_folds_labels_do_not_reach_its_predictions(run, small_set, tmp_path):
    rows = rows_of(small_set)
    honest = run(write_manifest(tmp_path / "honest.csv", rows), "honest")
    tested = [row for row in rows if row["fold"] == 0]
    for row, label in zip(tested, np.roll([row["label"] for row in tested], 4), strict=True):
        row["label"] = label
    permuted = run(write_manifest(tmp_path / "permuted.csv", rows), "permuted")
    own = honest.fold.values == "0"
    assert (honest.truth != permuted.truth)[own].all()
    np.testing.assert_allclose(permuted.probability[own], honest.probability[own], atol=1e-4)
    assert abs(permuted.probability - honest.probability.values)[~own].max() > 0.05
    first, second = (
        json.loads((tmp_path / name / "summary.json").read_text())["choices"][0]
        for name in ("honest", "permuted")
    )
    assert first.pop("weights") == pytest.approx(second.pop("weights"), abs=1e-4)
    assert first == second


@pytest.mark.slow
def test_clip_order_and_chunk_size_do_not_matter(run, small_set, tmp_path, monkeypatch):
    # Unequal clips, so that many span a chunk's edge.
    rows = [row | {"end": 0.05 + 0.012 * i} for i, row in enumerate(rows_of(small_set))]
    first = run(write_manifest(tmp_path / "first.csv", rows), "first")
    monkeypatch.setattr(blocks, "BLOCK_SAMPLES", 1)
    second = run(write_manifest(tmp_path / "second.csv", rows[::-1]), "apart/second")
    second = second.isel(clip=slice(None, None, -1))
    assert first.path.values.tolist() == second.path.values.tolist()
    np.testing.assert_allclose(first.log_likelihood, second.log_likelihood, atol=0.05, rtol=0)
    np.testing.assert_allclose(first.probability, second.probability, atol=2e-3)


@pytest.mark.slow
def test_a_rerun_deletes_no_file_of_the_users(run, small_set, tmp_path):
    run(small_set)
    mine = [tmp_path / "run" / name for name in ("figures/poster.svg", "model/notes.txt")]
    for file in mine:
        file.write_text("mine")
    with pytest.raises(InputError, match=r"notes.txt.*\n.*poster.svg"):
        run(small_set, seed=1)
    assert [file.read_text() for file in mine] == ["mine", "mine"]


def test_a_label_that_is_not_utf_8_is_refused(run, small_set, tmp_path):
    source = shutil.copytree(small_set, tmp_path / "sounds")
    min(source.iterdir()).rename(source / os.fsdecode(b"t\xfcr"))
    with pytest.raises(InputError, match="not UTF-8"):
        run(source)


@pytest.mark.slow
def test_the_hmmlearn_engine_agrees_with_ours(run, small_set):
    settings = {"preset": "paper", "hmm": {"steps": 2}}
    ours, theirs = (run(small_set, e, engine=e, **settings) for e in ("native", "hmmlearn"))
    difference = (ours.log_likelihood - theirs.log_likelihood).sel(label=ours.truth)
    assert 0 < abs(difference / ours.n_samples).median() < 0.002
    assert (ours.predicted == theirs.predicted).mean() > 0.9


def test_weights_and_priors_decide_as_in_equation_6(run, small_set):
    labels = sorted(each.name for each in small_set.iterdir())
    priors = dict(zip(labels, [0.97, 0.01, 0.01, 0.01], strict=True))
    decision = {"weights": [1, 0], "priors": priors, "annealing": 3}
    cube = run(small_set, preset="paper", decision=decision)
    scores = cube.log_likelihood[..., 0] / (cube.n_samples * np.exp(3)) + np.log([*priors.values()])
    assert (scores.idxmax("label") == cube.predicted).all()
    assert (cube.predicted == labels[0]).mean() > 0.5


@pytest.mark.slow
def test_the_example_jobs(run, small_set, tmp_path):
    assert run(JOBS / "quick.toml", branches=None).attrs["synthetic"]
    few = {"labels": 2, "clips": 3}
    assert run(JOBS / "paper.toml", "paper", branches=None, synthetic=few).sizes["branch"] == 23

    rows = [{"group": row.pop("fold"), **row} for row in rows_of(small_set)]
    write_manifest(tmp_path / "clips.csv", rows)
    cube = run(shutil.copy(JOBS / "grouped.toml", tmp_path), "grouped")
    assert len({(r["group"], fold) for r, fold in zip(rows, cube.fold.values, strict=True)}) == 3
    assert not (tmp_path / "grouped/features.zarr").exists()
    assert tomllib.loads((tmp_path / "grouped/job.toml").read_text())["hmm"]["states"] == 8
