import numpy as np
import pytest
import soundfile
import soxr
from classifier.demo_sounds import classifier, clips, held_out

from benchmarks import verdicts
from pdfproj_dist import InputError, MixtureClassifier
from pdfproj_dist.cli import main


def test_harmless_changes_change_no_verdict():
    figures = verdicts.under_changes(classifier(), clips(15, 25))
    assert [name for name, each in figures.items() if each["error"]] == []
    most = figures["plain"]["unknown"] + 0.1
    assert [name for name, each in figures.items() if each["unknown"] > most] == []


def test_gain_and_padding_change_nothing():
    plain = held_out().waveforms[::3]
    changed = [np.pad(each / 16, (3000, 500)) for each in plain]
    for ours, theirs in zip(classifier().judge(plain), classifier().judge(changed), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_a_gain_scales_the_density_by_its_jacobian():
    clip = held_out().waveforms[0]
    loud, quiet = classifier().log_likelihood([clip, clip / 4])
    samples = len(classifier().model_.design.conditioner(clip, 32000))
    np.testing.assert_allclose(quiet - loud, 3 * samples * np.log(4), rtol=1e-3)


def test_a_fixed_rig_can_use_its_level():
    rng = np.random.default_rng(0)
    labels = np.tile([1.0, 0.1], 20)
    noises = [level * rng.normal(0, 0.1, 1600) for level in labels]
    names, branches = labels.astype(str), [{"kind": "mfcc", "segment": 192, "size": 8}]
    scores = [
        MixtureClassifier(8000, branches=branches, use_level=each)
        .fit(noises[:16], names[:16])
        .score(noises[16:], names[16:])
        for each in (True, None)
    ]
    assert scores[0] == 1
    assert scores[1] < 0.8


def test_ordinary_clips_are_scored_as_they_are():
    model, waveforms = classifier().model_, held_out().waveforms
    plain = model.evidence([model.design.conditioner(each, 32000) for each in waveforms])
    np.testing.assert_allclose(classifier().log_likelihood(waveforms), plain.cube, rtol=1e-6)


def test_too_narrow_a_band_is_unknown():
    narrow = [soxr.resample(each, 32000, 8000) for each in held_out().waveforms]
    assert classifier().judge(narrow, 8000).unknown.all()


def test_a_hopeless_rate_is_refused_by_name(tmp_path, capsys):
    classifier().save(tmp_path / "model")
    soundfile.write(tmp_path / "dull.wav", held_out().waveforms[0], 4000)
    for command in "predict", "detect":
        assert main([command, str(tmp_path / "model"), str(tmp_path / "dull.wav")]) == 2
        assert "dull.wav: audio at 4,000 Hz" in capsys.readouterr().err
    with pytest.raises(InputError, match="clip 0: audio at 4,000 Hz"):
        classifier().predict(held_out().waveforms, 4000)
