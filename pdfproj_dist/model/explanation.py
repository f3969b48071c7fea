"""Why a clip was rejected: where it departs most from its label, and the nearest training clip."""

from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.ndimage import uniform_filter

from pdfproj_dist.data.table import Sound
from pdfproj_dist.hmm.posteriors import forward_backward
from pdfproj_dist.model.evidence import Observed, extract
from pdfproj_dist.model.model import Model

_SMOOTHING = (7, 3)  # segments and bands, as one of either departs far by chance


class Explanation(NamedTuple):
    """What a model lacks the parts to say is None."""

    seconds: float | None  # into the clip
    low_hertz: float | None
    high_hertz: float | None
    decibels: float | None  # by which the clip is louder there than its label expects
    nearest: str | None


def explain(model: Model, sound: Sound) -> Explanation:
    """Explain how a clip differs from its likeliest label."""
    design, (samples, rate), nearest = model.design, sound, None
    waveform = design.conditioner(samples, rate)
    evidence = model.evidence([waveform])
    labels = model.head.calibration.probabilities(design.rule, evidence).argmax(axis=1)
    if (references := model.head.references) and labels[0] in references.label:
        found = references.compare(evidence.descriptors, design.compared, labels)[2]
        nearest = str(references.source[found[0]])
    if (view := design.spectral_view) is None:
        return Explanation(None, None, None, None, nearest)

    branch, hmm = view.branch, model.hmms[design.views.index(view)].member(labels[0])
    projection = next(extract(design, [branch], [waveform])).projection
    sequences = Observed.of(design, view, projection).sequences
    posteriors = forward_backward(sequences.tiles, sequences.counts, branch.dimension, *hmm)[0]
    posteriors = posteriors.reshape(len(posteriors), -1)[:, : len(sequences.frames)].T
    whiteners = hmm.dense_whiteners(branch.dimension).astype(np.float64)
    roots = scipy.fft.idct(np.linalg.inv(whiteners[..., 1:]), axis=1, norm="ortho")  # to log bands
    means, deviations = -(roots @ whiteners[..., :1])[..., 0], np.linalg.norm(roots, axis=2)
    excess = scipy.fft.idct(sequences.frames, norm="ortho") - posteriors @ means
    departure = uniform_filter(excess / (posteriors @ deviations), _SMOOTHING, mode="nearest")
    segment, band = np.unravel_index(abs(departure).argmax(), departure.shape)

    basis = branch.extractor(design.sample_rate).basis
    low, high = np.flatnonzero(basis[:, band])[[0, -1]] * design.sample_rate / branch.segment
    lead = samples.any(axis=1).argmax() / rate * design.conditioner.trims
    seconds = lead + (segment * branch.shift + branch.segment / 2) / design.sample_rate
    decibels = uniform_filter(excess, _SMOOTHING, mode="nearest")[segment, band] * 10 / np.log(10)
    values = min(seconds, len(samples) / rate), low, high, decibels
    return Explanation._make([*(round(float(each), 3) for each in values), nearest])
