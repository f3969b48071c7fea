"""The files of deploy/, checked by their own tools."""

import json
import re
import subprocess
import time
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from service.processes import NO_DASHBOARD, PATH, free_port, is_listening, tls_client, wait_for
from service.stack import DEPLOY, compose_config, copy_deploy, provided, set_up, tool

from pdfproj_dist import __version__
from pdfproj_dist.cluster.certificates import ROLES, tls_variables, write_certificates


@pytest.fixture
def manifest():
    return yaml.safe_load((DEPLOY / "kubernetes.yaml").read_text())


def test_the_image_pins_a_permitted_version_of_every_dependency():
    pins = dict(re.findall(r"^(\S+)==(\S+)$", (DEPLOY / "requirements.txt").read_text(), re.M))
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    for each in map(Requirement, project["dependencies"] + project["optional-dependencies"]["s3"]):
        if not each.marker or each.marker.evaluate({"sys_platform": "linux"}):
            assert pins[canonicalize_name(each.name)] in each.specifier, each


@pytest.mark.parametrize("name", ["Dockerfile", "compose.yaml", "kubernetes.yaml"])
def test_the_image_is_tagged_with_this_version(name):
    assert set(re.findall(r"pdfproj:(\d\S*)", (DEPLOY / name).read_text())) == {__version__}


def test_compose_has_no_default_password_and_publishes_on_loopback(tmp_path):
    deploy = copy_deploy(tmp_path)
    assert "run ./setup.sh first" in compose_config(deploy).stderr
    set_up(deploy)
    config = compose_config(deploy)
    assert (config.returncode, config.stderr) == (0, "")
    services = json.loads(config.stdout)["services"].values()
    assert {port["host_ip"] for each in services for port in each.get("ports", ())} == {"127.0.0.1"}
    assert all(re.search(r":\d+\.\d+", each["image"]) for each in services)
    assert (deploy / ".env").stat().st_mode & 0o077 == 0
    for role in ("scheduler", "worker"):
        variables = json.loads(config.stdout)["services"][role]["environment"]
        assert tls_variables(Path("/certificates"), role).items() <= variables.items()


@pytest.mark.parametrize("role", ["scheduler", "worker"])
def test_kubernetes_requires_tls(role, manifest):
    pod = manifest["spec"][role]["spec"]
    variables = {each["name"]: each["value"] for each in pod["containers"][0]["env"]}
    expected = tls_variables(Path("/certificates"), role)
    assert expected.items() <= variables.items()
    mounted = {f"/certificates/{each['path']}" for each in pod["volumes"][0]["secret"]["items"]}
    assert mounted == {each for each in expected.values() if each.startswith("/")}


def test_the_manifest_fits_the_operators_schema(manifest):
    (definition,) = Path(provided("OPERATOR")).rglob("crds/daskcluster.yaml")
    import jsonschema

    def closed(schema):
        """Kubernetes would drop a misspelt key in silence."""
        if not isinstance(schema, dict):
            return schema
        strict = {"additionalProperties": False} if "properties" in schema else {}
        return strict | {key: closed(value) for key, value in schema.items()}

    (version,) = yaml.safe_load(definition.read_text())["spec"]["versions"]
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    jsonschema.validate(manifest["spec"], schema)
    manifest["spec"]["worker"]["replica"] = 2
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(manifest["spec"], schema)


@pytest.mark.slow
def test_a_pod_that_is_deleted_counts_against_no_task(manifest, processes, tmp_path):
    """The manifest's hook and then SIGTERM, on a scheduler that forgives no failure."""
    keys, port = write_certificates(tmp_path / "keys"), free_port()
    scheduler, pod, _ = (tls_variables(keys, role) for role in ROLES)
    address, local = f"tls://127.0.0.1:{port}", ("--host", "127.0.0.1", *NO_DASHBOARD)
    scheduler["DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES"] = "0"
    command = ("dask", "scheduler", "--protocol", "tls", "--port", port, *local)
    processes.start(*command, env=scheduler).until(lambda: is_listening(port))
    pod |= {"DASK_SCHEDULER_ADDRESS": address, "DASK_WORKER_NAME": "doomed"}
    worker = processes.start("dask", "worker", "--name=doomed", "--nthreads=1", *local, env=pod)
    (container,) = manifest["spec"]["worker"]["spec"]["containers"]
    with tls_client(address, keys) as client:
        task = client.submit(time.sleep, 60)
        wait_for(client.call_stack)
        processes.start(*container["lifecycle"]["preStop"]["exec"]["command"], env=pod).ends_with(0)
        worker.popen.terminate()
        processes.start("dask", "worker", "--nthreads=1", *local, env=pod)
        wait_for(lambda: len(client.nthreads()) == 1 and (task.done() or client.call_stack()))
        assert "doomed" not in str(client.scheduler_info()["workers"])
        assert task.status == "pending"


@pytest.mark.slow
@pytest.mark.parametrize("status", [0, 2])
def test_the_slurm_script_ends_as_its_job_did(status, processes, job, tmp_path):
    """`srun` is a stand-in that starts one worker here."""
    (tools := tmp_path / "tools").mkdir()
    (tools / "srun").write_text('#!/bin/sh\nexec "$@" --host 127.0.0.1\n')
    (tools / "srun").chmod(0o755)
    slurm = {"PATH": f"{tools}:{PATH}", "SLURMD_NODENAME": "127.0.0.1", "SLURM_NTASKS": "1"}
    source = "missing" if status else job
    batch = processes.start("bash", DEPLOY / "slurm.sbatch", source, env=slurm, cwd=tmp_path)
    batch.ends_with(status)
    assert (tmp_path / "runs/knocks/summary.json").exists() == (status == 0)
    assert not list(tmp_path.glob(".pdfproj-cluster.*"))


def test_the_scripts_pass_shellcheck():
    scripts = [DEPLOY / "setup.sh", DEPLOY / "slurm.sbatch", DEPLOY.parent / ".ci/services"]
    checked = subprocess.run([tool("shellcheck"), *scripts], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
