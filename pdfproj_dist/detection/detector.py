"""What a model holds, beside its classifier, in order to find events."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np
from annotated_types import Interval

from pdfproj_dist.detection.clip_finder import ClipFinderSettings
from pdfproj_dist.detection.confirming import PRIOR_WEIGHTS, ConfirmingSettings, Shortcut
from pdfproj_dist.detection.excerpts import ExcerptSettings
from pdfproj_dist.detection.finder import Finder, FinderArrays, FinderSettings
from pdfproj_dist.limits import Positive

Probability = Annotated[float, Interval(ge=0, le=1)]
_PREFIX = "detector."
_LEAST_COLLAR = 0.005  # seconds; marks are seldom placed more finely


@dataclass(frozen=True)
class ClipDetector:
    """For a model of cut clips. It has no held-out events to choose a threshold on."""

    finder: ClipFinderSettings = field(default_factory=ClipFinderSettings)
    excerpts: ExcerptSettings = field(default_factory=ExcerptSettings)
    threshold: Probability = 0.0


@dataclass(frozen=True)
class DetectorSettings:
    finder: FinderSettings
    confirming: ConfirmingSettings
    collar: Positive  # seconds: an event is real if a marked one starts this near
    threshold: Probability = 0.0


@dataclass(frozen=True)
class Detector:
    """What annotated recordings teach."""

    settings: DetectorSettings
    arrays: FinderArrays
    weights: np.ndarray  # of `confirming.terms`
    shortcut: Shortcut

    @property
    def threshold(self) -> float:
        return self.settings.threshold

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.settings.finder, self.arrays)

    def to_arrays(self) -> dict[str, np.ndarray]:
        own = self.arrays._asdict() | self.shortcut._asdict() | {"weights": self.weights}
        return {_PREFIX + key: array for key, array in own.items()}

    @classmethod
    def from_arrays(
        cls, settings: DetectorSettings, arrays: Mapping[str, np.ndarray], labels: int
    ) -> Detector:
        """Raise ValueError for arrays that a kernel would read past, or that give no events."""
        keys = (*FinderArrays._fields, "weights", *Shortcut._fields)
        every = *own, weights, least, verdicts = [arrays[_PREFIX + key] for key in keys]
        detector = cls(settings, FinderArrays(*own), weights, Shortcut(least, verdicts))
        shapes = PRIOR_WEIGHTS.shape, (labels, 2), (labels, labels + 1)
        if (
            (weights.shape, least.shape, verdicts.shape) != shapes
            or not all(np.isfinite(each).all() for each in every)
            or verdicts.min() < 0
        ):
            raise ValueError("the detector holds impossible values")
        detector.finder.check(labels)
        return detector


def default_collar(typical_seconds: float) -> float:
    """A third of a typical event, to one digit."""
    return max(float(f"{typical_seconds / 3:.1g}"), _LEAST_COLLAR)
