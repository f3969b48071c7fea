"""hmmlearn as an engine, and conversion to and from its models."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from hmmlearn.hmm import GaussianHMM
from hmmlearn.stats import log_multivariate_normal_density

from pdfproj_dist.hmm.model import Hmm, Sequences
from pdfproj_dist.hmm.moments import whiten
from pdfproj_dist.hmm.training import Recipe, Trainer, floored, time_slices


class _ConditionalHMM(GaussianHMM):
    """Gaussians of whole frames, scored on the observation given the context."""

    context = 0

    def _compute_log_likelihood(self, frames: np.ndarray) -> np.ndarray:
        known = slice(self.context)
        return super()._compute_log_likelihood(frames) - log_multivariate_normal_density(
            frames[:, known], self.means_[:, known], self._covars_[:, known, known], "full"
        )


def to_hmmlearn(model: Hmm, dimension: int) -> GaussianHMM:
    """A `GaussianHMM` that gives frames the same scores as `model`."""
    dense = model.dense_whiteners(dimension).astype(np.float64)
    states, width = len(dense), dense.shape[2] - 1
    context = width - dimension
    # Any density will do for the context, since scoring divides it out again.
    square = np.tile(np.eye(width, width + 1, 1), (states, 1, 1))
    square[:, context:] = dense
    factors = np.linalg.inv(square[..., 1:])

    converted = (_ConditionalHMM if context else GaussianHMM)(
        states, "full", init_params="", implementation="log"
    )
    if context:
        converted.context = context
    converted.n_features = width
    converted.startprob_ = _as_doubles(model.start)
    converted.transmat_ = _as_doubles(model.transitions)
    converted.means_ = -(factors @ square[..., :1])[..., 0]
    converted.covars_ = factors @ factors.mT
    return converted


def _as_doubles(probabilities: np.ndarray) -> np.ndarray:
    doubles = probabilities.astype(np.float64)
    return doubles / doubles.sum(axis=-1, keepdims=True)


def train(sequences: Sequences, recipe: Recipe) -> Hmm:
    """EM in hmmlearn from our starting model, with the recipe's shrinkage as its priors."""
    trainer = Trainer(sequences, recipe)
    slices = time_slices(sequences, recipe.states)
    model = to_hmmlearn(trainer.begin(slices), sequences.dimension)
    frames = sequences.frames.astype(np.float64) - trainer.origin
    offsets = frames - model.means_[slices]
    pooled = offsets.T @ offsets / len(offsets)
    pooled += np.diag(recipe.diagonal * (1 + pooled.diagonal()))
    weight = recipe.shrinkage * sequences.dimension
    model.set_params(
        n_iter=recipe.steps,
        tol=recipe.tolerance * len(frames) * sequences.dimension,
        startprob_prior=1.001,
        transmat_prior=1.001,
        means_weight=recipe.mean_weight,
        covars_prior=weight * pooled,
        covars_weight=weight + len(pooled),
    )
    with _warnings_muted():
        model.fit(frames, sequences.counts)
    whiteners = whiten(model.means_, np.ascontiguousarray(model.covars_), sequences.dimension)
    return trainer.finish(Hmm(floored(model.startprob_), floored(model.transmat_), whiteners))


@contextmanager
def _warnings_muted() -> Iterator[None]:
    """Drop what hmmlearn logs from this thread.

    It warns when the bare likelihood falls and when parameters outnumber the data, and our priors
    make both harmless.
    """
    logger, thread = logging.getLogger("hmmlearn.base"), threading.get_ident()

    def is_kept(record: logging.LogRecord) -> bool:
        return record.thread != thread or record.levelno >= logging.ERROR

    logger.addFilter(is_kept)
    try:
        yield
    finally:
        logger.removeFilter(is_kept)


def score(sequences: Sequences, models: Hmm) -> np.ndarray:
    """log p(frames | model) as (clips, models)."""
    clips = np.split(sequences.frames.astype(np.float64), sequences.starts[1:])
    converted = (
        to_hmmlearn(models.member(i), sequences.dimension) for i in range(len(models.start))
    )
    return np.array([[model.score(clip) for clip in clips] for model in converted]).T
