import pytest
from service.outcomes import cube_of, write_job
from service.processes import Processes, TrackingServer


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as processes:
        yield processes


@pytest.fixture
def out(tmp_path):
    return tmp_path / "runs" / "knocks"


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/runs/mlflow.db"


@pytest.fixture(scope="session")
def job(small_set, tmp_path_factory):
    return write_job(tmp_path_factory.mktemp("job") / "knocks.toml", small_set)


@pytest.fixture(scope="session")
def undisturbed_run(job, run_to_share):
    return run_to_share(job)


@pytest.fixture(scope="session")
def undisturbed(undisturbed_run):
    return cube_of(undisturbed_run)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The URI of an MLflow server."""
    with Processes(tmp_path_factory.mktemp("mlflow")) as processes:
        yield TrackingServer(processes).start().uri
