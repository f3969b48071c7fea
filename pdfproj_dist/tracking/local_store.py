"""A SQLite store with its artifacts beside it. Reading it here spares MLflow's import."""

import logging
import os
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from pdfproj_dist.errors import InputError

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
