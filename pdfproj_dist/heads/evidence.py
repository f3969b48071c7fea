"""Everything that the models say about some clips."""

from typing import NamedTuple

import numpy as np


class Evidence(NamedTuple):
    cube: np.ndarray  # (clips, labels, branches): log J + log p(Z|H)
    n_samples: np.ndarray  # (clips,): N of eq. 6
    regressions: np.ndarray  # (clips, labels, regressions); none outside the fusion

    @classmethod
    def of(
        cls, cube: np.ndarray, n_samples: np.ndarray, regressions: np.ndarray | None
    ) -> "Evidence":
        none = np.empty((*cube.shape[:2], 0))
        return cls(cube, n_samples, none if regressions is None else regressions)

    def take(self, clips: np.ndarray) -> "Evidence":
        return Evidence(*(array[clips] for array in self))
