import pytest
from mlflow import MlflowClient
from service.processes import wait_for
from workflow.manifests import summary_of

from pdfproj_dist import job_status, submit_job


@pytest.mark.slow
def test_a_sweep_can_be_submitted(job, client, server, out):
    sweep = {"hmm.states": [1, 2]}
    submit_job(job, out, client=client, tracking_uri=server, name="submitted", sweep=sweep)
    wait_for(lambda: job_status(out).state != "running")
    assert (job_status(out).state, job_status(out).tracking_error) == ("finished", None)
    assert [row["hmm.states"] for row in summary_of(out)["sweep"]] == [1, 2]
    store = MlflowClient(server)
    runs = store.search_runs([store.get_experiment_by_name("submitted").experiment_id])
    assert {"hmm.states=1", "hmm.states=2"} < {run.info.run_name for run in runs}
