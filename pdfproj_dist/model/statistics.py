"""Statistics of the training clips that detection, synthesis and band filling need."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from pdfproj_dist.hmm.forms import FORMS
from pdfproj_dist.model.bandwidth import BandPrior, Bands
from pdfproj_dist.model.design import Design, View
from pdfproj_dist.projection.branch import project_clips

_SEGMENTS_OF_A_CLIP = 200


class TrainingStatistics(NamedTuple):
    lengths: np.ndarray  # (labels,): the median N of each label's clips
    lead: np.ndarray  # (): the median number of samples before a clip's attack
    levels: np.ndarray  # (2,): the RMS of a quiet clip and of a loud one
    means: np.ndarray  # (labels, dimension): of the synthesis view's features
    bounds: np.ndarray  # (2, dimension): their least and greatest values


def attack(waveform: np.ndarray, sample_rate: int) -> int:
    """The first sample at which the sound comes within 10 dB of its peak."""
    power = uniform_filter1d(
        np.square(waveform, dtype=np.float64), 1 + sample_rate // 200, mode="constant"
    )
    return int(np.argmax(power >= power.max() / 10))


def synthesis_view(design: Design) -> View:
    """The view that best knows the whole spectrum, finely, every 24 ms."""

    def penalties(view: View) -> tuple:
        branch = view.branch
        return (
            len(range(branch.dimension)[FORMS[view.form].levelled]),
            -min(branch.dimension, 32),
            abs(np.log(branch.segment / design.sample_rate / 0.024)),
        )

    return min(design.views, key=penalties)


def measure(
    design: Design, waveforms: Iterable[np.ndarray], truth: np.ndarray, lengths: np.ndarray
) -> tuple[TrainingStatistics, BandPrior]:
    """Measure conditioned clips of every label, with only one in memory at a time."""
    branch = synthesis_view(design).branch
    leads, levels, means, extremes, log_powers = [], [], [], [], []
    for waveform in waveforms:
        leads.append(attack(waveform, design.sample_rate))
        levels.append(waveform.std(dtype=np.float64))
        features = project_clips([waveform], [branch], design.sample_rate)[branch].features
        means.append(features.mean(axis=0))
        extremes += [features.min(axis=0), features.max(axis=0)]
        bands = Bands.of(design, waveform)
        stride = 1 + len(bands.log_power) // _SEGMENTS_OF_A_CLIP
        log_powers.append(bands.log_power[::stride].astype(np.float32))
    statistics = TrainingStatistics(
        lengths,
        np.array(np.median(leads)),
        np.quantile(levels, [0.1, 0.9]),
        np.array([np.array(means)[truth == label].mean(axis=0) for label in range(len(lengths))]),
        np.quantile(extremes, [0, 1], axis=0),
    )
    return statistics, BandPrior.fit(log_powers)
