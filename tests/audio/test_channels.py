import numpy as np
import pytest
from scipy.signal import lfilter

from pdfproj_dist.io.channels import sound_channel, to_mono


def sounds(rate, seconds):
    time = np.arange(round(rate * seconds)) / rate
    noise = np.random.default_rng(0).standard_normal((3, len(time)))
    knock = np.sin(2 * np.pi * 700 * time) * np.exp(-40 * time)
    return time, noise, {"knock": knock / knock.std(), "hiss": noise[2]}


@pytest.mark.parametrize(("rate", "seconds"), [(8000, 0.23), (44_100, 0.5), (16_000, 5)])
@pytest.mark.parametrize(("mains", "harmonics"), [(50, 1), (60.1, 20)])
@pytest.mark.parametrize("sound", ["knock", "hiss"])
def test_a_louder_hum_is_passed_over(rate, seconds, mains, harmonics, sound):
    time, noise, kinds = sounds(rate, seconds)
    hum = sum(np.sin(2 * np.pi * k * mains * time + k) / k for k in range(1, harmonics + 1))
    own = 0.1 * kinds[sound] + 0.05 * hum + 0.003 * noise[1]
    stereo = np.c_[hum + 0.003 * noise[0] + 0.2, own]
    np.testing.assert_allclose(to_mono(stereo), own - own.mean())


def test_otherwise_the_loudest_is_chosen():
    time, noise, kinds = sounds(16_000, 0.5)
    tone, rumble = np.sin(2 * np.pi * 220 * time), lfilter([1], [1, -0.98], noise)
    pairs = [
        (kinds["knock"], 0.9 * kinds["hiss"]),
        (rumble[0], 0.8 * rumble[1]),
        (tone + 0.05 * noise[0], 0.9 * np.roll(tone, 9) + 0.05 * noise[1]),
        (tone, 0.003 * noise[1]),
        (np.sin(2 * np.pi * 2000 * time), 0.3 * noise[1]),
        (tone[:2], 0 * tone[:2]),
    ]
    assert [sound_channel(np.c_[quiet, loud]) for loud, quiet in pairs] == [1] * len(pairs)
    assert sound_channel(np.zeros((999, 2))) == 0
