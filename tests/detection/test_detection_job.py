import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import xarray as xr
from detection.test_detector import RATE, SMALL, recording
from mlflow import MlflowClient

from pdfproj_dist import EventDetector, InputError, load_model, open_cube, run_job
from pdfproj_dist.cli import main
from pdfproj_dist.data.clips import CHECKED, Clip
from pdfproj_dist.data.sources import read_source
from pdfproj_dist.data.splits import TESTED
from pdfproj_dist.model.settings import Settings
from pdfproj_dist.workflow.detection_plan import Surveyor, plan_detection

NAMES = {"wood-block-150mm-struck": "=1+1", "steel-rod-200mm-dropped": "<b>犬\u3000\n</b>"}
OPTIONS = {"task": "detect", "branches": SMALL["branches"]}


def marks_of(number):
    return [(start, end, NAMES[label]) for start, end, label in recording(number)[1]]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Four recordings to train on, and two to test."""
    folder = tmp_path_factory.mktemp("recordings")
    with (folder / "events.csv").open("w", encoding="utf-8", newline="") as file:
        (writer := csv.writer(file)).writerow(["path", "start", "end", "label", "split"])
        for n in range(6):
            soundfile.write(folder / f"{n}.wav", recording(n)[0], RATE, "FLOAT")
            writer.writerows([f"{n}.wav", *m, "train" if n < 4 else "test"] for m in marks_of(n))
    return folder / "events.csv"


@pytest.fixture(scope="module")
def finished(source, client, tracking_uri):
    out = source.parent / "runs/found"
    return out, run_job(source, out, client=client, tracking_uri=tracking_uri, **OPTIONS)


def test_the_held_out_events_are_what_the_saved_model_finds(finished, source, capsys):
    out, summary = finished
    assert (summary["marked"], summary["recordings"], summary["optimistic"]) == (32, 2, False)
    assert summary["f1"] > 0.95
    paths, rows = (
        [str(source.parent / f"{n}.wav") for n in (4, 5)],
        read_source(str(out / "events.csv")),
    )
    expected = [(path, *event[:3]) for path in paths for event in load_model(out).detect(path)]
    assert [(r.path, r.start, r.end, r.label) for r in rows] == [pytest.approx(e) for e in expected]
    assert main(["evaluate", str(out), str(source), "--task", "detect", "--json"]) == 0
    again = json.loads(capsys.readouterr().out)
    for key in ("hits", "found", "seconds", "threshold", "collar", "onset_error", "sequence_error"):
        assert again[key] == pytest.approx(summary[key])
    assert main(["evaluate", str(out), str(source), "--task", "detect", "--threshold", "1"]) == 0
    assert "Threshold 1." in capsys.readouterr().out


def test_python_trains_the_jobs_detector_without_the_test_recordings(finished, source):
    paths = [source.parent / f"{n}.wav" for n in range(5)]
    fitted = EventDetector(**SMALL).fit(paths[:4], map(marks_of, range(4)))
    expected = load_model(finished[0]).detect(paths[4], threshold=0)
    assert fitted.detect(paths[4], threshold=0) == [pytest.approx(e, abs=2e-4) for e in expected]


def test_the_stores_and_the_page(finished):
    out, summary = finished
    cube, events = open_cube(out), pd.read_csv(out / "events.csv")
    np.testing.assert_array_equal(cube.start, events.start)
    assert cube.label.values.tolist() == [*sorted(NAMES.values()), "(background)"]
    assert (cube.truth == cube.predicted).sum() == summary["hits"]
    assert cube.pdfproj.error() < 0.2
    assert xr.open_zarr(out / "features.zarr").sizes["clip"] == 96
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;犬" in page
    assert "Precision against recall" in page


def test_mlflow_has_the_figures_the_curve_and_every_model(finished, tracking_uri):
    summary, store = finished[1], MlflowClient(tracking_uri)
    experiment = store.get_experiment_by_name(summary["name"]).experiment_id
    runs = {each.info.run_name: each for each in store.search_runs([experiment])}
    assert {each.info.status for each in runs.values()} == {"FINISHED"}
    (parent,) = (each for each in runs.values() if "mlflow.parentRunId" not in each.data.tags)
    assert parent.data.metrics["f1"] == runs["fold test"].data.metrics["f1"] == summary["f1"]
    curve = store.get_metric_history(parent.info.run_id, "by_threshold_percent/recall")
    assert [p.value for p in sorted(curve, key=lambda p: p.step)] == summary["curve"]["recall"]
    assert {m.name for m in store.search_logged_models([experiment])} == {
        "detector",
        "fold-detector",
    }


def test_a_rerun_trains_nothing_and_a_bad_recording_can_be_skipped(
    finished, source, client, tracking_uri
):
    broken, seen = shutil.copy(source, source.with_name("broken.csv")), {}
    source.with_name("bad.wav").write_text("not audio")
    with broken.open("a") as file:
        file.write("bad.wav,0,1,other,train\n")
    options = {"client": client, "tracking_uri": tracking_uri, **OPTIONS}
    with pytest.raises(InputError, match=r"bad\.wav"):
        run_job(broken, out := finished[0].with_name("again"), **options)
    summary = run_job(broken, out, skip_bad_files=True, on_progress=seen.update, **options)
    assert set(seen) == {"publishing"}
    assert summary["curve"] == finished[1]["curve"]
    assert "bad.wav" in summary["notes"][0]


def test_a_test_in_which_nothing_is_found_still_has_results(finished, source, client, tracking_uri):
    soundfile.write(source.with_name("quiet.wav"), np.zeros(RATE), RATE)
    table = pd.read_csv(source).query("split == 'train'")
    table.loc[-1] = ["quiet.wav", np.nan, np.nan, CHECKED, "test"]
    table.to_csv(quiet := source.with_name("quiet.csv"), index=False)
    out = finished[0].with_name("quiet")
    summary = run_job(quiet, out, client=client, tracking_uri=tracking_uri, **OPTIONS)
    assert (summary["found"], summary["false_alarms_per_hour"]) == (0, 0)
    assert open_cube(out).sizes["clip"] == 0


def planned(rows, count):
    waveforms = {str(n): (recording(n)[0][:, None], RATE) for n in range(count)}
    return plan_detection(Settings(), rows, Surveyor(waveforms=waveforms), folds=3)


def rows_of(number, **columns):
    return [Clip(str(number), c, start=a, end=b, **columns) for a, b, c in marks_of(number)]


def test_groups_stay_whole_in_folds_and_in_inner_folds():
    _, plan, _, _, caveats = planned(
        [r for n in range(8) for r in rows_of(n, group=str(n // 2))], 8
    )
    groups = plan.stretches.path.astype(int) // 2
    assert not caveats
    assert ((plan.roles == TESTED).sum(axis=0) == 1).all()
    for roles in plan.roles:
        assert len(set(zip(groups, roles, strict=True))) == 4


def test_one_recording_is_divided_and_the_result_called_optimistic():
    _, plan, _, _, (caveat,) = planned(rows_of(0), 1)
    assert len(plan.test_fits) == 3
    assert "A recording" in caveat


def test_a_recording_is_split_only_by_checked_rows():
    rows = [*rows_of(0, split="train")[:10], *rows_of(0, split="test")[10:]]
    with pytest.raises(InputError, match="differ in `split`"):
        planned(rows, 1)
    edge = rows[10].start - 0.01
    halves = [Clip("0", CHECKED, end=edge), Clip("0", CHECKED, start=edge)]
    plan = planned(rows + halves, 1).detection
    np.testing.assert_array_equal(plan.roles[0] == TESTED, plan.bounds[:, 0] >= edge)


def test_a_collar_needs_the_task(source):
    assert main(["run", str(source), "--collar", "0.1"]) == 2
