"""Each fault strikes real processes, and the run must end as an undisturbed one does."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest
import soundfile
import xarray as xr
from mlflow import MlflowClient
from service.outcomes import (
    assert_logged_once,
    assert_same_cube,
    assert_unfinished,
    cube_of,
    logged_runs,
    messages,
    pieces_of,
    write_job,
)
from service.processes import Cluster, Gate, TrackingServer, is_alive, wait_for

from pdfproj_dist import load_model
from pdfproj_dist.storage.status import job_status

slow = pytest.mark.slow
SCORING = r"open .*/scores_of-.*partial"
MOVING_THE_CUBE = r"os.rename .*/\.staged-\w+/cube.zarr$"


@pytest.fixture
def run(processes, job, out, store):
    def start(*options, job=job, out=out, store=store, env=None):
        return processes.pdfproj(
            "run", job, "--out", out, "--tracking-uri", store, *options, env=env
        )

    return start


@pytest.fixture
def held_run(run, tmp_path):
    """Starts a run, and returns it with its gate once a worker waits there."""

    def start(pattern, *options, **arguments):
        gate = Gate(tmp_path / "gate", pattern)
        process = run(*(options or ("--workers", 2)), env=gate.env, **arguments)
        process.until(gate.held)
        return process, gate

    return start


@pytest.fixture
def recovered(out, store, undisturbed):
    def check(out=out, store=store):
        assert_same_cube(out, undisturbed)
        assert_logged_once(store, out)
        assert job_status(out).state == "finished"

    return check


def assert_kept(earlier, out):
    assert earlier
    assert earlier.items() <= pieces_of(out).items()


@slow
@pytest.mark.parametrize(
    "pattern",
    [
        pytest.param(r"open .*/features_of-.*partial", id="features"),
        pytest.param(r"open .*/hmm_of-.*partial", id="training"),
        pytest.param(r"os.rename .*/features.zarr/\w+/\d.*partial", id="writing a chunk"),
        pytest.param(MOVING_THE_CUBE, id="writing the cube"),
    ],
)
def test_a_killed_worker_changes_nothing(pattern, held_run, out, recovered):
    process, gate = held_run(pattern)
    assert_unfinished(out)
    os.kill(gate.held()[0], signal.SIGKILL)
    gate.open()
    assert messages(process.ends_with(0)) == []
    recovered()
    assert not list(out.glob(".staged*"))
    assert not xr.open_zarr(out / "features.zarr")["mfcc_384_8"].isnull().any()


@slow
def test_a_lost_workers_finished_pieces_are_not_redone(held_run, out, recovered):
    process, gate = held_run(SCORING, "--workers", 1)
    earlier = pieces_of(out)
    os.kill(gate.held()[0], signal.SIGKILL)
    gate.open()
    process.ends_with(0)
    assert_kept(earlier, out)
    recovered()


@slow
def test_a_task_that_loses_four_workers_fails_the_run(held_run, run, recovered):
    process, gate = held_run(SCORING, "--workers", 1)
    killed = set()
    for _ in range(4):
        (pid,) = process.until(lambda: set(gate.held()) - killed)
        time.sleep(1)  # Dask's nanny may not replace a worker that dies before it has reported
        os.kill(pid, signal.SIGKILL)
        killed.add(pid)
    gate.open()
    (message,) = messages(process.ends_with(1))
    assert "workers kept dying" in message
    run("--workers", 1).ends_with(0)
    recovered()


@slow
def test_a_killed_client_resumes_on_other_workers(held_run, run, out, recovered):
    process, _ = held_run(SCORING)
    family = process.family()
    process.popen.kill()
    process.ends_with(-signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, family)))
    assert job_status(out).state == "dead"
    assert_unfinished(out)
    earlier = pieces_of(out)
    run("--workers", 1).ends_with(0)
    assert_kept(earlier, out)
    recovered()


@slow
def test_a_killed_scheduler_is_reported_and_the_run_resumes(
    processes, run, out, store, tmp_path, recovered
):
    gate = Gate(tmp_path / "gate", SCORING)
    cluster = Cluster(processes, 1, gate.env)
    process = run("--scheduler", cluster.address)
    process.until(gate.held)
    cluster.scheduler.kill()
    (message,) = messages(process.ends_with(1))
    assert "scheduler was lost" in message
    assert "scheduler was lost" in job_status(out).error
    earlier = pieces_of(out)
    run("--workers", 2).ends_with(0)
    assert_kept(earlier, out)
    recovered()


@slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_ends_every_process_and_marks_the_run(number, held_run, run, out, server, recovered):
    process, _ = held_run(SCORING, store=server)
    process.until(lambda: job_status(out).mlflow)
    assert process.listening_hosts() == {"127.0.0.1"}
    family = process.family()
    if number == signal.SIGINT:  # a terminal sends it to the whole group
        process.signal_group(number)
    else:
        process.popen.send_signal(number)
    process.ends_with(1)  # though the gate never opens, so no task was waited for
    wait_for(lambda: not any(map(is_alive, family)))
    assert messages(process) == ["Stopped."]
    assert job_status(out).state == "stopped"
    assert [each.info.status for each in logged_runs(server, out)] == ["KILLED"]
    assert_unfinished(out)
    assert messages(run("--workers", 1, store=server).ends_with(0)) == []
    recovered(store=server)


@slow
@pytest.mark.parametrize(
    "pattern",
    [
        pytest.param(r"open .*/dask-scratch-space/worker-", id="workers start"),
        pytest.param(r"open .*\.(wav|flac)$", id="audio is surveyed"),
    ],
)
def test_an_early_ctrl_c_leaves_nothing(pattern, held_run, out):
    process, gate = held_run(pattern)
    family = process.family()
    process.signal_group(signal.SIGINT)
    gate.open()
    assert process.ends_with(1).stderr == "Stopped.\n"
    wait_for(lambda: not any(map(is_alive, family)))
    assert not out.parent.exists()


@slow
def test_a_script_with_no_main_guard_is_told_so(processes, job, out, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import pdfproj_dist; pdfproj_dist.run_job(r'{job}', r'{out}', workers=1)")
    assert (
        "__main__" in processes.start(sys.executable, script).ends_with(1).stderr.splitlines()[-1]
    )


@slow
def test_a_lost_tracking_server_loses_no_results(
    processes, held_run, run, out, undisturbed, recovered
):
    server = TrackingServer(processes).start()
    process, gate = held_run(SCORING, store=server.uri)
    process.until(lambda: job_status(out).mlflow)
    server.process.kill()
    gate.open()
    (message,) = messages(process.ends_with(0))
    assert "log is incomplete" in message
    assert_same_cube(out, undisturbed)
    assert server.uri in job_status(out).tracking_error

    earlier = pieces_of(out)
    run(store=server.start().uri).ends_with(0)
    assert pieces_of(out) == earlier
    assert job_status(out).tracking_error is None
    recovered(store=server.uri)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", disk]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


@slow
def test_a_full_disk_is_explained_and_costs_no_results(
    small_disk, small_set, held_run, run, undisturbed, recovered, tmp_path
):
    out = small_disk / "knocks"

    def fails_at(pattern, **arguments):
        process, gate = held_run(pattern, "--workers", 1, out=out, **arguments)
        fill(small_disk)
        gate.open()
        (message,) = messages(process.ends_with(1))
        assert "disk is full" in message
        assert "resume" in message
        assert job_status(out).state == "failed"
        (small_disk / "filler").unlink()

    fails_at(SCORING)
    assert_unfinished(out)
    earlier = pieces_of(out)
    run(out=out).ends_with(0)
    assert_kept(earlier, out)
    recovered(out)

    changed = write_job(tmp_path / "changed.toml", small_set, "hmm.states = 2")
    fails_at(r"open .*/\.staged.*/report.html", job=changed)
    assert_same_cube(out, undisturbed)
    assert "states = 2" not in (out / "job.toml").read_text()
    load_model(out / "model")


@slow
@pytest.mark.parametrize("change", ["audio", "setting"])
def test_nothing_stale_is_reused(change, run, small_set, out, store, tmp_path, undisturbed):
    audio = shutil.copytree(small_set, tmp_path / "audio")
    job = write_job(tmp_path / "job.toml", audio, "hmm.states = 2" * (change == "setting"))
    path = min(audio.glob("*/*"))
    if change == "audio":  # with its name, length and time unchanged
        samples, rate = soundfile.read(path)
        soundfile.write(path, samples[::-1], rate)
        shutil.copystat(small_set / path.relative_to(audio), path)
    run(job=job).ends_with(0)
    assert not cube_of(out).log_likelihood.equals(undisturbed.log_likelihood)

    shutil.copy2(small_set / path.relative_to(audio), path)
    run(job=write_job(job, audio)).ends_with(0)
    assert_same_cube(out, undisturbed)
    assert [each.info.status for each in logged_runs(store, out)] == ["FINISHED"] * 2


@slow
def test_a_second_run_on_one_folder_is_refused(held_run, run, out, recovered):
    first, gate = held_run(SCORING)
    ticket = job_status(out).ticket
    (message,) = messages(run().ends_with(2))
    assert "another run is using this folder" in message
    assert (job_status(out).ticket, job_status(out).state) == (ticket, "running")
    gate.open()
    first.ends_with(0)
    recovered()


@slow
def test_two_runs_share_one_new_sqlite_store(run, out, tmp_path, recovered):
    gate = Gate(tmp_path / "gate", r"open .*/mlflow/(__pycache__/)?__init__\.")
    outs = [out, out.with_name("other")]
    both = [run("--workers", 1, out=each, env=gate.env) for each in outs]
    wait_for(lambda: len(gate.held()) == len(both))  # each run has one process that imports MLflow
    gate.open()
    for process, each in zip(both, outs, strict=True):
        assert messages(process.ends_with(0)) == []
        recovered(each)


@slow
def test_a_moved_runs_folder_still_opens(processes, job, out, tmp_path, small_set, undisturbed):
    processes.pdfproj("run", job, cwd=tmp_path).ends_with(0)
    earlier, home = pieces_of(out), tmp_path / "elsewhere"
    home.mkdir()
    runs = (tmp_path / "runs").rename(home / "runs")
    clip = min(small_set.glob("*/*"))
    predicted = processes.pdfproj("predict", runs / "knocks/model", clip).ends_with(0)
    assert clip.parent.name in predicted.stdout.replace(str(clip), "")

    processes.pdfproj("run", job, cwd=home).ends_with(0)
    assert pieces_of(runs / "knocks") == earlier
    assert_same_cube(runs / "knocks", undisturbed)
    store = f"sqlite:///{runs}/mlflow.db"
    parent = assert_logged_once(store, out)
    assert "report.html" in {
        each.path for each in MlflowClient(store).list_artifacts(parent.info.run_id)
    }
    model_id = MlflowClient(store).get_run(parent.info.run_id).outputs.model_outputs[0].model_id
    load = f"import mlflow; mlflow.pyfunc.load_model('models:/{model_id}')"
    variables = {"MLFLOW_TRACKING_URI": store, "MLFLOW_DISABLE_TELEMETRY": "true"}
    processes.start(sys.executable, "-c", load, env=variables).ends_with(0)
    assert not (tmp_path / "runs").exists()
