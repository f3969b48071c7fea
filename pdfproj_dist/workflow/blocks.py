"""Blocks of clips: the runs of the table's rows whose features and scores share a piece."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdfproj_dist.hmm.model import rows_of
from pdfproj_dist.storage.pieces import Piece, join

BLOCK_SAMPLES = 1 << 21
_BLOCK_CLIPS = 512
_FEWEST_BLOCKS = 8  # so that a small job still has work for several workers
_WIDEST_GAP = 8  # of clips that are read for nothing, rather than start another read

Blocks = tuple[np.ndarray, np.ndarray]  # clips' keys, and the edges of the blocks among them


def lay_out(
    keys: np.ndarray, n_samples: np.ndarray, earlier: Iterable[Blocks] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """An order of clips, and the edges of their blocks in it.

    An `earlier` block stays as it is if all its clips are still here, so that its pieces can be
    used again. The other clips keep their order.
    """
    free = defaultdict(list)
    for row, key in reversed(list(enumerate(keys.tolist()))):
        free[key].append(row)
    present = (
        [block for block in np.split(own, edges[1:-1]) if all(map(free.get, block.tolist()))]
        for own, edges in earlier
    )
    blocks = []
    for candidates in sorted(present, key=lambda each: -sum(map(len, each))):
        for block in candidates:
            wanted, counts = np.unique(block, return_counts=True)
            if all(
                len(free[k]) >= n for k, n in zip(wanted.tolist(), counts.tolist(), strict=True)
            ):
                blocks.append(np.array([free[key].pop() for key in block.tolist()]))
    rest = np.sort([row for rows in free.values() for row in rows]).astype(np.intp)
    size = min(BLOCK_SAMPLES, n_samples.sum() / _FEWEST_BLOCKS)
    cost = np.maximum(n_samples[rest] / size, 1 / _BLOCK_CLIPS)
    blocks += [rest[each] for each in runs_of(cost)]
    blocks.sort(key=lambda block: block[0])
    return np.concatenate(blocks), np.cumsum([0, *map(len, blocks)])


def runs_of(cost: np.ndarray) -> list[np.ndarray]:
    """The indices of consecutive items, in runs that each cost about 1 in all."""
    breaks = np.flatnonzero(np.diff((cost.cumsum() - cost + 1e-9) // 1)) + 1
    return np.split(np.arange(len(cost)), breaks) if len(cost) else []


@dataclass(frozen=True, eq=False)
class Selection:
    """Some clips, in any order, of a table whose blocks have these edges."""

    edges: np.ndarray
    clips: np.ndarray

    @cached_property
    def blocks(self) -> list[int]:
        return np.unique(self.edges.searchsorted(self.clips, side="right") - 1).tolist()

    def of(self, series: Sequence[Piece], key: str, offsets: np.ndarray | None = None) -> Rows:
        """Their rows of an array that each block's piece holds.

        `offsets` gives every clip's first row, were the blocks end to end, and then the last's end.
        By default each has one row.
        """
        return Rows(self, series, key, offsets)


@dataclass(frozen=True, eq=False)
class Rows:
    """All that a step needs in order to read some clips' rows of an array, and no others."""

    selection: Selection
    series: Sequence[Piece]
    key: str
    offsets: np.ndarray | None

    @property
    def clips(self) -> np.ndarray:
        return self.selection.clips

    @property
    def pieces(self) -> list[Piece]:
        return [self.series[block] for block in self.selection.blocks]

    @property
    def counts(self) -> np.ndarray:
        """Each clip's number of rows."""
        return self._offset(self.clips + 1) - self._offset(self.clips)

    def load(self) -> np.ndarray:
        edges, ascending = self.selection.edges, np.sort(self.clips)
        block = edges.searchsorted(ascending, side="right") - 1
        breaks = np.flatnonzero((np.diff(block) > 0) | (np.diff(ascending) > _WIDEST_GAP))
        firsts, block = ascending[np.append(0, breaks + 1)], block[np.append(0, breaks + 1)]
        begins, ends = self._offset(firsts), self._offset(ascending[np.append(breaks, -1)] + 1)
        runs = np.column_stack([begins, ends]) - self._offset(edges[block])[:, None]
        read = join(
            [
                self.series[b].rows(self.key, runs[block == b].tolist())
                for b in self.selection.blocks
            ]
        )
        run = firsts.searchsorted(self.clips, side="right") - 1
        starts = self._offset(self.clips) + ((ends - begins).cumsum() - ends)[run]
        if len(read) == (counts := self.counts).sum() and (np.diff(starts) > 0).all():
            return read
        return read.take(rows_of(starts, counts), axis=0)

    def _offset(self, clips: np.ndarray) -> np.ndarray:
        return clips if self.offsets is None else self.offsets[clips]
