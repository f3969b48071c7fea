"""MLflow's UI on a SQLite store, as a light server that only this machine can reach."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.tracking.process import ENVIRONMENT
from pdfproj_dist.tracking.store import LocalStore, page_url

_HOST, _USUAL_PORT = "127.0.0.1", 5000


@contextmanager
def serve_ui(store: LocalStore, port: int | None) -> Iterator[tuple[str, subprocess.Popen]]:
    """Start the server, and yield the newest experiment's link and the server's process."""
    if (experiment := store.newest_experiment()) is None:
        raise InputError(
            f"{store.database}: no runs are logged there. Make one with `pdfproj demo` or "
            "`pdfproj run`, or give their store with --tracking-uri."
        )
    store.follow_move()
    port = _free_port(port)
    options = {
        "backend-store-uri": f"sqlite:///{store.database}",
        "default-artifact-root": store.artifacts.as_uri(),
        "host": _HOST,
        "port": port,
        "workers": 1,
    }
    command = [sys.executable, "-m", "mlflow", "server", "--no-serve-artifacts"]
    command += [f"--{name}={value}" for name, value in options.items()]
    environment = ENVIRONMENT | os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryFile("a+", errors="replace") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=scratch, env=environment) as server,
    ):
        try:
            while not _listens(port):
                if server.poll() is not None:
                    log.seek(0)
                    raise RunError(f"MLflow's server did not start:\n{log.read()[-2000:]}")
                time.sleep(0.2)
            yield page_url(f"http://{_HOST}:{port}", experiment), server
        finally:
            _stop(server)


def _free_port(wanted: int | None) -> int:
    """Return the wanted port, or else the usual one, or any. MLflow's server has no such choice."""
    for port in (_USUAL_PORT, 0) if wanted is None else (wanted,):
        with suppress(OSError, OverflowError), socket.create_server((_HOST, port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"Port {wanted} is taken or not allowed. Choose another with --port.")


def _listens(port: int) -> bool:
    """Whether the server is ready. An HTTP request might go to the user's proxy instead."""
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _stop(server: subprocess.Popen) -> None:
    """Kill the server and its descendants, one of which is the process that listens."""
    if server.poll() is not None:
        return
    parent = psutil.Process(server.pid)
    parent.suspend()  # so that it starts no other meanwhile
    for child in parent.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()  # SQLite is safe against this, and an open browser delays a gentle stop
    server.kill()
    server.wait()
