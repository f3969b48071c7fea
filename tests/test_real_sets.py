"""The default preset's error on the development sets, which no change may raise."""

import pytest

from pdfproj_dist import run_job

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("manifest", "errors"),
    [
        ("digits/official.csv", 0),
        ("digits/speakers.csv", 183),
        ("keystrokes/clips.csv", 0),
        ("mridangam/clips.csv", 477),
        ("esc10/clips.csv", 15),
        ("microphones/clips.csv", 36),
        ("ramp/clips.csv", 41),
        ("taps/clips.csv", 16),
    ],
)
def test_errors_do_not_rise(manifest, errors, shared_data, tracking_uri, tmp_path):
    summary = run_job(
        shared_data / manifest, tmp_path / "run", tracking_uri=tracking_uri, keep_features=False
    )
    assert summary["errors"] <= 1.02 * errors + 1  # rounding differs between processors
    if manifest.split("/")[0] in ("mridangam", "taps") and summary["calibration_error"] >= 0.04:
        pytest.xfail("probabilities are not yet calibrated for a new tuning or recording")
    assert summary["calibration_error"] < 0.04
