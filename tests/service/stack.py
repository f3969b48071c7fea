"""deploy/compose.yaml as processes on loopback: its own commands and variables, with each
container's host name, port and volume swapped for a local one."""

import json
import os
import re
import shlex
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
from service.processes import PATH, free_port, is_listening, mlflow_answers

DEPLOY = Path(__file__).parents[2] / "deploy"
_HOSTS = r"\b(scheduler|mlflow|postgres|s3|localhost)(?=:\d)|\b0\.0\.0\.0\b"
_WEED_PORTS = ("master.port", "volume.port", "filer.port")


def provided(name):
    variable = f"PDFPROJ_TEST_{name}"
    return os.environ.get(variable) or pytest.skip(f"{variable} is unset; .ci/services sets it")


def tool(name):
    return str(Path(provided("TOOLS"), name))


def compose_config(folder, **variables):
    """Compose's own reading of a copy of deploy/, which needs no container engine."""
    command = [tool("docker-compose"), "config", "--format", "json"]
    environment = os.environ | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def copy_deploy(folder):
    private = shutil.ignore_patterns(".env", "client.env", "certificates")
    return shutil.copytree(DEPLOY, folder / "deploy", ignore=private)


def set_up(deploy):
    environment = os.environ | {"PATH": PATH}
    subprocess.run(["bash", deploy / "setup.sh"], env=environment, check=True, capture_output=True)


class Stack:
    def __init__(self, processes, worker_env):
        self._processes = processes
        self._ports = {usual: free_port() for usual in ("8786", "5000", "8333")}
        self._ports["5432"] = int(provided("POSTGRES_PORT"))
        password, deploy = provided("POSTGRES_PASSWORD"), copy_deploy(processes.folder)
        set_up(deploy)
        config = compose_config(deploy, POSTGRES_PASSWORD=password)
        self._services = json.loads(config.stdout)["services"]
        exports = shlex.split((deploy / "client.env").read_text())[1::2]
        pairs = (each.split("=", 1) for each in exports)
        self.client_env = {name: self._here(value) for name, value in pairs}
        self.scheduler = self._here("tls://scheduler:8786")
        self.mlflow = self._here("http://mlflow:5000")

        self._database = f"mlflow_{uuid.uuid4().hex}"
        login = ["--host=127.0.0.1", f"--port={self._ports['5432']}", "--username=mlflow"]
        create = [tool("createdb"), *login, self._database]
        subprocess.run(create, env={"PGPASSWORD": password}, check=True)

        names = [*_WEED_PORTS, *(f"{each}.grpc" for each in (*_WEED_PORTS, "s3.port"))]
        s3 = self._start("s3", *(f"-{name}={free_port()}" for name in names))
        buckets, scheduler = self._start("buckets"), self._start("scheduler")
        replicas = range(self._services["worker"]["deploy"]["replicas"])
        self.workers = [self._start("worker", "--host=127.0.0.1", env=worker_env) for _ in replicas]
        s3.until(lambda: is_listening(self._ports["8333"]))
        buckets.ends_with(0)
        mlflow = self._start("mlflow")
        mlflow.until(lambda: mlflow_answers(self.mlflow))
        scheduler.until(lambda: scheduler.stderr.count("Register worker") == len(replicas))
        self.servers = [s3, scheduler, mlflow, *self.workers]

    @property
    def storage_options(self):
        names = {
            "key": "AWS_ACCESS_KEY_ID",
            "secret": "AWS_SECRET_ACCESS_KEY",
            "endpoint_url": "AWS_ENDPOINT_URL",
        }
        return {option: self.client_env[name] for option, name in names.items()}

    def pdfproj(self, *arguments):
        return self._processes.pdfproj(*arguments, env=self.client_env)

    def status(self, out):
        return json.loads(self.pdfproj("status", out, "--json").ends_with(0).stdout)

    def _here(self, text):
        ports = rf"(?<![^:=])({'|'.join(self._ports)})\b"
        text = re.sub(_HOSTS, "127.0.0.1", text)
        return re.sub(ports, lambda match: str(self._ports[match[0]]), text)

    def _start(self, name, *extra, env=None):
        service = self._services[name]
        mounts = {each["target"]: each["source"] for each in service.get("volumes", ())}
        if name == "s3":
            mounts["/data"] = self._processes.folder / "s3"
            mounts["/data"].mkdir()

        def local(text):
            text = self._here(text.replace("5432/mlflow", f"5432/{self._database}"))
            for target, source in mounts.items():
                text = text.replace(target, str(source))
            return text

        command = [*map(tool, service["entrypoint"] or ()), *map(local, service["command"])]
        variables = {key: local(value) for key, value in service["environment"].items()}
        return self._processes.start(*command, *extra, env=variables | (env or {}))
