"""What a job logs to MLflow: its parameters, metrics and files."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from pdfproj_dist import __version__
from pdfproj_dist.errors import RunError
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.model.settings import PRESETS
from pdfproj_dist.provenance import BUILD
from pdfproj_dist.storage import run
from pdfproj_dist.tracking import store
from pdfproj_dist.tracking.detection import detection_points, figure_points
from pdfproj_dist.tracking.process import WriterProcess
from pdfproj_dist.workflow.job import SWEPT_KEYS, Job

_LONGEST_NAME = 230  # MLflow's columns hold 250 characters, and a name may gain a suffix
_LONGEST_PARAMETER, _LONGEST_CHOICE = 6000, 20
_TABLES = json.dumps([{"path": f"{run.FIGURES}/confusion.json", "type": "table"}])
Point = tuple[str, float, int]  # a metric's key, value and step


class Stack(Protocol):
    """A branch's HMMs for one training set."""

    def load(self) -> Mapping[str, np.ndarray]: ...


class Tracker:
    """Logs one job. Call `start`, `log_branch` for each branch, then `finish` or `end`.

    A failure is a RunError and ends the log, which a later tracker of the same job completes.

    Parameters
    ----------
    uri
        The store, from `resolve_tracking_uri`.
    folder, job
        The run's folder, and its settings.
    key
        A hash of the job and its audio. With the folder, it identifies the MLflow run.
    experiment
        By default this process's MLFLOW_EXPERIMENT_NAME, or else the job's name.
    """

    def __init__(
        self, uri: str, folder: Folder, job: dict, key: str, experiment: str | None = None
    ) -> None:
        self._uri, self._folder, self._job, self._key = uri, folder, job, key
        self._experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        self._writer: WriterProcess | None = None  # none while there is nothing to add

    def start(self) -> str:
        """Begin or continue the run, and return its link, or the command that shows it."""
        with self._step():
            identity = f"{run.run_id(self._folder)}/{self._key}"
            if self._experiment:
                identity += "/" + sha256(os.fsencode(self._experiment)).hexdigest()[:8]
            if database := store.database_of(self._uri):
                local = store.LocalStore(database)
                local.follow_move()
                if not local.is_finished(identity):
                    self._begin(identity)
                return store.ui_command(self._uri)
            # Inside a cluster the server may go by a name that no browser knows.
            server = os.environ.get("PDFPROJ_MLFLOW_LINK", "").rstrip("/") or self._uri
            return store.page_url(server, *self._begin(identity))

    def log_branch(
        self, name: str, parameters: dict, stacks: Mapping[str, Stack], labels: Sequence[str]
    ) -> None:
        """Log a child run, whose model has one .npz of HMMs for each training set in `stacks`."""
        if not self._writer:
            return
        with self._step() as scratch:
            files = {  # a fold's name is the user's text, which may not do for a file
                each: f"{each}.npz" if re.fullmatch(r"[\w-]{1,60}", each) else f"set-{index}.npz"
                for index, each in enumerate(stacks)
            }
            for each, stack in stacks.items():
                np.savez(scratch / files[each], allow_pickle=False, **stack.load())
            (scratch / "labels.json").write_text(json.dumps([*labels], ensure_ascii=False), "utf-8")
            flavor = {"format": run.RUN_FORMAT, "training_sets": files}
            self._writer.call("log_branch", name, parameters_of(parameters), str(scratch), flavor)

    def log_fold(self, fold: str, model: Stack) -> None:
        """Log a child run with the detector that held out a fold, given its files' bytes."""
        if not self._writer:
            return
        with self._step() as scratch:
            (scratch / run.MODEL).mkdir()
            for name, content in model.load().items():
                (scratch / run.MODEL / name).write_bytes(content.tobytes())
            self._writer.call("log_detector", _fold_name(fold), str(scratch / run.MODEL))

    def finish(self) -> None:
        """Log the published results, and mark the run finished."""
        if not self._writer:
            return
        with self._step() as scratch:
            folder, summary = self._folder, run.read_summary(self._folder)
            detects = summary.get("task") == "detect"
            parameters = parameters_of(self._job)
            for setting in summary.get("sweep", ()):
                own, figures = parameters_of(setting["job"]), setting["figures"]
                parameters = own if setting["best"] else parameters
                tags = _result_tags(figures | {"optimistic": setting["optimistic"]})
                name, points = setting["name"][:_LONGEST_NAME], _points(figures)
                self._writer.call("log_setting", name, own, points, tags)
            for branch in () if "sweep" in summary else summary.get("branches", ()):
                self._writer.call("finish_branch", branch["name"], _branch_points(branch))
            for fold in () if "sweep" in summary else summary.get("by_fold", ()):
                self._writer.call("finish_branch", _fold_name(fold["fold"]), figure_points(fold))
            pages = run.REPORT, run.REVIEW, run.SWEEP, run.SWEEP_TABLE, *[run.EVENTS] * detects
            plots = [f"{run.FIGURES}/{name}" for name in (folder / run.FIGURES).names()]
            names = filter(folder.exists, (run.JOB, run.SUMMARY, *pages, *plots))
            files = _download(folder, names, scratch / "artifacts")
            model = _download(folder / run.MODEL, (folder / run.MODEL).names(), scratch / run.MODEL)
            tags = self._name_tags(summary["synthetic"]) | _result_tags(summary)
            if f"{run.FIGURES}/confusion.json" in plots:
                tags["mlflow.loggedArtifacts"] = _TABLES
            kind = "detector" if detects else "classifier"
            self._writer.call("finish", _points(summary), tags, files, model, kind, parameters)
        self._release()

    def end(self, status: Literal["FAILED", "KILLED"]) -> None:
        """Record that the job ended without results."""
        if self._writer:
            with self._step():
                self._writer.call("end", status)
            self._close()

    def _begin(self, identity: str) -> list[str]:
        """Return the ids of the experiment and the run."""
        tags = self._name_tags(bool(self._job.get("synthetic"))) | {
            store.IDENTITY: identity,
            "pdfproj.version": __version__,
            "pdfproj.build": BUILD,
            "pdfproj.folder": self._folder.location,
            "mlflow.source.name": "pdfproj",
        }
        name = self._experiment or self._job["name"][:_LONGEST_NAME]
        self._writer = WriterProcess.open(self._uri)
        *ids, is_finished = self._writer.call("begin", name, tags, parameters_of(self._job))
        if is_finished:
            self._release()
        return ids

    def _name_tags(self, is_synthetic: bool) -> dict[str, str]:
        name = run_name(self._job)
        if is_synthetic and "synthetic" not in name:
            name += " (synthetic)"
        return {"mlflow.runName": name, "synthetic": str(is_synthetic).lower()}

    @contextmanager
    def _step(self) -> Iterator[Path]:
        """Yield a scratch folder, and turn any failure into a RunError that ends the log."""
        try:
            with tempfile.TemporaryDirectory() as scratch:
                yield Path(scratch)
        except Exception as error:  # each file system has exceptions of its own
            self._close()
            cause = str(error).partition("\n")[0]
            message = f"Logging to MLflow at {self._uri} failed: {cause}"
            raise RunError(store.without_credentials(message)) from None

    def _release(self) -> None:
        if self._writer:
            self._writer.release()
        self._writer = None

    def _close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None


def run_name(job: Mapping[str, Any]) -> str:
    """A job's name, and the settings that tell it from other runs on the same sounds."""
    return ", ".join([job["name"], *_choices(job)])[:_LONGEST_NAME]


def _choices(job: Mapping[str, Any]) -> list[str]:
    """The settings in which a job departs from the default one, such as `hmm.states=4`."""
    if "sweep" in job:
        return [f"sweep of {' and '.join(job['sweep'])}"]
    if (preset := PRESETS.get(job.get("preset", ""))) is None:  # as in a scan
        return []
    usual = Job(name="usual", source="").model_dump() | preset._asdict()
    usual["hmm"], usual["decision"]["method"] = preset.hmm.model_dump(), preset.method
    usual_text, given = parameters_of(usual), parameters_of(job)
    # The audio decides a preset's branches, so only their kinds and forms can be compared.
    rows = [each.model_dump() for each in preset.branches(32_000, 1)], job.get("branches", ())
    usual_forms, forms = ([(row["kind"], row["form"]) for row in each] for each in rows)
    changed = [key for key in SWEPT_KEYS if key in given and given[key] != usual_text.get(key)]
    return [
        *(
            f"{key}={given[key]}" if len(given[key]) <= _LONGEST_CHOICE else f"own {key}"
            for key in changed
            if key not in ("branches", "sample_rate")
        ),
        *[f"branches={len(forms)}"] * (forms != usual_forms),
        *[f"corrections={len(job.get('corrections', ()))}"] * ("corrections" in job),
    ]


def _result_tags(summary: Mapping[str, Any]) -> dict[str, str]:
    """The run's description, which is the headline in words, and its mark of optimism."""
    if summary.get("task") == "detect":
        text = f"F1 {summary['f1']:.3f} on {summary['marked']:,} held-out events."
    else:
        text = "Error {:.2%} on {:,} held-out clips (95% interval {:.2%} to {:.2%}).".format(
            summary["error_rate"], summary["clips"], *summary["interval"]
        )
    if summary.get("optimistic"):
        return {"mlflow.note.content": f"{text} That is optimistic.", "optimistic": "true"}
    return {"mlflow.note.content": text}


def _points(summary: Mapping[str, Any]) -> list[Point]:
    """A job's metrics, with its headline once more under a key that comes first."""
    by_task = {"detect": detection_points, "one-class": _inspection_points}
    points = [*by_task.get(summary.get("task", ""), _job_points)(summary)]
    headline = ("f1", "error_rate", "error_rate_low", "error_rate_high")
    return [*((store.HEADLINE + key, y, 0) for key, y, _ in points if key in headline), *points]


def _fold_name(fold: str) -> str:
    return f"fold {fold}"[:_LONGEST_NAME]


def _download(folder: Folder, names: Iterable[str], target: Path) -> str:
    """Copy files to a local folder, except hidden ones, which are the user's."""
    for name in names:
        if not Path(name).name.startswith("."):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            with folder.open(name) as source, (target / name).open("wb") as copy:
                shutil.copyfileobj(source, copy)
    return str(target)


def parameters_of(settings: Mapping[str, Any]) -> dict[str, str]:
    """Flatten tables to dotted keys. Deeper keys are labels, which MLflow's keys cannot hold."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": each for inner, each in value.items()}
        else:
            flat[key] = value
    return {key: _text(value) for key, value in flat.items() if value is not None}


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_PARAMETER else "too long for MLflow: see job.toml"


def _inspection_points(summary: Mapping[str, Any]) -> Iterator[Point]:
    keys = ("clips", "errors", "area", "false_alarms", "faults_passed")
    yield from ((key, summary[key], 0) for key in keys if summary[key] is not None)
    yield from _with_interval("error_rate", summary)
    for percent, passed in enumerate(summary["roc"]["faults_passed"] if summary["roc"] else ()):
        yield "roc/faults_passed", passed, percent


def _job_points(summary: Mapping[str, Any]) -> Iterator[Point]:
    for key in ("clips", "errors", "calibration_error"):
        if summary[key] is not None:
            yield key, summary[key], 0
    yield from _with_interval("error_rate", summary)
    for result in summary["comparisons"]:
        yield from _with_interval(f"comparison/{_marked(result)}/error_rate", result)
    for number, branch in enumerate(summary["branches"], start=1):
        for key, value, _ in _branch_points(branch):
            yield f"by_branch/{key}", value, number
    for curve in summary["curves"]:
        for annealing, rate in zip(summary["annealing_grid"], curve["error_rate"], strict=True):
            yield f"error_against_l/{_marked(curve)}", rate, int(annealing)


def _branch_points(branch: Mapping[str, Any]) -> list[Point]:
    return [(key, branch[key], 0) for key in ("error_rate", "total_likelihood")]


def _with_interval(key: str, result: Mapping[str, Any]) -> list[Point]:
    low, high = result["interval"]
    return [(key, result["error_rate"], 0), (f"{key}_low", low, 0), (f"{key}_high", high, 0)]


def _marked(result: Mapping[str, Any]) -> str:
    return result["name"] + ("_optimistic" if result["optimistic"] else "")
