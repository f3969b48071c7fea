"""Clips as the estimator's callers give them: paths and waveforms, in any container."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pdfproj_dist.errors import InputError
from pdfproj_dist.io.decoding import decode
from pdfproj_dist.io.waveforms import check_waveform
from pdfproj_dist.limits import MAX_CHANNELS
from pdfproj_dist.model.model import Sound

Clips = Iterable[ArrayLike | str | os.PathLike]
# So many rows, each too short to be a sound, are the frames of one clip.
_FEWEST_FRAMES = 500


def is_path(clip: object) -> bool:
    return isinstance(clip, str | os.PathLike)


def as_list(given: Any) -> list:
    """A table's rows are clips, and so are the cells of its only column."""
    if hasattr(given, "to_numpy"):
        given = given.to_numpy()
    shape: Sequence[int] = getattr(given, "shape", ())
    if shape[1:] == (1,):
        given = given[:, 0]
    is_multichannel = (
        len(shape) == 2 and shape[0] >= _FEWEST_FRAMES and 1 < shape[1] <= MAX_CHANNELS
    )
    if not (is_path(given) or is_multichannel):
        clips = list(given)
        if not clips or is_path(clips[0]) or not np.isscalar(clips[0]):
            return clips
    raise InputError("Give a list of clips. For one clip, put it in a list: [clip].")


def known_rate(sample_rate: int | None) -> int:
    if sample_rate is None:
        raise InputError(
            "Give the waveforms' `sample_rate`. It can be left out only once the classifier has "
            "been trained on clips that all have one rate."
        )
    return int(sample_rate)


def read_sounds(clips: list, sample_rate: int | None) -> Iterator[Sound]:
    """One at a time. After a bad clip the rest are only checked, so that all are named at once."""
    problems: list[str] = []
    for index, clip in enumerate(clips):
        rate = None if is_path(clip) else known_rate(sample_rate)
        try:
            if rate is None:
                sound = decode(os.fspath(clip))
            else:
                sound = check_waveform(clip, rate, f"clip {index}"), rate
        except InputError as error:
            problems += error.problems
        if not problems:
            yield sound
    if problems:
        raise InputError(*problems)
