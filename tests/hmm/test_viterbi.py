import itertools

import numpy as np
import pytest
from hmmlearn import _hmmc
from scipy.stats import multivariate_normal

from pdfproj_dist.hmm.viterbi import Arcs, advance, align, frame_scores, pack_gaussians, trace


@pytest.mark.parametrize("count", [0, 1, 700])
def test_frame_scores_are_scipys(count):
    rng = np.random.default_rng(count)
    means, roots = rng.normal(size=(7, 5)), rng.normal(size=(7, 5, 9))
    frames, covariances = rng.normal(size=(count, 5)).astype(np.float32), roots @ roots.mT
    expected = [
        multivariate_normal(*g).logpdf(frames) for g in zip(means, covariances, strict=True)
    ]
    scores = frame_scores(frames, pack_gaussians(means, covariances))
    np.testing.assert_allclose(scores, np.column_stack(expected), rtol=1e-4)


def test_the_best_path_is_hmmlearns():
    rng, states = np.random.default_rng(0), np.arange(9)
    moves = rng.random((9, 9)) * (rng.random((9, 9)) < 0.4) + np.eye(9)
    moves /= moves.sum(axis=1, keepdims=True)
    scores = rng.normal(0, 2, (300, 9)).astype(np.float32)
    best = np.where(states == 0, 0, -np.inf).astype(np.float32)
    pointers = np.zeros(scores.shape, np.int32)
    advance(best, scores, Arcs.of(9, (states[:, None], states, moves)), 1e3, pointers)
    _, expected = _hmmc.viterbi(moves[0], moves, scores.astype(float))
    np.testing.assert_array_equal(trace(pointers, best.argmax()), expected)


def test_an_alignment_is_the_best_of_all():
    scores = np.random.default_rng(0).normal(size=(10, 4)).astype(np.float32)
    cuts = itertools.combinations(range(1, 10), 3)
    paths = (np.searchsorted(each, np.arange(10), "right") for each in cuts)
    expected = max(paths, key=lambda path: scores[np.arange(10), path].sum())
    np.testing.assert_array_equal(align(scores), expected)
