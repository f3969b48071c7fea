"""What decoding shows about each clip, and every problem with a set of them at once."""

import hashlib
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import scipy.fft

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.errors import InputError
from pdfproj_dist.io.channels import to_mono, without_padding
from pdfproj_dist.io.decoding import clip_span, decode_with_header, read_header

SKETCH_SIZE = 32
_SIGNS = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), (2048, SKETCH_SIZE))
_QUICK_SECONDS = 3
_PADDING_SECONDS = 0.005
_LOW_SHARE = 0.2
# How far a copy's sketch may lie from its original's: after any arithmetic, and after a codec.
_NEAREST, _FARTHEST = 1e-3, 0.3


class Facts(NamedTuple):
    """What is known of a clip once it has been decoded."""

    digest: bytes
    sample_rate: int
    channels: int
    frames: int  # as decoded, whatever the header says
    unpadded: int  # frames, less digital silence at either end
    lossy: bool
    padded: bool  # with digital silence, at either end
    low_edge: float  # Hz: most of the clip's energy lies above this
    sketch: np.ndarray  # a unit vector that, but for its sign, copies of one waveform share
    tolerance: float  # how far rounding may have moved the sketch

    @classmethod
    def of(cls, samples: np.ndarray, sample_rate: int, lossy: bool = False) -> Facts:
        """The facts of samples (frames, channels)."""
        mono, frames = to_mono(samples), len(samples)
        mono = (mono / (abs(mono).max() or 1)).astype(np.float32)
        steps = abs(np.diff(mono))
        rim = max(2, round(_PADDING_SECONDS * sample_rate))
        length = scipy.fft.next_fast_len(frames, real=True)
        energy = np.square(scipy.fft.rfft(mono, length).view(np.float32)).cumsum()  # two to a bin
        rows = np.concatenate([mono, np.zeros(-frames % SKETCH_SIZE, np.float32)])
        rows = rows.reshape(-1, SKETCH_SIZE)
        sketch = np.einsum("ij,ij->j", rows, _SIGNS.take(np.arange(len(rows)), 0, mode="wrap"))
        norm = np.sqrt(sketch @ sketch) or 1
        # Rounding, with dither, adds noise of up to about half the smallest step to each sample.
        rounding = (steps + (steps == 0)).min(initial=1) * np.sqrt(frames) / norm
        return cls(
            digest(samples, sample_rate),
            sample_rate,
            samples.shape[1],
            frames,
            len(without_padding(samples)),
            lossy,
            not (steps[:rim].any() and steps[-rim:].any()),
            float(np.searchsorted(energy, _LOW_SHARE * energy[-1]) * sample_rate / length / 2),
            sketch / norm,
            _FARTHEST if lossy else min(float(_NEAREST + rounding), _FARTHEST),
        )


def digest(samples: np.ndarray, sample_rate: int) -> bytes:
    """A hash in hex that identifies a waveform, whatever file or format it came from."""
    canonical = np.add(samples, 0.0, dtype="<f4", order="C")  # adding zero turns -0.0 into 0.0
    content = hashlib.sha256(f"{sample_rate} {len(canonical)} ".encode())
    content.update(canonical.data)
    return content.hexdigest()[:32].encode()


def header_problems(clips: Sequence[Clip]) -> list[str | None]:
    """For each clip, the problem that its file's header shows, if any."""
    header_of = cache(read_header)  # many clips may be cut from one file

    def problem(clip: Clip) -> str | None:
        try:
            clip_span(clip.path, header_of(clip.path), clip.start, clip.end)
        except InputError as error:
            return clip.locate(str(error))
        return None

    return [problem(clip) for clip in clips]


def problems_found_quickly(clips: Sequence[Clip], headers: Sequence[str | None]) -> list[str]:
    """The headers' problems, and those that a few seconds' decoding adds to a settled refusal."""
    deadline = time.monotonic() + _QUICK_SECONDS
    others = (clip for clip, problem in zip(clips, headers, strict=False) if not problem)
    found = _inspect(takewhile(lambda _: time.monotonic() < deadline, others))
    return [*filter(None, headers), *(each for each in found if isinstance(each, str))]


def inspect_clips(clips: Iterable[Clip]) -> list[Facts | str]:
    """Decode each clip, and give its facts or its problem."""
    return list(_inspect(clips))


def _inspect(clips: Iterable[Clip]) -> Iterator[Facts | str]:
    for clip in clips:
        try:
            samples, header = decode_with_header(clip.path, clip.start, clip.end)
        except InputError as error:
            yield clip.locate(str(error))
        else:
            yield Facts.of(samples, header.sample_rate, header.lossy)
