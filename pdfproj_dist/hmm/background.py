"""One HMM of all classes together, and how a clip departs from it."""

import numpy as np

from pdfproj_dist.hmm.model import Hmm, Sequences
from pdfproj_dist.hmm.moments import ROWS_AT_ONCE, nonzero_posteriors
from pdfproj_dist.hmm.posteriors import forward_backward
from pdfproj_dist.hmm.training import Recipe, train
from pdfproj_dist.simd import kernel

_TRAINING_FRAMES = 60_000
_CLUSTERING_FRAMES = 10_000
_RECIPE = Recipe(states=8, steps=2)


def train_background(sequences: Sequences, clips: np.ndarray) -> Hmm:
    sample = sequences.excerpts(clips, _TRAINING_FRAMES)
    clusters = _cluster(sample.frames[:, -sample.dimension :], _RECIPE.states)
    return train(sample, _RECIPE, clusters)


def _cluster(frames: np.ndarray, clusters: int) -> np.ndarray:
    """k-means with no random start: the widest cluster is halved until there are enough."""
    frames = frames - frames.mean(axis=0)
    sample = frames[:: 1 + len(frames) // _CLUSTERING_FRAMES]
    centres = np.zeros((1, frames.shape[1]), np.float32)
    nearest = np.zeros(len(sample), np.intp)
    while len(centres) < clusters:
        offsets = sample - centres[nearest]
        widest = np.bincount(nearest, np.square(offsets).sum(axis=1)).argmax()
        members = offsets[nearest == widest]
        variances, axes = np.linalg.eigh(members.T @ members / len(members))
        half = 0.8 * np.sqrt(abs(variances[-1])) * axes[:, -1]
        centres = np.vstack([centres, centres[widest] + half])
        centres[widest] -= half
        for _ in range(3):
            nearest = _nearest(sample, centres)
            membership = (nearest == np.arange(len(centres))[:, None]).astype(np.float32)
            centres = membership @ sample / np.maximum(membership.sum(axis=1, keepdims=True), 1)
    return _nearest(frames, centres)


def _nearest(frames: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (frames @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1)


def state_statistics(sequences: Sequences, background: Hmm) -> np.ndarray:
    """Fisher scores (clips, values): how each state's mean, spread and share should move."""
    counts, dimension = sequences.counts, sequences.dimension
    posteriors = forward_backward(sequences.tiles, counts, dimension, *background)[0]
    scores = _fisher_scores(
        sequences.frames, counts, posteriors, background.dense_whiteners(dimension)
    )
    return np.copysign(np.sqrt(np.abs(scores)), scores).reshape(len(counts), -1)


def statistics_size(dimension: int) -> int:
    return _RECIPE.states * (2 * dimension + 1)


@kernel
def _fisher_scores(
    frames: np.ndarray, counts: np.ndarray, posteriors: np.ndarray, whiteners: np.ndarray
) -> np.ndarray:
    states, dimension, width = whiteners.shape
    scores = np.zeros((len(counts), states, 2 * dimension + 1), np.float32)
    chosen, weights = np.empty(ROWS_AT_ONCE, np.uint64), np.empty(ROWS_AT_ONCE, np.float32)
    rows = np.ones((ROWS_AT_ONCE, width), np.float32)
    ends = counts.cumsum()
    for s in range(states):
        tile = clip = 0
        while tile < posteriors.shape[1]:
            found, tile = nonzero_posteriors(posteriors, s, tile, chosen, weights)
            for n in range(found):
                for j in range(width - 1):
                    rows[n, 1 + j] = frames[chosen[n], j]
            residuals = rows[: max(found, 1)] @ whiteners[s].T
            for n in range(found):
                while chosen[n] >= ends[clip]:
                    clip += 1
                first, second = scores[clip, s], scores[clip, s, dimension:]
                for i in range(dimension):
                    first[i] += weights[n] * residuals[n, i]
                for i in range(dimension):
                    second[i] += weights[n] * (residuals[n, i] ** 2 - np.float32(1))
                second[dimension] += weights[n]
        for clip in range(len(counts)):
            occupancy = scores[clip, s, -1]
            scale = (occupancy + 4) ** -0.75  # between a sum and a mean, and shy of rare states
            for i in range(dimension):
                scores[clip, s, i] *= scale
                scores[clip, s, dimension + i] *= scale * 0.5**0.5
            scores[clip, s, -1] = 3 * np.sqrt(occupancy / counts[clip])
    return scores
