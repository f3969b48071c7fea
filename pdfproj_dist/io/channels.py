"""Choose the channel of a recording that holds its sound."""

import numpy as np

_STEADY = 2  # the greatest ratio between the powers of a hum's thirds
_HIGHEST_HUM = 1 / 40  # of the sample rate, for its strongest line: 200 Hz at 8 kHz
_MOST_CHANGE = 0.02  # the share of a hum's power that its spectrum's two halves may differ by
_FAINTEST = 1e-3  # the least power of a sound, as a share of the hum's


def to_mono(samples: np.ndarray) -> np.ndarray:
    """The channel that holds the sound, less its mean. Averaging would cancel opposite signs."""
    channels = samples.reshape(len(samples), -1)
    mono = channels[:, sound_channel(channels)].astype(np.float64)
    return mono - mono.mean()


def sound_channel(channels: np.ndarray) -> int:
    """The loudest of (frames, channels), unless it holds only hum and another holds more."""
    if channels.shape[1] == 1:
        return 0
    loudest = int(channels.var(axis=0, dtype=np.float64).argmax())
    if (change := _change_in_hum(channels[:, loudest])) is None:
        return loudest
    hum = _magnitudes(channels[:, loudest])
    extra = [_power(np.maximum(_magnitudes(each) - hum, 0)) / _power(hum) for each in channels.T]
    # Noise that is alike on both channels gives an extra of about half the change.
    return int(np.argmax(extra)) if max(extra) > max(4 * change, _FAINTEST) else loudest


def _change_in_hum(channel: np.ndarray) -> float | None:
    """The share of a hum's power that is not steady. None unless the channel is a low hum."""
    third, half = len(channel) // 3, len(channel) // 2
    if half * _HIGHEST_HUM < 1:
        return None
    powers = channel[: 3 * third].reshape(3, third).var(axis=1, dtype=np.float64)
    if powers.max() >= _STEADY * powers.min():  # which spares most clips any spectrum
        return None
    first, second = (_magnitudes(channel[at : at + half], np.hanning(half)) for at in (0, half))
    change = _power(first - second) / (_power(first) + _power(second)) * 2
    return change if change < _MOST_CHANGE and first.argmax() <= half * _HIGHEST_HUM else None


def _magnitudes(channel: np.ndarray, window: np.ndarray | None = None) -> np.ndarray:
    centred = channel.astype(np.float64)
    centred -= np.average(centred, weights=window)
    return abs(np.fft.rfft(centred if window is None else centred * window))


def _power(magnitudes: np.ndarray) -> float:
    return float(magnitudes @ magnitudes) + np.finfo(float).tiny


def without_padding(samples: np.ndarray) -> np.ndarray:
    """The samples less any digital silence at either end. Of pure silence one frame is left."""
    if samples[0].any() and samples[-1].any():
        return samples
    sounding = np.flatnonzero(samples.reshape(len(samples), -1).any(axis=1))
    return samples[sounding[0] : sounding[-1] + 1] if len(sounding) else samples[:1]
