import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tomllib
import venv
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests
import soundfile
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from service.processes import Processes, free_port, is_listening

from pdfproj_dist import InputError, RunError, load_model
from pdfproj_dist.cli import main
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.reporting import serving
from pdfproj_dist.tracking.store import LocalStore, check_tracking, page_url, resolve_tracking_uri
from pdfproj_dist.tracking.tracker import Tracker, parameters_of, run_name
from pdfproj_dist.workflow.job import Job

LABELS = ["<b>", "犬", "=1+1", "007"]
BRANCHES = 2
# MLflow warns about its own type hints when its pyfunc module is imported.
pytestmark = pytest.mark.filterwarnings("ignore:.*Any type hint is inferred:UserWarning")


class Store:
    """A `runs` folder with one job's results, cut down to two branches."""

    def __init__(self, runs, uri=None):
        self.runs, self.folder = runs, runs / "knocks"
        self.uri = uri or f"sqlite:///{runs}/mlflow.db"
        self.summary = json.loads((self.folder / "summary.json").read_text())
        self.stack = SimpleNamespace(load=lambda: {"start": np.eye(4)})

    @property
    def client(self):
        return MlflowClient(self.uri)

    def tracker(self, key="key"):
        job = tomllib.loads((self.folder / "job.toml").read_text())
        return Tracker(self.uri, Folder(str(self.folder)), job, key)

    def log_branches(self, tracker):
        for branch in self.summary["branches"]:
            stacks = {"fold-a/../../b": self.stack, "final": self.stack}
            tracker.log_branch(branch["name"], {"size": branch["size"]}, stacks, LABELS)

    def log(self, key="key"):
        tracker = self.tracker(key)
        link = tracker.start()
        self.log_branches(tracker)
        tracker.finish()
        return link

    def contents(self):
        """Parent runs, newest first, child runs, and models."""
        ids = [each.experiment_id for each in self.client.search_experiments()]
        runs = [self.client.get_run(each.info.run_id) for each in self.client.search_runs(ids)]
        children = [each for each in runs if "mlflow.parentRunId" in each.data.tags]
        parents = [each for each in runs if each not in children]
        return parents, children, self.client.search_logged_models(ids)

    def assert_one_whole_log(self):
        (parent,), children, models = self.contents()
        assert len(children) == BRANCHES
        assert [model.status for model in models] == ["READY"] * (BRANCHES + 1)
        for each in (parent, *children):
            assert (each.info.status, len(each.outputs.model_outputs)) == ("FINISHED", 1)
            assert len(self.client.get_metric_history(each.info.run_id, "error_rate")) == 1
        history = self.client.get_metric_history(parent.info.run_id, "error_against_l/all")
        assert sorted(point.step for point in history) == self.summary["annealing_grid"]
        return parent

    def classifier(self):
        (model,) = [each for each in self.contents()[2] if each.name == "classifier"]
        return model


@pytest.fixture(scope="module")
def logged(copy_results, summary, tmp_path_factory):
    runs = tmp_path_factory.mktemp("logged") / "runs"
    folder = copy_results(runs / "knocks")
    changes = {"branches": summary["branches"][:BRANCHES], "synthetic": True, "optimistic": True}
    changes["comparisons"] = [summary["comparisons"][0] | {"name": "best", "optimistic": True}]
    (folder / "summary.json").write_text(json.dumps(summary | changes))
    store = Store(runs)
    store.log()
    return store


@pytest.fixture
def moved(logged, tmp_path):
    """A copy of the logged store, while nothing is at the paths that it recorded."""
    runs = shutil.copytree(logged.runs, tmp_path / "neuer Ort ü" / "runs")
    hidden = logged.runs.rename(logged.runs.with_name("hidden"))
    yield Store(runs)
    hidden.rename(logged.runs)


@pytest.fixture
def emptied(moved):
    moved.client.delete_experiment(moved.contents()[0][0].info.experiment_id)
    return moved


def python(code, folder):
    return subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_uris_are_resolved_or_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resolve_tracking_uri(None) == f"sqlite:///{tmp_path}/runs/mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:5000/")
    assert resolve_tracking_uri(None) == "http://127.0.0.1:5000"
    assert resolve_tracking_uri("sqlite:///a.db") == f"sqlite:///{tmp_path}/a.db"
    databases = "postgresql://me:secret@db/x", "mysql://me:a/ secret@db/x"
    for uri in ("mlruns", "file:///mlruns", "sqlite:///:memory:", *databases):
        with pytest.raises(InputError, match="Give an MLflow server") as refusal:
            resolve_tracking_uri(uri)
        assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("name", ["a%41/mlflow.db", "why?/mlflow.db", "mlflow.db?timeout=9"])
def test_a_path_that_sqlalchemy_would_misread_is_refused(name):
    with pytest.raises(InputError, match="would open another file"):
        resolve_tracking_uri(f"sqlite:///{name}")


@pytest.mark.parametrize("user", ["", "token@", "me:two words@", "me@x.org:a@b@"])
def test_a_link_keeps_the_path_and_drops_the_credentials(user):
    for server in ("127.0.0.1", "127.0.0.1:5000/user/me@x.org/mlflow"):
        link = page_url(resolve_tracking_uri(f"http://{user}{server}"), "1")
        assert link.startswith(f"http://{server}/#/")


@pytest.mark.parametrize(
    "uri",
    [
        "http://127.0.0.1:1/?anything=secret",
        "http://me:secret?x@127.0.0.1:1",
        "https://127.0.0.1:1#secret",
        "postgresql://db/x?password=secret",
        "sqlite:///mlflow.db?key=secret",
    ],
)
def test_a_query_is_refused_and_not_shown(uri):
    with pytest.raises(InputError) as refusal:
        resolve_tracking_uri(uri)
    assert "secret" not in str(refusal.value)


def test_labels_never_become_parameter_keys():
    job = {"decision": {"priors": {"door (slam), 犬": 1.0}, "weights": None}, "long": [0] * 9000}
    assert parameters_of(job) == {
        "decision.priors": '{"door (slam), 犬": 1.0}',
        "long": "too long for MLflow: see job.toml",
    }


def test_the_log_holds_the_results(logged, tmp_path):
    parent, summary = logged.assert_one_whole_log(), logged.summary
    assert parent.info.run_name == "knocks (synthetic)"
    assert parent.data.tags["optimistic"] == "true"
    assert parent.data.params["hmm.states"].isdigit()
    assert parent.data.metrics["error_rate_high"] == summary["interval"][1]
    assert min(parent.data.metrics) == "_headline/error_rate"
    assert f"{summary['error_rate']:.2%}" in parent.data.tags["mlflow.note.content"]
    model = logged.client.get_logged_model(logged.classifier().model_id)
    assert model.params == parent.data.params
    assert {each.key: each.value for each in model.metrics}["errors"] == summary["errors"]
    assert "comparison/best_optimistic/error_rate" in parent.data.metrics
    assert "error_against_l/searched_subset_optimistic" in parent.data.metrics
    _, children, models = logged.contents()
    assert {c.info.run_name: c.data.metrics["total_likelihood"] for c in children} == {
        branch["name"]: branch["total_likelihood"] for branch in summary["branches"]
    }
    artifacts = Path(logged.client.download_artifacts(parent.info.run_id, "", str(tmp_path)))
    for name in ("report.html", "job.toml", "figures/confusion.json", "figures/branches.svg"):
        assert (artifacts / name).read_bytes() == (logged.folder / name).read_bytes()
    hmms = Path(download_artifacts(models[-1].artifact_location))
    assert hmms.is_relative_to(logged.runs)
    assert json.loads((hmms / "labels.json").read_bytes()) == LABELS
    assert sorted(each.name for each in hmms.glob("*.npz")) == ["final.npz", "set-0.npz"]
    with np.load(hmms / "final.npz") as arrays:
        assert arrays["start"].tolist() == np.eye(4).tolist()


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({}, "drums"),
        ({"preset": "paper"}, "drums, preset=paper"),
        ({"hmm": {"states": 4, "steps": 4}, "folds": 5}, "drums, folds=5, hmm.states=4"),
        ({"branches": [{"kind": "ar", "segment": 96, "size": 8}]}, "drums, branches=1"),
        ({"decision": {"priors": {"x" * 30: 1.0}}}, "drums, own decision.priors"),
    ],
)
def test_a_runs_name_says_how_it_departs_from_the_default(settings, name):
    job = Job(name="drums", source="drums", **settings).filled_in(8000, 0.1)
    assert run_name(job.model_dump(mode="json", exclude_none=True)) == name


def test_the_archive_shares_no_file_with_the_run(logged):
    assert {path.stat().st_nlink for path in logged.runs.rglob("*") if path.is_file()} == {1}


def test_the_classifier_needs_only_public_packages(logged):
    model = Path(download_artifacts(logged.classifier().artifact_location))
    for name in ("requirements.txt", "conda.yaml", "python_env.yaml"):
        assert "pdfproj" not in (model / name).read_text()
    assert f"numpy=={np.__version__}" in (model / "requirements.txt").read_text().split()


@pytest.mark.slow
def test_mlflow_serves_the_classifier_where_pdfproj_is_not_installed(logged, clips, tmp_path):
    paths, waveforms = clips
    venv.create(bare := tmp_path / "bare", symlinks=True)
    (packages,) = bare.glob("lib/*/site-packages")
    for entry in Path(np.__file__).parents[1].iterdir():
        if "pdfproj" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    (bare / "bin/uvicorn").write_text('#!/bin/sh\nexec python -m uvicorn "$@"\n')
    (bare / "bin/uvicorn").chmod(0o755)
    variables = {"PATH": f"{bare}/bin:{os.defpath}", "PYTHONPATH": ""}
    variables["MLFLOW_SCORING_SERVER_REQUEST_TIMEOUT"] = "10"  # too short to compile in
    port, location = free_port(), logged.classifier().artifact_location
    command = ("-m", "mlflow", "models", "serve", "-m", location, "--env-manager", "local")
    with Processes(tmp_path) as processes:
        processes.start("python", "-c", "import pdfproj_dist", env=variables).ends_with(1)
        server = processes.start("python", *command, "--port", port, env=variables)
        server.until(lambda: is_listening(port))
        post = partial(requests.post, f"http://127.0.0.1:{port}/invocations")
        reply = post(json={"inputs": [each.tolist() for each in waveforms]})
        labels = [row["label"] for row in reply.json()["predictions"]]
        assert labels == load_model(logged.folder).predict(waveforms).tolist()
        refusal = post(json={"inputs": paths, "params": {"allow_paths": True}})
        assert (refusal.status_code, "opens no paths" in refusal.text) == (400, True)


@pytest.mark.slow
def test_a_log_cut_short_again_and_again_is_completed_once(emptied):
    store, tracker = emptied, emptied.tracker()
    tracker.start()
    store.log_branches(tracker)
    tracker.end("FAILED")
    parents, children, _ = store.contents()
    assert [each.info.status for each in parents + children] == ["FAILED"] * (1 + BRANCHES)

    models = store.runs / "pdfproj-artifacts/jobs/models"
    models.rename(store.runs / "away")
    models.touch()  # fails after the metrics, between the classifier's creation and its files
    with pytest.raises(RunError):
        store.log()
    assert store.contents()[0][0].info.status == "RUNNING"
    assert store.classifier().status == "PENDING"
    models.unlink()
    (store.runs / "away").rename(models)
    store.log()
    store.log()
    assert store.assert_one_whole_log().info.run_id == parents[0].info.run_id


def test_a_changed_key_or_a_deleted_run_gives_a_new_run(moved):
    moved.log("other")
    newer, older = moved.contents()[0]
    moved.client.delete_run(older.info.run_id)
    moved.log()
    newest, kept = moved.contents()[0]
    assert kept.info.run_id == newer.info.run_id
    assert newest.info.status == "FINISHED"
    assert not any(moved.runs.parent.parent.glob("mlruns"))


def test_mlflows_variable_names_the_experiment(moved, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/o'neill/knocks")
    moved.log()
    experiments = [moved.client.get_experiment(r.info.experiment_id) for r in moved.contents()[0]]
    assert [each.name for each in experiments] == ["/Users/o'neill/knocks", "knocks"]


def test_a_long_name_is_cut_to_fit_every_database(moved):
    Tracker(moved.uri, Folder(str(moved.folder)), {"name": "x" * 501}, "long").start()
    assert moved.contents()[0][0].info.run_name == "x" * 230


def test_a_store_that_is_replaced_while_the_process_lives_takes_the_log(moved):
    moved.log("first")  # leaves connections in the pool of the writer's process
    database = moved.runs / "mlflow.db"
    shutil.copy(database.rename(moved.runs / "earlier.db"), database)
    moved.tracker("other").start()
    with closing(sqlite3.connect(database)) as connection:
        running = connection.execute("SELECT name FROM runs WHERE status = 'RUNNING'").fetchall()
    assert running == [("knocks",)]


@pytest.mark.slow
def test_two_processes_create_one_store_in_silence(logged, tmp_path):
    code = (
        "from pdfproj_dist.tracking.store import resolve_tracking_uri; import os\n"
        "from pdfproj_dist.tracking.tracker import Tracker\n"
        "from pdfproj_dist.io.folder import Folder\n"
        "folder = Folder(f'runs/{os.getpid()}')\n"
        "print(Tracker(resolve_tracking_uri(None), folder, {'name': 'a'}, 'key').start())"
    )
    for process in [python(code, tmp_path) for _ in range(2)]:
        assert process.communicate()[0] == "pdfproj ui\n"
    client = MlflowClient(f"sqlite:///{tmp_path}/runs/mlflow.db")
    assert len(client.search_runs([client.get_experiment_by_name("a").experiment_id])) == 2
    assert [each.name for each in tmp_path.iterdir()] == ["runs"]


def test_a_store_made_from_the_kept_schema_is_like_a_migrated_one(tmp_path, monkeypatch):
    from pdfproj_dist.tracking import writer

    monkeypatch.setattr(writer, "_SCHEMA", tmp_path / "kept/schema.sql")
    schemas = []
    for folder in (tmp_path / "first", tmp_path / "second"):
        folder.mkdir()
        writer._create(LocalStore(folder / "mlflow.db"))
        with closing(sqlite3.connect(folder / "mlflow.db")) as store:
            schemas.append({*store.execute("SELECT name, sql FROM sqlite_master")})
            ((default,),) = store.execute("SELECT artifact_location FROM experiments")
        assert default.startswith(folder.as_uri())
    assert schemas[0] == schemas[1]
    writer._SCHEMA.write_text(writer._SCHEMA.read_text() + "CREATE TABLE kept (x);")
    writer._create(LocalStore(tmp_path / "third.db"))
    with closing(sqlite3.connect(tmp_path / "third.db")) as store:  # it was made from that file
        assert ("kept",) in store.execute("SELECT name FROM sqlite_master").fetchall()


def test_a_repeat_mends_a_moved_store_without_importing_mlflow(moved):
    code = (
        "from pdfproj_dist.tracking.store import resolve_tracking_uri; import sys\n"
        "from pdfproj_dist.tracking.tracker import Tracker\n"
        "from pdfproj_dist.io.folder import Folder\n"
        "tracker = Tracker(resolve_tracking_uri(None), Folder('runs/knocks'), {}, 'key')\n"
        "tracker.start(); tracker.finish(); import psutil\n"
        "print('mlflow' in sys.modules or bool(psutil.Process().children()))"
    )
    assert python(code, moved.runs.parent).communicate()[0] == "False\n"
    assert moved.assert_one_whole_log().info.artifact_uri.startswith(moved.runs.as_uri())
    assert Path(download_artifacts(moved.classifier().artifact_location), "MLmodel").exists()


def test_a_server_that_is_down_fails_without_showing_its_password(logged):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}"
        for call in (lambda: check_tracking(uri), Store(logged.runs, uri).tracker().start):
            with pytest.raises(RunError, match=r"http://127\.0\.0\.1") as failure:
                call()
            assert "secret" not in str(failure.value)


def test_ui_refuses_a_folder_with_no_runs(tmp_path, capsys):
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    assert main(["ui", "--tracking-uri", uri]) == 2
    assert "no runs" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_ui_refuses_a_file_that_is_no_store(tmp_path, capsys):
    (tmp_path / "notes.db").write_text("not a database")
    assert main(["ui", "--tracking-uri", f"sqlite:///{tmp_path}/notes.db"]) == 2
    assert "cannot be used as an MLflow store" in capsys.readouterr().err


@pytest.mark.slow
def test_ui_shows_a_moved_store_and_takes_a_log(moved, ui, page, capsys, monkeypatch):
    with ui(moved.runs.parent) as link:
        address = link.partition("/#")[0]
        assert address.startswith("http://127.0.0.1:")
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.goto(link)
        page.get_by_role("link", name="knocks (synthetic)").wait_for(timeout=90_000)
        query = {"run_uuid": moved.contents()[0][0].info.run_id, "path": "report.html"}
        assert b"got the wrong label" in requests.get(f"{address}/get-artifact", query).content

        served = Store(moved.runs, address.replace("//", "//me:secret@"))
        served.client.delete_experiment(served.contents()[0][0].info.experiment_id)
        links = {served.log(), served.log()}
        parent = served.assert_one_whole_log().info
        page_path = f"experiments/{parent.experiment_id}/runs/{parent.run_id}"
        assert links == {f"{address}/#/{page_path}?workflowType=machine_learning"}
        monkeypatch.setenv("PDFPROJ_MLFLOW_LINK", "http://localhost:5000/")
        assert served.log().startswith(f"http://localhost:5000/#/{page_path}?")
        assert capsys.readouterr().out == ""
        with pytest.raises(RunError, match="as MLflow does"):
            check_tracking(f"{address}/elsewhere")
    with pytest.raises(RunError, match="does not answer"):
        check_tracking(address)


@pytest.fixture
def clips(small_set):
    paths = [str(path) for path in sorted(small_set.rglob("*.wav"))[::13]]
    return paths, [soundfile.read(path, dtype="float32")[0] for path in paths]


def test_the_logged_classifier_takes_every_kind_of_input(logged, clips):
    (paths, waveforms), location = clips, logged.classifier().artifact_location
    model = mlflow.pyfunc.load_model(location, model_config={"allow_paths": True})
    own = load_model(logged.folder)
    verdicts = own.judge(paths)
    tables = {"path": paths, "note": "x"}, {"waveform": waveforms}, np.stack(waveforms)
    for data in (paths, waveforms, np.stack(waveforms), *map(pd.DataFrame, tables)):
        found = model.predict(data)
        assert found.label.tolist() == own.classes_[verdicts.probability.argmax(axis=1)].tolist()
        assert found.unknown.tolist() == verdicts.unknown.tolist()
        np.testing.assert_allclose(found.probability, verdicts.probability.max(axis=1))
    slowed = model.predict(waveforms, {"sample_rate": 8000}).probability
    np.testing.assert_allclose(slowed, own.predict_proba(waveforms, 8000).max(axis=1))
    for data in ([np.full(999, np.nan)], waveforms[0], paths[0], [paths[0] + ".gone"]):
        with pytest.raises(InputError):
            model.predict(data)


def test_a_served_classifier_takes_json_but_opens_no_files(logged, clips):
    from mlflow.pyfunc import scoring_server

    (paths, waveforms), location = clips, logged.classifier().artifact_location
    model = mlflow.pyfunc.load_model(location)

    def post(body):
        reply = scoring_server.invocations(json.dumps(body), "application/json", model, None)
        return [row["label"] for row in json.loads(reply.response)["predictions"]]

    ragged = [waveforms[0].tolist(), waveforms[-1][:-99].tolist()]
    expected = load_model(logged.folder).predict(ragged).tolist()
    assert post({"dataframe_records": [{"waveform": each} for each in ragged]}) == expected
    assert post({"inputs": ragged[:1], "params": {"sample_rate": 32000}}) == expected[:1]
    for body in ({"inputs": paths}, {"dataframe_records": [{"path": paths[0]}]}):
        with pytest.raises(mlflow.MlflowException) as refusal:
            post(body)
        assert "opens no paths" in refusal.value.serialize_as_json()


def test_no_form_of_path_is_opened_by_default_nor_by_a_model_of_the_first_release(logged, clips):
    (paths, waveforms), first = clips, Path(__file__).parents[1] / "stored/format-1/model"
    hidden = [paths, paths[0], [Path(paths[0])], [[paths[0], 0, 1]], [{"path": paths[0]}]]
    hidden += [np.array(paths), [waveforms[0], paths[0]], pd.DataFrame({"waveform": paths})]
    model = mlflow.pyfunc.load_model(logged.classifier().artifact_location)
    for each in (model, serving._load_pyfunc(str(first))):  # as that release's MLmodel calls it
        assert len(each.predict(waveforms, {"sample_rate": 32000})) == len(waveforms)
        for data in hidden:
            with pytest.raises(InputError, match="opens no paths"):
                each.predict(data)


def test_the_page_on_mlflow_runs(logged, examples, monkeypatch):
    monkeypatch.chdir(logged.runs.parent)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # restored afterwards, as the example sets it
    names = {}
    try:
        exec(examples("mlflow.md").replace('"demo"', '"knocks"'), names)
    finally:
        mlflow.set_tracking_uri(None)
    assert names["verdicts"].unknown.tolist() == [True]
