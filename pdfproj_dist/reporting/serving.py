"""What `mlflow.pyfunc.load_model` and `mlflow models serve` make of a logged classifier."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowException
from mlflow.exceptions import INVALID_PARAMETER_VALUE

from pdfproj_dist.errors import InputError
from pdfproj_dist.estimator import MixtureClassifier, load_model
from pdfproj_dist.model.batch import describe_verdicts

_COLUMNS = ("waveform", "path")


class RequestError(InputError, MlflowException):
    """Bad input, in the only kind of exception whose message MLflow's server passes on."""

    def __init__(self, *problems: str) -> None:
        MlflowException.__init__(self, "\n".join(problems), INVALID_PARAMETER_VALUE)
        self.problems = problems


@dataclass(frozen=True)
class PyfuncClassifier:
    classifier: MixtureClassifier
    allow_paths: bool

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Return each clip's `label`, `probability` and `unknown`."""
        try:
            clips = _clips(data) if self.allow_paths else [*map(_waveform, _clips(data))]
            verdicts = self.classifier.judge(clips, (params or {}).get("sample_rate"))
        except InputError as error:
            raise RequestError(*error.problems) from error
        rows = describe_verdicts(self.classifier.model_, verdicts)
        return pd.DataFrame(rows, columns=["label", "probability", "unknown"])

    def get_raw_model(self) -> MixtureClassifier:
        return self.classifier


def _waveform(clip: Any) -> np.ndarray:
    """Accept only numbers, so that whoever can reach a server cannot make it open anything."""
    with suppress(ValueError):  # ragged
        if (samples := np.asarray(clip)).dtype.kind in "iuf":
            return samples
    raise InputError(
        "This model takes waveforms, and opens no paths or URLs unless it is loaded with "
        "model_config={'allow_paths': True}."
    )


def _clips(data: Any) -> Any:
    """Take a clip from each row of a table: from a named column, its only one, or them all."""
    if not isinstance(data, pd.DataFrame | Mapping):
        return data
    if "sample_rate" in data:
        raise InputError("Give `sample_rate` in `params`, not as a column.")
    names = [name for name in _COLUMNS if name in data] or list(data)
    if len(names) == 1:
        return data[names[0]]
    if isinstance(data, Mapping) or not all(map(pd.api.types.is_numeric_dtype, data.dtypes)):
        raise InputError("Give the clips in one column, named `waveform` or `path`.")
    return data.to_numpy()


def _load_pyfunc(data_path: str, model_config: Mapping[str, Any] = {}) -> PyfuncClassifier:
    """MLflow's entry point. Logged models name this module, so it must keep its name."""
    classifier = load_model(data_path)
    rate = classifier.model_.design.sample_rate
    with suppress(InputError):  # compiles now, as that may outlast a server's limit on a request
        classifier.judge([np.random.default_rng(0).normal(size=rate // 2)], rate)
    return PyfuncClassifier(classifier, model_config.get("allow_paths") is True)
