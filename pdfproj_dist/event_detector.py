"""The detector under scikit-learn's conventions."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.utils.validation import column_or_1d

from pdfproj_dist.data.recordings import rows_of_marks
from pdfproj_dist.errors import InputError
from pdfproj_dist.estimator import Clips, MixtureClassifier, _as_list, _classes, _known_rate
from pdfproj_dist.io.waveforms import check_recording
from pdfproj_dist.workflow.detection import train_detector_in_memory


class EventDetector(MixtureClassifier):
    """Learn from annotated recordings to `detect` their kinds of event.

    The parameters are `MixtureClassifier`'s, and set up the classifier that confirms each event.

    Attributes
    ----------
    classes_
        The labels, and last "(background)".
    model_
        The trained model. `model_.detector.threshold` is the default threshold.
    """

    def fit(  # type: ignore[override]
        self,
        recordings: Clips,
        events: Iterable[Iterable[Sequence[Any]]],
        groups: ArrayLike | None = None,
        collar: float | None = None,
    ) -> Self:
        """Learn the marked events, and the background from all other time.

        Parameters
        ----------
        recordings
            Files or waveforms, but not both, of any length.
        events
            For each recording, every event's start and end in seconds, and its label. The label
            "(checked)" marks the only time that is annotated.
        groups
            Each recording's group, such as its site. Groups stay whole in the inner validation.
        collar
            Seconds by which a found event's start may miss; a third of a typical event by default.
        """
        given, marks = _as_list(recordings), [[tuple(e)[:3] for e in own] for own in events]
        names = [None] * len(given) if groups is None else column_or_1d(groups).astype(str).tolist()
        if not len(marks) == len(names) == len(given):
            raise InputError(
                f"Give events, and a group if any, for each of {len(given)} recordings."
            )
        if collar is not None and not 0 < collar < np.inf:
            raise InputError(f"The collar is a positive number of seconds, not {collar}.")
        paths = [os.fspath(each) for each in given if isinstance(each, str | os.PathLike)]
        waveforms = {}
        if not paths:
            rate, paths = (
                _known_rate(self.sample_rate),
                [f"recording {n}" for n in range(len(given))],
            )
            waveforms = {
                k: (check_recording(x, rate, k), rate) for k, x in zip(paths, given, strict=True)
            }
        elif len(paths) < len(given):
            raise InputError("Give the recordings all as files, or all as waveforms.")
        rows = [
            row for each in zip(paths, marks, names, strict=True) for row in rows_of_marks(*each)
        ]
        threads = effective_n_jobs(self.n_jobs)
        model = train_detector_in_memory(self._settings([]), rows, waveforms, collar, threads)
        own = {str(label): np.array(label).item() for each in marks for *_, label in each}
        self.model_ = replace(model, labels=tuple(own.get(str(k), k) for k in model.labels))
        self.classes_ = _classes(self.model_)
        return self
