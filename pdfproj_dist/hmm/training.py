"""Baum-Welch training, regularised so that it always succeeds."""

from dataclasses import dataclass

import numpy as np

from pdfproj_dist.hmm.emissions import pack_frames
from pdfproj_dist.hmm.model import Hmm, Sequences, rows_of
from pdfproj_dist.hmm.moments import shrunk_gaussians, weighted_moments, whiten
from pdfproj_dist.hmm.posteriors import forward_backward

# Also what keeps the float32 recursions from underflowing.
PROBABILITY_FLOOR = 1e-4


@dataclass(frozen=True)
class Recipe:
    states: int = 8
    steps: int = 10
    # EM stops once a step gains less than this many nats for each observed value.
    tolerance: float = 2e-3
    # The pooled covariance counts as this many frames for each dimension, in every state.
    shrinkage: float = 3.0
    # The mean of all frames counts as this many frames in every state.
    mean_weight: float = 1.0
    diagonal: float = 1e-3


def floored(counts: np.ndarray) -> np.ndarray:
    """Rows of counts as probabilities, none of which is (much) under the floor."""
    shares = counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-30)
    shares = np.maximum(shares, PROBABILITY_FLOOR)
    return (shares / shares.sum(axis=-1, keepdims=True)).astype(np.float32)


def time_slices(sequences: Sequences, states: int) -> np.ndarray:
    """A state for each frame, from equal slices of its clip."""
    counts = sequences.counts
    return rows_of(np.zeros_like(counts), counts) * states // np.repeat(counts, counts)


class Trainer:
    """The E and M steps on one set of sequences.

    Models here are of frames less their mean, which keeps the float32 moments accurate.
    """

    def __init__(self, sequences: Sequences, recipe: Recipe) -> None:
        self.sequences, self.recipe = sequences, recipe
        frames = sequences.frames
        self.origin = np.full(len(frames), 1 / len(frames), np.float32) @ frames
        self.tiles = pack_frames(frames, self.origin)

    def begin(self, assignment: np.ndarray) -> Hmm:
        """The model of frames that are each given to one state."""
        states, lanes = self.recipe.states, self.tiles.shape[2]
        padded = np.full(len(self.tiles) * lanes, -1, np.int8)
        padded[: len(assignment)] = assignment
        posteriors = padded.reshape(-1, lanes) == np.arange(states, dtype=np.int8)[:, None, None]
        within_clip = np.delete(
            assignment[:-1] * states + assignment[1:], self.sequences.starts[1:] - 1
        )
        flows = np.bincount(within_clip, minlength=states * states).reshape(states, states)
        started = np.bincount(assignment[self.sequences.starts], minlength=states)
        # One more of each count lets EM find paths that the assignment does not take.
        return self._maximise(posteriors.astype(np.float32), started + 1, flows + 1)

    def step(self, model: Hmm) -> tuple[Hmm, float]:
        """The next model, and this one's log-likelihood."""
        *expected, log_likelihood = forward_backward(
            self.tiles, self.sequences.counts, self.sequences.dimension, *model
        )
        return self._maximise(*expected), log_likelihood

    def finish(self, model: Hmm) -> Hmm:
        """The same model, of the frames themselves."""
        dimension = self.sequences.dimension
        dense = model.dense_whiteners(dimension)
        dense[..., 0] -= dense[..., 1:] @ self.origin
        return Hmm.from_dense(model.start, model.transitions, dense)

    def _maximise(self, posteriors: np.ndarray, started: np.ndarray, flows: np.ndarray) -> Hmm:
        recipe, dimension = self.recipe, self.sequences.dimension
        moments = weighted_moments(self.sequences.frames, self.origin, self.tiles, posteriors)
        gaussians = shrunk_gaussians(
            moments, recipe.mean_weight, recipe.shrinkage * dimension, recipe.diagonal
        )
        return Hmm(floored(started), floored(flows), whiten(*gaussians, dimension))


def train(sequences: Sequences, recipe: Recipe, assignment: np.ndarray | None = None) -> Hmm:
    """An HMM of the sequences, started from `assignment` or else from slices of time."""
    trainer = Trainer(sequences, recipe)
    model = trainer.begin(
        time_slices(sequences, recipe.states) if assignment is None else assignment
    )
    least_gain = recipe.tolerance * len(sequences.frames) * sequences.dimension
    previous = -np.inf
    for _ in range(recipe.steps):
        model, log_likelihood = trainer.step(model)
        if log_likelihood - previous < least_gain:
            break
        previous = log_likelihood
    return trainer.finish(model)
