"""One HMM of all classes together, and how a clip departs from it."""

from dataclasses import dataclass

import numpy as np

from pdfproj_dist.hmm.model import Hmm, Sequences
from pdfproj_dist.hmm.moments import ROWS_AT_ONCE, nonzero_posteriors
from pdfproj_dist.hmm.posteriors import forward_backward
from pdfproj_dist.hmm.training import Recipe, train
from pdfproj_dist.limits import Count, Positive
from pdfproj_dist.simd import kernel

_TRAINING_FRAMES = 60_000
_CLUSTERING_FRAMES = 10_000


@dataclass(frozen=True)
class FisherScores:
    """The constants of a clip's statistics under a background HMM."""

    states: Count = 8
    # Sums are divided by (occupancy + prior_frames) ** exponent: between a sum and a mean.
    prior_frames: Positive = 4.0
    exponent: Positive = 0.75
    share_weight: Positive = 3.0

    def size(self, dimension: int) -> int:
        return self.states * (2 * dimension + 1)

    def of(self, sequences: Sequences, background: Hmm) -> np.ndarray:
        """Scores (clips, values): how each state's mean, spread and share should move."""
        counts, dimension = sequences.counts, sequences.dimension
        posteriors = forward_backward(sequences.tiles, counts, dimension, *background)[0]
        whiteners = background.dense_whiteners(dimension)
        constants = self.prior_frames, self.exponent, self.share_weight
        scores = _fisher_scores(sequences.frames, counts, posteriors, whiteners, constants)
        return np.copysign(np.sqrt(np.abs(scores)), scores).reshape(len(counts), -1)


def train_background(sequences: Sequences, clips: np.ndarray, states: int = 8) -> Hmm:
    """An HMM of these clips' frames, started from their clusters."""
    sample = sequences.excerpts(clips, _TRAINING_FRAMES)
    clusters = cluster_frames(sample.frames[:, -sample.dimension :], states)
    return train(sample, Recipe(states, steps=2), clusters)


def cluster_frames(frames: np.ndarray, clusters: int) -> np.ndarray:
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


@kernel
def _fisher_scores(
    frames: np.ndarray,
    counts: np.ndarray,
    posteriors: np.ndarray,
    whiteners: np.ndarray,
    constants: tuple[float, float, float],
) -> np.ndarray:
    prior_frames, exponent, share_weight = constants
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
            scale = (occupancy + prior_frames) ** -exponent
            for i in range(dimension):
                scores[clip, s, i] *= scale
                scores[clip, s, dimension + i] *= scale * 0.5**0.5
            scores[clip, s, -1] = share_weight * np.sqrt(occupancy / counts[clip])
    return scores
