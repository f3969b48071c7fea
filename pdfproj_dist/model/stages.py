"""The steps of training and scoring, shared by the Dask graph, the estimator and the model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pdfproj_dist.heads.validation import UNSCORED
from pdfproj_dist.hmm.forms import FORMS
from pdfproj_dist.hmm.model import Hmm, Sequences
from pdfproj_dist.hmm.training import Recipe
from pdfproj_dist.model.design import Engine, View, engine_functions
from pdfproj_dist.projection.branch import Projection


class Observed(NamedTuple):
    """Some clips as one view sees them."""

    sequences: Sequences
    rest: np.ndarray  # (clips,): log J, and whatever else of the density no HMM models

    @classmethod
    def of(cls, view: View, projection: Projection) -> "Observed":
        sequences, rest = FORMS[view.form].observe(projection.features, projection.counts)
        return cls(sequences, rest + projection.log_j)

    def likelihoods(self, models: Hmm, engine: Engine = "native") -> np.ndarray:
        """log J + log p(Z|H) of eq. 3, as (clips, models)."""
        return engine_functions(engine)[1](self.sequences, models) + self.rest[:, None]

    def held_out_likelihoods(
        self, scorers: np.ndarray, models: Callable[[int], Hmm], engine: Engine
    ) -> list[np.ndarray]:
        """For each row of `scorers`, its scored clips' likelihoods under their own models."""
        results: list[np.ndarray | None] = [None] * len(scorers)
        for training_set in np.setdiff1d(scorers, UNSCORED):
            clips = np.flatnonzero((scorers == training_set).any(axis=0))
            some = Observed(self.sequences.take(clips), self.rest[clips])
            likelihoods = some.likelihoods(models(training_set), engine)
            for fit, scorer in enumerate(scorers):
                scored = scorer[scorer != UNSCORED]
                if (result := results[fit]) is None:
                    result = results[fit] = np.empty((len(scored), likelihoods.shape[1]))
                result[scored == training_set] = likelihoods[scorer[clips] == training_set]
        return [np.empty((0, 0)) if result is None else result for result in results]


def train_labels(
    sequences: Sequences, truth: np.ndarray, training: np.ndarray, recipe: Recipe, engine: Engine
) -> Hmm:
    """A stack of one HMM for each label in `truth`, from the clips that `training` marks."""
    train = engine_functions(engine)[0]
    members = (np.flatnonzero(training & (truth == label)) for label in np.unique(truth))
    return Hmm.stack([train(sequences.take(clips), recipe) for clips in members])
