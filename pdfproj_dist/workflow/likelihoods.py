"""Cubes, put together from the pieces that scoring leaves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pdfproj_dist.heads.evidence import Evidence
from pdfproj_dist.heads.validation import UNSCORED, Fit
from pdfproj_dist.storage.pieces import Piece, Series


@dataclass(frozen=True)
class Likelihoods:
    """One fit's likelihoods: of its tested clips, and of its training clips where validated."""

    scores: tuple[Series, ...]  # for each view
    index: int
    fit: Fit
    n_samples: np.ndarray  # of all clips

    @property
    def clips(self) -> np.ndarray:
        return np.flatnonzero(self.fit.scorer != UNSCORED)

    def cube(self, marked: np.ndarray | None = None) -> np.ndarray:
        """Of all scored clips, or of those marked."""
        cube, rows = None, slice(None) if marked is None else marked[self.clips]
        for view, series in enumerate(self.scores):
            blocks = (piece[f"likelihood_{self.index}"] for piece in series.pieces)
            values = np.concatenate([block for block in blocks if len(block)])[rows]
            if cube is None:
                cube = np.empty((*values.shape, len(self.scores)))
            cube[..., view] = values
        assert cube is not None
        return cube

    def evidence(self, outputs: Sequence[tuple[np.ndarray, Piece]]) -> Evidence:
        """`outputs` are the regressions', with the clips that each piece is of."""
        regressions = None
        if outputs:
            order = np.argsort(np.concatenate([some for some, _ in outputs]))
            regressions = np.concatenate([piece["outputs"] for _, piece in outputs])[order]
        return Evidence.of(self.cube(), self.n_samples[self.clips], regressions)


def rows_in(clips: np.ndarray, fit: Fit) -> np.ndarray:
    """Where a fit's tested clips, in storage order, stand among `clips`."""
    rows = np.flatnonzero(fit.tested[clips])
    return rows[np.argsort(clips[rows])]


def held_out_cube(
    folds: Sequence[Likelihoods], rank: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The likelihoods of all tested clips, by `rank` if given, and which clips they are."""
    clips = np.flatnonzero(np.any([each.fit.tested for each in folds], axis=0))
    if rank is not None:
        clips = clips[np.argsort(rank[clips])]
    cube = None
    for each in folds:
        values = each.cube(each.fit.tested)
        if cube is None:
            cube = np.empty((len(clips), *values.shape[1:]))
        cube[rows_in(clips, each.fit)] = values
    assert cube is not None
    return cube, clips
