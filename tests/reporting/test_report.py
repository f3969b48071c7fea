"""The report of each kind of job: what it says, and how a real browser shows it."""

import io
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
from detection.test_detector import RATE, recording

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.detection.scoring import Events
from pdfproj_dist.heads.metrics import count_errors, group_errors, inspection_figures
from pdfproj_dist.model.settings import Settings
from pdfproj_dist.reporting import detection, diagnosis, inspection, review, run_pages
from pdfproj_dist.reporting.accessor import open_cube
from pdfproj_dist.reporting.excerpts import LONGEST_SECONDS, excerpt_of
from pdfproj_dist.reporting.report import report_files
from pdfproj_dist.storage.schema import build_dataset
from pdfproj_dist.workflow.detection_outcomes import group_figures, outcomes
from pdfproj_dist.workflow.detection_plan import Surveyor, plan_detection
from pdfproj_dist.workflow.detection_results import HeldOut

ODD = ["<b>", "$x$", "犬", "=1+1", "door (slam), loud", "007", "NA", '"&amp;']
LONG = [f"a heavy oak door that closes at the end of the long hall, {end}" for end in "AB"]
TWINS = [f"a heavy oak door, {which}, that closes in the long hall" for which in ("new", "old")]
LABELS = np.array([*ODD, *LONG, *TWINS, "bell\x07", *(f"sound {n}" for n in range(101))], object)
ALWAYS_WRONG = 13  # labels, each with one clip. The others have ten, of which two are wrong
MISTAKES, HEARD = 215, 6
# The smallest text on the screen, in pixels, whether it is HTML or scaled SVG.
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll("main *")]
  .filter((e) => e.checkVisibility() && [...e.childNodes].some((n) => n.data?.trim()))
  .map((e) => parseFloat(getComputedStyle(e).fontSize)
    * (e.getCTM ? Math.hypot(e.getCTM().a, e.getCTM().b) : 1)))"""


@pytest.fixture(scope="module", autouse=True)
def _few_excerpts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_pages, "MOST_HEARD", HEARD)
        patch.setattr(review, "MOST_CARDS", HEARD)
        yield


@pytest.fixture(scope="module")
def made_up(finished_run):
    """A mixture's cube of 114 labels. Each mistake is surer than the one before it."""
    cube = open_cube(finished_run)
    truth = np.append(np.tile(np.arange(ALWAYS_WRONG, 114), 10), np.arange(ALWAYS_WRONG))
    rows, wrong = np.arange(len(truth)), np.arange(len(truth) - MISTAKES, len(truth))
    predicted = np.where(rows >= wrong[0], truth ^ 1, truth)
    likelihood = np.random.default_rng(0).normal(0, 1, (len(rows), 114, cube.sizes["branch"]))
    likelihood[rows, predicted] += 100
    likelihood[wrong, predicted[wrong], 0] += 1000 * np.arange(MISTAKES)
    paths = np.resize(cube.path.values, len(rows)).astype(object)
    paths[-1] += ".gone"
    values = {
        "log_likelihood": likelihood,
        "predicted": LABELS[predicted],
        "truth": LABELS[truth],
        "label": LABELS,
        "branch": cube.branch.values,
        "path": paths,
        "start": [None] * len(rows),
        "end": [None] * len(rows),
        "n_samples": [1000] * len(rows),
        "group": np.array(["<ann>", "bo", "cy"], object)[rows * 3 // len(rows)],
    }
    return build_dataset(values, cube.attrs)


@pytest.fixture(scope="module")
def classified(made_up, summary):
    columns = [made_up[name].values for name in ("predicted", "truth", "group")]
    changes = count_errors(*columns) | {"groups": group_errors(*columns), "notes": ["<i>twice</i>"]}
    changes |= {"synthetic": True, "labels": 114, "clips": made_up.sizes["clip"]}
    for key in ("comparisons", "choices"):
        changes[key] = [*summary[key][:-1], summary[key][-1] | {"optimistic": True}]
    return report_files(made_up, summary | changes)


@pytest.fixture(scope="module")
def inspected(made_up, summary):
    """Of 20 good clips one is rejected, and of 10 faults two pass."""
    faults = np.array([""] * 20 + ["<b>crack"] * 5 + ["loose"] * 5, object)
    familiarity = np.array([-3, *np.linspace(0, 1, 19), -1.5, -1, *[-9] * 8])
    values = {name: made_up[name].values[:30] for name in ("path", "start", "end")}
    values |= {"truth": np.where(faults == "", "good", faults), "familiarity": familiarity}
    values |= {"unknown": familiarity < -2, "group": [""] * 30, "fold": ["test"] * 30}
    cube = build_dataset(values | {"label": ["good"], "branch": made_up.branch.values}, {})
    figures = inspection_figures(familiarity, familiarity < -2, faults)
    about = {"task": "one-class", "label": "good", "false_alarm_rate": 0.05}
    return inspection.report_files(cube, summary | figures | about)


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    """Three groups. In the first, a mark is missed, one confused, one found late, and a false
    alarm raised.
    """
    folder, rows = tmp_path_factory.mktemp("recordings"), []
    for n in range(3):
        soundfile.write(path := str(folder / f"{n}.wav"), recording(n)[0], RATE)
        rows += [Clip(path, c, start=a, end=b, group=f"site {n}") for a, b, c in recording(n)[1]]
    plan = plan_detection(Settings(), rows, Surveyor(), folds=3, collar=0.01).detection
    found = Events(*map(np.copy, plan.marks))
    found.start[0], found.end[0] = 0, 0.1
    found.label[1] ^= 1
    found.start[2] += 0.02
    kept = np.ones(len(rows), bool)
    return HeldOut(plan, found, plan.owners, ~kept, kept, np.arange(len(rows)))


@pytest.fixture(scope="module")
def detected(held_out, summary):
    labels = ["<b>", "犬"]
    figures = held_out.figures(labels) | group_figures(held_out) | {"threshold": 0.5, "by_fold": []}
    records = outcomes(held_out, labels)
    return detection.report_files(summary | figures, records, *held_out.reliability())


@pytest.fixture
def show(offline_page, tmp_path):
    def show(files, name="report.html"):
        (tmp_path / name).write_bytes(files[name])
        offline_page.goto((tmp_path / name).as_uri())
        return offline_page

    return show


def words(page, selector):
    return " ".join(page.inner_text(selector).split())


def test_mistakes_are_ranked_under_the_jobs_weights_and_priors(made_up):
    weights, priors = np.eye(made_up.sizes["branch"])[1], np.linspace(1, 99, 114)
    cube = made_up.isel(clip=slice(-20, None))
    found = diagnosis.verdicts(cube.assign_attrs(weights=weights.tolist(), priors=priors.tolist()))
    scores = cube.log_likelihood[:, :, 1] / (1000 * np.exp(-3)) + np.log(priors)
    rivals = scores.where(cube.label != cube.truth).max("label")
    margins = scores.sel(label=cube.truth) - rivals
    np.testing.assert_allclose([each["margin"] for each in found], np.sort(margins))


def test_a_label_is_suspect_only_if_a_sure_probability_and_the_branches_agree(cube):
    first, second = cube.label.values[:2]
    cube = cube.isel(clip=np.flatnonzero(cube.truth == first)[:3])
    cube.predicted[:] = second
    cube.probability[:] = [[0.3, 0.7, 0, 0], [0, 1, 0, 0], [0.05, 0.95, 0, 0]]
    cube.log_likelihood[[0, 2], 1] += 1e9
    apart = diagnosis.verdicts(cube.assign_coords(group=("clip", ["ann", "bo", "cy"])))
    found = [(each["probability"], each["is_suspect"]) for each in apart]
    assert found == [(1, False), (0.95, True), (0.7, False)]
    # In one group they are a weakness of the model, and no slip of the labeller.
    assert not any(each["is_suspect"] for each in diagnosis.verdicts(cube))


def test_a_mixture_calls_no_clip_mislabelled_though_its_branches_agree(classified):
    assert b"mislabelled" not in classified["report.html"] + classified["review.html"]
    assert b"Run the default preset" in classified["report.html"]


def test_the_confusion_files_keep_labels_apart_and_escape_control_characters(classified):
    assert ["<b>", "$x$", 1] in json.loads(classified["figures/confusion.json"])["data"]
    svg = ElementTree.fromstring(classified["figures/confusion.svg"])
    rows = [each[0].tail for each in svg.findall("*[@class='row']")]
    assert len(set(rows)) == 114
    assert {*ODD, "bell\\x07"} <= set(rows)
    assert [row[-1] for row in rows[8:10]] == ["A", "B"]


@pytest.mark.parametrize(("rate", "seconds"), [(96000, 20), (4000, 1), (16000, 0.01)])
def test_an_excerpt_is_bounded_and_holds_the_event(tmp_path, rate, seconds):
    samples = np.zeros((int(rate * seconds), 2))
    samples[-rate // 200 :, 1] = 1e-3 * np.sin(np.arange(rate // 200) * 3000 / rate)
    soundfile.write(tmp_path / "a.wav", samples, rate, "FLOAT")
    heard, heard_rate = soundfile.read(io.BytesIO(excerpt_of(f"{tmp_path}/a.wav", None, None).flac))
    assert 8000 <= heard_rate <= 32000
    assert len(heard) <= LONGEST_SECONDS * heard_rate
    assert heard.std() > 0.01


def test_a_run_opens_with_its_error_and_what_to_do(show, finished_run, summary):
    page = show({"report.html": (finished_run / "report.html").read_bytes()})
    assert f"{summary['error_rate']:.2%}" in page.inner_text(".headline")
    assert "Add a group column" in words(page, "#next")
    assert page.locator("#calibration img").count() == 1
    assert page.locator("#choices tr").count() == 1 + summary["folds"]
    assert page.locator("#results .mark").count() == 0


def test_a_classifiers_report_names_the_worst_and_lists_every_mistake(show, classified, made_up):
    page = show(classified)
    sections = page.locator("section").evaluate_all("all => all.map(each => each.id)")
    assert sections[:5] == ["results", "next", "confusion", "mistakes", "groups"]
    assert sections[-1] == "paper"
    assert "215 of 1,023" in (results := words(page, "#results"))
    assert "from 0% for <ann> to 63% for cy" in results
    assert "The worst labels are <b> (1 of 1 wrong)" in results
    assert "Add clips of <b>, $x$ and 犬" in (steps := words(page, "#next"))
    assert "Record more groups, above all ones like cy" in steps
    assert "group column" not in steps
    assert page.locator("#groups .label").all_inner_texts() == ["cy", "<ann>", "bo"]

    assert f"Only the first {HEARD} fit" in words(page, "#mistakes > p")
    listed = page.locator(".mistake .label:first-child").all_text_contents()
    surest_first = made_up.truth.values[::-1][:MISTAKES]
    assert listed == [label.replace("\x07", "\\x07") for label in surest_first]
    assert "could not be read" in page.inner_text("#mistakes figure")
    page.click("h1")  # a page may play sound only after a gesture
    assert page.locator("audio").first.evaluate("a => a.play().then(() => a.duration)") > 0.1
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    # The labels that are always wrong have the fewest mistakes of all.
    shown = page.locator(".matrix .row title").all_text_contents()
    assert shown[:ALWAYS_WRONG] == [*ODD, *LONG, *TWINS, "bell\\x07"]
    assert "synthetic" in page.inner_text("h1")
    assert page.inner_text(".notes") == "<i>twice</i>"
    for section in ("results", "choices", "annealing"):
        assert page.locator(f"#{section} .mark").all_text_contents() == ["optimistic"]
    assert "not measured" in page.inner_text("#calibration")


@pytest.mark.slow
def test_every_row_is_printed(show, classified):
    page = show(classified)
    assert page.locator("#labels tbody tr").count() == 114
    # A tagged PDF has an element for each row that is drawn, and none for one that is cut off.
    assert len(re.findall(rb"/S /TR\b", page.pdf(tagged=True))) == page.locator("tr").count()
    page.emulate_media(media="print")
    positions = page.locator("thead, th").evaluate_all(
        "all => all.map(each => getComputedStyle(each).position)"
    )
    assert set(positions) == {"static"}  # so that no header lies over the data


@pytest.mark.slow
def test_a_phone_shows_readable_text_and_the_whole_headline(
    show, offline_page, classified, detected, inspected
):
    offline_page.set_viewport_size({"width": 390, "height": 800})
    for shown in ([classified], [detected], [inspected], [classified, "review.html"]):
        page = show(*shown)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.evaluate(SMALLEST_TEXT) >= 11
        for image in page.locator(".scroll > img").all():  # whose text is 13 px at full size
            assert image.evaluate("image => image.width / image.naturalWidth") > 0.8
        for each in page.locator(".headline, .chosen").all():
            box = each.bounding_box()
            assert 0 < box["x"] < box["x"] + box["width"] < 390


def test_links_work_in_a_sandboxed_frame_like_mlflows(page, inspected):
    page.set_content('<iframe sandbox="allow-scripts" width="1000" height="300"></iframe>')
    page.locator("iframe").evaluate(
        "(frame, html) => frame.src = URL.createObjectURL(new Blob([html], {type: 'text/html'}))",
        inspected["report.html"].decode(),
    )
    frame = page.frame_locator("iframe")
    frame.get_by_text("Review (among the run's artifacts)").wait_for()
    frame.get_by_role("link", name="Mistakes").click()
    assert abs(frame.locator("#mistakes").evaluate("e => e.getBoundingClientRect().top")) < 1


def test_an_inspections_report_has_both_kinds_of_mistake(show, inspected):
    page = show(inspected)
    assert "20.00% of 10 faults passed 5.00% of 20 good clips were" in words(page, "#results")
    assert "pass most often: <b>crack (40% of 5)." in words(page, "#results")
    assert "rejects 10% of these good clips instead of 5%, passes only 0%" in words(page, "#next")
    assert page.locator(".mistake .label").all_inner_texts() == ["<b>crack", "good", "<b>crack"]
    assert page.locator(".mistake audio").count() == 3


def test_each_event_has_one_outcome_and_each_group_its_f1(held_out):
    records = outcomes(held_out, "ab")
    wrong = ["false alarm", "missed", "confused", "missed", "mistimed"]
    assert [each["outcome"] for each in records] == wrong + ["hit"] * 45
    figures = group_figures(held_out)
    assert [each["f1"] for each in figures["groups"]] == [13 / 16, 1, 1]
    assert figures["interval_over"] == "groups"
    # All the mistakes lie in one group, so the interval is far wider than for 48 events.
    independent = count_errors(np.arange(48) < 3, np.zeros(48))["interval"]
    assert figures["interval"][0] < 1 - 2 * independent[1]
    assert 45 / 48 < figures["interval"][1] < 1


def test_a_detectors_report_frames_every_mistake(show, detected):
    page = show(detected)
    assert "45 of 48 marked events, and raised 3 false alarms" in words(page, "#results")
    assert "from 0.81 for site 0" in words(page, "#results")
    assert "Check 1 unmarked sound" in words(page, "#next")
    assert page.locator(".mistake audio").count() == page.locator(".mistake rect").count() == 5
    assert "<b>" in page.locator("#labels .label").all_inner_texts()
    page = show(detected, "review.html")
    assert " of 4." in words(page, "#disputed > p")  # a mistimed event is not offered as a mark
