"""The paper's baseline: log |DFT|, 128 principal components, and linear one-against-all SVMs."""

import threading
import warnings
from collections.abc import Iterable

import numpy as np
import scipy.fft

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


def predict_by_svm(
    sample: np.ndarray, spectra: Iterable[np.ndarray], training: np.ndarray, truth: np.ndarray
) -> np.ndarray:
    """Labels for all clips, whose `spectra` come in blocks. Overwrites `sample`.

    The components come from `sample`, which holds training clips only. `truth` is of the
    clips that `training` marks.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC
    from sklearn.utils.extmath import randomized_svd

    mean = sample.mean(axis=0)
    sample -= mean
    _, lengths, axes = randomized_svd(sample, COMPONENTS, n_iter=2, random_state=0)
    # Unit total variance, so that the SVM's penalty means the same for any recordings.
    axes *= np.sqrt(len(sample) / (lengths @ lengths + 1e-12))
    reduced = np.vstack([(block - mean) @ axes.T for block in spectra])
    with _WARNING_FILTERS, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        machine = LinearSVC(C=10, dual=True, tol=0.01, random_state=0)
        return machine.fit(reduced[training], truth).predict(reduced)
