"""Real processes for the service's tests, all on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from distributed import Client, Security

from pdfproj_dist.errors import RunError
from pdfproj_dist.storage.status import job_status
from pdfproj_dist.tracking.store import check_tracking

PATIENCE = 300  # seconds before a wait counts as a hang
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
NO_DASHBOARD = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def ended(out):
    """The job's status, once it is no longer running."""
    return wait_for(lambda: (status := job_status(out)).state != "running" and status)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def tls_client(address, keys):
    security = Security(
        tls_ca_file=str(keys / "ca.pem"),
        tls_client_cert=str(keys / "client.pem"),
        tls_client_key=str(keys / "client.key"),
    )
    return Client(address, security=security, set_as_default=False, timeout=PATIENCE)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def mlflow_answers(uri):
    with suppress(RunError):
        check_tracking(uri)
        return True
    return False


class Process:
    """A command in a process group of its own, with its output in files."""

    def __init__(self, command, folder, env, cwd=None):
        folder.mkdir(parents=True)
        self._outputs = folder / "stdout", folder / "stderr"
        with self._outputs[0].open("w") as stdout, self._outputs[1].open("w") as stderr:
            self.popen = subprocess.Popen(
                [str(each) for each in command],
                stdout=stdout,
                stderr=stderr,
                cwd=cwd or folder,
                env=os.environ | {"PATH": PATH} | env,
                process_group=0,
            )

    @property
    def stdout(self):
        return self._outputs[0].read_text()

    @property
    def stderr(self):
        return self._outputs[1].read_text()

    def family(self):
        process = psutil.Process(self.popen.pid)
        return [process, *process.children(recursive=True)]

    def listening_hosts(self):
        sockets = (each for process in self.family() for each in process.net_connections())
        return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}

    def until(self, condition):
        def holds():
            assert self.popen.poll() is None, self.stderr
            return condition()

        return wait_for(holds)

    def ends_with(self, code):
        assert self.popen.wait(PATIENCE) == code, self.stderr
        return self

    def signal_group(self, number):
        os.killpg(self.popen.pid, number)

    def kill(self):
        with suppress(ProcessLookupError):
            self.signal_group(signal.SIGKILL)
        self.popen.wait()


class Processes:
    """Starts processes, and kills them all on leaving."""

    def __init__(self, folder):
        self.folder, self._started = folder, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()

    def start(self, *command, env=None, cwd=None):
        folder = self.folder / f"process-{len(self._started)}"
        self._started.append(Process(command, folder, env or {}, cwd))
        return self._started[-1]

    def pdfproj(self, *arguments, **options):
        return self.start(sys.executable, "-m", "pdfproj_dist", *arguments, **options)


class Cluster:
    """`dask scheduler`, and `dask worker`s with no nanny to restart them."""

    def __init__(self, processes, workers, env=None, dask="dask"):
        self._processes, self._port, self.workers = processes, free_port(), []
        self._dask = dask
        self.address = f"tcp://127.0.0.1:{self._port}"
        self.scheduler = processes.start(
            dask, "scheduler", "--host", "127.0.0.1", "--port", self._port, *NO_DASHBOARD
        )
        self.add_workers(workers, env)

    def add_workers(self, count, env=None):
        command = (self._dask, "worker", self.address, "--host", "127.0.0.1", "--nthreads", 1)
        self.workers += [
            self._processes.start(*command, "--no-nanny", *NO_DASHBOARD, env=env)
            for _ in range(count)
        ]
        self.scheduler.until(lambda: is_listening(self._port))
        wait_for(lambda: len(self.worker_addresses()) == len(self.workers))

    def worker_addresses(self):
        with self.client() as client:
            return list(client.nthreads())

    def client(self):
        return Client(self.address, set_as_default=False, timeout=PATIENCE)

    def pid_of(self, worker_address):
        with self.client() as client:
            return client.run(os.getpid, workers=[worker_address])[worker_address]


class TrackingServer:
    def __init__(self, processes):
        self._processes, self._port = processes, free_port()
        self.uri = f"http://127.0.0.1:{self._port}"

    def start(self, *options, env=None):
        quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        folder = self._processes.folder
        self.process = self._processes.start(
            *("mlflow", "server", "--host", "127.0.0.1", "--port", self._port, "--workers", 1),
            *("--backend-store-uri", f"sqlite:///{folder}/server.db"),
            *("--artifacts-destination", folder / "artifacts"),
            *options,
            env=quiet | (env or {}),
        )
        self.process.until(lambda: is_listening(self._port))  # which it does once it is ready
        return self


class Gate:
    """Processes started with `env` wait where "open PATH" or "os.rename PATH" matches."""

    def __init__(self, folder, pattern):
        self._folder = folder
        self.env = {
            "PYTHONPATH": os.pathsep.join(
                [str(Path(__file__).with_name("gate")), os.environ["PYTHONPATH"]]
            ),
            "GATE_FOLDER": str(folder),
            "GATE_PATTERN": pattern,
        }
        self.close()

    def close(self):
        shutil.rmtree(self._folder, ignore_errors=True)
        (self._folder / "held").mkdir(parents=True)
        (self._folder / "closed").touch()

    def open(self):
        (self._folder / "closed").unlink(missing_ok=True)

    def held(self):
        """The ids of the processes that have been held."""
        return [int(each.name) for each in (self._folder / "held").iterdir()]
