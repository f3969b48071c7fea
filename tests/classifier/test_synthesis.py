import numpy as np
import pytest
import soundfile
from classifier.demo_sounds import LABELS, classifier, clips

from benchmarks import uses
from pdfproj_dist import Branch, MixtureClassifier
from pdfproj_dist.cli import main
from pdfproj_dist.projection.segmentation import cut_segments, shaped_noise


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_mixture_recognises_synthesised_sounds(preset):
    figures = uses.synthesis(classifier(preset), classifier("paper"), count=5)
    assert figures["assigned to their label"] >= 0.9


@pytest.mark.parametrize("kind", ["lfcc", "mfcc", "ar"])
def test_noise_of_a_spectrum_projects_back_to_its_features(kind):
    rng, branch = np.random.default_rng(0), Branch(kind, 768, 8)
    coloured = np.convolve(rng.normal(0, 0.1, 76800), [1, 0.9, 0.4], "same")
    features = branch.project(cut_segments(coloured, 768), 8000)[0].mean(axis=0)
    power = branch.extractor(8000).spectrum(np.tile(features, (300, 1)))
    again = shaped_noise(power, rng.standard_normal(76800))
    found = branch.project(cut_segments(again, 768), 8000)[0].mean(axis=0)
    np.testing.assert_allclose(found, features, atol=0.15)


@pytest.mark.parametrize(("kind", "form"), [("ar", "lagged"), ("mfcc", "lagged_channel")])
def test_any_form_gives_sounds_of_the_right_level_and_tilt(kind, form):
    def level_and_tilt(sounds):
        return np.log10([[each.std(), np.diff(each).std()] for each in sounds]).mean(axis=0)

    part, row = clips(0, 15), {"kind": kind, "segment": 384, "size": 16, "form": form}
    model = MixtureClassifier(part.rate, branches=[row]).fit(part.waveforms, part.labels)
    sounds = model.synthesise("tin", 10)
    assert max(np.abs(each).max() for each in sounds) < 1
    assert level_and_tilt(sounds) == pytest.approx(level_and_tilt(part.waveforms[-15:]), abs=0.4)


@pytest.fixture
def synth(tmp_path):
    classifier().save(tmp_path / "model")
    return lambda *more: main(["synth", f"{tmp_path}/model", f"--out={tmp_path}/out", *more])


def test_every_label_gets_its_own_files_inside_the_folder(synth, tmp_path):
    for label in LABELS:
        assert synth(f"--label={label}", "--count=2", "--seed=3") == 0
    assert len(list(tmp_path.glob("out/*.wav"))) == 8
    samples, rate = soundfile.read(tmp_path / "out" / "tin-3-001.wav")
    assert rate == 32000
    np.testing.assert_allclose(samples, classifier().synthesise("tin", 5, seed=3)[1], atol=1e-6)


def test_nothing_is_overwritten(synth, tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (kept := tmp_path / "out" / "tin-0-001.wav").write_text("mine")
    assert synth("--label=tin", "--count=2") == 2
    assert "already exists" in capsys.readouterr().err
    assert list(kept.parent.iterdir()) == [kept]
    assert kept.read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--label=tim"], "nearest is 'tin'"), (["--label=tin", "--count=0"], "count must be")],
)
def test_bad_options_are_refused(synth, tmp_path, capsys, options, message):
    assert synth(*options) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
