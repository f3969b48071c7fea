"""The tasks that train HMMs and score clips."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pdfproj_dist.hmm.background import state_statistics, train_background
from pdfproj_dist.hmm.forms import FORMS
from pdfproj_dist.hmm.model import Hmm
from pdfproj_dist.hmm.training import Recipe
from pdfproj_dist.model.design import Engine, View
from pdfproj_dist.model.stages import Observed, train_labels
from pdfproj_dist.storage.pieces import Piece
from pdfproj_dist.workflow.chunks import Excerpt

Arrays = dict[str, np.ndarray]


def load_hmm(piece: Piece) -> Hmm:
    return Hmm(**piece.load())


def train(
    training_sets: Sequence[np.ndarray],
    excerpt: Excerpt,
    form: str,
    truth: np.ndarray,
    recipe: Recipe,
    engine: Engine,
) -> Iterator[Arrays]:
    """For each training set, the HMMs of one block of labels."""
    sequences, _ = FORMS[form].observe(*excerpt.features())
    for training in training_sets:
        yield train_labels(sequences, truth, training, recipe, engine)._asdict()


def models(training_sets: Sequence[Sequence[Piece]]) -> Iterator[Arrays]:
    """For each training set, its blocks of labels as one stack."""
    for blocks in training_sets:
        stacks = [load_hmm(block) for block in blocks]
        yield Hmm(*map(np.concatenate, zip(*stacks, strict=True)))._asdict()


def background(
    training_sets: Sequence[np.ndarray], excerpt: Excerpt, form: str
) -> Iterator[Arrays]:
    sequences, _ = FORMS[form].observe(*excerpt.features())
    for training in training_sets:
        yield train_background(sequences, np.flatnonzero(training))._asdict()


def score(
    excerpt: Excerpt,
    view: View,
    scorers: np.ndarray,
    stacks: Mapping[int, Piece],
    backgrounds: Mapping[int, Piece],
    engine: Engine,
) -> Arrays:
    """A block of clips under each fit's models, and against each training set's background."""
    observed = Observed.of(view, excerpt.projection())
    likelihoods = observed.held_out_likelihoods(scorers, lambda i: load_hmm(stacks[i]), engine)
    arrays = {f"likelihood_{fit}": each for fit, each in enumerate(likelihoods)}
    for training_set, piece in backgrounds.items():
        statistics = state_statistics(observed.sequences, load_hmm(piece))
        arrays[f"statistics_{training_set}"] = statistics.astype(np.float16)
    return arrays
