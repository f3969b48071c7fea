import io
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile

from pdfproj_dist.reporting import diagnosis
from pdfproj_dist.reporting.excerpts import LONGEST_SECONDS, excerpt_of
from pdfproj_dist.reporting.report import report_files
from pdfproj_dist.storage.schema import build_dataset

ODD_LABELS = ["<b>", "$x$", "犬", "=1+1", "door (slam), loud", "007", "NA", '"&amp;']


@pytest.fixture
def made_up(cube):
    """200 labels and no probabilities. Clip 0 is mislabelled; 1 to 59 are ever worse mistakes."""
    labels = np.array(ODD_LABELS + [f"sound {n}" for n in range(192)], object)
    truth, branches = np.arange(400) % 200, cube.sizes["branch"]
    predicted = np.where(np.arange(400) < 60, (truth * 3 + 1) % 200, truth)
    likelihood = np.random.default_rng(0).normal(0, 1, (400, 200, branches))
    likelihood[np.arange(400), truth, :] += 50
    likelihood[np.arange(400), truth, truth % branches] += 10
    likelihood[0, predicted[0]] += 100
    likelihood[np.arange(1, 60), predicted[1:60], 0] += 1000 * np.arange(1, 60)
    paths = np.resize(cube.path.values, 400)
    paths[59] = paths[59] + ".gone"
    values = {
        "log_likelihood": likelihood,
        "predicted": labels[predicted],
        "truth": labels[truth],
        "label": labels,
        "branch": cube.branch.values,
        "path": paths,
        "start": [None] * 400,
        "end": [None] * 400,
        "n_samples": [1000] * 400,
    }
    return build_dataset(values, cube.attrs)


def test_mistakes_are_ranked_and_only_unanimous_ones_are_suspect(made_up):
    found = diagnosis.mistakes(made_up)
    assert [each.truth for each in found] == made_up.truth.values[59::-1].tolist()
    assert [each.truth for each in found if each.is_suspect] == ["<b>"]


def test_mistakes_are_ranked_under_the_jobs_weights_and_priors(made_up):
    weights, priors = np.eye(made_up.sizes["branch"])[1], np.linspace(1, 99, 200)
    found = diagnosis.mistakes(
        made_up.assign_attrs(weights=weights.tolist(), priors=priors.tolist())
    )
    scores = made_up.log_likelihood[:60, :, 1] / (1000 * np.exp(-3)) + np.log(priors)
    margins = scores.sel(label=made_up.predicted[:60]) - scores.sel(label=made_up.truth[:60])
    np.testing.assert_allclose([each.margin for each in found], np.sort(margins)[::-1])


def test_probabilities_rank_mistakes_where_there_are_some(cube):
    first, second = cube.label.values[:2]
    cube = cube.isel(clip=np.flatnonzero(cube.truth == first)[:3])
    cube.predicted[:] = second
    cube.probability[:] = [[0.3, 0.7, 0, 0], [0, 1, 0, 0], [0.1, 0.9, 0, 0]]
    found = diagnosis.mistakes(cube)
    assert [each.probability for each in found] == [1, 0.9, 0.7]


def test_the_confusion_files_keep_labels_exactly(made_up, summary):
    files = report_files(made_up, summary)
    assert ["<b>", "$x$", 1] in json.loads(files["figures/confusion.json"])["data"]
    assert set(ODD_LABELS) <= set(ElementTree.fromstring(files["figures/confusion.svg"]).itertext())


@pytest.mark.parametrize(("rate", "seconds"), [(96000, 20), (4000, 1), (16000, 0.01)])
def test_an_excerpt_is_bounded_and_holds_the_event(tmp_path, rate, seconds):
    samples = np.zeros((int(rate * seconds), 2))
    samples[-rate // 200 :, 1] = 1e-3 * np.sin(np.arange(rate // 200) * 3000 / rate)
    soundfile.write(tmp_path / "a.wav", samples, rate, "FLOAT")
    heard, heard_rate = soundfile.read(io.BytesIO(excerpt_of(f"{tmp_path}/a.wav", None, None).flac))
    assert 8000 <= heard_rate <= 32000
    assert len(heard) <= LONGEST_SECONDS * heard_rate
    assert heard.std() > 0.01


def test_the_report_in_a_browser(page, finished_run, made_up, summary, tmp_path):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto((finished_run / "report.html").as_uri())
    assert f"{summary['error_rate']:.2%}" in page.inner_text(".headline")
    assert page.locator("#calibration img").count() == 1
    assert page.locator("#choices tr").count() == 1 + summary["folds"]
    assert page.locator("#results .mark").count() == 0

    changes = {"synthetic": True, "labels": 200, "notes": ["<i>twice</i>"]}
    for key in ("comparisons", "choices"):
        changes[key] = [summary[key][0] | {"optimistic": True}, *summary[key][1:]]
    report = tmp_path / "report.html"
    report.write_bytes(report_files(made_up, summary | changes)["report.html"])
    page.goto(report.as_uri())
    assert "synthetic" in page.inner_text("h1")
    assert page.inner_text(".notes") == "<i>twice</i>"
    for section in ("results", "choices", "annealing"):
        assert page.locator(f"#{section} .mark").all_text_contents() == ["optimistic"]
    assert "not measured" in page.inner_text("#calibration")
    assert page.locator("#labels .label").all_inner_texts() == made_up.label.values.tolist()
    assert page.inner_text("#labels tr:nth-child(4) td:nth-child(4)") == made_up.branch.values[2]
    assert page.locator("#suspects .label").all_inner_texts() == ["<b>", "$x$"]
    assert "could not be read" in page.inner_text("#mistakes figure")
    assert page.evaluate("document.documentElement.scrollWidth") <= 1200
    assert page.locator(".matrix svg").bounding_box()["width"] < 1000
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.click("h1")  # a page may play sound only after a gesture
    assert page.locator("audio").first.evaluate("a => a.play().then(() => a.duration)") > 0.1
    assert [url for url in requests if not url.startswith(("data:", "file:"))] == []
    assert complaints == []
