"""Reaching a store: its client, its experiments and its artifacts."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from pdfproj_dist.io.folder import Folder
from pdfproj_dist.tracking.environment import mlflow_environment
from pdfproj_dist.tracking.store import LocalStore, database_of

if TYPE_CHECKING:
    from mlflow import MlflowClient


class Stored(NamedTuple):
    """A file in a run's folder."""

    folder: Folder
    name: str


Files = Mapping[str, bytes | Stored]


def connect(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    if database := database_of(uri):
        LocalStore(database).prepare()
    return MlflowClient(uri)


def open_experiment(client: "MlflowClient", name: str) -> str:
    """The experiment's id. A deleted one keeps its name, so the next takes a number."""
    from mlflow import MlflowException

    database = database_of(client.tracking_uri)
    location = (LocalStore(database).artifacts / "jobs").as_uri() if database else None
    numbered, number = name, 1
    while True:
        if (experiment := client.get_experiment_by_name(numbered)) is None:
            try:
                return client.create_experiment(numbered, location)
            except MlflowException:
                if (experiment := client.get_experiment_by_name(numbered)) is None:
                    raise  # otherwise another job has just created it
        if experiment.lifecycle_stage == "active":
            return experiment.experiment_id
        number += 1
        numbered = f"{name} ({number})"


def upload(client: "MlflowClient", files: Files, artifact_uri: str) -> None:
    """Put files in the artifacts of a run or a model, over any that are there."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
    from mlflow.utils.file_utils import local_file_uri_to_path

    if urlsplit(artifact_uri).scheme in ("", "file"):
        _place(files, Path(local_file_uri_to_path(artifact_uri)))
        return
    with tempfile.TemporaryDirectory() as staging:
        _place(files, Path(staging))
        with mlflow_environment(uploading=True):
            get_artifact_repository(artifact_uri, client.tracking_uri).log_artifacts(staging)


def _place(files: Files, root: Path) -> None:
    for name, content in files.items():
        target = root / name
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # it may be a link, through which a write would pass
        if isinstance(content, bytes):
            target.write_bytes(content)
        elif not _linked(content, target):
            with content.folder.open(content.name) as source, target.open("wb") as copy:
                shutil.copyfileobj(source, copy)


def _linked(file: Stored, target: Path) -> bool:
    """Arrays are large, and only ever replaced whole, so a hard link serves as a copy."""
    if not (file.name.endswith(".npz") and file.folder.is_local):
        return False
    try:
        os.link(file.folder.path(file.name), target)
    except OSError:  # another file system, or one without links
        return False
    return True
