"""What a cube says about single clips and labels: mistakes, and the branches that fit best."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pdfproj_dist.heads.mixture import Mixture, own_likelihoods
from pdfproj_dist.reporting.accessor import CubeAccessor

# A label is suspect when the headline classifier is this sure of another, and this share of the
# branches, each alone, choose that too. A mixture without calibrated probabilities suspects none:
# it is made of those branches, so their agreement is no second opinion.
CERTAINTY, AGREEMENT = 0.9, 2 / 3
# Where more of a label's other clips in the same group are wrong too, the model is to blame.
_MOST_ALSO_WRONG = 1 / 4
_SLAB_VALUES = 1 << 22


class LabelResult(NamedTuple):
    label: str
    clips: int
    errors: int
    error_rate: float
    mistaken_for: str | None  # most often
    best_branch: str
    gaps: np.ndarray  # by branch: nats a sample behind the best


def slabs(cube: xr.Dataset) -> Iterator[xr.Dataset]:
    """The cube in parts that are small enough to load."""
    step = max(1, _SLAB_VALUES // (cube.sizes["label"] * cube.sizes["branch"]))
    return (cube.isel(clip=slice(i, i + step)).load() for i in range(0, cube.sizes["clip"], step))


def clip_records(cube: xr.Dataset, **columns: np.ndarray) -> list[dict[str, Any]]:
    """Each clip's path, span and `given` label, with its values in these columns."""
    columns |= {k: np.where(np.isnan(cube[k]), np.array(None), cube[k]) for k in ("start", "end")}
    columns |= {"path": cube.path.values, "given": cube.truth.values}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def verdicts(cube: xr.Dataset) -> list[dict[str, Any]]:
    """The headline classifier's verdicts, as `review_page` takes them, in order of `margin`.

    That is the log of the given label's odds, or mixture score, over its best rival's. So the
    surest mistakes come first, and the closest calls follow the last mistake.
    """
    found = [record for slab in slabs(cube) for record in _verdicts(slab)]
    kinds = [(each["group"], each["given"]) for each in found]
    clips = Counter(kinds)
    wrong = Counter(compress(kinds, (each["label"] != each["given"] for each in found)))
    for each, kind in zip(found, kinds, strict=True):
        each["is_suspect"] &= wrong[kind] - 1 <= _MOST_ALSO_WRONG * (clips[kind] - 1)
    return sorted(found, key=lambda record: record["margin"])


def _verdicts(cube: xr.Dataset) -> list[dict[str, Any]]:
    rows = np.arange(cube.sizes["clip"])
    predicted = cube.indexes["label"].get_indexer(cube.predicted.values)
    likelihood, n_samples, truth = CubeAccessor(cube).scored()
    if "probability" in cube:
        scores = np.log(np.maximum(cube.probability.values, np.finfo(float).tiny))
        probability = cube.probability.values[rows, predicted]
        agreement = (likelihood.argmax(axis=1) == predicted[:, None]).mean(axis=1)
        is_suspect = (predicted != truth) & (probability >= CERTAINTY) & (agreement >= AGREEMENT)
    else:
        scores = Mixture(*map(cube.attrs.get, Mixture._fields)).scores(likelihood, n_samples)
        probability, is_suspect = np.full(len(rows), None), np.zeros(len(rows), bool)
    own = scores[rows, truth]
    scores[rows, truth] = -np.inf
    return clip_records(
        cube,
        label=cube.predicted.values,
        group=cube.group.values,
        probability=probability,
        unknown=np.zeros(len(rows), bool),
        margin=own - scores.max(axis=1),
        is_suspect=is_suspect,
    )


def label_results(cube: xr.Dataset, confusion: np.ndarray) -> list[LabelResult]:
    """Each tested label's errors and how likely each branch finds its clips, the worst first."""
    labels, branches = cube.label.values, cube.branch.values
    totals, samples = np.zeros((len(labels), len(branches))), np.zeros(len(labels))
    for likelihood, n_samples, truth in (CubeAccessor(slab).scored() for slab in slabs(cube)):
        totals += own_likelihoods(likelihood, truth)
        samples += np.bincount(truth, n_samples, len(totals))
    mistakes = confusion - np.diag(confusion.diagonal())
    results = (
        LabelResult(
            label,
            clips,
            errors := int(mistakes[index].sum()),
            errors / clips,
            labels[mistakes[index].argmax()] if errors else None,
            branches[totals[index].argmax()],
            (totals[index].max() - totals[index]) / samples[index],
        )
        for index, label in enumerate(labels)
        if (clips := int(confusion[index].sum()))
    )
    return sorted(results, key=lambda each: (-each.error_rate, -each.errors))


def confused_pairs(confusion: np.ndarray) -> list[tuple[int, int, int]]:
    """Two labels and the clips of either that were taken for the other, the most first."""
    both = np.triu(confusion + confusion.T, 1)
    pairs = ((a, b, int(both[a, b])) for a, b in np.argwhere(both).tolist())
    return sorted(pairs, key=lambda pair: -pair[2])
