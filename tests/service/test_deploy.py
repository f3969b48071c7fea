"""The files of deploy/, checked by their own tools."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from service.stack import DEPLOY, compose_config, copy_deploy, provided, set_up, tool

from pdfproj_dist import __version__
from pdfproj_dist.cluster.certificates import tls_variables


@pytest.fixture
def manifest():
    return yaml.safe_load((DEPLOY / "kubernetes.yaml").read_text())


def test_the_image_pins_a_permitted_version_of_every_dependency():
    pins = dict(re.findall(r"^(\S+)==(\S+)$", (DEPLOY / "requirements.txt").read_text(), re.M))
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    for each in map(Requirement, project["dependencies"] + project["optional-dependencies"]["s3"]):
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


@pytest.mark.parametrize("role", ["scheduler", "worker"])
def test_kubernetes_requires_tls(role, manifest):
    pod = manifest["spec"][role]["spec"]
    variables = {each["name"]: each["value"] for each in pod["containers"][0]["env"]}
    expected = tls_variables(Path("/certificates"), role)
    assert expected.items() <= variables.items()
    mounted = {f"/certificates/{each['path']}" for each in pod["volumes"][0]["secret"]["items"]}
    assert mounted == set(expected.values()) - {"True"}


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


def test_the_scripts_pass_shellcheck():
    scripts = [DEPLOY / "setup.sh", DEPLOY / "slurm.sbatch", DEPLOY.parent / ".ci/services"]
    checked = subprocess.run([tool("shellcheck"), *scripts], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
