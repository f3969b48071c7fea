"""A loop of label and background states, and the events on its best path through a stream."""

from typing import NamedTuple

import numpy as np

from pdfproj_dist.hmm.viterbi import Arcs, advance, retrace
from pdfproj_dist.simd import kernel

BACKGROUND = -1
# `margin` is the log score over the background's. The network's log odds of being inside an event
# are averaged in `activity`, and `onset` holds those of one starting at the first frame.
# `fit` is the mean score of its states after that frame.
PROPOSAL = np.dtype(
    [(name, "f8") for name in ("start", "end", "margin", "activity", "onset", "fit")]
    + [("label", "i8")]
)


class Loop(NamedTuple):
    """The states, the background's first, and when an event is decided. Times are in frames."""

    arcs: Arcs
    label: np.ndarray  # (states,), or BACKGROUND
    entry: np.ndarray  # (states,) bool: an event's first frame, and only that, is in such a state
    beam: float
    lag: int  # an event is decided this long after its end
    stride: int  # between looks at the best path
    longest: int  # a longer sound is no event
    spacing: int  # an entry this soon after an event's start continues that event


class Decoder:
    """Turns scores into proposals, with times in seconds.

    Scores are (frames, states + 2): the last two columns are the network's, or zeros.
    """

    def __init__(self, loop: Loop, frame_rate: float) -> None:
        self._loop, self._frame_rate = loop, frame_rate
        self._best = np.where(loop.label == BACKGROUND, 0, -np.inf).astype(np.float32)
        self._scores = np.empty((0, len(loop.label) + 2), np.float32)
        self._pointers = np.empty((0, len(loop.label)), np.int32)
        self._first = 0  # the frame in the first row held
        self._taken = 0  # no new event starts before this frame

    @property
    def lead(self) -> float:
        """The seconds that a decoder takes to fall in with one that began earlier."""
        return 2 * (self._loop.longest + self._loop.lag) / self._frame_rate

    def begin_at(self, frame: int) -> None:
        """Number the first row, which is yet to come, as this frame of the stream."""
        self._first = self._taken = frame

    @property
    def undecided(self) -> float:
        """The time before which no later proposal can start."""
        return self._first / self._frame_rate

    def push(self, scores: np.ndarray | None, last: bool) -> np.ndarray:
        loop, begin = self._loop, len(self._scores)
        scores = self._scores if scores is None else np.concatenate([self._scores, scores])
        pointers = np.empty((len(scores), len(loop.label)), np.int32)
        pointers[:begin] = self._pointers
        rows, self._taken = _decide(
            loop, self._best, scores, pointers, begin, self._first, self._taken, last
        )
        rows[:, :2] = (rows[:, :2] + 1) / self._frame_rate
        spent = max(0, len(scores) - loop.longest - loop.lag)
        self._scores, self._pointers = scores[spent:], pointers[spent:]
        self._first += spent
        return np.rec.fromarrays(rows.T, PROPOSAL).view(np.ndarray).astype(PROPOSAL)


@kernel
def _decide(
    loop: Loop,
    best: np.ndarray,
    scores: np.ndarray,
    pointers: np.ndarray,
    now: int,
    first: int,
    taken: int,
    last: bool,
) -> tuple[np.ndarray, int]:
    """Decode from row `now` on. The looks fall on a grid of the stream, not of the block."""
    rows, found = np.empty((len(scores), 7)), 0
    backgrounds = np.sum(loop.label == BACKGROUND)
    paths, clear = np.full(len(scores), -1), 0  # the path has no entry from `low` up to `clear`
    while True:
        look = now + loop.stride - (first + now) % loop.stride
        stop = min(look, len(scores))
        advance(best, scores[now:stop], loop.arcs, loop.beam, pointers[now:stop])
        now, ending = stop, look > stop
        if ending and not last:
            break
        low = max(taken - first, now - loop.longest - loop.lag, 0)
        path, earlier = paths[low:now], found
        start = min(max(0, clear - low), retrace(pointers[low:now], best.argmax(), path))
        while start < len(path):
            if not loop.entry[path[start]]:
                start += 1
                continue
            end = _end(loop, path, start)
            if not ending and max(end, start + loop.spacing) + loop.lag > len(path):
                break
            own, row = scores[low + start : low + end], rows[found]
            row[0], row[1], row[2] = first + low + start, first + low + end, 0
            row[5] = 0
            for t in range(len(own)):
                row[2] += own[t, path[start + t]] - own[t, :backgrounds].max()
                row[5] += own[t, path[start + t]] / (len(own) - 1) if t else 0
            row[3], row[4], row[6] = own[:, -2].mean(), own[0, -1], loop.label[path[end - 1]]
            # A later best path may move this event's edges, and must not give it again.
            taken = first + low + max((start + end + 1) // 2, min(start + loop.spacing, end))
            found, start = found + 1, end
        if ending:
            break
        clear = low + start if found == earlier else 0
    return rows[:found], taken


@kernel
def _end(loop: Loop, path: np.ndarray, start: int) -> int:
    end = start + 1
    for t in range(start + 1, len(path)):
        inside = loop.label[path[t]] != BACKGROUND
        if t >= start + loop.spacing and (loop.entry[path[t]] or not inside):
            break
        if inside:
            end = t + 1
    return end
