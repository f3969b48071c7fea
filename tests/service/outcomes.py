"""What must be true of a run, however it was disturbed."""

import re

import pytest
import xarray as xr
from mlflow import MlflowClient

from pdfproj_dist.storage.cache import CACHE

BRANCHES = """branches = [
    { kind = "mfcc", segment = 384, size = 8 },
    { kind = "lfcc", segment = 192, size = 8 },
]
"""
_OUR_LINES = re.compile(r"Storage: |(features|training|scoring|deciding|publishing) \d")


def write_job(path, source, extra=""):
    path.write_text(f"name = 'knocks'\nsource = '{source}'\n{BRANCHES}{extra}")
    return path


def cube_of(out, **options):
    """Without the paths, which differ between copies of the audio."""
    return xr.open_zarr(f"{out}/cube.zarr", **options).load().drop_vars("path")


def assert_same_cube(out, expected, **options):
    xr.testing.assert_allclose(cube_of(out, **options), expected, rtol=1e-9, atol=1e-9)


def assert_unfinished(out):
    assert not (out / "summary.json").exists()
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(out / "cube.zarr", consolidated=False)


def messages(process):
    """Its lines on stderr, less the progress."""
    return [line for line in process.stderr.splitlines() if not _OUR_LINES.match(line)]


def pieces_of(out):
    """A piece that is written again gets a new time."""
    pieces = (out.parent / CACHE).glob("*_of-*.piece")
    return {path.name: path.stat().st_mtime_ns for path in pieces}


def logged_runs(uri, out):
    client = MlflowClient(uri)
    experiments = [each.experiment_id for each in client.search_experiments()]
    return client.search_runs(experiments, f"tags.`pdfproj.folder` = '{out}'")


def assert_logged_once(uri, out):
    client, (parent,) = MlflowClient(uri), logged_runs(uri, out)
    experiment = [parent.info.experiment_id]
    children = client.search_runs(experiment, f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    assert sorted(each.info.run_name for each in children) == ["lfcc_192_8", "mfcc_384_8"]
    for run in (parent, *children):
        assert run.info.status == "FINISHED"
        assert run.data.metrics
        for key in run.data.metrics:
            steps = [point.step for point in client.get_metric_history(run.info.run_id, key)]
            assert len(steps) == len(set(steps)), key
        models = client.search_logged_models(experiment, f"source_run_id = '{run.info.run_id}'")
        assert [model.status for model in models] == ["READY"]
    return parent
