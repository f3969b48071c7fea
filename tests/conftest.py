import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, and their subprocesses inherit these.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Subprocesses run this checkout too, and so share its compiled kernels.
os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
# A shell's background job ignores Ctrl-C, and so would the commands that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.pop("MLFLOW_TRACKING_URI", None)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _compiled_kernels():
    """So that no test's command stops to say that it is compiling."""
    from pdfproj_dist.workflow.warmup import ensure_compiled

    ensure_compiled()


@pytest.fixture(autouse=True)
def _no_inherited_store():
    """`mlflow.set_tracking_uri` also sets this variable, which later tests' jobs would follow."""
    yield
    os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(scope="session")
def shared_data():
    """The development sets, which are not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the development sets are not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def small_set(tmp_path_factory):
    """A folder of 4 labels with 9 synthetic clips each. Tests must not change it."""
    from pdfproj_dist.data.synthetic import write_demo_set

    folder = tmp_path_factory.mktemp("sounds") / "knocks"
    write_demo_set(folder, labels=4, clips=9)
    return folder


@pytest.fixture(scope="session")
def client():
    """A real Dask cluster, in this process."""
    from distributed import Client

    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, host="tcp://127.0.0.1", set_as_default=False, **options) as client:
        yield client


@pytest.fixture(scope="session")
def run_to_share(client, tmp_path_factory):
    """Runs a source, and returns its folder, with mlflow.db beside it. Tests must not change it."""
    from pdfproj_dist import run_job

    def run(source):
        runs = tmp_path_factory.mktemp("runs")
        run_job(source, runs / "knocks", client=client, tracking_uri=f"sqlite:///{runs}/mlflow.db")
        return runs / "knocks"

    return run


@pytest.fixture(scope="session")
def finished_run(small_set, run_to_share):
    return run_to_share(small_set)


@pytest.fixture(scope="session")
def tracking_uri(tmp_path_factory):
    """One store for the tests that do not look into it, as a new one is slow to make."""
    return f"sqlite:///{tmp_path_factory.mktemp('tracking')}/mlflow.db"
