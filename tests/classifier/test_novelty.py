import numpy as np
import pytest
from classifier.demo_sounds import LABELS, classifier, clips
from sklearn.metrics import roc_auc_score

from benchmarks import uses, verdicts
from pdfproj_dist import load_model


@pytest.mark.parametrize("sizes", [(15, 15), (30, 5)])
def test_labels_left_out_of_training_are_unknown(sizes):
    model = uses.fit(verdicts.take(clips(20, 50), dict(zip(LABELS, sizes, strict=False))))
    test = clips(0, 20)
    judged, is_known = model.judge(test.waveforms), np.isin(test.labels, LABELS[:2])
    assert roc_auc_score(is_known, judged.familiarity) > 0.9
    assert judged.unknown[~is_known].mean() >= 0.85
    assert judged.unknown[is_known].mean() <= 0.15
    assert model.judge(verdicts.strangers(test.rate)).unknown.all()


def test_noise_tones_and_silence_are_unknown():
    assert classifier().judge(verdicts.strangers(32000)).unknown.all()


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_false_alarms_follow_the_stated_rate(preset, tmp_path):
    classifier(preset).save(tmp_path)
    model, new = load_model(tmp_path), clips(15, 40).waveforms
    assert model.judge(new).unknown.mean() < 0.15
    assert 0.25 < model.set_params(false_alarm_rate=0.5).judge(new).unknown.mean() < 0.75
    assert not model.set_params(false_alarm_rate=0).judge([np.zeros(9000)]).unknown.any()


def hissing_part(random, pitches):
    """White noise in which a few faint tones ring."""
    phases = np.outer(pitches, np.arange(4000)) * 2 * np.pi / 8000 + random.uniform(0, 7, (3, 1))
    return random.standard_normal(4000) + 0.2 * np.sin(phases).sum(axis=0)


def test_a_part_that_hisses_is_told_from_noise_and_from_one_that_rings_a_little_flat():
    random, pitches = np.random.default_rng(0), np.array([1310, 2480, 3120])
    good = [hissing_part(random, pitches) for _ in range(60)]
    model = uses.fit(uses.Part(good[:30], np.full(30, "good"), 8000))
    assert model.judge(good[30:]).unknown.mean() < 0.2
    assert model.judge(list(random.standard_normal((20, 4000)))).unknown.all()
    assert (
        model.judge([hissing_part(random, 0.985 * pitches) for _ in range(20)]).unknown.mean() > 0.8
    )


def test_the_paper_preset_accepts_new_clips_of_a_small_label():
    model = uses.fit(verdicts.take(clips(20, 50), {LABELS[0]: 30, LABELS[1]: 5}), "paper")
    assert (
        model.judge(verdicts.take(clips(0, 20), {LABELS[1]: 20}).waveforms).unknown.mean() <= 0.15
    )
