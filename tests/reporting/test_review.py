"""The review page, in a real browser."""

import json
import re

import numpy as np
import pytest
import soundfile
import soxr
from detection.test_detector import SMALL

from benchmarks.review import one_round
from pdfproj_dist.data.clips import CHECKED, Clip
from pdfproj_dist.data.sources import read_source
from pdfproj_dist.data.synthetic import SAMPLE_RATE, demo_recording
from pdfproj_dist.reporting import review
from pdfproj_dist.reporting.review import review_page

RATE = 8000
LABELS = ["=1+1", '</script><b>"犬",\n\x07', "knock"]


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / 'a "day", <i>.wav'
    soundfile.write(path, np.random.default_rng(0).normal(0, 0.1, 20 * RATE), RATE)
    return str(path)


@pytest.fixture
def page(offline_page):
    return offline_page


def record(path, start, end, probability, label=LABELS[0], **others):
    values = {"path": path, "start": start, "end": end, "label": label, "probability": probability}
    return values | {"unknown": False} | others


def rows_of(html):
    return json.loads(re.search(rb'"application/json">(.*?)</script>', html)[1])["rows"]


def show(page, folder, html):
    (folder / "review.html").write_bytes(html)
    page.goto((folder / "review.html").as_uri())


def save(page, folder):
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def saved_rows(page, folder):
    return read_source(str(save(page, folder)))


def test_decisions_outlast_a_reload_and_only_they_are_saved(page, noise, tmp_path):
    events = [record(noise, n, n + 0.5, 0.5 + n / 100) for n in range(7)]
    show(page, tmp_path, review_page(events, LABELS, name="day", task="detect"))
    for key in ("a", "r", "ArrowRight", "2", "l", *"kno", "Enter", "r", "u"):
        page.keyboard.press(key)
    page.reload()
    assert page.inner_text("#progress") == "4 of 7 reviewed: 1 accepted, 2 relabelled, 1 rejected"
    for key in ("j", "j", "j", "e", " ", "l", *"@rain", "Enter"):  # from the first open card
        page.keyboard.press(key)
    rows = saved_rows(page, tmp_path)
    assert {row.path for row in rows} == {noise}
    checked = [(row.start, row.end) for row in rows if row.label == CHECKED]
    assert checked == [(n, n + 0.5) for n in (0, 1, 3, 4, 5)]
    marks = {row.start: row.label for row in rows if row.label != CHECKED}
    assert marks == {0: LABELS[0], 3: LABELS[1], 4: "knock", 5: "@rain"}
    assert page.locator("audio").last.evaluate("a => a.play().then(() => a.duration)") == 1.5


def test_a_clip_is_rejected_by_a_checked_row_and_a_fault_is_only_tested(page, noise, tmp_path):
    clips = [record(noise, n, n + 1, 1, "good", familiarity=n) for n in range(3)]
    show(page, tmp_path, review_page(clips, ["good"], name="parts", task="classify"))
    page.keyboard.type("ar")
    rows = [(row.start, row.label, row.split) for row in saved_rows(page, tmp_path)]
    assert rows == [(0, "good", None), (1, CHECKED, None)]
    page.keyboard.type("lcrack\n")
    rows = [(row.start, row.label, row.split) for row in saved_rows(page, tmp_path)]
    assert rows == [(0, "good", "train"), (1, CHECKED, "train"), (2, "crack", "test")]


def test_a_checked_span_holds_no_other_events_middle(noise):
    spans = [(0, 1), (0.8, 2), (3, 4), (2.5, 6), (8, 9), (8, 9)]
    events = [record(noise, *span, 0.5) for span in spans]
    rows = rows_of(review_page(events, LABELS, name="day", task="detect"))
    assert [row["checked"] for row in rows] == [[0, 0.95], [0.95, 2], [3, 3.875], [3.875, 6]]


def test_the_page_is_bounded_and_keeps_the_most_doubtful(noise, monkeypatch):
    monkeypatch.setattr(review, "MOST_BYTES", 200_000)
    chances = np.random.default_rng(0).permutation(20_000) / 20_000
    events = (
        record(noise, n / 1100, (n + 1) / 1100, chance, unknown=n == 7)
        for n, chance in enumerate(chances.tolist())
    )
    html = review_page(events, LABELS, name="day", task="detect")
    first, *others = (round(1100 * row["span"][0]) for row in rows_of(html))
    assert len(html) < 300_000
    assert first == 7
    assert len(others) > 5
    assert others == chances.argsort()[: len(others)].tolist()
    assert f"{1 + len(others)} of 20,000 events".encode() in html


def test_audio_that_is_gone_is_left_out_and_counted(noise):
    clips = [record(path, None, None, 0.5) for path in (noise, f"{noise}.gone")]
    html = review_page(clips, LABELS, name="day", task="classify")
    assert [row["path"] for row in rows_of(html)] == [noise]
    assert b"1 more could not be read" in html
    assert b"nothing to review" in review_page([], LABELS, name="day", task="detect")


@pytest.mark.slow
def test_scanning_reviewing_and_retraining_raises_f1(page, client, tracking_uri, tmp_path):
    """The scanned and tested recordings hold other sounds, which the first detector never met."""
    wanted, recordings = {label for *_, label in demo_recording(0, 2, seed=0)[1]}, []
    for number, split in enumerate(["train"] * 3 + [None] * 4 + ["test"] * 2):
        samples, marks = demo_recording(number, 2 if split == "train" else 8, seed=0)
        path = str(tmp_path / f"{number}.wav")
        soundfile.write(path, soxr.resample(samples, SAMPLE_RATE, RATE), RATE)
        recordings.append(
            [Clip(path, c, start=a, end=b, split=split) for a, b, c in marks if c in wanted]
        )
    source = [row for own in recordings for row in own if row.split]
    scanned = {own[0].path: own for own in recordings if not own[0].split}
    running = {"client": client, "tracking_uri": tracking_uri}
    before, after, tally = one_round(
        page, tmp_path, source, scanned, 0.1, running, branches=SMALL["branches"]
    )
    assert after["marked"] == before["marked"]
    assert after["seconds"] == pytest.approx(before["seconds"])
    assert after["f1"] > before["f1"] + 0.1, tally
