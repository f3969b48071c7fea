"""What is turned away before any work, with nothing touched."""

import shutil
import socket
import time
from functools import partial

import pytest
from service.processes import free_port

from pdfproj_dist import InputError, RunError, run_job
from pdfproj_dist.cli import main
from pdfproj_dist.cluster import clusters
from pdfproj_dist.cluster.clusters import checked_address
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage.status import Status, job_status, write_status


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["", "notes.txt", "notes.txt/below"])
def test_a_file_or_a_foreign_folder_is_left_alone(name, job, client, store, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="Give a new or empty folder"):
        run_job(job, tmp_path / name, client=client, tracking_uri=store)
    assert contents(tmp_path) == {tmp_path / "notes.txt": b"mine"}


def test_bad_input_touches_no_earlier_result(undisturbed_run, job, client, out, store):
    shutil.copytree(undisturbed_run, out)
    earlier = contents(out)
    with pytest.raises(InputError, match="folds"):
        run_job(job, out, client=client, tracking_uri=store, folds=10)
    assert contents(out) == earlier


def test_bad_input_leaves_no_folder(client, out, store, tmp_path):
    job = tmp_path / "job.toml"
    job.write_text("synthetic = { labels = 2, clips = 2 }")
    with pytest.raises(InputError, match="folds"):
        run_job(job, out, client=client, tracking_uri=store)
    assert list(tmp_path.iterdir()) == [job]


def test_a_silent_tracking_server_is_reported_first(job, client, out):
    with pytest.raises(RunError, match="does not answer"):
        run_job(job, out, client=client, tracking_uri=f"http://127.0.0.1:{free_port()}")
    assert not out.parent.exists()


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["submit", "JOB"], "Give --scheduler"),
        (["submit", "JOB", "--workers", "2"], "--workers is for"),
        (["run", "JOB", "--workers", "2", "--scheduler", "127.0.0.1:1"], "Give only one"),
        (["run", "JOB", "--out", "nonsense://runs"], "cannot be opened"),
        (["status", "nowhere"], "no run has started"),
        (["cancel", "nowhere"], "no run has started"),
    ],
)
def test_bad_usage_exits_with_2(arguments, remedy, job, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([str(job) if each == "JOB" else each for each in arguments]) == 2
    assert remedy in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("address", "reason"),
    [
        ("tcp://dask.invalid:8786", "needs TLS"),
        ("dask.invalid", "needs TLS"),
        ("127.0.0.1.invalid:8786", "needs TLS"),
        ("tls://127.0.0.1:8786", "no client certificate"),
        ("http://127.0.0.1:8787", "not a scheduler's address"),
        ("127.0.0.1:port", "not a scheduler's address"),
    ],
)
def test_an_unsafe_or_malformed_address_is_refused(address, reason):
    with pytest.raises(InputError, match=reason):
        checked_address(address)  # which only parses


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]"])
def test_loopback_needs_no_tls(host):
    assert checked_address(f"{host}:9") == f"tcp://{host}:9"


def test_a_silent_driver_shows_as_dead(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, silence in (("alive", -3600), ("silent", 3600)):
        status = Status(name, "ticket", submitted=True, heartbeat=time.time() - silence)
        write_status(Folder(f"runs/{name}"), status)
    (tmp_path / "runs/mlflow.db").touch()
    assert job_status("runs/silent").state == "dead"
    assert main(["status"]) == 0
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()[1:]]
    assert rows == [["runs/alive", "running"], ["runs/silent", "dead"]]


@pytest.mark.slow
def test_a_source_of_the_same_name_replaces_no_results_unasked(
    small_set, client, store, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    first, second = (shutil.copytree(small_set, tmp_path / day / "sounds") for day in "ab")
    branches = [{"kind": "ar", "segment": 768, "size": 4}]
    run = partial(run_job, client=client, tracking_uri=store, branches=branches)
    assert run(first)["out"] == str(tmp_path / "runs/sounds")
    before = contents(tmp_path / "runs/sounds")
    with pytest.raises(InputError, match=r"holds the results of .*/a/sounds"):
        run(second)
    assert contents(tmp_path / "runs/sounds") == before
    shutil.rmtree(first)
    assert run(second)["clips"] == 36


def test_a_server_of_another_kind_is_not_waited_for(job, out, store, monkeypatch):
    monkeypatch.setattr(clusters, "_CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(RunError, match="Check its port"):
            run_job(job, out, scheduler=address, tracking_uri=store)


@pytest.mark.slow
def test_a_preset_that_a_stored_job_outranks_is_refused(finished_run, client, out, store, tmp_path):
    stored = (finished_run / "job.toml").read_text()
    (tmp_path / "job.toml").write_text(stored.replace('preset = "default"', 'preset = "paper"'))
    with pytest.raises(InputError, match="would change nothing"):
        run_job(tmp_path / "job.toml", out, client=client, tracking_uri=store)
