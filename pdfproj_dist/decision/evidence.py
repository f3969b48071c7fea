"""Everything that the models say about some clips."""

from typing import NamedTuple

import numpy as np


class Evidence(NamedTuple):
    cube: np.ndarray  # (clips, labels, branches): log J + log p(Z|H)
    n_samples: np.ndarray  # (clips,): N of eq. 6
    # (clips, labels, backgrounds): nats for each feature value, above the model of all classes
    advantage: np.ndarray
    regressions: np.ndarray  # (clips, labels, regressions); none outside the fusion

    def take(self, clips: np.ndarray) -> "Evidence":
        return Evidence(*(array[clips] for array in self))
