"""What a model holds, beside its classifier, in order to find events."""

from dataclasses import dataclass, field

import numpy as np

from pdfproj_dist.detection.clip_finder import ClipFinderSettings
from pdfproj_dist.detection.confirming import ConfirmingSettings
from pdfproj_dist.detection.excerpts import ExcerptSettings
from pdfproj_dist.detection.finder import Finder


@dataclass(frozen=True)
class ClipDetector:
    """For a model of cut clips. It has no held-out events to choose a threshold on."""

    finder: ClipFinderSettings = field(default_factory=ClipFinderSettings)
    excerpts: ExcerptSettings = field(default_factory=ExcerptSettings)
    threshold: float = 0.0


@dataclass(frozen=True)
class Detector:
    """What annotated recordings teach."""

    finder: Finder
    confirming: ConfirmingSettings
    weights: np.ndarray  # of `confirming.terms`
    threshold: float
