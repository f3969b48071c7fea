"""Clusters whose Python or code differs from the client's."""

import shutil
import sys

import pytest
from service.processes import Cluster
from service.stack import provided

from pdfproj_dist import RunError, run_job
from pdfproj_dist.provenance import BUILD, PACKAGE

pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("ignore::distributed.versions.VersionMismatchWarning")
def test_another_python_is_refused_and_the_cluster_lives(processes, job, out, store):
    cluster = Cluster(processes, 1, dask=provided("OTHER_DASK"))
    options = ("--out", out, "--tracking-uri", store, "--scheduler", cluster.address)
    for command in ("run", "submit"):
        refused = processes.pdfproj(command, job, *options).ends_with(1)
        assert f"Python 3.{sys.version_info.minor}, and the cluster differs" in refused.stderr
        assert "has Python 3.14). Use one minor" in refused.stderr
    assert not out.parent.exists()
    with cluster.client() as client:
        assert client.submit(abs, -1).result() == 1


def test_other_code_of_the_same_version_is_refused(processes, job, out, store, tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    changed = shutil.copytree(PACKAGE, tmp_path / "changed" / PACKAGE.name, ignore=ignored)
    with (changed / "limits.py").open("a") as file:
        file.write("# a later commit\n")
    cluster = Cluster(processes, 1, {"PYTHONPATH": str(changed.parent)})
    with pytest.raises(RunError, match=r"tcp://.* has pdfproj_dist [\d.]+\+\w+\)") as refusal:
        run_job(job, out, scheduler=cluster.address, tracking_uri=store)
    assert str(refusal.value).count(BUILD) == 1
