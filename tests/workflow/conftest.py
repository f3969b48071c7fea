import pytest
import xarray as xr
from workflow.manifests import BRANCHES

from pdfproj_dist import run_job


@pytest.fixture
def run(client, tmp_path, tracking_uri):
    """Runs a job, by default on two small branches, and returns its cube."""

    def run(source, out="run", branches=BRANCHES, **settings):
        options = {"client": client, "tracking_uri": tracking_uri}
        run_job(source, tmp_path / out, branches=branches, **options, **settings)
        return xr.open_zarr(tmp_path / out / "cube.zarr").load()

    return run
