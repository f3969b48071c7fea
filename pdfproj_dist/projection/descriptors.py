"""Fixed-length descriptions of a clip's log band powers, for the fusion.

An HMM treats all frames alike and forgets their order within a state. These keep what it lets
go: they weight frames by loudness, and measure time from the onset. None depends on gain.
"""

from functools import cache

import numpy as np
import scipy.fft

from pdfproj_dist.simd import kernel

_TEXTURE_SCALES = 6
_ENVELOPE_SIZE = 12
_PHASES = 8
# Frames after the onset at which each window begins: fine at the attack, coarse in the decay.
_DECAY_EDGES = (-6, -2, 0, 1, 2, 4, 7, 12, 20, 36, 64)
_CONTOUR_FRAMES = np.r_[-4:8, 8:16:2, 16:32:4, 32:96:8]
_REGISTERS = 4
_ONSET_NATS = 2.0  # the onset is the first frame this near the loudest


def descriptor_sizes(bands: int) -> list[int]:
    """The length of each family, in the order that `describe` gives them."""
    envelope, windows = min(bands, _ENVELOPE_SIZE), len(_DECAY_EDGES) - 1
    return [
        4 * bands,
        _TEXTURE_SCALES * (4 * bands - 2),
        envelope * (2 * envelope + 1),
        windows * bands,
        windows * bands,
        _PHASES * bands,
        windows * _ripple_transform(bands).shape[1],
        _REGISTERS * len(_CONTOUR_FRAMES),
    ]


def describe(cepstra: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Descriptors (clips, values) of clips whose cepstra lie end to end."""
    log_bands = scipy.fft.idct(cepstra, norm="ortho")
    ends = counts.cumsum()
    peaks = np.maximum.reduceat(log_bands.ravel(), (ends - counts) * cepstra.shape[1])
    log_bands -= np.repeat(peaks, counts)[:, None]
    power = np.exp(log_bands)
    levels = np.log(power @ np.ones(cepstra.shape[1], np.float32))
    out = np.empty((len(counts), sum(descriptor_sizes(cepstra.shape[1]))), np.float32)
    for row, start, end in zip(out, ends - counts, ends, strict=True):
        clip, level = log_bands[start:end], levels[start:end] - levels[start:end].max()
        onset = int(np.argmax(level > -_ONSET_NATS))
        decay = np.log(_decay(power[start:end], onset) / np.exp(levels[start:end].max()) + 1e-9)
        families = (
            _timbre(clip, levels[start:end], level),
            np.log(_texture(clip, level) + 0.05),
            _motion(cepstra[start:end], level),
            decay,
            decay - decay.mean(axis=0),
            _course(clip, level),
            np.sqrt(abs(decay @ _ripple_transform(cepstra.shape[1]))),
            _contour(power[start:end], onset),
        )
        np.concatenate([family.ravel() for family in families], out=row)
    return out


@kernel
def _emphasis(level: np.ndarray, exponent: float) -> np.ndarray:
    """Weights over frames that follow their power to some exponent."""
    weights = np.exp(np.float32(exponent) * level)
    return weights / weights.sum()


@kernel
def _timbre(log_bands: np.ndarray, totals: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The mean and deviation of the spectrum's shape, over most of the sound and over its peak."""
    shape = log_bands - totals.reshape(-1, 1)
    out = np.empty((4, shape.shape[1]), np.float32)
    for i, exponent in enumerate((0.25, 1.0)):
        weights = _emphasis(level, exponent)
        out[2 * i] = weights @ shape
        out[2 * i + 1] = np.sqrt(weights @ np.square(shape - out[2 * i]))
    return out


@kernel
def _texture(log_bands: np.ndarray, level: np.ndarray) -> np.ndarray:
    """At time scales an octave apart: each band's rises, falls, and contrast with the next."""
    frames, bands = log_bands.shape
    weights = _emphasis(level, 0.15)
    out = np.zeros((_TEXTURE_SCALES, 4 * bands - 2), np.float32)
    smooth, smoother = log_bands.copy(), np.empty_like(log_bands)
    change = np.empty(bands, np.float32)
    zero, half = np.float32(0), np.float32(0.5)
    for scale in range(_TEXTURE_SCALES):
        rises, falls = out[scale], out[scale, bands:]
        sweeps, ridges = out[scale, 2 * bands :], out[scale, 3 * bands - 1 :]
        for t in range(frames):
            before = (t - (1 << scale)) % frames
            weight = half * (weights[t] + weights[before])
            for j in range(bands):
                change[j] = smooth[t, j] - smooth[before, j]
                smoother[t, j] = smooth[t, j] - half * change[j]
            for j in range(bands):
                rises[j] += weight * max(change[j], zero)
                falls[j] += weight * max(-change[j], zero)
            for j in range(bands - 1):
                sweeps[j] += weight * abs(change[j + 1] - change[j])
                ridges[j] += weight * abs(smoother[t, j + 1] - smoother[t, j])
        smooth, smoother = smoother, smooth
    return out


@kernel
def _motion(cepstra: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The matrix logarithm of the covariance of the spectral envelope and its change."""
    frames, size = len(cepstra), min(cepstra.shape[1], _ENVELOPE_SIZE)
    weights = _emphasis(level, 0.15)
    joint = np.empty((frames, 2 * size), np.float32)
    for t in range(frames):
        before = (t - 3) % frames
        for j in range(size):
            joint[t, j] = cepstra[t, j]
            joint[t, size + j] = cepstra[t, j] - cepstra[before, j]
    scales = np.sqrt(weights / np.float32(cepstra.shape[1])).reshape(-1, 1)
    joint = (joint - weights @ joint) * scales
    variances, axes = np.linalg.eigh(joint.T @ joint)
    logarithm = (axes * np.log(np.abs(variances) + np.float32(3e-3))) @ axes.T
    return np.array([logarithm[i, j] for i in range(2 * size) for j in range(i + 1)])


@kernel
def _decay(power: np.ndarray, onset: int) -> np.ndarray:
    """Each band's mean power in windows that widen from the onset."""
    out = np.zeros((len(_DECAY_EDGES) - 1, power.shape[1]), np.float32)
    for window in range(len(out)):
        first = min(max(onset + _DECAY_EDGES[window], 0), len(power) - 1)
        last = max(min(onset + _DECAY_EDGES[window + 1], len(power)), first + 1)
        for t in range(first, last):
            for j in range(power.shape[1]):
                out[window, j] += power[t, j] / np.float32(last - first)
    return out


@kernel
def _course(log_bands: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The spectrum, less its mean, at even steps through the sound's accumulated loudness."""
    weights = _emphasis(level, 0.3)
    progress = (weights.cumsum() - weights / 2) * (_PHASES - 1)
    shares = np.empty((_PHASES, len(weights)), np.float32)
    for phase in range(_PHASES):
        nearness = (np.maximum(0, 1 - np.abs(progress - phase)) + 1e-6) * weights
        shares[phase] = nearness / nearness.sum() - weights
    return shares @ log_bands


@cache
def _ripple_transform(bands: int) -> np.ndarray:
    """From log bands to the spacing of their peaks, which a change of tuning hardly moves."""
    near = abs(np.subtract.outer(np.arange(bands), np.arange(bands))) <= 3
    lower, upper = np.split(np.eye(bands) - near / near.sum(axis=0), [bands // 2], axis=1)
    halves = np.fft.rfft(lower * np.hanning(bands // 2)), np.fft.rfft(upper)
    return np.hstack(halves).astype(np.complex64)


@kernel
def _contour(power: np.ndarray, onset: int) -> np.ndarray:
    """The loudness of four registers around the onset, each relative to its own peak."""
    frames, bands = power.shape
    edges = (0, bands // 16 + 1, bands // 6 + 1, bands // 3 + 1, bands)
    out = np.empty((_REGISTERS, len(_CONTOUR_FRAMES)), np.float32)
    summed = np.empty(frames, np.float32)
    for register in range(_REGISTERS):
        summed[:] = 1e-9
        for t in range(frames):
            for j in range(edges[register], edges[register + 1]):
                summed[t] += power[t, j]
        peak = summed.max()
        for i, after in enumerate(_CONTOUR_FRAMES):
            out[register, i] = (summed[min(max(onset + after, 0), frames - 1)] / peak) ** 0.25
    return out
