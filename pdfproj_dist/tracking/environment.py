"""Settings that MLflow takes from the environment alone, held only while a log is written."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # MLflow resends only what is safe to repeat
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
# A server answers an upload only once it has passed the whole file on to its own store.
_UPLOADING = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "300"}

_lock = threading.Lock()
_holders: list[bool] = []  # whether each is uploading; a worker may drive several jobs at once
_ours: set[str] = set()


@contextmanager
def mlflow_environment(*, uploading: bool = False) -> Iterator[None]:
    """Set the variables that the user has not, until the last holder leaves."""
    with _lock:
        if not _holders:
            _ours.update(ENVIRONMENT.keys() - os.environ.keys())
        _holders.append(uploading)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _holders.remove(uploading)
            _apply()


def _apply() -> None:
    values = ENVIRONMENT | _UPLOADING if any(_holders) else ENVIRONMENT
    os.environ.update({name: values[name] for name in _ours})
    while _ours and not _holders:
        del os.environ[_ours.pop()]
