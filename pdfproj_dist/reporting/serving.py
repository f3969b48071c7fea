"""What `mlflow.pyfunc.load_model` and `mlflow models serve` make of a logged classifier."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pdfproj_dist.errors import InputError
from pdfproj_dist.estimator import MixtureClassifier, load_model
from pdfproj_dist.model.batch import describe_verdicts

# Set by MLflow's scoring server, by MLServer, and by Databricks' serving.
_SERVER_VARIABLES = ("__pyfunc_model_path__", "MLSERVER_", "IS_IN_DB_MODEL_SERVING_ENV")
_COLUMNS = ("waveform", "path")


@dataclass(frozen=True)
class PyfuncClassifier:
    classifier: MixtureClassifier

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Each clip's `label`, `probability` and `unknown`."""
        verdicts = self.classifier.judge(_clips(data), (params or {}).get("sample_rate"))
        rows = describe_verdicts(self.classifier.model_, verdicts)
        return pd.DataFrame(rows, columns=["label", "probability", "unknown"])

    def get_raw_model(self) -> MixtureClassifier:
        return self.classifier


class ServedClassifier(PyfuncClassifier):
    """Whoever can reach a server must not make it open files or URLs."""

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        from mlflow import MlflowException  # the only kind whose message reaches the caller

        try:
            clips = list(_clips(data))
            if any(isinstance(clip, str | os.PathLike) for clip in clips):
                raise InputError("A served model opens no paths or URLs. Send the waveforms.")
            return super().predict(clips, params)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error


def _clips(data: Any) -> Any:
    """A table has a clip in each row: in a named column, in its only one, or across them all."""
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


def _load_pyfunc(data_path: str) -> PyfuncClassifier:
    """MLflow's entry point."""
    is_served = any(name.startswith(_SERVER_VARIABLES) for name in os.environ)
    return (ServedClassifier if is_served else PyfuncClassifier)(load_model(data_path))
