"""A job with good parts only."""

import json

import numpy as np
import pytest
import scipy.signal
import soundfile
from sklearn.metrics import roc_auc_score
from workflow.manifests import summary_of, write_manifest

from pdfproj_dist import MixtureClassifier, load_model, open_cube
from pdfproj_dist.cli import main
from pdfproj_dist.heads.metrics import inspection_figures

RATE = 8000


def tap(seed, hertz=900, rattle=0.0):
    """A ringing part. A rattle is a burst of 2.8 to 3.2 kHz from 0.15 to 0.19 s."""
    rng, time = np.random.default_rng(seed), np.arange(2400) / RATE
    ring = np.sin(2 * np.pi * hertz * rng.uniform(0.99, 1.01) * time) * np.exp(-20 * time)
    band = scipy.signal.butter(4, (2800, 3200), "band", fs=RATE, output="sos")
    burst = scipy.signal.sosfilt(band, rng.normal(size=len(time)) * (abs(time - 0.17) < 0.02))
    return 0.3 * ring + 0.003 * rng.normal(size=len(time)) + rattle * burst


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("parts"), []
    kinds = [("good", {})] * 36 + [("<b>crack", {"hertz": 700}), ("loose", {"rattle": 0.2})] * 4
    for seed, (label, flaw) in enumerate(kinds):
        soundfile.write(folder / f"{seed}.wav", tap(seed, **flaw), RATE)
        rows.append({"path": f"{seed}.wav", "label": label, "split": ["train", "test"][seed >= 24]})
    return write_manifest(folder / "clips.csv", rows)


@pytest.fixture(scope="module")
def inspected(parts, run_to_share):
    return run_to_share(parts)


def test_a_job_learns_one_label_and_rejects_the_others(inspected):
    summary, cube = summary_of(inspected), open_cube(inspected).load()
    assert (summary["task"], summary["good"], summary["faults"]) == ("one-class", 12, 8)
    assert (summary["area"], summary["faults_passed"]) == (1, 0)
    assert summary["false_alarms"] <= 0.25
    verdicts = load_model(inspected).judge(cube.path.values.tolist())
    np.testing.assert_allclose(verdicts.familiarity, cube.familiarity, rtol=0.01, atol=0.02)
    assert cube.truth.values.tolist().count("loose") == 4
    assert "<b>crack" not in (inspected / "report.html").read_text(encoding="utf-8")


def test_evaluate_agrees_with_the_job(inspected, parts, capsys):
    assert main(["evaluate", str(inspected), str(parts), "--json"]) == 0
    result, summary = json.loads(capsys.readouterr().out), summary_of(inspected)
    for key in "area", "roc", "by_fault":
        assert result[key] == summary[key]


def test_a_rejection_is_explained(inspected, parts, capsys):
    rattling = str(parts.parent / "37.wav")
    assert main(["predict", str(inspected), rattling, "--explain", "--json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)
    found = result["explanation"]
    assert result["unknown"]
    assert found["seconds"] == pytest.approx(0.17, abs=0.03)
    assert found["low_hertz"] < 3300
    assert found["high_hertz"] > 2700
    assert found["decibels"] > 10
    assert found["nearest"] in [str(parts.parent / f"{seed}.wav") for seed in range(24)]


def test_a_known_fault_lets_no_other_pass():
    clips = [tap(seed) for seed in range(20)] + [tap(seed, hertz=700) for seed in range(20, 25)]
    model = MixtureClassifier(RATE).fit(clips, ["good"] * 20 + ["crack"] * 5)
    assert model.judge([tap(seed, rattle=0.2) for seed in range(30, 36)]).unknown.all()
    assert model.judge([np.zeros(2400)]).unknown.all()
    assert model.predict([tap(40), tap(41, hertz=700)]).tolist() == ["good", "crack"]


def test_the_area_is_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    faults = rng.choice(["", "", "crack"], 200)
    scores = np.round(rng.normal(faults == ""), 1)  # with ties
    figures = inspection_figures(scores, scores < 0, faults)
    assert figures["area"] == pytest.approx(roc_auc_score(faults == "", scores))
    assert figures["faults_passed"] == pytest.approx(np.mean(scores[faults != ""] >= 0))
    assert figures["roc"]["faults_passed"] == sorted(figures["roc"]["faults_passed"], reverse=True)
