"""The tasks downstream of the likelihoods: regressions, annealing, search and the baseline."""

from collections.abc import Sequence

import numpy as np

from pdfproj_dist.heads import rivals
from pdfproj_dist.heads.baseline import predict_by_svm
from pdfproj_dist.heads.mixture import error_curve
from pdfproj_dist.heads.ridge import Layout, Ridge, fit_shard
from pdfproj_dist.heads.rules import Calibration
from pdfproj_dist.heads.validation import Fit
from pdfproj_dist.model.design import Design
from pdfproj_dist.storage.pieces import Piece, Rows, Series
from pdfproj_dist.workflow.likelihoods import Likelihoods, held_out_cube
from pdfproj_dist.workflow.modelling import Arrays


def _join(columns: Sequence[Rows], layout: Layout) -> np.ndarray:
    clips = sum(len(rows) for _, rows in columns[0].sources)
    joined, first = np.empty((clips, layout.sizes.sum()), np.float32), 0
    for column in columns:
        block = column.load()
        joined[:, first : first + block.shape[1]] = block
        first += block.shape[1]
    return joined


def centre(columns: Sequence[Rows]) -> Arrays:
    means = [column.load().mean(axis=0, dtype=np.float32) for column in columns]
    return {"centre": np.concatenate(means)}


def regress(
    columns: Sequence[Rows],
    layout: Layout,
    centre: Piece,
    truth: np.ndarray,
    labels: int,
    parts: np.ndarray,
) -> Arrays:
    rows = _join(columns, layout)
    weights, held_out = fit_shard(rows, layout, centre["centre"], truth, labels, parts)
    return {"weights": weights, "outputs": held_out}


def ridge(centre: Piece, shards: Sequence[Piece]) -> Arrays:
    return Ridge.average(centre["centre"], (shard["weights"] for shard in shards))._asdict()


def apply_ridge(columns: Sequence[Rows], layout: Layout, ridge: Piece) -> Arrays:
    return {"outputs": Ridge(**ridge.load()).outputs(_join(columns, layout), layout)}


def fuse(
    likelihoods: Likelihoods,
    design: Design,
    outputs: Sequence[tuple[np.ndarray, Piece]],
    truth: np.ndarray,
) -> Arrays:
    """The tested clips' probabilities. `truth` is of the training clips alone."""
    evidence, tested = likelihoods.evidence(outputs), likelihoods.fit.tested[likelihoods.clips]
    calibration = Calibration.fit(design.rule, evidence.take(~tested), truth)
    return {"probability": calibration.probabilities(design.rule, evidence.take(tested))}


def choose(likelihoods: Likelihoods, truth: np.ndarray, annealing: float) -> Arrays:
    """Annealing, subset search and weights, on a fit's training clips."""
    training = likelihoods.fit.training
    cube, n_samples = likelihoods.cube(training), likelihoods.n_samples[training]
    return rivals.to_arrays(rivals.chosen_rivals(cube, n_samples, truth, annealing))


def search(folds: Sequence[Likelihoods], truth: np.ndarray, annealing: float) -> Arrays:
    """The same choices on the tested clips themselves, as the paper makes them: optimistic."""
    cube, clips = held_out_cube(folds)
    n_samples = folds[0].n_samples[clips]
    chosen = rivals.chosen_rivals(cube, n_samples, truth[clips], annealing)
    subset = chosen["searched_subset"].weights
    return rivals.to_arrays(chosen) | {
        "curve": error_curve(cube, n_samples, truth[clips], weights=subset)
    }


def anneal(
    folds: Sequence[Likelihoods], truth: np.ndarray, subsets: dict[str, np.ndarray]
) -> Arrays:
    """Figure 3: error against l, for each named subset of branches."""
    cube, clips = held_out_cube(folds)
    n_samples = folds[0].n_samples[clips]
    return {
        name: error_curve(cube, n_samples, truth[clips], weights=weights)
        for name, weights in subsets.items()
    }


def baseline(sample: Rows, spectra: Series, fit: Fit, truth: np.ndarray) -> Arrays:
    """The SVM's labels for a fold. `truth` is of the training clips alone."""
    blocks = (piece["spectra"] for piece in spectra.pieces)
    predicted = predict_by_svm(sample.load().astype(np.float32), blocks, fit.training, truth)
    return {"predicted": predicted[fit.tested]}
