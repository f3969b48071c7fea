"""A job's log in MLflow: one run, with a child run for each branch.

Every step first looks at what is already there, and the run is marked finished last, so a log
that was cut short at any point is completed by repeating the same calls.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from pdfproj_dist import __version__
from pdfproj_dist.errors import RunError
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import run
from pdfproj_dist.storage.pieces import Piece
from pdfproj_dist.tracking import packaging, records
from pdfproj_dist.tracking import store as addresses
from pdfproj_dist.tracking.connection import Files, Stored, connect, open_experiment, upload
from pdfproj_dist.tracking.environment import mlflow_environment
from pdfproj_dist.tracking.store import LocalStore

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel, Run

_IDENTITY, _BRANCH, _SYNTHETIC = "pdfproj.identity", "pdfproj.branch", "synthetic"
_PARENT = "mlflow.parentRunId"
_LONGEST_NAME = 230  # MLflow's columns hold 250 characters, and a name may gain a suffix
_CONFUSION_TABLE = f"{run.FIGURES}/confusion.json"


class Tracker:
    """Call `start`, `log_branch` for each branch, then `finish` or `end`, from one thread.

    `key` is a hash of the job and its audio. Any failure
    is a RunError.
    """

    def __init__(self, uri: str, folder: Folder, job: dict, key: str) -> None:
        self._uri, self._folder, self._job, self._key = uri, folder, job, key
        self._open: Run | None = None  # none while there is nothing to add to
        self._children: dict[str, Run] = {}
        self._models: dict[str, LoggedModel] = {}  # left by an earlier attempt, by source run

    def start(self) -> str:
        """Begin or continue the run, and say where to see it."""
        with self._failing_clearly():
            identity = f"{run.run_id(self._folder)}/{self._key}"
            if database := addresses.database_of(self._uri):
                store = LocalStore(database)
                store.follow_move()
                if not store.is_finished(_IDENTITY, identity):
                    self._begin(identity)
                return addresses.ui_command(self._uri)
            info = self._begin(identity).info
            # Inside a cluster the server may go by a name that no browser knows.
            server = os.environ.get("PDFPROJ_MLFLOW_LINK", "").rstrip("/") or self._uri
            return addresses.page_url(server, info.experiment_id, info.run_id)

    def log_branch(
        self, name: str, parameters: dict, stacks: Mapping[str, Piece], labels: Sequence[str]
    ) -> None:
        """A child run, with one model that holds the branch's HMMs for every training set."""
        if (parent := self._open) is None:
            return
        with self._failing_clearly():
            child = self._child(parent, name)
            self._log(child, parameters=records.parameters_of(parameters))
            files = partial(packaging.branch_files, stacks=stacks, labels=labels)
            self._log_model(child, name, "HMMs", files)

    def finish(self) -> None:
        """Log the published results."""
        if (parent := self._open) is None:
            return
        with self._failing_clearly():
            folder, summary = self._folder, run.read_summary(self._folder)
            for branch in summary["branches"]:
                child = self._child(parent, branch["name"])
                self._log(child, records.branch_points(branch))
                self._client.set_terminated(child.info.run_id)
            figures = [f"{run.FIGURES}/{name}" for name in (folder / run.FIGURES).names()]
            names = (run.JOB, run.SUMMARY, run.REPORT, *figures)
            files = {name: Stored(folder, name) for name in names if folder.exists(name)}
            upload(self._client, files, parent.info.artifact_uri)
            tables = json.dumps([{"path": _CONFUSION_TABLE, "type": "table"}])
            tags = {"mlflow.loggedArtifacts": tables, **self._naming(summary["synthetic"])}
            self._log(parent, records.job_points(summary), tags=tags)
            classifier = partial(packaging.classifier_files, model=folder / run.MODEL)
            self._log_model(parent, "classifier", "classifier", classifier)
            self._client.set_terminated(parent.info.run_id)
            self._open = None

    def end(self, status: Literal["FAILED", "KILLED"]) -> None:
        if (parent := self._open) is None:
            return
        with self._failing_clearly():
            for each in (parent, *self._children.values()):
                self._client.set_terminated(each.info.run_id, status)

    @property
    def _name(self) -> str:
        return self._job["name"][:_LONGEST_NAME]

    @cached_property
    def _client(self) -> "MlflowClient":
        return connect(self._uri)

    @contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        try:
            with mlflow_environment():
                yield
        except Exception as error:  # stores and artifact stores have exceptions of their own
            cause = str(error).partition("\n")[0]
            message = f"Logging to MLflow at {self._uri} failed: {cause}"
            raise RunError(addresses.without_credentials(message)) from None

    def _begin(self, identity: str) -> "Run":
        experiment = open_experiment(self._client, self._name)
        if found := self._runs(experiment, _IDENTITY, identity):
            parent = found[0]
            if parent.info.status == "FINISHED":
                return parent
            self._client.update_run(parent.info.run_id, "RUNNING")
            self._recall(parent)
        else:
            tags = {_IDENTITY: identity, "pdfproj.version": __version__}
            tags |= {"pdfproj.folder": self._folder.location, "mlflow.source.name": "pdfproj"}
            naming = self._naming(bool(self._job.get("synthetic")))
            parent = self._client.create_run(experiment, tags=tags | naming)
        self._open = parent
        self._log(parent, parameters=records.parameters_of(self._job))
        return parent

    def _naming(self, is_synthetic: bool) -> dict[str, str]:
        name = self._name
        if is_synthetic and _SYNTHETIC not in name:
            name += f" ({_SYNTHETIC})"
        return {"mlflow.runName": name, _SYNTHETIC: str(is_synthetic).lower()}

    def _recall(self, parent: "Run") -> None:
        """Find the children and models of an earlier attempt."""
        experiment = parent.info.experiment_id
        children = self._runs(experiment, _PARENT, parent.info.run_id)
        self._children = {child.data.tags.get(_BRANCH, ""): child for child in children}
        sources = ", ".join(f"'{each.info.run_id}'" for each in (parent, *children))
        search = partial(
            self._client.search_logged_models, [experiment], f"source_run_id IN ({sources})"
        )
        self._models = {model.source_run_id: model for model in _all_pages(search)}

    def _runs(self, experiment: str, tag: str, value: str) -> list["Run"]:
        query = f"tags.`{tag}` = '{value}'"
        return _all_pages(partial(self._client.search_runs, [experiment], query))

    def _child(self, parent: "Run", name: str) -> "Run":
        if name not in self._children:
            tags = {_PARENT: parent.info.run_id, _BRANCH: name}
            if parent.data.tags[_SYNTHETIC] == "true":
                tags[_SYNTHETIC] = "true"
            self._children[name] = self._client.create_run(
                parent.info.experiment_id, tags=tags, run_name=name
            )
        return self._children[name]

    def _log(
        self,
        to: "Run",
        points: Iterable[records.Point] = (),
        parameters: Mapping[str, str] = {},
        tags: Mapping[str, str] = {},
    ) -> None:
        """Add what the run lacks. The store drops a point that it has, given the same time."""
        from mlflow.entities import Metric, Param, RunTag

        time, known = to.info.start_time, to.data
        self._client.log_batch(
            to.info.run_id,
            [Metric(p.key, p.value, time, p.step) for p in points if p.key not in known.metrics],
            [Param(key, value) for key, value in parameters.items() if key not in known.params],
            [RunTag(key, value) for key, value in tags.items()],
            synchronous=True,
        )

    def _log_model(
        self, to: "Run", name: str, kind: str, files: Callable[["LoggedModel"], Files]
    ) -> None:
        from mlflow.entities import LoggedModelOutput, LoggedModelStatus

        client, run_id = self._client, to.info.run_id
        model = self._models.get(run_id) or client.create_logged_model(
            to.info.experiment_id, name, run_id, model_type=kind
        )
        if model.status == LoggedModelStatus.READY:
            return
        upload(client, files(model), model.artifact_location)
        outputs = client.get_run(run_id).outputs if run_id in self._models else None
        if not (outputs and any(each.model_id == model.model_id for each in outputs.model_outputs)):
            client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
        self._models[run_id] = client.finalize_logged_model(model.model_id, "READY")


def _all_pages(search: Callable[..., Any]) -> list:
    found = list(page := search())
    while page.token:
        found += (page := search(page_token=page.token))
    return found
