"""Look over a block of clips, and return each problem so that all can be listed at once."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile

import numpy as np

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.errors import InputError
from pdfproj_dist.io.decoding import clip_span, decode_with_header, read_header

_QUICK_SECONDS = 3


@dataclass(frozen=True)
class ClipFacts:
    digest: str
    sample_rate: int
    channels: int
    frames: int  # as decoded, whatever the header says
    lossy: bool


def digest(samples: np.ndarray, sample_rate: int) -> str:
    """Identifies a waveform, whatever file or format it came from."""
    canonical = np.add(samples, 0.0, dtype="<f4", order="C")  # adding zero turns -0.0 into 0.0
    content = hashlib.sha256(f"{sample_rate} {len(canonical)} ".encode())
    content.update(canonical.data)
    return content.hexdigest()[:32]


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
    """For a refusal that is settled: the headers' problems, and what brief decoding adds."""
    deadline = time.monotonic() + _QUICK_SECONDS
    others = (clip for clip, problem in zip(clips, headers, strict=False) if not problem)
    timely = takewhile(lambda _: time.monotonic() < deadline, others)
    return [*filter(None, headers), *(f for f in map(_inspect, timely) if isinstance(f, str))]


def inspect_clips(clips: Sequence[Clip]) -> list[ClipFacts | str]:
    """Decode each clip, and give its facts or its problem."""
    return [_inspect(clip) for clip in clips]


def _inspect(clip: Clip) -> ClipFacts | str:
    try:
        samples, header = decode_with_header(clip.path, clip.start, clip.end)
    except InputError as error:
        return clip.locate(str(error))
    rate = header.sample_rate
    return ClipFacts(digest(samples, rate), rate, header.channels, len(samples), header.lossy)
