"""Why a clip was rejected: where it departs most from its label, and the nearest training clip."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.ndimage import uniform_filter

from pdfproj_dist.data.table import Sound
from pdfproj_dist.hmm.model import Hmm, Sequences
from pdfproj_dist.hmm.posteriors import forward_backward
from pdfproj_dist.model.design import Design
from pdfproj_dist.model.evidence import Observed, extract
from pdfproj_dist.model.model import Label, Model
from pdfproj_dist.projection.branch import Branch

_SMOOTHING = (7, 3)  # segments and bands, as one of either departs far by chance


class Explanation(NamedTuple):
    """What a model lacks the parts to say is None."""

    seconds: float | None  # into the clip
    low_hertz: float | None
    high_hertz: float | None
    decibels: float | None  # by which the clip is louder there than its label expects
    nearest: str | None


def explain(
    model: Model, sounds: Iterable[Sound], labels: Iterable[Label]
) -> Iterator[Explanation]:
    """Explain how each clip differs from the label that it was given."""
    design, references, view = model.design, model.head.references, model.design.spectral_view
    branches = [*dict.fromkeys([*design.described, *([view.branch] if view else [])])]
    indices = map(model.labels.index, labels)
    expected = cache(partial(_expected_bands, model))
    spans: deque[tuple[float, float]] = deque()  # seconds: what is trimmed first, and the whole

    def measured() -> Iterator[Sound]:
        for samples, rate in sounds:
            lead = samples.any(axis=1).argmax() / rate * design.conditioner.trims
            spans.append((lead, len(samples) / rate))
            yield samples, rate

    for batch, _ in model.batches(measured()):
        own = [spans.popleft() for _ in batch]
        given = np.fromiter(indices, int, len(batch))
        extracted = dict(zip(branches, extract(design, branches, batch), strict=True))
        nearest: list[str | None] = [None] * len(batch)
        if references:
            descriptors = np.hstack(
                [extracted[branch].descriptors for branch in design.described], dtype=np.float32
            )
            found = references.compare(descriptors, design.compared, given)[2]
            for clip in np.flatnonzero(np.isin(given, references.label)).tolist():
                nearest[clip] = str(references.source[found[clip]])
        if view is None:
            yield from (Explanation(None, None, None, None, source) for source in nearest)
            continue
        observed = Observed.of(design, view, extracted[view.branch].projection)
        for clip, (lead, length) in enumerate(own):
            sequences = observed.take(np.array([clip])).sequences
            seconds, *rest = _departure(design, view.branch, sequences, *expected(given[clip]))
            values = min(lead + seconds, length), *rest
            yield Explanation._make([*(round(float(each), 3) for each in values), nearest[clip]])


def _expected_bands(model: Model, label: int) -> tuple[Hmm, np.ndarray, np.ndarray]:
    """A label's HMM in the spectral view, and each state's mean and deviation of log bands."""
    view = model.design.spectral_view
    assert view is not None
    hmm = model.hmms[model.design.views.index(view)].member(label)
    whiteners = hmm.dense_whiteners(view.branch.dimension).astype(np.float64)
    roots = scipy.fft.idct(np.linalg.inv(whiteners[..., 1:]), axis=1, norm="ortho")
    return hmm, -(roots @ whiteners[..., :1])[..., 0], np.linalg.norm(roots, axis=2)


def _departure(
    design: Design,
    branch: Branch,
    sequences: Sequences,
    hmm: Hmm,
    means: np.ndarray,
    deviations: np.ndarray,
) -> tuple[float, float, float, float]:
    """Where one clip is furthest from its states: seconds, the band's edges, and decibels."""
    posteriors = forward_backward(sequences.tiles, sequences.counts, branch.dimension, *hmm)[0]
    posteriors = posteriors.reshape(len(posteriors), -1)[:, : len(sequences.frames)].T
    excess = scipy.fft.idct(sequences.frames, norm="ortho") - posteriors @ means
    departure = uniform_filter(excess / (posteriors @ deviations), _SMOOTHING, mode="nearest")
    segment, band = np.unravel_index(abs(departure).argmax(), departure.shape)

    basis = branch.extractor(design.sample_rate).basis
    low, high = np.flatnonzero(basis[:, band])[[0, -1]] * design.sample_rate / branch.segment
    seconds = float(segment * branch.shift + branch.segment / 2) / design.sample_rate
    decibels = uniform_filter(excess, _SMOOTHING, mode="nearest")[segment, band] * 10 / np.log(10)
    return seconds, low, high, decibels
