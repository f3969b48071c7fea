"""Where Dask's own behaviour would otherwise surprise a job or its user."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from distributed import Client
from distributed.core import Status
from service.outcomes import assert_logged_once, assert_same_cube, messages, pieces_of, write_job
from service.processes import Cluster, Gate, ended, wait_for

from pdfproj_dist import InputError, RunError, cancel_job, job_status, run_job, submit_job
from pdfproj_dist.cluster import graph, preflight, progress
from pdfproj_dist.cluster.local_cluster import local_cluster
from pdfproj_dist.cluster.planning import prepare
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage.status import Status as JobStatus
from pdfproj_dist.workflow.job import load_job

slow = pytest.mark.slow
SCORING = r"open .*/scores_of-.*partial"


@pytest.fixture
def pair():
    """A client of two workers in this process, which a test may disturb."""
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, host="tcp://127.0.0.1", set_as_default=False, **options) as client:
        yield client


@pytest.fixture
def held_job(processes, job, out, server, tmp_path):
    """Submits a job to a new cluster, and returns the cluster and gate once it waits there."""

    def start(workers):
        gate = Gate(tmp_path / "gate", SCORING)
        cluster = Cluster(processes, workers, gate.env)
        submit_job(job, out, scheduler=cluster.address, tracking_uri=server)
        wait_for(lambda: gate.held() and job_status(out).mlflow)
        return cluster, gate

    return start


def wait_until_idle(cluster):
    with cluster.client() as client:
        wait_for(lambda: client.run_on_scheduler(lambda dask_scheduler: not dask_scheduler.tasks))


@pytest.mark.parametrize("workers", [0, -1])
def test_a_cluster_of_no_workers_is_refused(workers, job, out, store):
    with pytest.raises(InputError, match="Give 1 or more"):
        run_job(job, out, workers=workers, tracking_uri=store)
    assert not out.parent.exists()


@slow
def test_a_local_cluster_neither_takes_nor_leaves_thread_limits(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    for name in ("MKL_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_", "PYTHONHASHSEED"):
        monkeypatch.delenv(name, raising=False)
    earlier = dict(os.environ)
    with local_cluster(1) as client:
        assert list(client.run(os.getenv, "OPENBLAS_NUM_THREADS").values()) == ["1"]
    assert dict(os.environ) == earlier


def test_a_worker_that_leaves_during_the_checks_is_no_fault(pair, tmp_path, monkeypatch):
    def hang_up(comm, **_):
        comm.abort()

    pair.cluster.workers[0].handlers["run"] = hang_up
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    preflight.check_workers(pair)
    preflight.check_audio(pair, str(tmp_path / "missing.wav"))  # which the survey reports
    assert preflight.workers_tracking_uri(pair) == "http://127.0.0.1:1"


@slow
def test_paused_workers_are_reported(pair, job, out, tracking_uri, monkeypatch, caplog):
    def set_status(status):
        def change(dask_worker):
            dask_worker.memory_manager.memory_pause_fraction = False  # or it would undo this
            dask_worker.status = status

        pair.run(change)

    def pause_once(_):
        if not paused:
            paused.append(set_status(Status.paused))

    paused = []
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with ThreadPoolExecutor() as pool:
        options = {"client": pair, "tracking_uri": tracking_uri, "on_progress": pause_once}
        running = pool.submit(run_job, job, out, **options)
        try:
            wait_for(lambda: "paused for lack of memory" in caplog.text or running.done())
        finally:
            cancel_job(out)
    assert "cancelled" in str(running.exception())


def tasks_of(job, out, client, ticket="ticket"):
    folder, monitor = Folder(str(out)), progress.Monitor(JobStatus("knocks", ticket))
    planned, cache = prepare(job, folder, client, monitor)
    executor = graph.DaskExecutor(planned, graph.store_plan(planned, cache, folder, ticket))
    return executor.graph(executor.resume(), threads=1)[0]


def test_a_worker_of_other_code_stores_nothing(job, out, client, monkeypatch):
    tasks = tasks_of(load_job(job), out, client)
    monkeypatch.setattr(graph, "BUILD", "0.1.0+other")  # as on one that joins after the checks
    with pytest.raises(RunError, match=r"has pdfproj_dist 0\.1\.0\+other"):
        next(task for task in tasks.values() if not task.dependencies)()
    assert not pieces_of(out)


def test_a_large_clip_table_draws_no_warning(job, client, out):
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": 1}):
        assert tasks_of(load_job(job), out, client)  # a warning is an error here


@slow
def test_a_scheduler_that_is_shut_down_is_reported(processes, job, out, store, tmp_path):
    gate = Gate(tmp_path / "gate", SCORING)
    cluster = Cluster(processes, 1, gate.env)
    options = ("--out", out, "--tracking-uri", store, "--scheduler", cluster.address)
    process = processes.pdfproj("run", job, *options)
    process.until(gate.held)
    cluster.scheduler.popen.send_signal(signal.SIGTERM)
    (message,) = messages(process.ends_with(1))
    assert "scheduler was lost" in message


@slow
def test_a_job_outlives_the_retirement_of_its_driver(held_job, out, server, undisturbed):
    cluster, gate = held_job(2)
    first = job_status(out).host
    with cluster.client() as client:
        assert list(client.retire_workers([first])) == [first]
    gate.open()
    wait_until_idle(cluster)
    assert ended(out).state == "finished"
    assert_same_cube(out, undisturbed)
    assert_logged_once(server, out)


@slow
def test_a_driver_that_sees_its_worker_closing_has_a_successor(held_job, out, undisturbed):
    def begin_to_close(dask_worker):  # Worker.close does this, and then waits for its nanny
        dask_worker.status = Status.closing

    cluster, gate = held_job(2)
    first = job_status(out).host
    with cluster.client() as client:
        client.run(begin_to_close, workers=[first])
    gate.open()
    wait_for(lambda: job_status(out).host != first or job_status(out).state == "dead")
    os.kill(cluster.pid_of(first), signal.SIGKILL)
    assert ended(out).state == "finished"
    assert_same_cube(out, undisturbed)


@slow
def test_a_cancelled_job_is_not_revived_by_a_second_driver(held_job, out):
    cluster, gate = held_job(1)
    assert cancel_job(out).state == "cancelled"
    cluster.workers.pop().kill()  # the driver's task cannot end until the held one frees the thread
    gate.open()
    cluster.add_workers(1)
    wait_until_idle(cluster)
    assert job_status(out).state == "cancelled"


@slow
def test_a_driver_that_returns_late_leaves_a_newer_run_alone(
    held_job, small_set, client, out, store, tmp_path
):
    cluster, _ = held_job(1)
    cluster.workers.pop().kill()
    newer = write_job(tmp_path / "newer.toml", small_set, "hmm.states = 2")
    run_job(newer, out, client=client, tracking_uri=store)
    status = job_status(out)
    cluster.add_workers(1)
    wait_until_idle(cluster)
    assert "states = 2" in (out / "job.toml").read_text()
    assert job_status(out) == status


def test_a_task_that_outlives_its_run_publishes_nothing(undisturbed_run, job, client, out):
    shutil.copytree(undisturbed_run.parent, out.parent)
    tasks = tasks_of(load_job(job, name="stale"), out, client, "an earlier run's ticket")
    assert len(tasks) == 2
    for key in tasks:
        with pytest.raises(RunError, match="another run has taken over"):
            client.get({key: tasks[key]}, key)
    assert (out / "summary.json").read_bytes() == (undisturbed_run / "summary.json").read_bytes()
