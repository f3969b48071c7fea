"""The calls to MLflow that write a job's log. Only `process` imports this.

Every step first looks at what is already there, and the run is marked finished last, so a log
that was cut short at any point is completed by repeating the same calls.
"""

import os
import re
import sqlite3
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow import MlflowClient, MlflowException
from mlflow.entities import LoggedModel, LoggedModelOutput, Metric, Param, Run, RunTag
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
lazy from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from pdfproj_dist.io.folder import Folder
from pdfproj_dist.provenance import PACKAGE
from pdfproj_dist.storage.lock import locked
from pdfproj_dist.tracking.store import HEADLINE, IDENTITY, LocalStore, database_of

_PARENT, _BRANCH = "mlflow.parentRunId", "pdfproj.branch"
_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_REQUEST_SECONDS = "15"
_UPLOAD_SECONDS = "300"  # a server answers only once its own store has the whole file
_LOADER = Path(__file__).with_name("pdfproj_loader.py")
# MLflow makes a store by running all its migrations, which takes seconds. Their result is kept.
_SCHEMA = Path(__file__).with_name("__pycache__") / f"mlflow-{mlflow.__version__}.sql"
Points = Iterable[tuple[str, float, int]]  # a metric's key, value and step


class Writer:
    """One run, with a child run for each branch. `files` are folders on this machine."""

    _parent: Run

    def __init__(self, uri: str) -> None:
        self._upload_seconds = os.environ.get(_TIMEOUT, _UPLOAD_SECONDS)
        os.environ.setdefault(_TIMEOUT, _REQUEST_SECONDS)
        self._artifacts = None
        if database := database_of(uri):
            _create(store := LocalStore(database))
            self._artifacts = (store.artifacts / "jobs").as_uri()
        self._client = MlflowClient(uri)
        self._children: dict[str, Run] = {}
        self._models: dict[str, LoggedModel] = {}  # left by an earlier attempt, by source run

    def log_in(self) -> None:
        self._client.search_experiments(max_results=1)

    def begin(self, name: str, tags: dict, parameters: dict) -> tuple[str, str, bool]:
        """Return the experiment's id, the run's, and whether the run is already finished.

        A deleted experiment keeps its name, and so does another user's: the next takes a number.
        """
        for number in count(1):
            if experiment := self._experiment(name if number == 1 else f"{name} ({number})"):
                with _unless_denied():
                    self._parent = self._open_run(experiment, tags)
                    break
        info = self._parent.info
        if info.status != "FINISHED":
            self._log(self._parent, parameters=parameters)
        return info.experiment_id, info.run_id, info.status == "FINISHED"

    def log_branch(self, name: str, parameters: dict, files: str, flavor: dict) -> None:
        child = self._child(name)
        self._log(child, parameters=parameters)

        def save(model: Model) -> str:
            model.add_flavor("pdfproj_hmms", **flavor).save(os.path.join(files, "MLmodel"))
            return files

        self._log_model(child, self._model(child, name, "HMMs", parameters), save)

    def log_detector(self, name: str, files: str) -> None:
        model = self._model(child := self._child(name), "fold-detector", "detector", {})
        self._log_model(child, model, partial(_save_classifier, files))

    def log_setting(self, name: str, parameters: dict, points: Points, tags: dict) -> None:
        self._log(child := self._child(name), points, parameters, tags)
        self._client.set_terminated(child.info.run_id)

    def finish_branch(self, name: str, points: Points) -> None:
        self._log(child := self._child(name), points)
        self._client.set_terminated(child.info.run_id)

    def finish(
        self, points: Points, tags: dict, files: str, model_files: str, kind: str, parameters: dict
    ) -> None:
        """`parameters` are the model's."""
        self._upload(self._client.log_artifacts, self._parent.info.run_id, files)
        model = self._model(self._parent, kind, kind, parameters)
        self._log(self._parent, points, tags=tags, model=model.model_id)
        self._log_model(self._parent, model, partial(_save_classifier, model_files))
        self._client.set_terminated(self._parent.info.run_id)

    def finish_scan(self, points: Points, files: str) -> None:
        self._upload(self._client.log_artifacts, self._parent.info.run_id, files)
        self._log(self._parent, points)
        self._client.set_terminated(self._parent.info.run_id)

    def end(self, status: str) -> None:
        for each in (self._parent, *self._children.values()):
            self._client.set_terminated(each.info.run_id, status)

    def _experiment(self, name: str) -> str | None:
        """Find or create an experiment, and return its id, or None if it cannot be used."""
        for _ in range(2):  # another job may create it meanwhile
            with _unless_denied():
                if found := self._client.get_experiment_by_name(name):
                    return found.experiment_id if found.lifecycle_stage == "active" else None
            try:
                return self._client.create_experiment(name, self._artifacts)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
        return None

    def _open_run(self, experiment: str, tags: dict) -> Run:
        """Create the run, or reopen an earlier attempt's with its children and models."""
        if not (found := self._runs(experiment, IDENTITY, tags[IDENTITY])):
            return self._client.create_run(experiment, tags=tags)
        if (parent := found[0]).info.status != "FINISHED":
            self._client.update_run(parent.info.run_id, "RUNNING")
            children = self._runs(experiment, _PARENT, parent.info.run_id)
            self._children = {child.data.tags.get(_BRANCH, ""): child for child in children}
            sources = ", ".join(f"'{each.info.run_id}'" for each in (parent, *children))
            query = f"source_run_id IN ({sources})"
            models = _all_pages(self._client.search_logged_models, [experiment], query)
            self._models = {model.source_run_id: model for model in models}
        return parent

    def _runs(self, experiment: str, tag: str, value: str) -> list[Run]:
        return _all_pages(self._client.search_runs, [experiment], f"tags.`{tag}` = '{value}'")

    def _child(self, name: str) -> Run:
        if name not in self._children:
            info, tags = self._parent.info, {_BRANCH: name}
            if self._parent.data.tags["synthetic"] == "true":
                tags["synthetic"] = "true"
            self._children[name] = self._client.create_run(
                info.experiment_id, tags=tags | {_PARENT: info.run_id}, run_name=name
            )
        return self._children[name]

    def _log(
        self,
        to: Run,
        points: Points = (),
        parameters: Mapping = {},
        tags: Mapping = {},
        model: str | None = None,
    ) -> None:
        """Add what the run lacks. The store drops a point that it has, given the same time.

        A `model` shares the headline's metrics, which are those in no other folder.
        """
        time, known = to.info.start_time, to.data
        self._client.log_batch(
            to.info.run_id,
            [
                Metric(key, y, time, step, None if "/" in key.removeprefix(HEADLINE) else model)
                for key, y, step in points
                if key not in known.metrics
            ],
            [Param(key, value) for key, value in parameters.items() if key not in known.params],
            [RunTag(key, value) for key, value in tags.items()],
            synchronous=True,
        )

    def _model(self, of: Run, name: str, kind: str, parameters: dict) -> LoggedModel:
        """Create a run's model, unless an earlier attempt has."""
        return self._models.get(of.info.run_id) or self._client.create_logged_model(
            of.info.experiment_id, name, of.info.run_id, params=parameters, model_type=kind
        )

    def _log_model(self, to: Run, model: LoggedModel, save: Callable[[Model], str]) -> None:
        """Log the folder that `save` writes, unless an earlier attempt has."""
        client, run_id = self._client, to.info.run_id
        if model.status == "READY":
            return
        files = save(Model(run_id=run_id, model_id=model.model_id))
        self._upload(client.log_model_artifacts, model.model_id, files)
        outputs = client.get_run(run_id).outputs if run_id in self._models else None
        if not (outputs and any(each.model_id == model.model_id for each in outputs.model_outputs)):
            client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
        self._models[run_id] = client.finalize_logged_model(model.model_id, "READY")

    def _upload(self, log_artifacts: Callable[[str, str], None], owner: str, files: str) -> None:
        usual, os.environ[_TIMEOUT] = os.environ[_TIMEOUT], self._upload_seconds
        log_artifacts(owner, files)
        os.environ[_TIMEOUT] = usual


def _create(store: LocalStore) -> None:
    """Create a missing database aside, as MLflow cannot finish one that it left half made."""

    def open_and_close(path: Path) -> None:
        SqlAlchemyStore(f"sqlite:///{path}", store.artifacts.as_uri()).engine.dispose()

    database = store.database
    with locked(Folder(str(database.parent)), f"{database.name}.lock", wait=True):
        if not store.exists():
            aside = database.with_name(f".{database.name}.partial")
            aside.unlink(missing_ok=True)
            with closing(sqlite3.connect(aside)) as connection:
                with suppress(OSError):
                    connection.executescript(_SCHEMA.read_text("utf-8"))
                open_and_close(aside)
                _keep_schema(connection)
            aside.replace(database)
        open_and_close(database)  # an earlier job's connections may lead to a file since deleted


def _keep_schema(new: sqlite3.Connection) -> None:
    """Save a new store as SQL, less the default experiment, which names that store's folder."""
    with suppress(OSError):  # the install may be read-only
        if not _SCHEMA.exists():
            kept = (x for x in new.iterdump() if not x.startswith('INSERT INTO "experiments"'))
            Folder(str(_SCHEMA.parent)).write(_SCHEMA.name, "\n".join(kept).encode(), durable=True)


def _save_classifier(files: str, model: Model) -> str:
    """Save a pyfunc model with this package as its code, since no index has the package."""
    columns = {"label": "string", "probability": "double", "unknown": "boolean"}
    needed = (each for each in metadata.requires("pdfproj_dist") or () if ";" not in each)
    names = (re.split(r"[^\w.,\[\]-]", each)[0] for each in needed)
    archive = Path(files).with_name("pdfproj_dist.zip")  # a server takes one request for each file
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed:
        for path in sorted(PACKAGE.rglob("*")):
            if "__pycache__" not in (name := path.relative_to(PACKAGE.parent)).parts:
                packed.write(path, name)
    mlflow.pyfunc.save_model(
        saved := f"{files}-pyfunc",
        loader_module=_LOADER.stem,
        data_path=files,
        code_paths=[str(_LOADER), str(archive)],
        pip_requirements=[f"{name}=={metadata.version(name.partition('[')[0])}" for name in names],
        mlflow_model=model,
        model_config={"allow_paths": False},
        signature=ModelSignature(  # with no inputs, as no one schema fits them all
            outputs=Schema([ColSpec(kind, name) for name, kind in columns.items()]),
            params=ParamSchema([ParamSpec("sample_rate", "long", 0)]),
        ),
    )
    return saved


@contextmanager
def _unless_denied() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "PERMISSION_DENIED":
            raise


def _all_pages(search: Callable[..., Any], *arguments: Any) -> list:
    found = list(page := search(*arguments))
    while page.token:
        found += (page := search(*arguments, page_token=page.token))
    return found
