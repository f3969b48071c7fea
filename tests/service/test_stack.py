"""A job over TLS, on workers that share only S3, with MLflow on PostgreSQL."""

import json
import os

import fsspec
import pytest
from mlflow import MlflowClient
from service.outcomes import assert_logged_once, assert_same_cube, write_job
from service.processes import Gate, wait_for
from service.stack import Stack

from pdfproj_dist.io.folder import Folder

pytestmark = pytest.mark.slow
OUT = "s3://pdfproj/runs/knocks"


def test_a_submitted_job_loses_its_driver_and_finishes(
    processes, small_set, tmp_path, undisturbed, monkeypatch
):
    gate = Gate(tmp_path / "gate", r"open .*/reporting/templates/")  # the last task's last step
    stack = Stack(processes, gate.env)
    for server in stack.servers:
        assert server.listening_hosts() == {"127.0.0.1"}
    for name, value in stack.client_env.items():
        if name.startswith("AWS_"):
            monkeypatch.setenv(name, value)
    s3 = fsspec.filesystem("s3", use_listings_cache=False, **stack.storage_options)
    s3.put(str(small_set), "pdfproj/audio", recursive=True)
    job = write_job(tmp_path / "job.toml", "s3://pdfproj/audio")
    submit = ("submit", job, "--out", OUT, "--scheduler", stack.scheduler)

    def status():
        return json.loads(s3.cat_file(f"{OUT}/status.json"))

    client = stack.pdfproj(*submit).ends_with(0)
    assert "another run is using" in stack.pdfproj(*submit).ends_with(2).stderr
    with pytest.raises(FileExistsError):  # which the lease relies on
        Folder(OUT).create("run.json", b"")
    wait_for(lambda: status()["mlflow"] and status()["progress"]["training"][0])
    first = status()["host"]
    (driver,) = (each for each in stack.workers if f"worker at: {first}" in squeezed(each.stderr))
    driver.kill()
    gate.open()
    wait_for(lambda: status()["state"] != "running")

    final = stack.status(OUT)
    assert (final["state"], final["tracking_error"]) == ("finished", None), final
    assert final["host"] != first
    assert_same_cube(OUT, undisturbed, storage_options=stack.storage_options)
    run = assert_logged_once(stack.mlflow, OUT)
    assert final["mlflow"].startswith(stack.mlflow)
    report = MlflowClient(stack.mlflow).download_artifacts(run.info.run_id, "report.html", tmp_path)
    assert os.path.getsize(report) == s3.size(f"{OUT}/report.html")
    stack.pdfproj("predict", f"{OUT}/model", min(small_set.glob("*/*"))).ends_with(0)

    stack.pdfproj(*submit, "--drop-features").ends_with(0)
    wait_for(lambda: status()["state"] != "running")
    assert status()["state"] == "finished", status()
    assert not [path for path in s3.find(OUT) if "features.zarr/" in path]

    stored = s3.cat(s3.find("pdfproj/runs") + s3.find("mlflow")).values()
    shown = [repr(run), *(each.stderr + each.stdout for each in (client, *stack.workers))]
    for secret in (stack.storage_options["key"], stack.storage_options["secret"]):
        assert not any(secret.encode() in content for content in stored)
        assert not any(secret in text for text in shown)
    with pytest.raises(PermissionError):
        fsspec.filesystem("s3", **stack.storage_options | {"secret": "wrong"}).ls("pdfproj")


def squeezed(text):
    return " ".join(text.split())
