"""The descriptors against their definitions, written out in plain NumPy."""

from typing import get_args

import numpy as np
import pytest
import scipy.fft
import scipy.linalg

from pdfproj_dist.projection.descriptors import Descriptors, Family


def emphasis(power, exponent):
    weights = power.sum(axis=1) ** exponent
    return weights / weights.sum()


def timbre(power):
    shape = np.log(power / power.sum(axis=1, keepdims=True))
    for weights in (emphasis(power, 0.25), emphasis(power, 1)):
        mean = np.average(shape, 0, weights)
        yield from (mean, np.sqrt(np.average((shape - mean) ** 2, 0, weights)))


def texture(power):
    smooth, weights = np.log(power), emphasis(power, 0.15)
    for lag in 2 ** np.arange(6):
        earlier = np.roll(smooth, lag, axis=0)
        change, smooth = smooth - earlier, (smooth + earlier) / 2
        for values in (change.clip(0), (-change).clip(0), np.diff(change), np.diff(smooth)):
            yield np.log(np.average(abs(values), 0, weights + np.roll(weights, lag)) + 0.05)


def motion(cepstra, power):
    envelope = cepstra[:, :12]
    joint = np.hstack([envelope, envelope - np.roll(envelope, 3, axis=0)])
    covariance = np.cov(joint.T, aweights=emphasis(power, 0.15), ddof=0) / cepstra.shape[1]
    logarithm = scipy.linalg.logm(covariance + 3e-3 * np.eye(len(covariance)))
    return logarithm[np.tril_indices(len(covariance))]


def decay(power, onset):
    edges = onset + np.array([-6, -2, 0, 1, 2, 4, 7, 12, 20, 36, 64])
    firsts = edges[:-1].clip(0, len(power) - 1)
    windows = [
        power[a : max(b, a + 1)].mean(axis=0) for a, b in zip(firsts, edges[1:], strict=True)
    ]
    return np.log(windows / power.sum(axis=1).max() + 1e-9)


def course(power):
    weights = emphasis(power, 0.3)
    progress = 7 * (weights.cumsum() - weights / 2)
    for phase in range(8):
        near = (1 - abs(progress - phase)).clip(0) + 1e-6
        yield np.average(np.log(power), 0, near * weights) - weights @ np.log(power)


def ripple(decays):
    for bands in decays:
        trend = [bands[max(0, band - 3) : band + 4].mean() for band in range(len(bands))]
        lower, upper = np.split(bands - trend, [len(bands) // 2])
        for half in (lower * np.hanning(len(lower)), upper):
            yield np.sqrt(abs(np.fft.rfft(half)))


def contour(power, onset):
    frames = (onset + np.r_[-4:8, 8:16:2, 16:32:4, 32:96:8]).clip(0, len(power) - 1)
    for register in np.split(power, power.shape[1] // np.array([16, 6, 3]) + 1, axis=1):
        loudness = register.sum(axis=1) + 1e-9
        yield (loudness[frames] / loudness.max()) ** 0.25


def convolutions(power):
    drawn = Descriptors().convolutions.draw(power.shape[1])
    for dilation, mixes, taps, levels in zip((1, 2, 3, 4), *drawn, strict=True):
        shifted = [np.roll(np.log(power), -dilation * lag, axis=0) for lag in range(-4, 5)]
        response = np.einsum("ltb,bk,lk->tk", shifted, mixes, taps, optimize=True)
        passed = np.interp(response[:, None] - levels, [-0.25, 0.25], [0, 1])
        yield np.average(passed, 0, emphasis(power, 0.15))


def reference(cepstra):
    power = np.exp(scipy.fft.idct(cepstra, norm="ortho"))
    power /= power.max()
    onset = np.argmax(power.sum(axis=1) > power.sum(axis=1).max() / np.exp(2))
    decays = decay(power, onset)
    families = (
        *(timbre(power), texture(power), motion(cepstra, power)),
        *(decays, decays - decays.mean(axis=0), course(power), ripple(decays)),
        contour(power, onset),
        *convolutions(power),
    )
    return [np.hstack(list(family)) for family in families]


@pytest.mark.parametrize("bands", [8, 16, 45])
def test_each_family_follows_its_definition(bands):
    random, counts, clips = np.random.default_rng(bands), np.array([3, 40, 200]), []
    for count in counts:
        envelope = -abs(np.arange(count) - count // 4)[:, None] / count * 12
        log_bands = envelope + random.standard_normal((count, bands)) + random.normal(0, 9)
        clips.append(scipy.fft.dct(log_bands, norm="ortho"))
    every = Descriptors(get_args(Family))
    described = every.describe(np.vstack(clips, dtype=np.float32), counts)
    for row, clip in zip(described, clips, strict=True):
        families = reference(clip)
        assert [len(each) for each in families] == every.sizes(bands)
        np.testing.assert_allclose(row, np.hstack(families), atol=5e-3)
