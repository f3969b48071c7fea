"""Statistics of the training clips that detection and synthesis need."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from pdfproj_dist.model.design import Design
from pdfproj_dist.model.evidence import level_of
from pdfproj_dist.projection.branch import project_clips


class TrainingStatistics(NamedTuple):
    lengths: np.ndarray  # (labels,): the median N of each label's clips
    lead: np.ndarray  # (): the median number of samples before a clip's attack
    levels: np.ndarray  # (2,): the RMS of a quiet clip and of a loud one
    gains: np.ndarray  # (labels,): what levelling divides a typical clip by
    means: np.ndarray  # (labels, dimension): of the synthesis view's features
    bounds: np.ndarray  # (2, dimension): their least and greatest values


def attack(waveform: np.ndarray, sample_rate: int) -> int:
    """The first sample at which the sound comes within 10 dB of its peak."""
    power = uniform_filter1d(
        np.square(waveform, dtype=np.float64), 1 + sample_rate // 200, mode="constant"
    )
    return int(np.argmax(power >= power.max() / 10))


def measure(
    design: Design, waveforms: Iterable[np.ndarray], truth: np.ndarray, lengths: np.ndarray
) -> TrainingStatistics:
    """Measure conditioned clips of every label, with only one in memory at a time."""
    branch = design.synthesis_view.branch
    leads, levels, gains, means, extremes = [], [], [], [], []
    for waveform in waveforms:
        leads.append(attack(waveform, design.sample_rate))
        levels.append(waveform.std(dtype=np.float64))
        gains.append(level_of(design, waveform))
        levelled = waveform / np.float32(gains[-1])
        features = project_clips([levelled], [branch], design.sample_rate)[branch].features
        means.append(features.mean(axis=0))
        extremes += [features.min(axis=0), features.max(axis=0)]
    members = truth == np.arange(len(lengths))[:, None]
    return TrainingStatistics(
        lengths,
        np.array(np.median(leads)),
        np.quantile(levels, [0.1, 0.9]),
        np.array([np.median(np.array(gains)[own]) for own in members]),
        np.array([np.array(means)[own].mean(axis=0) for own in members]),
        np.quantile(extremes, [0, 1], axis=0),
    )
