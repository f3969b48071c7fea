import numpy as np
import pytest
import soundfile
import soxr
from classifier.demo_sounds import classifier, held_out

from benchmarks import uses
from pdfproj_dist import InputError
from pdfproj_dist.cli import main


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_copies_keep_their_label(preset):
    figures = uses.copies(classifier(preset), held_out(), (48000, 22050, 16000))
    assert {name: each["same label"] for name, each in figures.items()} == dict.fromkeys(figures, 1)


def test_a_filled_band_has_about_the_power_that_was_lost():
    model, clip = classifier().model_, held_out().waveforms[-1]
    narrow = model.design.conditioner(soxr.resample(clip, 32000, 16000), 16000)
    filled = model.band_prior.extend(model.design, narrow, 16000)
    original, empty, restored = (
        10 * np.log10(np.sum(np.abs(np.fft.rfft(each)[4500:7000]) ** 2))
        for each in (clip, narrow, filled)
    )
    assert empty < original - 30
    assert restored == pytest.approx(original, abs=5)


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
