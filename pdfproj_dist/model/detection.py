"""The labelled events of a long recording."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import soxr

from pdfproj_dist.io.decoding import read_header, stream
from pdfproj_dist.model.bandwidth import check_rate
from pdfproj_dist.model.batch import describe_verdicts
from pdfproj_dist.model.denoising import VERSIONS, denoise
from pdfproj_dist.model.events import Cut, find_events
from pdfproj_dist.model.model import Label, Model, Sound, Verdicts

_BLOCK_SECONDS = 1


class Event(NamedTuple):
    start: float  # seconds
    end: float
    label: Label
    probability: float
    unknown: bool


def detect_in_file(model: Model, path: str) -> list[Event]:
    return detect(model, stream(path, _BLOCK_SECONDS), read_header(path).sample_rate, path)


def detect(
    model: Model, blocks: Iterable[np.ndarray], sample_rate: int, name: str = "the recording"
) -> list[Event]:
    """The events in consecutive float32 blocks (frames, channels), in order of time."""
    check_rate(model.design, sample_rate, name)
    model_rate, habits = model.design.sample_rate, model.habits
    if sample_rate > model_rate:
        blocks, sample_rate = _resample(blocks, sample_rate, model_rate), model_rate
    cut = Cut(*np.array([habits.lead, model.lengths.min(), model.lengths.max()]) / model_rate)
    spans = []

    def sounds() -> Iterator[Sound]:
        for start, end, samples, noise in find_events(blocks, sample_rate, cut):
            spans.append((round(start, 4), round(end, 4)))
            for version in denoise(samples, noise):
                # A recording's gain is arbitrary, and some branches have learned the clips' levels.
                level = version.std() + 1e-30
                yield version * (np.clip(level, *habits.levels) / level), sample_rate

    # How much noise to remove depends on the clips' own background, so the model chooses.
    every = model.judge(sounds())
    best = every.familiarity.reshape(-1, VERSIONS).argmax(axis=1) + VERSIONS * np.arange(len(spans))
    verdicts = describe_verdicts(model, Verdicts(*(array[best] for array in every)))
    return [Event(*span, **verdict) for span, verdict in zip(spans, verdicts, strict=True)]


def _resample(blocks: Iterable[np.ndarray], rate: int, new_rate: int) -> Iterator[np.ndarray]:
    resampler = None
    for block in blocks:
        resampler = resampler or soxr.ResampleStream(rate, new_rate, block.shape[1])
        yield resampler.resample_chunk(block)
    if resampler:
        yield resampler.resample_chunk(block[:0], last=True)
