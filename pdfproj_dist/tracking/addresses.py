"""Tracking URIs: which are accepted, whether they answer, and how they are shown."""

import os
import re
import shlex
from pathlib import Path

from pdfproj_dist.errors import InputError, RunError

_SQLITE = "sqlite:///"
_DEFAULT_DATABASE = "runs/mlflow.db"
# An @ after a slash is part of a path, unless what stands for the port is a password's start.
_USER = re.compile(r"(?<=://)(?:[^\s/]*|[^\s/:]*:(?!\d+/)\S*)@")
_MISREAD = re.compile(r"\?|%[0-9A-Fa-f]{2}")  # by SQLAlchemy, as a query and as an escape
_CHECK_SECONDS = 5


def resolve_tracking_uri(given: str | None) -> str:
    """A server's URL, or a SQLite URI that means the same from any working directory."""
    uri = given or os.environ.get("MLFLOW_TRACKING_URI") or _SQLITE + _DEFAULT_DATABASE
    path = database_of(uri)
    uri = uri.replace(" ", "%20")  # a space would hide a password from _USER
    if uri.startswith(("http://", "https://")):
        return uri.rstrip("/")
    if path is None or path.is_dir() or path.name == ":memory:":
        raise InputError(
            f"{without_credentials(uri)}: not a tracking URI that can be used. Give an MLflow "
            "server (http://host:5000) or a SQLite file (sqlite:///runs/mlflow.db)."
        )
    if found := _MISREAD.search(str(path)):
        raise InputError(
            f"{path}: MLflow would open another file, as the path holds {found[0]!r}. "
            "Give --tracking-uri a SQLite file whose whole path is without it."
        )
    return f"{_SQLITE}{path}"


def database_of(uri: str) -> Path | None:
    """The file of a SQLite URI."""
    if not uri.startswith(_SQLITE):
        return None
    return Path(os.path.abspath(os.path.expanduser(uri.removeprefix(_SQLITE))))


def without_credentials(text: str) -> str:
    return _USER.sub("", text)


def check_tracking(uri: str) -> None:
    """Raise RunError unless a server answers this machine."""
    if database_of(uri):
        return
    import requests

    shown = without_credentials(uri)
    insecure = os.environ.get("MLFLOW_TRACKING_INSECURE_TLS", "").lower() in ("true", "1")
    try:
        reply = requests.get(
            f"{uri}/api/2.0/mlflow/experiments/search?max_results=1",
            timeout=_CHECK_SECONDS,
            verify=not insecure and (os.environ.get("MLFLOW_TRACKING_SERVER_CERT_PATH") or True),
            cert=os.environ.get("MLFLOW_TRACKING_CLIENT_CERT_PATH"),
        )
    except (OSError, ValueError) as error:
        raise RunError(
            f"The tracking server at {shown} does not answer ({type(error).__name__}). "
            "Start it, or give another with --tracking-uri."
        ) from None  # the cause may quote the URL's password
    if reply.status_code == 403 and "host" in reply.text.lower():
        raise RunError(
            f"The tracking server at {shown} refuses that host name. "
            "Add it to the server's --allowed-hosts."
        )
    # A request for credentials is an answer: MLflow's client sends those of the environment.
    if reply.status_code not in (200, 401, 403):
        raise RunError(
            f"The tracking server at {shown} does not answer as MLflow does "
            f"(HTTP {reply.status_code}). Check the address."
        )


def page_url(server: str, experiment_id: str, run_id: str = "") -> str:
    """A run's page or an experiment's, outside the GenAI view that the UI would open in."""
    page = f"experiments/{experiment_id}/runs/{run_id}".rstrip("/")
    return f"{without_credentials(server)}/#/{page}?workflowType=machine_learning"


def ui_command(uri: str) -> str:
    """The command that shows a SQLite store."""
    if database_of(uri) == Path.cwd() / _DEFAULT_DATABASE:
        return "pdfproj ui"
    return f"pdfproj ui --tracking-uri {shlex.quote(uri)}"
