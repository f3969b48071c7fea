"""A process of its own for MLflow's client.

MLflow takes its timeouts from the environment alone, configures loggers, and keeps connections
and other state in globals. Here none of that reaches the program that runs a job.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from typing import Any

from pdfproj_dist.errors import RunError
lazy from pdfproj_dist.tracking.writer import Writer

# Each yields to the user's own value.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # MLflow resends only what is safe to repeat
    "MLFLOW_UV_AUTO_DETECT": "false",  # or the working directory's uv project joins the model
    "OPENBLAS_NUM_THREADS": "1",  # it does no arithmetic, and idle threads spin as they start
}
_IDLE_SECONDS = 10
_idle: dict[int, list[WriterProcess]] = {}  # by the id of its parent, which may since have forked


class WriterProcess:
    """Runs a `writer.Writer`, until it is closed or dropped, or this process ends."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=ENVIRONMENT | os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            text=True,
        )
        self.close = weakref.finalize(self, _stop, self._process)

    @classmethod
    def open(cls, uri: str) -> WriterProcess:
        """Start a writer for the store at `uri`, with this process's current environment."""
        try:
            self = _idle[os.getpid()].pop()
        except LookupError:
            self = cls()
        self.call("open", uri, ENVIRONMENT | os.environ, os.getcwd())
        return self

    def release(self) -> None:
        """Leave the process briefly for a next job, which is then spared MLflow's import."""
        _idle[os.getpid()] = spare = [self]
        timer = threading.Timer(_IDLE_SECONDS, spare.clear)
        timer.daemon = True
        timer.start()

    def call(self, method: str, *arguments: Any) -> Any:
        """Call one of the writer's methods. Arguments and result travel as JSON."""
        assert self._process.stdin
        assert self._process.stdout
        print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise RunError(f"its process ended with status {self._process.wait()}")
        result, error = json.loads(reply)
        if error:
            raise RunError(error)
        return result


def _stop(process: subprocess.Popen) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


def _serve() -> None:
    for ending in (signal.SIGINT, signal.SIGTERM):  # the job still has its outcome to record
        signal.signal(ending, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # MLflow prints links
    gc.set_threshold(50_000)  # MLflow's import makes many objects and almost no garbage
    writer, result = None, None
    for method, arguments in map(json.loads, sys.stdin):
        try:
            if method == "open":
                writer, result = _open(*arguments), None
            else:
                result = getattr(writer, method)(*arguments)
            reply = json.dumps([result, None])
        except Exception as error:  # stores and artifact stores have exceptions of their own
            reply = json.dumps([None, str(error) or repr(error)])
        print(reply, file=replies, flush=True)


def _open(uri: str, environment: dict[str, str], folder: str) -> Any:
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    return Writer(uri)


if __name__ == "__main__":
    _serve()
