"""The classifiers that every run is compared with: the paper's SVM, and mixtures.

The SVM reads log |DFT| through 128 principal components, and is linear and one against all.
"""

import threading
import warnings
from collections.abc import Iterable

import numpy as np
import scipy.fft
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.svm import LinearSVC
lazy from sklearn.utils.extmath import randomized_svd

from pdfproj_dist.heads.calibration import sample_size
from pdfproj_dist.heads.mixture import (
    best_annealing,
    branch_errors,
    class_specific_weights,
    error_curve,
    subset_weights,
)
from pdfproj_dist.heads.search import learn_weights, search_subset

COMPONENTS = 128
# Longer clips than the paper's have their bins averaged down to this many.
MOST_BINS = 16_384
_WARNING_FILTERS = threading.Lock()  # they belong to the process, and a worker may have threads


def transform_length(n_samples: np.ndarray) -> int:
    """One DFT length for all clips: the longest clip's, unless it is far above the usual."""
    return int(min(n_samples.max(), 2 * np.quantile(n_samples, 0.5, method="lower")))


def log_spectrum(waveform: np.ndarray, length: int) -> np.ndarray:
    magnitude = np.abs(scipy.fft.rfft(waveform, length))
    pooled = -(-len(magnitude) // MOST_BINS)
    whole = len(magnitude) // pooled * pooled
    return np.log(magnitude[:whole].reshape(-1, pooled).mean(axis=1) + 1e-30)


def fit_svm(
    sample: np.ndarray, spectra: Iterable[np.ndarray], truth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weights (bins, labels) and intercepts, from training spectra that come in blocks.

    The principal components are those of `sample`, which is overwritten.
    """
    mean = sample.mean(axis=0)
    sample -= mean
    _, lengths, axes = randomized_svd(sample, COMPONENTS, n_iter=2, random_state=0)
    # Unit total variance, so that the SVM's penalty means the same for any recordings.
    axes *= np.sqrt(len(sample) / (lengths @ lengths + 1e-12))
    reduced = np.vstack([(block - mean) @ axes.T for block in spectra])
    with _WARNING_FILTERS, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        machine = LinearSVC(C=10, dual=True, tol=0.01, random_state=0).fit(reduced, truth)
    signs = [-1, 1] if len(machine.classes_) == 2 else 1  # two labels share one machine
    weights = axes.T @ machine.coef_.T * signs
    return weights.astype(np.float32), machine.intercept_ * signs - mean @ weights


def choose_mixtures(
    cube: np.ndarray, n_samples: np.ndarray, truth: np.ndarray, annealing: float
) -> dict[str, tuple[float | None, np.ndarray]]:
    """By name, the l and the weights of mixtures that are chosen on these held-out likelihoods."""
    branches = cube.shape[2]
    best = best_annealing(error_curve(cube, n_samples, truth))
    subset = search_subset(cube, n_samples, truth, annealing)
    # With little annealing one branch decides each clip, and its weight is too brittle to learn.
    gentle = max(best, 0.0)
    few = slice(None, None, -(-len(truth) // sample_size(cube.shape[1])))
    return {
        "best_branch": (None, subset_weights([int(branch_errors(cube, truth).argmin())], branches)),
        "class_specific": (None, class_specific_weights(cube, truth)),
        "annealed_mixture": (best, np.ones(branches)),
        "searched_subset": (annealing, subset_weights(subset, branches)),
        "learned_weights": (gentle, learn_weights(cube[few], n_samples[few], truth[few], gentle)),
    }
