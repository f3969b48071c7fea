import numpy as np
import pytest
from classifier.demo_sounds import classifier, clips, held_out

from benchmarks import uses
from pdfproj_dist import load_model


def test_labels_left_out_of_training_are_less_familiar():
    assert uses.left_out_labels(clips(0, 15), held_out(), "default")["least area"] > 0.9


def test_noise_tones_and_silence_are_unknown():
    times = np.arange(16000) / 32000
    strangers = [np.sin(2000 * times), np.zeros(16000), dict(uses.noises(32000, 0.5))["white"]]
    assert classifier().judge(strangers).unknown.all()


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_false_alarms_follow_the_stated_rate(preset, tmp_path):
    classifier(preset).save(tmp_path)
    model, new = load_model(tmp_path), clips(15, 40).waveforms
    assert model.judge(new).unknown.mean() < 0.15
    assert 0.25 < model.set_params(false_alarm_rate=0.5).judge(new).unknown.mean() < 0.75
    assert not model.set_params(false_alarm_rate=0).judge([np.zeros(9000)]).unknown.any()
