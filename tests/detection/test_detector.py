import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soxr
from scipy.ndimage import grey_opening, uniform_filter1d

from pdfproj_dist import EventDetector, InputError, load_model
from pdfproj_dist.data.synthetic import SAMPLE_RATE, demo_recording
from pdfproj_dist.detection.band_powers import Analysis, band_powers
from pdfproj_dist.detection.clip_finder import opening
from pdfproj_dist.detection.confirming import Shortcut
from pdfproj_dist.detection.cues import loudest_band_cues
from pdfproj_dist.detection.frames import FrontEnd, Levels, Windowed
from pdfproj_dist.detection.loop import PROPOSAL
from pdfproj_dist.model.detection import Listener, detect
from pdfproj_dist.projection.segmentation import window
from pdfproj_dist.workflow import detection

RATE = 8000
SMALL = {"branches": [{"kind": "mfcc", "segment": 192, "size": 24}], "n_jobs": 1}


@cache
def recording(number):
    samples, marks = demo_recording(number, 2, seed=0)
    return soxr.resample(samples, SAMPLE_RATE, RATE).astype(np.float32), marks


@cache
def detector():
    return EventDetector(RATE, **SMALL).fit(*zip(*map(recording, range(4)), strict=True))


def assert_finds(events, marks):
    assert [event.label for event in events] == [label for *_, label in marks]
    assert [event.start for event in events] == pytest.approx([m[0] for m in marks], abs=0.03)


@pytest.mark.parametrize("gain", [1, 0.01])
def test_marked_kinds_are_found_and_other_sounds_are_not(gain):
    samples, marks = recording(9)
    assert_finds(detector().detect(gain * samples), marks)


def test_blocks_do_not_change_the_events_and_each_comes_soon_after_its_end():
    samples, model = recording(9)[0][:, None], detector().model_
    whole, listener, streamed = (
        detect(model, [samples], RATE, threshold=0),
        Listener(model, RATE, 0),
        [],
    )
    edges = np.random.default_rng(0).integers(1, 800, 900).cumsum()
    for end, block in zip(edges, np.split(samples, edges), strict=False):
        for event in listener.push(block):
            assert end / RATE < max(event.end + 0.45, 0.8)  # the first floor takes half a second
            streamed.append(event)
    streamed += listener.finish()
    assert len(whole) >= 16
    assert streamed == [pytest.approx(event, abs=2e-4) for event in whole]


def test_streamed_features_are_those_of_the_whole_recording():
    front, samples = FrontEnd.for_events(RATE, 0.1), recording(0)[0][: 10 * RATE, None]
    expected = front.features(Levels(front, RATE).push(samples, last=True))
    levels, features = Levels(front, RATE), Windowed(*front.reach)
    blocks = np.split(samples, np.sort(np.random.default_rng(0).integers(len(samples), size=60)))
    rows = [
        features.push(front.features, levels.push(b, b is blocks[-1]), b is blocks[-1])
        for b in blocks
    ]
    np.testing.assert_allclose(np.vstack([r for r in rows if r is not None]), expected, atol=1e-4)


def test_the_floor_is_a_quantile_of_the_recent_past():
    front = FrontEnd.for_events(RATE, 0.1)
    noise = np.random.default_rng(0).normal(size=(24 * RATE, 1)).astype(np.float32)
    noise[10 * RATE :] *= 30
    levels = Levels(front, RATE).push(noise, last=True).mean(axis=1)
    before, just_after, later = (
        levels[front.frame_at(t) :][:200].mean() for t in np.array([8, 11, 20])
    )
    assert later == pytest.approx(before, abs=0.05)
    assert just_after > before + 5


def test_a_saved_detector_gives_the_same_events_and_a_damaged_one_is_refused(tmp_path):
    detector().save(tmp_path)
    samples = recording(9)[0]
    assert load_model(tmp_path).detect(samples) == detector().detect(samples)
    text = (tmp_path / "model.json").read_text()
    for key, value in ("cepstra", 15), ("stride", 0), ("collar", None), ("hop", -1):
        damaged = re.sub(rf'"{key}": [\d.]+', f'"{key}": {json.dumps(value)}', text)
        (tmp_path / "model.json").write_text(damaged)
        with pytest.raises(InputError, match="damaged"):
            load_model(tmp_path)


def test_one_short_recording_of_one_label_in_digital_silence_is_enough():
    click = np.sin(np.arange(40) * 2.0) * np.exp(-np.arange(40) / 15)

    def clicks(starts):
        samples = np.zeros(8 * RATE)
        for start in starts:
            samples[round(start * RATE) :][:40] = click * (1 + np.sin(9 * start) / 3)
        return samples, [(start, start + 0.005, 7) for start in starts]

    samples, marks = clicks(np.arange(0.2, 7.9, 0.37))
    fitted = EventDetector(RATE, n_jobs=1).fit([samples], [marks])
    samples, marks = clicks(np.arange(9) * 0.81 + 0.5)
    assert_finds(fitted.detect(samples), marks)
    assert fitted.classes_.tolist() == [7, "(background)"]


def test_time_outside_checked_spans_is_not_background():
    recordings, events = zip(*map(recording, range(4)), strict=True)
    halves = [[(0, own[8][0] - 0.05, "(checked)"), *own[:8]] for own in events]
    fitted = EventDetector(RATE, **SMALL).fit(recordings, halves)
    assert_finds(fitted.detect(recordings[0]), events[0])


def test_training_holds_a_bounded_sample(monkeypatch):
    monkeypatch.setattr(detection, "_EVENTS", 24)
    monkeypatch.setattr(detection, "_BACKGROUND_FRAMES", 3000)
    sizes, fit_finder = [], detection.fit_finder
    monkeypatch.setattr(
        detection,
        "fit_finder",
        lambda e, *rest: sizes.append(len(e.events)) or fit_finder(e, *rest),
    )
    samples, marks = recording(0)
    seconds = len(samples) / RATE
    long = [(a + n * seconds, b + n * seconds, label) for n in range(20) for a, b, label in marks]
    fitted = EventDetector(RATE, **SMALL).fit([np.tile(samples, 20)], [long])
    assert max(sizes) == 2 * detection._EVENTS_OF_A_LABEL < len(long)
    assert_finds(fitted.detect(samples), marks)


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ([], "No event is marked"),
        ([(1, 1.2, "a")], "Too few events"),
        ([(2, 1, "a")], "a later end"),
        ([(1000, 1200, "a")], "lasts only"),
        ([(0, 31, "a")], "over the limit of 30 s"),
        ([(1, 1.2, "(background)")], "unmarked time"),
        ([(t, t + 1, "a") for t in range(40)], "too little unmarked time"),
    ],
)
def test_marks_that_cannot_teach_are_refused(marks, message):
    noise = np.random.default_rng(0).normal(size=40 * RATE)
    with pytest.raises(InputError, match=message):
        EventDetector(RATE, **SMALL).fit([noise], [marks])


def test_the_threshold_filters_on_probability():
    model, samples = detector().model_, recording(9)[0][:, None]
    every = detect(model, [samples], RATE, threshold=0)
    cut = sorted(event.probability for event in every)[-5]
    settings = replace(model.detector.settings, threshold=cut)
    strict = replace(model, detector=replace(model.detector, settings=settings))
    assert detect(strict, [samples], RATE) == [e for e in every if e.probability >= cut]


@pytest.mark.slow
def test_the_manuals_example_finds_events(capsys):
    page = (Path(__file__).parents[2] / "docs/detection.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {})
    assert len(capsys.readouterr().out.splitlines()) == pytest.approx(16, abs=1)


def test_events_that_sound_like_the_background_get_low_probabilities():
    samples = recording(0)[0]
    starts = np.arange(0, 12, 0.4)  # marks that have nothing to do with the sounds
    fitted = EventDetector(RATE, **SMALL).fit([samples], [[(t, t + 0.1, "a") for t in starts]])
    events = fitted.detect(recording(1)[0], threshold=0)
    assert len(events) > 0
    assert np.mean([event.probability for event in events]) < 0.4


@pytest.mark.parametrize("hop", [2, 14, 40, 96, 2 * 11 * 13])
def test_band_powers_are_numpys(hop):
    rng, size = np.random.default_rng(hop), 3 * hop
    samples = rng.normal(size=(72 * hop + 1, 1 + hop % 3)).astype(np.float32)
    basis = rng.random((size // 2 + 1, 5)) * (rng.random((size // 2 + 1, 5)) < 0.5)
    segments = np.lib.stride_tricks.sliding_window_view(samples, size, axis=0)[::hop]
    expected = np.square(abs(np.fft.rfft(segments * window(size)))).sum(axis=1) @ basis
    found = band_powers(samples, len(segments), Analysis.of(size, basis))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


def test_the_fusion_is_spared_only_typical_proposals_of_labels_that_it_does_not_correct():
    rng, proposals = np.random.default_rng(0), np.zeros(900, PROPOSAL)
    proposals["fit"], proposals["margin"] = rng.normal(size=(2, 900))
    proposals["label"] = np.arange(900) % 3
    truth = proposals["label"].copy()
    truth[2:60:3] = -1  # the last label has false proposals, which the fusion rejects
    verdicts = np.eye(4)[truth]
    shortcut = Shortcut.fit(proposals, verdicts, truth)
    taken = shortcut.takes(proposals)
    assert np.bincount(proposals["label"], taken) == pytest.approx([294, 294, 0], abs=3)
    assert not taken[proposals["fit"] < -2.5].any()
    # Neither a few proposals, nor a fusion that is as often wrong, show the loop to be enough.
    few = Shortcut.fit(proposals[:200], verdicts[:200], truth[:200])
    alike = Shortcut.fit(proposals, np.eye(4)[proposals["label"]], truth)
    assert not few.takes(proposals).any()
    assert not alike.takes(proposals).any()


def test_a_shortcuts_verdict_stands_in_for_the_fusions():
    model, (samples, marks) = detector().model_, recording(9)
    (last := np.full((2, 2), 1e30))[1] = -1e30
    swapped = Shortcut(last, np.array([[1.0, 0, 0], [1.0, 0, 0]]))
    short = replace(model, detector=replace(model.detector, shortcut=swapped))
    events = detect(short, [samples], RATE)
    assert len({label for *_, label in marks}) == 2
    assert {event.label for event in events} == {model.labels[0]}
    assert len(events) >= len(marks)


@pytest.mark.parametrize(("shape", "width"), [((300,), 1), ((300, 4), 41), ((9, 2), 33)])
def test_the_opening_is_scipys(shape, width):
    values = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_array_equal(opening(values, width), grey_opening(values, width, axes=0))


def test_the_loudest_bands_cues_are_numpys():
    levels, frames = np.random.default_rng(0).random((50, 8), np.float32), np.arange(50)
    smooth = uniform_filter1d(levels, 3, axis=0, mode="nearest")
    peak, band = smooth.max(axis=1), smooth.argmax(axis=1)
    expected = [smooth.reshape(50, 2, 4).max(axis=2), peak, band, smooth.mean(axis=1)]
    for sign in (-1, 1):
        near, far = ((frames + sign * by).clip(0, 49) for by in (2, 5))
        expected += [peak - peak[near], peak - smooth[far, band]]
    found = loudest_band_cues(levels, 3, 2, np.array([2]), np.array([5]))
    np.testing.assert_allclose(found, np.column_stack(expected), atol=1e-6)
