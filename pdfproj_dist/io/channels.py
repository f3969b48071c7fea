"""Choose the channel of a recording that holds its sound."""

import numpy as np


def to_mono(samples: np.ndarray) -> np.ndarray:
    """The loudest channel, less its mean. Averaging would cancel channels of opposite sign."""
    channels = samples.reshape(len(samples), -1)
    loudest = channels.var(axis=0, dtype=np.float64).argmax() if channels.shape[1] > 1 else 0
    mono = channels[:, loudest].astype(np.float64)
    return mono - mono.mean()
