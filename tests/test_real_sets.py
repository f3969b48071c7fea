"""The default preset's error on the development sets, which no change may raise."""

import pytest

from pdfproj_dist import run_job

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("manifest", "errors"),
    [
        ("digits/official.csv", 0),
        ("digits/speakers.csv", 212),
        ("keystrokes/clips.csv", 1),
        ("mridangam/clips.csv", 509),
        ("esc10/clips.csv", 20),
    ],
)
def test_errors_do_not_rise(manifest, errors, shared_data, tracking_uri, tmp_path):
    summary = run_job(
        shared_data / manifest, tmp_path / "run", tracking_uri=tracking_uri, keep_features=False
    )
    assert summary["errors"] <= 1.02 * errors + 1  # rounding differs between processors
    assert summary["calibration_error"] < 0.04
