import numpy as np
import pytest
import scipy.signal
import soundfile
from classifier.demo_sounds import LABELS, classifier, clips

from benchmarks import verdicts
from pdfproj_dist import InputError, load_model
from pdfproj_dist.cli import main


def through_another_microphone(part):
    """Dull, and with an echo."""
    response = scipy.signal.lfilter([0.1], [1, -0.9], np.eye(200)[[0, 37, 150]].sum(axis=0))
    return [np.convolve(each, response)[: len(each)] / 4 for each in part.waveforms]


def error(model, part):
    return np.mean(model.predict(through_another_microphone(part)) != part.labels)


def test_adapting_makes_a_new_microphone_familiar_and_strangers_stay_unknown():
    model, test = classifier(), clips(15, 20)
    new = through_another_microphone(test)
    before = model.judge(new)
    adapted = model.adapt(through_another_microphone(clips(20, 30)))
    assert before.unknown.mean() > 0.5 > 0.25 > adapted.judge(new).unknown.mean()
    assert error(adapted, test) <= error(model, test)
    own = np.arange(len(new)), model.classes_.searchsorted(test.labels)
    assert adapted.predict_proba(new)[own].mean() > before.probability[own].mean()
    assert adapted.judge([np.zeros(16000)]).unknown.all()
    np.testing.assert_array_equal(model.judge(new).probability, before.probability)


def test_clips_of_one_label_do_not_cost_that_label():
    one, test = (verdicts.take(clips(*span), {LABELS[0]: 10}) for span in ((20, 30), (15, 20)))
    assert error(classifier().adapt(one.waveforms), test) <= error(classifier(), test)


def test_the_command_writes_the_adapted_model_and_keeps_the_first(tmp_path, capsys):
    classifier().save(tmp_path / "model")
    (folder := tmp_path / "new").mkdir()
    for index, clip in enumerate(through_another_microphone(clips(15, 20))[::2]):
        soundfile.write(folder / f"{index}.wav", clip, 32000, "FLOAT")
    command = ["adapt", str(tmp_path / "model"), str(folder), "--out"]
    assert main([*command, str(tmp_path / "adapted")]) == 0
    files = sorted(folder.iterdir())
    expected = classifier().adapt(files).predict_proba(files[:2])
    found = load_model(tmp_path / "adapted").predict_proba(files[:2])
    np.testing.assert_allclose(found, expected, atol=1e-4)

    assert main([*command, str(tmp_path / "model")]) == 2
    assert "holds the model to be adapted" in capsys.readouterr().err
    (folder / "bad.wav").write_bytes(b"RIFF")
    assert main([*command, str(tmp_path / "other")]) == 2
    assert "bad.wav" in capsys.readouterr().err
    assert not (tmp_path / "other").exists()


def test_what_cannot_be_adapted_says_why():
    with pytest.raises(InputError, match="10 clips or more, not 3"):
        classifier().adapt(clips(15, 20).waveforms[:3])
    with pytest.raises(InputError, match="Only a fusion"):
        classifier("paper").adapt(clips(15, 20).waveforms)
