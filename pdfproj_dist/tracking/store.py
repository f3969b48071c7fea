"""The MLflow store that a job logs to: a server, or a SQLite file."""

import logging
import os
import re
import shlex
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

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


ARTIFACTS = "pdfproj-artifacts"
_LOCATIONS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


@dataclass(frozen=True)
class LocalStore:
    database: Path

    @property
    def artifacts(self) -> Path:
        return self.database.parent / ARTIFACTS

    def exists(self) -> bool:
        return self.database.is_file() and self.database.stat().st_size > 0

    def prepare(self) -> None:
        """Make the store ready for a client of MLflow's in this process."""
        self.database.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{self.database}.lock"):
            if not self.exists():  # MLflow cannot finish a database whose creation was cut short
                partial = self.database.with_name(f".{uuid.uuid4().hex}.partial")
                try:
                    self._open_and_close(partial)
                    os.replace(partial, self.database)
                finally:
                    partial.unlink(missing_ok=True)
            # MLflow pools connections by path, and they would write to a file since deleted.
            self._open_and_close(self.database)

    def _open_and_close(self, database: Path) -> None:
        """MLflow creates the tables that are missing."""
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)  # which announces it
        SqlAlchemyStore(f"sqlite:///{database}", self.artifacts.as_uri()).engine.dispose()

    def relocated(self, uri: str) -> str:
        """Where an artifact URI that MLflow recorded leads now that the folder may have moved."""
        _, mark, below = uri.rpartition(f"/{ARTIFACTS}/")
        if mark and uri.startswith("file:") and self.artifacts.is_dir():
            return f"{self.artifacts.as_uri()}/{below}"
        return uri

    def follow_move(self) -> None:
        """Point the absolute paths that MLflow keeps at where the artifacts now are."""
        if not (self.exists() and self.artifacts.is_dir()):
            return
        with self._connection() as connection:
            for table, column in _LOCATIONS.items():
                query = f"SELECT rowid, {column} FROM {table} WHERE instr({column}, ?) != 1"
                rows = connection.execute(query, [f"{self.artifacts.as_uri()}/"])
                moved = [(new, row) for row, old in rows if (new := self.relocated(old)) != old]
                if moved:
                    update = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
                    connection.executemany(update, moved)

    def is_finished(self, tag: str, value: str) -> bool:
        """Whether a finished run with this tag is there, and not deleted."""
        tagged = "run_uuid IN (SELECT run_uuid FROM tags WHERE key = ? AND value = ?)"
        return self._newest(f"status = 'FINISHED' AND {tagged}", tag, value) is not None

    def newest_experiment(self) -> str | None:
        """The id of the experiment in which a run was last started."""
        return self._newest("1")

    def _newest(self, condition: str, *values: str) -> str | None:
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
