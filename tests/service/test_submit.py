"""`submit`, `status` and `cancel`, on a scheduler and workers that are processes of their own."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from service.outcomes import (
    assert_logged_once,
    assert_same_cube,
    assert_unfinished,
    logged_runs,
    messages,
    write_job,
)
from service.processes import Cluster, Gate, Processes, ended, free_port, wait_for

import pdfproj_dist
from pdfproj_dist import InputError, RunError, run_job
from pdfproj_dist.cli import main
from pdfproj_dist.cluster.running import submit_job
from pdfproj_dist.storage.cache import CACHE
from pdfproj_dist.storage.status import job_status
from pdfproj_dist.workflow.job import load_job

SCORING_IF_HELD = r"open .*/held/[^/]+/scores_of-.*partial"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared(tmp_path_factory, undisturbed):
    """Two workers, which hold any job below a folder named "held" when it comes to scoring."""
    folder = tmp_path_factory.mktemp("cluster")
    gate = Gate(folder / "gate", SCORING_IF_HELD)
    with Processes(folder) as processes:
        yield Cluster(processes, 2, gate.env), gate


@pytest.fixture
def gate(shared):
    shared[1].close()
    yield shared[1]
    shared[1].open()


@pytest.fixture
def submit(shared, job, server):
    def call(out, source=job, **options):
        defaults = {"scheduler": shared[0].address, "tracking_uri": server}
        return submit_job(source, out, **defaults | options)

    return call


def test_jobs_finish_side_by_side_after_their_clients_have_gone(
    processes, shared, gate, submit, job, server, tmp_path, undisturbed, capsys
):
    held, other = tmp_path / "held/knocks", tmp_path / "other/knocks"
    submit(other, keep_features=False)
    options = ("--out", held, "--scheduler", shared[0].address, "--tracking-uri", server)
    client = processes.pdfproj("submit", job, *options).ends_with(0)
    assert client.stdout == f"{held}\n"
    assert [line.split(".")[0] for line in messages(client)] == ["Submitted"]
    wait_for(gate.held)
    assert job_status(held).state == "running"
    with pytest.raises(InputError, match="another run is using"):
        submit(held)
    gate.open()
    for out in (held, other):
        assert ended(out).state == "finished"
        assert_same_cube(out, undisturbed)
        assert assert_logged_once(server, out).info.run_id in job_status(out).mlflow
    assert [(out / "features.zarr").exists() for out in (held, other)] == [True, False]
    other = other.rename(held.with_name("other"))
    assert main(["status", str(held.parent), "--json"]) == 0
    assert [each["out"] for each in json.loads(capsys.readouterr().out)] == [str(held), str(other)]


def test_a_cancelled_job_stops_and_can_be_submitted_again(
    gate, submit, server, tmp_path, undisturbed, capsys
):
    out = tmp_path / "held/knocks"
    submit(out)
    wait_for(lambda: gate.held() and job_status(out).mlflow)
    assert main(["cancel", str(out)]) == 0
    assert capsys.readouterr().out == f"{out}: cancelled\n"
    assert [each.info.status for each in logged_runs(server, out)] == ["KILLED"]
    gate.open()
    assert_unfinished(out)
    submit(out)
    assert ended(out).state == "finished"
    assert_same_cube(out, undisturbed)
    assert_logged_once(server, out)


def test_status_gives_the_cause_of_a_failure(gate, submit, tmp_path, capsys):
    out = tmp_path / "held/knocks"
    submit(out)
    wait_for(gate.held)
    (cache := out.parent / CACHE).rename(out.parent / "taken")
    cache.touch()
    gate.open()
    assert ended(out).state == "failed"
    assert main(["status", str(out)]) == 0
    (cause,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("Cause"))
    assert str(cache) in cause
    assert "Run the same command again" in cause


def test_bad_input_is_refused_before_anything_is_submitted(submit, small_set, tmp_path, out):
    audio = shutil.copytree(small_set, tmp_path / "audio")
    min(audio.glob("*/*")).write_text("not audio")
    with pytest.raises(InputError, match=min(audio.glob("*/*")).name):
        submit(out, audio)
    assert not out.parent.exists()


def test_a_submitted_job_needs_a_tracking_server_that_answers(submit, out, store):
    with pytest.raises(InputError, match="needs an MLflow server"):
        submit(out, tracking_uri=store)
    with pytest.raises(RunError, match="Workers cannot use the tracking server"):
        submit(out, tracking_uri=f"http://127.0.0.1:{free_port()}")
    assert not out.parent.exists()


@pytest.mark.skipif(not os.path.exists("/proc/self/cwd"), reason="needs Linux's /proc")
def test_workers_must_see_the_audio_and_the_output(submit, small_set, tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine_alone = Path("/proc/self/cwd")  # another folder in each process, as on separate machines
    shutil.copytree(small_set, "audio")
    with pytest.raises(RunError, match="Workers cannot read the audio"):
        submit(out, write_job(tmp_path / "job.toml", mine_alone / "audio"))
    with pytest.raises(RunError, match="Workers cannot write"):
        submit(mine_alone / "runs/knocks")
    assert not out.parent.exists()


def test_a_cluster_needs_workers_of_this_version(processes, job, out, store, tmp_path):
    cluster = Cluster(processes, 0)
    with pytest.raises(RunError, match="no workers"):
        run_job(job, out, scheduler=cluster.address, tracking_uri=store)
    older = tmp_path / "older" / "pdfproj_dist"
    older.mkdir(parents=True)
    (older / "__init__.py").write_text("__version__ = '0.0.1'")
    cluster.add_workers(1, {"PYTHONPATH": str(older.parent)})
    with pytest.raises(RunError, match=rf"{pdfproj_dist.__version__}.*has pdfproj_dist 0\.0\.1"):
        run_job(job, out, scheduler=cluster.address, tracking_uri=store)
    assert not out.parent.exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_job_outlives_the_worker_that_drives_it(
    number, processes, job, server, tmp_path, undisturbed
):
    out, gate = tmp_path / "held/knocks", Gate(tmp_path / "gate", SCORING_IF_HELD)
    cluster = Cluster(processes, 2, gate.env)
    submit_job(job, out, scheduler=cluster.address, tracking_uri=server)
    wait_for(lambda: gate.held() and job_status(out).mlflow)
    first = job_status(out).host
    os.kill(cluster.pid_of(first), number)
    wait_for(lambda: first not in cluster.worker_addresses())
    gate.open()
    status = ended(out)
    assert (status.state, status.host != first) == ("finished", True)
    assert_same_cube(out, undisturbed)
    assert_logged_once(server, out)
    cluster.scheduler.kill()
    assert status.mlflow in processes.pdfproj("status", out).ends_with(0).stdout


@pytest.mark.parametrize("command", ["run", "submit"])
def test_status_and_cancel_work_while_the_audio_is_read(command, processes, job, server, out):
    last = max(Path(load_job(job).source).glob("*/*"))  # the checks before a job open the first
    gate = Gate(processes.folder / "gate", f"open {last}")
    options = ("--scheduler", Cluster(processes, 1, gate.env).address, "--tracking-uri", server)
    process = processes.pdfproj(command, job, "--out", out, *options)
    process.until(gate.held)
    assert (job_status(out).state, job_status(out).stage) == ("running", "reading")
    assert pdfproj_dist.cancel_job(out).state == "cancelled"
    assert "cancelled" in process.ends_with(1).stderr
