"""Log-likelihoods of clips under HMMs."""

import numpy as np

from pdfproj_dist.hmm.forward import forward
from pdfproj_dist.hmm.model import Hmm, Sequences
from pdfproj_dist.simd import FLOAT_LANES as LANES


def score(sequences: Sequences, models: Hmm) -> np.ndarray:
    """log p(frames | model) as (clips, models), for a stack of models."""
    groups = (models.member(slice(i, i + LANES)) for i in range(0, len(models.start), LANES))
    return np.hstack(
        [forward(sequences.tiles, sequences.counts, sequences.dimension, *g) for g in groups]
    )
