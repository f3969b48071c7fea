"""What a cube says about single clips and labels: mistakes, and the branches that fit best."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from pdfproj_dist.heads.mixture import mixture_scores, own_likelihoods
from pdfproj_dist.reporting.accessor import Scored

# A label is suspect when this share of the branches, each alone, choose one and the same other
# label as the headline classifier, which, if it gives probabilities, is this sure.
AGREEMENT, CERTAINTY = 2 / 3, 0.9


@dataclass(frozen=True)
class Mistake:
    path: str
    start: float | None
    end: float | None
    truth: str
    predicted: str
    probability: float | None
    margin: float  # the log of the predicted label's odds, or mixture score, over the true one's
    votes: int  # of single branches, for the predicted label
    is_suspect: bool


class Explanation(NamedTuple):
    label: str
    clips: int
    errors: int
    best_branch: str
    gaps: np.ndarray  # by branch: nats a sample behind the best


def mistakes(cube: xr.Dataset, scored: Scored) -> list[Mistake]:
    """The headline classifier's, the most confident first."""
    indices = np.flatnonzero(cube.predicted.values != cube.truth.values)
    wrong, rows = cube.isel(clip=indices), np.arange(len(indices))
    predicted = cube.indexes["label"].get_indexer(wrong.predicted.values)
    likelihood, n_samples, truth = (array[indices] for array in scored)
    votes = (likelihood.argmax(axis=1) == predicted[:, None]).sum(axis=1)
    suspect = votes >= AGREEMENT * cube.sizes["branch"]
    if "probability" in cube:
        scores = np.log(np.maximum(wrong.probability.values, np.finfo(float).tiny))
        probability = wrong.probability.values[rows, predicted]
        suspect &= probability >= CERTAINTY
    else:
        scores = mixture_scores(likelihood, n_samples, cube.attrs["annealing"])
        probability = np.full(len(rows), None)
    margin = scores[rows, predicted] - scores[rows, truth]
    spans = (np.where(np.isnan(at), None, at) for at in (wrong.start.values, wrong.end.values))
    columns = (wrong.path.values, *spans, wrong.truth.values, wrong.predicted.values)
    found = map(Mistake, *columns, probability, margin, votes, suspect)
    return sorted(found, key=lambda mistake: -mistake.margin)


def explanations(cube: xr.Dataset, scored: Scored, confusion: np.ndarray) -> list[Explanation]:
    """For each tested label, how likely each branch finds its held-out clips."""
    totals, branches = own_likelihoods(scored.cube, scored.truth), cube.branch.values
    samples = np.bincount(scored.truth, scored.n_samples, len(totals))
    return [
        Explanation(
            label,
            clips,
            clips - confusion[index, index],
            branches[totals[index].argmax()],
            (totals[index].max() - totals[index]) / samples[index],
        )
        for index, label in enumerate(cube.label.values)
        if (clips := confusion[index].sum())
    ]
