"""The classifier under scikit-learn's conventions."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from pdfproj_dist import limits
from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.table import Sound
from pdfproj_dist.errors import InputError
from pdfproj_dist.heads.mixture import PAPER_ANNEALING
from pdfproj_dist.heads.novelty import FALSE_ALARM_RATE
from pdfproj_dist.io.decoding import decode_with_header
from pdfproj_dist.io.waveforms import check_waveform, stream_waveform
from pdfproj_dist.model.adaptation import adapt, sample_for_adapting
from pdfproj_dist.model.detection import Event, Listener, detect, detect_in_file
from pdfproj_dist.model.files import read_model, write_model
from pdfproj_dist.model.model import Model, Verdicts
from pdfproj_dist.model.settings import DecisionSettings, Settings
from pdfproj_dist.model.synthesis import synthesise
from pdfproj_dist.projection.branch import Branch
from pdfproj_dist.workflow.train import train_in_memory

Clips = Iterable[ArrayLike | str | os.PathLike]
_NAME = "MixtureClassifier"
# So many rows, each too short to be a sound, are the frames of one clip.
_FEWEST_FRAMES = 500


class MixtureClassifier(ClassifierMixin, BaseEstimator):
    """Classify clips by PDF projection.

    A clip is a waveform of any length, (frames,) or (frames, channels), or the path of an audio
    file. A parameter that is None is left to the preset.

    Parameters
    ----------
    sample_rate
        The rate of waveforms given as arrays; once fitted, the training clips' by default.
        Files carry their own.
    preset
        "default", or "paper" for exactly the paper's method.
    branches
        `Branch` objects, or mappings with the keys of a job file's `[[branches]]`.
    states
        The number of states in each HMM.
    steps
        The most steps of EM.
    tolerance
        EM stops once a step gains fewer nats than this for each feature value.
    shrinkage
        The frames, for each dimension, that an HMM's pooled covariance counts as in every state.
    engine
        "native", or "hmmlearn" to train and score the labels' HMMs with that library.
    use_level
        Whether a clip's level counts, as it may on a fixed rig. The default preset ignores it.
    copies
        Training copies of each clip, with margins, noise or a narrower band.
    method
        "fusion", or "mixture" for the paper's eq. 6.
    annealing
        The mixture's l.
    weights
        The mixture's α, one for each branch; flat by default.
    priors
        Each label's prior. By default they are the training shares in the fusion, and equal in a
        mixture. A change needs no refit.
    false_alarm_rate
        The share of trained labels' clips that are marked unknown. A change needs no refit.
    seed
        Deals the clips into inner folds.
    n_jobs
        Threads for `fit`; -1 is one for each core.

    Attributes
    ----------
    classes_
        The labels, sorted.
    model_
        The trained model, with its `design` and its `hmms`.

    Examples
    --------
    >>> time = np.arange(2000) / 8000
    >>> rings = [np.sin(speed * time) * np.exp(-30 * time) for speed in (3000, 3030, 7000, 7070)]
    >>> classifier = MixtureClassifier(8000).fit(rings, ["low", "low", "high", "high"])
    >>> classifier.predict([np.sin(7030 * time) * np.exp(-25 * time)]).tolist()
    ['high']
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        sample_rate: int | None = None,
        *,
        preset: str = "default",
        branches: Sequence[Branch | Mapping[str, Any]] | None = None,
        states: int | None = None,
        steps: int | None = None,
        tolerance: float | None = None,
        shrinkage: float | None = None,
        engine: str = "native",
        use_level: bool | None = None,
        copies: int | None = None,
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
        self.tolerance = tolerance
        self.shrinkage = shrinkage
        self.engine = engine
        self.use_level = use_level
        self.copies = copies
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
        """Train on labelled clips.

        Parameters
        ----------
        X
            The clips.
        y
            Each clip's label. With only one, the model tells clips like these from any others.
        groups
            Each clip's group, such as its speaker. Groups stay whole in the inner validation.
        """
        clips, labels = _as_list(X), column_or_1d(y)
        check_classification_targets(labels)
        classes, truth = np.unique(labels, return_inverse=True)
        settings = self._settings(classes.tolist())
        names = [None] * len(clips) if groups is None else column_or_1d(groups).astype(str).tolist()
        if not len(labels) == len(names) == len(clips):
            raise InputError(
                f"Give one label, and one group if any, for each of {len(clips)} clips."
            )
        if not 1 <= len(classes) <= limits.MAX_LABELS:
            raise InputError(f"Give 1 to {limits.MAX_LABELS:,} labels, not {len(classes):,}.")
        sounds, lossy = zip(*_read(clips, self.sample_rate), strict=True)
        sources = [
            os.fspath(c) if isinstance(c, str | os.PathLike) else f"clip {n}"
            for n, c in enumerate(clips)
        ]
        table = [Clip(source, "", group) for source, group in zip(sources, names, strict=True)]
        threads = effective_n_jobs(self.n_jobs)
        self.model_ = train_in_memory(
            settings, sounds, truth, classes.tolist(), table, lossy, threads
        )
        self.classes_ = classes
        return self

    def predict(self, X: Clips, sample_rate: int | None = None) -> np.ndarray:
        """Return the likeliest label of each clip.

        Parameters
        ----------
        X
            The clips.
        sample_rate
            The rate of these waveforms, if it is not the classifier's.
        """
        best = self.predict_proba(X, sample_rate).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Clips, sample_rate: int | None = None) -> np.ndarray:
        """Return calibrated probabilities (clips, labels), in the order of `classes_`.

        Parameters
        ----------
        X, sample_rate
            As for `predict`.
        """
        return self.judge(X, sample_rate).probability

    def judge(self, X: Clips, sample_rate: int | None = None) -> Verdicts:
        """Return each clip's `probability`, `familiarity`, and whether it is `unknown`.

        Parameters
        ----------
        X, sample_rate
            As for `predict`.
        """
        return self._model().judge(self._sounds(X, sample_rate))

    def log_likelihood(self, X: Clips, sample_rate: int | None = None) -> np.ndarray:
        """Return log J + log p(Z|H) as (clips, labels, branches).

        Parameters
        ----------
        X, sample_rate
            As for `predict`.
        """
        return self._model().log_likelihood(self._sounds(X, sample_rate))

    def detect(
        self,
        recording: ArrayLike | str | os.PathLike,
        sample_rate: int | None = None,
        threshold: float | None = None,
    ) -> list[Event]:
        """Find the events in a recording, in order of time.

        Parameters
        ----------
        recording
            A file or a waveform, of any length.
        sample_rate
            The waveform's rate, if it is not the classifier's.
        threshold
            The least probability of an event. A detector's default gave its best held-out F1, and
            that of a classifier of cut clips is 0.
        """
        model = self._model()
        if isinstance(recording, str | os.PathLike):
            return list(detect_in_file(model, os.fspath(recording), threshold))
        rate = _known_rate(self._rate(sample_rate))
        return detect(
            model, stream_waveform(recording, rate, "the recording"), rate, threshold=threshold
        )

    def listen(self, sample_rate: int | None = None, threshold: float | None = None) -> Listener:
        """Return an object that takes a stream's blocks, and returns each event once it is decided.

        Parameters
        ----------
        sample_rate, threshold
            As for `detect`.
        """
        return Listener(self._model(), _known_rate(self._rate(sample_rate)), threshold)

    def adapt(self, X: Clips, sample_rate: int | None = None) -> Self:
        """Return a copy that is fitted to a new microphone or room.

        Parameters
        ----------
        X
            Unlabelled clips recorded there, of trained labels: 10 or more, of as many as may be.
        sample_rate
            As for `predict`.
        """
        adapted, sample = copy.copy(self), sample_for_adapting(self._model(), _as_list(X))
        adapted.model_ = adapt(self._model(), self._sounds(sample, sample_rate))
        return adapted

    def synthesise(self, label: Any, count: int = 1, seed: int = 0) -> list[np.ndarray]:
        """Draw waveforms from a label's HMM, at `model_.design.sample_rate`.

        Parameters
        ----------
        label
            One of `classes_`.
        count
            How many waveforms.
        seed
            The same seed gives the same waveforms.
        """
        return list(synthesise(self._model(), label, count, seed))

    def save(self, folder: str | os.PathLike) -> None:
        """Write the model, for `load_model` and the command line.

        Parameters
        ----------
        folder
            A path or URL that is new, empty, or another model's.
        """
        write_model(self._model(), os.fspath(folder))

    def _model(self) -> Model:
        """`model_`, under the present values of the parameters that need no refit."""
        check_is_fitted(self)
        model, labels = self.model_, self.model_.labels
        values = {"priors": self._priors(labels), "false_alarm_rate": self.false_alarm_rate}
        return model.with_decision(DecisionSettings.checked(values, _NAME))

    def _sounds(self, X: Clips, sample_rate: int | None) -> Iterator[Sound]:
        return (sound for sound, _ in _read(_as_list(X), self._rate(sample_rate)))

    def _rate(self, given: int | None) -> int | None:
        return given or self.sample_rate or self.model_.design.waveform_rate

    def _priors(self, labels: Sequence[Any]) -> Any:
        """The priors of these labels, by name. A fold of scikit-learn's may lack some others."""
        if not isinstance(self.priors, Mapping):
            return self.priors
        priors = {str(label): prior for label, prior in self.priors.items()}
        if not set(map(str, labels)) <= priors.keys() and set(labels) <= set(range(len(priors))):
            # `cross_val_predict` passes each label as its place among the sorted labels.
            priors = {str(n): self.priors[label] for n, label in enumerate(sorted(self.priors))}
        return {str(label): priors[str(label)] for label in labels if str(label) in priors}

    def _settings(self, labels: Sequence[Any]) -> Settings:
        # What is of the wrong type goes through as it is, for the settings to name.
        values, rows = self.get_params(), self.branches
        if isinstance(rows, Sequence):
            rows = [vars(each) if type(each) is Branch else each for each in rows]
        values |= {"branches": rows, "priors": self._priors(labels)}
        for name, table in Settings.TABLES.items():
            values[name] = {key: values[key] for key in table.model_fields}
        return Settings.checked({key: values[key] for key in Settings.model_fields}, _NAME)


def load_model(folder: str | os.PathLike) -> MixtureClassifier:
    """Load a fitted classifier.

    Parameters
    ----------
    folder
        A model's folder or its run's, at a path or URL.
    """
    model = read_model(os.fspath(folder))
    values, priors = model.settings.model_dump(), model.design.rule.priors
    for name in Settings.TABLES:
        values |= values.pop(name)
    values["priors"] = priors and dict(zip(model.labels, priors, strict=True))
    values["false_alarm_rate"] = model.design.false_alarm_rate
    classifier = MixtureClassifier(model.design.waveform_rate, **values)
    classifier.model_, classifier.classes_ = model, _classes(model)
    return classifier


def _classes(model: Model) -> np.ndarray:
    """The labels, each of its own type: a detector's last is text whatever the others are."""
    return np.array(model.labels, object if len(set(map(type, model.labels))) > 1 else None)


def _as_list(given: Any) -> list:
    """The clips in any container. A table's rows are clips, as are the cells of its only column."""
    if hasattr(given, "to_numpy"):
        given = given.to_numpy()
    shape: Sequence[int] = getattr(given, "shape", ())
    if shape[1:] == (1,):
        given = given[:, 0]
    is_multichannel = (
        len(shape) == 2 and shape[0] >= _FEWEST_FRAMES and 1 < shape[1] <= limits.MAX_CHANNELS
    )
    if not (isinstance(given, str | os.PathLike) or is_multichannel):
        clips = list(given)
        if not clips or isinstance(clips[0], str | os.PathLike) or not np.isscalar(clips[0]):
            return clips
    raise InputError("Give a list of clips. For one clip, put it in a list: [clip].")


def _known_rate(sample_rate: int | None) -> int:
    if sample_rate is None:
        raise InputError(
            "Give the waveforms' `sample_rate`. It can be left out only once the classifier has "
            "been trained on clips that all have one rate."
        )
    return int(sample_rate)


def _read(clips: list, sample_rate: int | None) -> Iterator[tuple[Sound, bool]]:
    """Each clip's sound, and whether it was lossy. Every bad clip is named, all at the end."""
    problems: list[str] = []
    for index, clip in enumerate(clips):
        rate = None if isinstance(clip, str | os.PathLike) else _known_rate(sample_rate)
        try:
            if rate is None:
                samples, header = decode_with_header(os.fspath(clip))
                found = (samples, header.sample_rate), header.lossy
            else:
                found = (check_waveform(clip, rate, f"clip {index}"), rate), False
        except InputError as error:
            problems += error.problems
        if not problems:
            yield found
    if problems:
        raise InputError(*problems)
