"""The MLflow store that a job logs to: a server, or a SQLite file."""

import os
import re
import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

lazy import requests

from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.tracking.process import WriterProcess

IDENTITY = "pdfproj.identity"  # the tag by which a job finds its run again
HEADLINE = "_headline/"  # MLflow lists metrics by name, and this comes before any letter
_SQLITE = "sqlite:///"
_DEFAULT_DATABASE = "runs/mlflow.db"
_ARTIFACTS = "pdfproj-artifacts"
# An @ after a slash is part of a path, unless what stands for the port is a password's start.
_USER = re.compile(r"(?<=://)(?:[^\s/]*|[^\s/:]*:(?!\d+/)\S*)@")
_QUERY = re.compile(r"[?#]\S+")
_MISREAD = re.compile(r"\?|%[0-9A-Fa-f]{2}")  # by SQLAlchemy, as a query and as an escape
_CHECK_SECONDS = 5
_ARTIFACT_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def resolve_tracking_uri(given: str | None) -> str:
    """Return a server's URL, or a SQLite URI that means the same from any working directory."""
    uri = given or os.environ.get("MLFLOW_TRACKING_URI") or _SQLITE + _DEFAULT_DATABASE
    path = database_of(uri)
    uri = uri.replace(" ", "%20")  # a space would hide a password from _USER
    if uri.startswith(("http://", "https://")):
        if re.search(r"[?#]", uri):  # not shown, as the mark may be part of a password
            raise InputError(
                "A tracking server's URL cannot hold `?` or `#`. Give credentials in "
                "MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
            )
        return uri.rstrip("/")
    if path is None or path.is_dir() or path.name == ":memory:":
        raise InputError(
            f"{without_credentials(uri)}: not a tracking URI that can be used. Give an MLflow "
            "server (http://host:5000) or a SQLite file (sqlite:///runs/mlflow.db)."
        )
    if found := _MISREAD.search(str(path)):
        raise InputError(
            f"{str(path)[: found.end()]}: MLflow would open another file, as the path holds "
            f"{found[0]!r}. Give --tracking-uri a SQLite file whose whole path is without it."
        )
    return f"{_SQLITE}{path}"


def database_of(uri: str) -> Path | None:
    """The file of a SQLite URI, or None for any other."""
    if not uri.startswith(_SQLITE):
        return None
    return Path(os.path.abspath(os.path.expanduser(uri.removeprefix(_SQLITE))))


def without_credentials(text: str) -> str:
    """Remove the user part and the query of every URL in a text."""
    return _QUERY.sub("", _USER.sub("", text))


def check_tracking(uri: str) -> None:
    """Raise RunError unless a server answers this machine, and accepts its credentials."""
    if database_of(uri):
        return
    server = f"The tracking server at {without_credentials(uri)}"
    insecure = os.environ.get("MLFLOW_TRACKING_INSECURE_TLS", "").lower() in ("true", "1")
    try:
        reply = requests.get(  # MLflow's own client takes seconds to import
            f"{uri}/api/2.0/mlflow/experiments/search?max_results=1",
            timeout=_CHECK_SECONDS,
            verify=not insecure and (os.environ.get("MLFLOW_TRACKING_SERVER_CERT_PATH") or True),
            cert=os.environ.get("MLFLOW_TRACKING_CLIENT_CERT_PATH"),
        )
    except (OSError, ValueError) as error:
        raise RunError(
            f"{server} does not answer ({type(error).__name__}). "
            "Start it, or give another with --tracking-uri."
        ) from None  # the cause may quote the URL's password
    if reply.status_code == 403 and "host" in reply.text.lower():
        raise RunError(f"{server} refuses that host name. Add it to the server's --allowed-hosts.")
    if reply.status_code in (401, 403):  # only MLflow knows all its ways of logging in
        try:
            writer = WriterProcess.open(uri)
            writer.call("log_in")
            writer.release()
        except RunError:
            raise RunError(
                f"{server} refuses the login. Check MLFLOW_TRACKING_USERNAME and "
                "MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
            ) from None
    elif reply.status_code != 200:
        raise RunError(
            f"{server} does not answer as MLflow does (HTTP {reply.status_code}). "
            "Check the address."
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


@dataclass(frozen=True)
class LocalStore:
    """A SQLite store with its artifacts beside it, read without the cost of importing MLflow."""

    database: Path

    @property
    def artifacts(self) -> Path:
        return self.database.parent / _ARTIFACTS

    def exists(self) -> bool:
        return self.database.is_file() and self.database.stat().st_size > 0

    def follow_move(self) -> None:
        """Point the absolute paths that MLflow keeps at where the artifacts now are."""
        if not (self.exists() and self.artifacts.is_dir()):
            return
        root, mark = f"{self.artifacts.as_uri()}/", f"/{_ARTIFACTS}/"
        with self._connection() as connection:
            for table, column in _ARTIFACT_COLUMNS.items():
                query = f"SELECT rowid, {column} FROM {table} WHERE {column} LIKE ?"
                for row, old in connection.execute(query, [f"file:%{mark}%"]).fetchall():
                    if not old.startswith(root):
                        update = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
                        connection.execute(update, [root + old.rpartition(mark)[2], row])

    def is_finished(self, identity: str) -> bool:
        """Whether the run with this identity is finished, and not deleted."""
        tagged = "run_uuid IN (SELECT run_uuid FROM tags WHERE key = ? AND value = ?)"
        finished = f"status = 'FINISHED' AND {tagged}"
        return self.newest_experiment(finished, IDENTITY, identity) is not None

    def newest_experiment(self, condition: str = "1", *values: str) -> str | None:
        """The id of the experiment that holds the latest run to meet an SQL condition."""
        if not self.exists():
            return None
        with self._connection() as connection:
            row = connection.execute(
                "SELECT experiment_id FROM runs WHERE lifecycle_stage = 'active' "
                f"AND {condition} ORDER BY start_time DESC LIMIT 1",
                values,
            ).fetchone()
        return row and str(row[0])

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.database, timeout=20)) as connection, connection:
                yield connection
        except sqlite3.Error as error:
            raise InputError(
                f"{self.database}: cannot be used as an MLflow store ({error}). "
                "Give another with --tracking-uri."
            ) from error
