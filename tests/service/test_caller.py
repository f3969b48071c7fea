"""What calling pdfproj leaves of the program that calls it."""

import asyncio
import copy
import logging
import os
import signal
import sys
import warnings
from contextlib import contextmanager

import dask
import mlflow
import psutil
import pytest
from service.processes import Cluster, ended, wait_for

from pdfproj_dist import MixtureClassifier, load_model, run_job, submit_job
from pdfproj_dist.cluster.local_cluster import local_cluster
from pdfproj_dist.tracking import process


def state(loop, loggers):
    found = {
        "asyncio": loop.get_exception_handler(),
        "dask": copy.deepcopy(dask.config.config),
        "mlflow": (mlflow.get_tracking_uri(), mlflow.active_run()),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "blocked": signal.pthread_sigmask(signal.SIG_BLOCK, ()),
    }
    for each in map(logging.getLogger, loggers):
        handlers = [(handler, handler.level) for handler in each.handlers]
        found[f"logger {each.name}"] = each.level, each.propagate, [*each.filters], handlers
    return found | os.environ


@contextmanager
def unchanged(loop):
    """Yields a function that lists the changes so far. A library may set up new loggers."""

    def changes():
        now = state(loop, loggers)
        return [(key, now.get(key)) for key in before | now if before.get(key) != now.get(key)]

    before = state(loop, loggers := ["", *logging.root.manager.loggerDict])
    yield changes
    assert changes() == []


@pytest.fixture
def loop(monkeypatch):
    """The caller's event loop. The caller has set none of the variables that a job needs."""
    for name in (*process.ENVIRONMENT, "OPENBLAS_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"):
        if name != "MLFLOW_DISABLE_TELEMETRY":
            monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    for name in ("hmmlearn.base", "mlflow.store.db.utils", "distributed", "asyncio"):
        logging.getLogger(name)
    with asyncio.Runner() as runner:
        yield runner.get_loop()


def test_fitting_and_loading_change_nothing(loop, small_set, tmp_path, caplog):
    paths = sorted(small_set.glob("*/*"))[:18:2]
    branches = [{"kind": "mfcc", "segment": 768, "size": 16}]
    with unchanged(loop):
        classifier = MixtureClassifier(preset="paper", branches=branches, engine="hmmlearn")
        classifier.fit(paths, [path.parent.name for path in paths]).save(tmp_path / "model")
        load_model(tmp_path / "model").predict(paths[:1])
    assert not [each for each in caplog.records if each.name.startswith("hmmlearn")]


def test_a_job_changes_nothing_even_while_it_runs(loop, job, out, client, tracking_uri):
    seen = []
    with unchanged(loop) as changes:
        options = {"client": client, "tracking_uri": tracking_uri}
        run_job(job, out, on_progress=lambda _: seen.append(changes()), **options)
    assert seen
    assert not any(seen)


@pytest.mark.slow
def test_a_job_on_local_workers_leaves_the_callers_mlflow_run(loop, job, out, store, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/mine.db")
        try:
            with mlflow.start_run() as mine, unchanged(loop):
                run_job(job, out, workers=1, tracking_uri=store)
                found = mlflow.get_run(mine.info.run_id)
        finally:
            mlflow.set_tracking_uri(None)
    assert (found.info.status, found.data.metrics, found.data.params) == ("RUNNING", {}, {})


@pytest.mark.slow
def test_a_restarted_worker_changes_nothing(loop):
    with unchanged(loop), local_cluster(1) as client:
        (first,) = client.run(os.getpid).values()
        psutil.Process(first).kill()
        wait_for(lambda: set(client.run(os.getpid, on_error="ignore").values()) - {first})
        assert [*client.run(os.getenv, "OPENBLAS_NUM_THREADS").values()] == ["1"]


@pytest.mark.slow
def test_submitting_changes_nothing_and_names_the_experiment(
    loop, processes, job, out, server, monkeypatch
):
    cluster = Cluster(processes, 1)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "the caller's")
    with unchanged(loop):
        submit_job(job, out, scheduler=cluster.address, tracking_uri=server)
        link = ended(out).mlflow
    experiment = mlflow.MlflowClient(server).get_experiment_by_name("the caller's")
    assert f"/experiments/{experiment.experiment_id}/" in link


@pytest.mark.slow
def test_a_job_does_not_import_mlflow_and_its_writer_soon_ends(processes, job, out, store):
    code = f"""
import sys, time, psutil, pdfproj_dist
from pdfproj_dist.tracking import process
process._IDLE_SECONDS = 0
pdfproj_dist.run_job({str(job)!r}, {str(out)!r}, workers=1, tracking_uri={store!r})
assert "mlflow" not in sys.modules
while any(process.__name__ in each.cmdline() for each in psutil.Process().children()):
    time.sleep(0.1)
"""
    processes.start(sys.executable, "-c", code).ends_with(0)
