import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pdfproj_dist import job_status, run_job
from pdfproj_dist.tracking.connection import connect, upload
from pdfproj_dist.tracking.environment import ENVIRONMENT, mlflow_environment

TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"


@pytest.fixture(autouse=True)
def _nothing_set(monkeypatch):
    for name in ENVIRONMENT:
        monkeypatch.delenv(name)


@pytest.fixture
def server():
    """Too busy to look up an experiment. Notes the timeout in force at each request."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            name = self.path.partition("?")[0].rpartition("/")[2]
            seen.append((name, os.environ.get(TIMEOUT)))
            self.send_response_only(503 if name == "get-by-name" else 200)
            self.end_headers()

        def do_PUT(self):
            self.do_GET()

    with HTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{listening.server_port}", seen
        listening.shutdown()


def test_a_job_asks_a_busy_server_twice_and_leaves_no_variable_set(
    server, finished_run, small_set, client, tmp_path
):
    (uri, seen), out = server, shutil.copytree(finished_run, tmp_path / "knocks")
    run_job(small_set, out, client=client, tracking_uri=uri)
    assert seen.count(("get-by-name", "15")) == 2
    assert "503" in job_status(out).tracking_error
    assert not ENVIRONMENT.keys() & os.environ.keys()


def test_an_upload_may_take_longer_than_other_requests(server):
    uri, seen = server
    with mlflow_environment():
        upload(connect(uri), {"final.npz": b"arrays"}, "mlflow-artifacts:/1")
        assert os.environ[TIMEOUT] == "15"
    assert ("final.npz", "300") in seen


def test_the_users_own_value_stands(monkeypatch):
    monkeypatch.setenv(TIMEOUT, "7")
    with mlflow_environment(uploading=True):
        assert os.environ[TIMEOUT] == "7"
    assert os.environ[TIMEOUT] == "7"
