"""Tracking servers that ask for a login, or are slow or busy."""

import threading
import time
import uuid
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files

import pytest
import requests
from mlflow import MlflowClient
from service.processes import Processes, TrackingServer

from pdfproj_dist import RunError, job_status, run_job
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.tracking.tracker import Tracker

PASSWORD = uuid.uuid4().hex


@pytest.fixture
def busy():
    """A server that passes the check before a job, and then is too busy, or on /slow too slow."""
    seen = Counter()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen[name := self.path.partition("?")[0].rpartition("/")[2]] += 1
            time.sleep(2 * self.path.startswith("/slow"))
            self.send_response_only(200 if name == "search" else 503)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{listening.server_port}", seen
        listening.shutdown()


def test_a_busy_server_is_asked_twice_and_costs_no_results(busy, job, out, client):
    uri, seen = busy
    run_job(job, out, client=client, tracking_uri=uri)
    assert seen["get-by-name"] == 2
    assert "503" in job_status(out).tracking_error


@pytest.mark.slow
def test_the_users_own_timeout_and_retries_stand(busy, out, monkeypatch):
    uri, seen = busy
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(RunError, match=r"timed out|timeout"):
        Tracker(f"{uri}/slow", Folder(str(out)), {"name": "a"}, "key").start()
    assert seen["get-by-name"] == 1


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """An MLflow server with basic auth, and the users `ann` and `bob`."""
    secrets = {"MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD, "MLFLOW_FLASK_SERVER_SECRET_KEY": PASSWORD}
    settings = files("mlflow").joinpath("server/auth/basic_auth.ini").read_text()
    with Processes(tmp_path_factory.mktemp("guarded")) as processes:
        # Or else it hashes the password at every request.
        (path := processes.folder / "auth.ini").write_text(f"{settings}\nauth_cache_ttl_seconds=60")
        secrets["MLFLOW_AUTH_CONFIG_PATH"] = str(path)
        uri = TrackingServer(processes).start("--app-name", "basic-auth", env=secrets).uri
        for user in ("ann", "bob"):
            login = {"username": user, "password": PASSWORD}
            requests.post(
                f"{uri}/api/2.0/mlflow/users/create", json=login, auth=("admin", PASSWORD)
            ).raise_for_status()
        yield uri


@pytest.mark.slow
def test_two_users_log_a_job_of_one_name(guarded, job, client, tmp_path, monkeypatch):
    def experiment_of(user, name, uri=guarded):
        run_job(job, out := tmp_path / name, client=client, tracking_uri=uri)
        assert job_status(out).tracking_error is None
        stored = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
        assert PASSWORD.encode() not in stored
        reader = MlflowClient(guarded.replace("//", f"//{user}:{PASSWORD}@"))
        logged = reader.get_run(job_status(out).mlflow.partition("?")[0].rpartition("/")[2])
        assert logged.info.status == "FINISHED"
        assert PASSWORD not in str(logged)
        return reader.get_experiment(logged.info.experiment_id).name

    assert experiment_of("ann", "a", guarded.replace("//", f"//ann:{PASSWORD}@")) == "knocks"
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "bob")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    assert experiment_of("bob", "b") == "knocks (2)"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "bob's")
    assert experiment_of("bob", "b") == "bob's"


@pytest.mark.slow
@pytest.mark.parametrize("where", ["nowhere", "variables", "uri"])
def test_a_wrong_password_is_refused_before_the_job(where, guarded, job, out, client, monkeypatch):
    if where == "variables":
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "ann")
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "mistyped")
    uri = guarded.replace("//", "//ann:mistyped@") if where == "uri" else guarded
    with pytest.raises(RunError, match="refuses the login") as refusal:
        run_job(job, out, client=client, tracking_uri=uri)
    assert "mistyped" not in str(refusal.value)
    assert not out.exists()
