import numpy as np
import pytest
import scipy.signal

from pdfproj_dist.projection.resonances import Resonances, prominence

SEGMENT = 1152


def noise(length, seed=0):
    return np.random.default_rng(seed).standard_normal(length).astype(np.float32)


def test_resonances_follow_their_definition():
    waveform = noise(9 * SEGMENT) * np.geomspace(1, 1e-3, 9 * SEGMENT, dtype=np.float32)
    wrapped = np.append(waveform, waveform[: 2 * SEGMENT // 3])
    options = {"nperseg": SEGMENT, "noverlap": 2 * SEGMENT // 3, "detrend": False}
    power = scipy.signal.spectrogram(wrapped, window="hann", return_onesided=False, **options)[2]
    power = power[:506]
    spectrum = np.log(np.average(power, 1, power.sum(axis=0) ** -0.7))
    broad = np.convolve(np.pad(spectrum, 18, "symmetric"), np.ones(37) / 37, "valid")
    np.testing.assert_allclose(Resonances().of([waveform], SEGMENT)[0], spectrum - broad, atol=0.02)


def test_a_ringing_stands_out_at_its_frequency_under_any_gain_and_colouring():
    times = np.arange(9 * SEGMENT)
    struck = (
        np.sin(2 * np.pi * 200 / SEGMENT * times) * np.exp(-times / 3000) + noise(len(times)) / 20
    )
    coloured = 30 * scipy.signal.lfilter([1, 0.6], [1], struck)
    plain, other = Resonances().of([struck, coloured], SEGMENT)
    assert plain.argmax() == 200
    np.testing.assert_allclose(other, plain, atol=0.1)


@pytest.mark.parametrize("segments", [6, 30, 300])
def test_noise_has_one_prominence_at_any_length(segments):
    resonances = Resonances().of([noise(segments * SEGMENT // 3)], SEGMENT)
    assert prominence(resonances, np.array([segments])) == pytest.approx(-0.7, abs=0.35)
