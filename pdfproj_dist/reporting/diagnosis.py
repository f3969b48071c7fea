"""What a cube says about single clips and labels: mistakes, and the branches that fit best."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from pdfproj_dist.heads.mixture import Mixture, own_likelihoods
from pdfproj_dist.reporting.accessor import CubeAccessor

# A label is suspect when this share of the branches, each alone, choose one and the same other
# label as the headline classifier, which, if it gives probabilities, is this sure.
AGREEMENT, CERTAINTY = 2 / 3, 0.9
_SLAB_VALUES = 1 << 22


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


def slabs(cube: xr.Dataset) -> Iterator[xr.Dataset]:
    """The cube in parts that are small enough to load."""
    step = max(1, _SLAB_VALUES // (cube.sizes["label"] * cube.sizes["branch"]))
    return (cube.isel(clip=slice(i, i + step)).load() for i in range(0, cube.sizes["clip"], step))


def mistakes(cube: xr.Dataset) -> list[Mistake]:
    """The headline classifier's mistakes, the most confident first."""
    found = (mistake for slab in slabs(cube) for mistake in _mistakes(slab))
    return sorted(found, key=lambda mistake: -mistake.margin)


def _mistakes(cube: xr.Dataset) -> Iterable[Mistake]:
    wrong = cube.isel(clip=np.flatnonzero(cube.predicted.values != cube.truth.values))
    if not (rows := np.arange(wrong.sizes["clip"])).size:
        return ()
    predicted = cube.indexes["label"].get_indexer(wrong.predicted.values)
    likelihood, n_samples, truth = CubeAccessor(wrong).scored()
    votes = (likelihood.argmax(axis=1) == predicted[:, None]).sum(axis=1)
    suspect = votes >= AGREEMENT * cube.sizes["branch"]
    if "probability" in cube:
        scores = np.log(np.maximum(wrong.probability.values, np.finfo(float).tiny))
        probability = wrong.probability.values[rows, predicted]
        suspect &= probability >= CERTAINTY
    else:
        scores = Mixture(*map(cube.attrs.get, Mixture._fields)).scores(likelihood, n_samples)
        probability = np.full(len(rows), None)
    margin = scores[rows, predicted] - scores[rows, truth]
    spans = (np.where(np.isnan(at), None, at) for at in (wrong.start.values, wrong.end.values))
    columns = (wrong.path.values, *spans, wrong.truth.values, wrong.predicted.values)
    return map(Mistake, *columns, probability, margin, votes, suspect)


def explanations(cube: xr.Dataset, confusion: np.ndarray) -> list[Explanation]:
    """For each tested label, how likely each branch finds its held-out clips."""
    totals, branches = np.zeros((cube.sizes["label"], cube.sizes["branch"])), cube.branch.values
    samples = np.zeros(len(totals))
    for likelihood, n_samples, truth in (CubeAccessor(slab).scored() for slab in slabs(cube)):
        totals += own_likelihoods(likelihood, truth)
        samples += np.bincount(truth, n_samples, len(totals))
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
