"""The classifier under scikit-learn's conventions."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from pdfproj_dist import limits
from pdfproj_dist.errors import InputError
from pdfproj_dist.heads.mixture import PAPER_ANNEALING
from pdfproj_dist.heads.novelty import FALSE_ALARM_RATE
from pdfproj_dist.io.decoding import read_header
from pdfproj_dist.io.waveforms import stream_waveform
from pdfproj_dist.model.arguments import Clips, as_list, is_path, known_rate, read_sounds
from pdfproj_dist.model.detection import Event, detect, detect_in_file
from pdfproj_dist.model.files import read_model, write_model
from pdfproj_dist.model.fitting import fit_model
from pdfproj_dist.model.model import Model, Sound, Verdicts
from pdfproj_dist.model.settings import DecisionSettings, Settings
from pdfproj_dist.model.synthesis import synthesise
from pdfproj_dist.projection.branch import Branch
from pdfproj_dist.projection.conditioning import working_rate

_NAME = "MixtureClassifier"


class MixtureClassifier(ClassifierMixin, BaseEstimator):
    """Classifies clips by PDF projection.

    A clip is a waveform of any length, (frames,) or (frames, channels), or the path of an audio
    file. The parameters after `sample_rate` are the job file's keys of the same names, and None
    leaves one to the preset.

    Parameters
    ----------
    sample_rate
        The rate of waveforms given as arrays; once fitted, the training clips' by default.
        Files carry their own.
    branches
        `Branch` objects, or mappings with the keys of a job file's `[[branches]]`.
    n_jobs
        Threads for `fit`; -1 is one for each core.
    """

    def __init__(
        self,
        sample_rate: int | None = None,
        *,
        preset: str = "default",
        branches: Sequence[Branch | Mapping[str, Any]] | None = None,
        states: int | None = None,
        steps: int | None = None,
        shrinkage: float | None = None,
        engine: str = "native",
        method: str | None = None,
        annealing: float = PAPER_ANNEALING,
        weights: Sequence[float] | None = None,
        priors: Mapping[Any, float] | None = None,
        false_alarm_rate: float = FALSE_ALARM_RATE,
        seed: int = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.sample_rate = sample_rate
        self.preset = preset
        self.branches = branches
        self.states = states
        self.steps = steps
        self.shrinkage = shrinkage
        self.engine = engine
        self.method = method
        self.annealing = annealing
        self.weights = weights
        self.priors = priors
        self.false_alarm_rate = false_alarm_rate
        self.seed = seed
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags

    def fit(self, X: Clips, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Train on clips and their labels. `groups` stay whole in the inner validation."""
        settings, clips, labels = self._settings(), as_list(X), column_or_1d(y)
        check_classification_targets(labels)
        classes, truth = np.unique(labels, return_inverse=True)
        units = None if groups is None else column_or_1d(groups).astype(str)
        if len(labels) != len(clips) or (units is not None and len(units) != len(clips)):
            raise InputError(
                f"Give one label, and one group if any, for each of {len(clips)} clips."
            )
        if not 2 <= len(classes) <= limits.MAX_LABELS:
            raise InputError(f"Give 2 to {limits.MAX_LABELS:,} labels, not {len(classes):,}.")
        sounds = list(read_sounds(clips, self.sample_rate))
        lossy = any(read_header(os.fspath(clip)).lossy for clip in clips if is_path(clip))
        rates = {rate for _, rate in sounds}
        design = settings.design(
            working_rate(rates, lossy),
            float(np.median([len(samples) / rate for samples, rate in sounds])),
            [str(label) for label in classes],
            rates,
        )
        threads = effective_n_jobs(self.n_jobs)
        self.model_ = fit_model(design, sounds, truth, classes.tolist(), units, threads)
        self.classes_ = classes
        return self

    def predict(self, X: Clips, sample_rate: int | None = None) -> np.ndarray:
        """The likeliest label of each clip. `sample_rate` is these waveforms', if it differs."""
        best = self.predict_proba(X, sample_rate).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Clips, sample_rate: int | None = None) -> np.ndarray:
        """Calibrated probabilities (clips, labels), in the order of `classes_`."""
        return self.judge(X, sample_rate).probability

    def judge(self, X: Clips, sample_rate: int | None = None) -> Verdicts:
        """Each clip's `probability`, `familiarity`, and whether it is `unknown`."""
        return self._fitted().judge(self._sounds(X, sample_rate))

    def log_likelihood(self, X: Clips, sample_rate: int | None = None) -> np.ndarray:
        """log J + log p(Z|H) as (clips, labels, branches)."""
        return self._fitted().log_likelihood(self._sounds(X, sample_rate))

    def detect(
        self, recording: ArrayLike | str | os.PathLike, sample_rate: int | None = None
    ) -> list[Event]:
        """The events in a file or waveform of any length, in order of time."""
        model = self._fitted()
        if isinstance(recording, str | os.PathLike):
            return detect_in_file(model, os.fspath(recording))
        rate = known_rate(self._rate(sample_rate))
        return detect(model, stream_waveform(recording, rate, "the recording"), rate)

    def synthesise(self, label: Any, count: int = 1, seed: int = 0) -> list[np.ndarray]:
        """Waveforms drawn from a label's HMM, at `model_.design.sample_rate`."""
        return list(synthesise(self._fitted(), label, count, seed))

    def save(self, folder: str | os.PathLike) -> None:
        """Write a model folder, which `load_model` and the command line read."""
        write_model(self._fitted(), os.fspath(folder))

    def _fitted(self) -> Model:
        check_is_fitted(self)
        if self.false_alarm_rate != self.model_.design.false_alarm_rate:  # needs no refit
            rate = DecisionSettings.checked({"false_alarm_rate": self.false_alarm_rate}, _NAME)
            design = replace(self.model_.design, false_alarm_rate=rate.false_alarm_rate)
            self.model_ = replace(self.model_, design=design)
        return self.model_

    def _sounds(self, X: Clips, sample_rate: int | None) -> Iterator[Sound]:
        return read_sounds(as_list(X), self._rate(sample_rate))

    def _rate(self, given: int | None) -> int | None:
        return given or self.sample_rate or self.model_.design.waveform_rate

    def _settings(self) -> Settings:
        # What is of the wrong type goes through as it is, for the settings to name.
        rows, priors = self.branches, self.priors
        if isinstance(rows, Sequence):
            rows = [vars(each) if isinstance(each, Branch) else each for each in rows]
        if isinstance(priors, Mapping):
            priors = {str(label): prior for label, prior in priors.items()}
        values = {
            "preset": self.preset,
            "engine": self.engine,
            "seed": self.seed,
            "branches": rows,
            "hmm": {"states": self.states, "steps": self.steps, "shrinkage": self.shrinkage},
            "decision": {
                "method": self.method,
                "annealing": self.annealing,
                "weights": self.weights,
                "priors": priors,
                "false_alarm_rate": self.false_alarm_rate,
            },
        }
        return Settings.checked(values, _NAME)


def load_model(folder: str | os.PathLike) -> MixtureClassifier:
    """The fitted classifier in a model folder, or in a run's folder, at a path or URL."""
    model = read_model(os.fspath(folder))
    design, rule = model.design, model.design.rule
    settings = Settings.model_validate({}).filled_in(design)
    classifier = MixtureClassifier(
        design.waveform_rate,
        branches=[row.model_dump() for row in settings.branches or ()],
        **settings.hmm.model_dump(exclude={"tolerance"}),
        engine=design.engine,
        method=rule.method,
        annealing=rule.annealing,
        weights=rule.weights,
        priors=dict(zip(model.labels, rule.priors, strict=True)) if rule.priors else None,
        false_alarm_rate=design.false_alarm_rate,
        seed=design.seed,
    )
    classifier.model_, classifier.classes_ = model, np.array(model.labels)
    return classifier
