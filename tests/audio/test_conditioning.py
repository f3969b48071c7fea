import numpy as np
import pytest
import soxr
from scipy.signal import lfilter

from pdfproj_dist.projection.branch import Branch, project_clips
from pdfproj_dist.projection.conditioning import Conditioner

CONDITION = Conditioner(32000, multiple=768, shortest=2304)
SOUND = 0.1 * lfilter([1], [1, -0.5], np.random.default_rng(0).standard_normal(9000))


@pytest.mark.parametrize(
    "channels",
    [np.c_[0 * SOUND, SOUND], np.c_[SOUND, -SOUND], -SOUND, SOUND + 0.4],
    ids=["one channel", "opposite signs", "inverted", "offset"],
)
def test_channels_polarity_and_offset_do_not_matter(channels):
    np.testing.assert_allclose(CONDITION(channels, 32000), CONDITION(SOUND, 32000), atol=1e-6)


@pytest.mark.parametrize("gain", [1e-6, 32768])
def test_a_gain_is_only_a_gain(gain):
    np.testing.assert_allclose(
        CONDITION(gain * SOUND, 32000) / gain, CONDITION(SOUND, 32000), atol=1e-6
    )


def test_resampling_leaves_no_mark_in_any_band():
    branch = Branch("lfcc", 768, 64)
    waveforms = [CONDITION(SOUND, 32000), CONDITION(soxr.resample(SOUND, 32000, 96000), 96000)]
    plain, copy = np.split(project_clips(waveforms, [branch], 32000)[branch].features, 2)
    assert np.linalg.norm((plain - copy).mean(axis=0)) < 0.1  # nats, over all 64 bands


def test_extending_a_clip_adds_no_click():
    tone = np.cos(2 * np.pi * 200 * np.arange(5000) / 32000)
    waveform = CONDITION(tone, 32000)
    assert len(waveform) == 5376
    assert abs(waveform - np.roll(waveform, 1)).max() < 0.15


@pytest.mark.parametrize("rate", [8000, 32000, 44100, 384000])
@pytest.mark.parametrize("frames", [1, 2, 767, 7680, 30001])
def test_the_length_is_known_beforehand(frames, rate):
    waveform = CONDITION(np.resize(SOUND, frames), rate)
    assert len(waveform) == CONDITION.length(frames, rate)
    assert np.isfinite(waveform).all()


def test_a_band_that_training_lacked_is_removed_from_every_clip():
    narrow = Conditioner(32000, multiple=768, shortest=2304, bandwidth=0.25)
    whole, low = narrow(SOUND, 32000), narrow(soxr.resample(SOUND, 32000, 8000), 8000)
    assert np.corrcoef(whole, low)[0, 1] > 0.999
