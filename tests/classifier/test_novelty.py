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
