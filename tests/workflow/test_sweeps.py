import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from workflow.manifests import BRANCHES, rows_of, summary_of, write_manifest

from pdfproj_dist import Branch, InputError, job_status, load_model, open_cube, run_job
from pdfproj_dist.cli import main
from pdfproj_dist.cluster.graph import DaskExecutor, JobAddress
from pdfproj_dist.cluster.planning import PlannedJob, training_counts
from pdfproj_dist.data.splits import TESTED
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage.cache import Cache
from pdfproj_dist.workflow.job import Job, load_job

GUIDE = Path(__file__).parents[2] / "docs/experiments.md"


@pytest.fixture(scope="module")
def swept(small_set, client, tracking_uri, tmp_path_factory):
    """The guide's sweep: 2 and 8 states, by 3 and 6 clips a label."""
    folder = tmp_path_factory.mktemp("swept")
    (folder / "sounds").symlink_to(small_set)
    (job := folder / "grid.toml").write_text(
        re.findall("```toml\n(.*?)```", GUIDE.read_text("utf-8"), re.S)[0]
    )
    options = {"client": client, "tracking_uri": tracking_uri}
    run_job(job, folder / "runs/grid", branches=BRANCHES, copies=1, **options)
    return folder / "runs/grid"


@pytest.fixture(scope="module")
def planned(swept):
    cache = Cache(Folder(str(swept.parent / ".pdfproj-cache")))
    plans = (PlannedJob.from_arrays(cache.load(name, ())) for name in cache.names("plan-"))
    return next(each for each in plans if each.settings)


def test_the_folder_holds_every_settings_figures_and_the_best_ones_results(swept):
    summary = summary_of(swept)
    rows, table = summary["sweep"], pd.read_csv(swept / "sweep.csv")
    grid = [(row["hmm.states"], row["clips_per_label"]) for row in rows]
    assert grid == [(2, 3), (2, 6), (8, 3), (8, 6)]
    assert [(row["clips"], row["training_clips"]) for row in rows] == [(36, 3), (36, 6)] * 2
    (best,) = [row for row in rows if row["optimistic"]]
    assert summary["error_rate"] == best["error_rate"] == min(row["error_rate"] for row in rows)
    assert summary["optimistic"]
    assert best["name"] in summary["notes"][0]
    assert load_model(swept).states == best["hmm.states"]
    cube = open_cube(swept)
    assert (cube.predicted != cube.truth).sum() == best["errors"]
    assert table.error_rate.tolist() == pytest.approx([row["error_rate"] for row in rows])
    assert table["hmm.states"].tolist() == [2, 2, 8, 8]
    assert best["name"] in (swept / "sweep.html").read_text("utf-8")
    assert load_job(swept / "job.toml").sweep == {"hmm.states": [2, 8], "clips_per_label": [3, 6]}


def test_fewer_clips_are_nested_and_leave_the_tests_and_their_copies_out(planned):
    def positions(plan, marks):
        return [set(plan.table.position[each].tolist()) for each in marks]

    few, more = (each.plan for each in planned.settings[:2])
    assert positions(few, few.folds.roles == TESTED) == positions(more, more.folds.roles == TESTED)
    assert (training_counts(few) == 3).all()
    for fit in range(4):
        (small,), (large,) = (
            positions(p, [p.originals(p.folds.training(fit))]) for p in (few, more)
        )
        assert len(small) == 12
        assert small < large
        parents = few.table.parent[few.folds.training(fit) & (few.table.copy > 0)]
        assert set(parents.tolist()) == small


def test_settings_share_their_features_and_ridges(planned, tmp_path):
    def steps(settings, function):
        job = PlannedJob(planned.job, planned.plan, {}, [], [], False, settings=settings)
        executor = DaskExecutor(job, JobAddress("", str(tmp_path), "", str(tmp_path), ""))
        return sum(step.batch.function.__name__ == function for step in executor.steps)

    one, two = planned.settings[:1], planned.settings[::2]
    assert steps(two, "hmm_of") == 2 * steps(one, "hmm_of")
    for function in ("features_of", "shard_of", "svm_of"):
        assert steps(two, function) == steps(one, function) > 0


def test_each_setting_has_an_mlflow_run(swept, tracking_uri):
    client, rows = MlflowClient(tracking_uri), summary_of(swept)["sweep"]
    found = client.search_runs([client.get_experiment_by_name("grid").experiment_id])
    runs = {each.info.run_name: each for each in found}
    assert len(runs) == 5
    assert runs["grid, sweep of hmm.states and clips_per_label"].data.tags["optimistic"] == "true"
    for row in rows:
        run = runs[f"hmm.states={row['hmm.states']}, clips_per_label={row['clips_per_label']}"]
        assert (run.info.status, "optimistic" in run.data.tags) == ("FINISHED", row["best"])
        assert run.data.params["hmm.states"] == str(row["hmm.states"])
        assert run.data.metrics["error_rate"] == row["error_rate"]
        svm = row["figures"]["comparisons"][0]
        assert run.data.metrics["comparison/svm/error_rate"] == svm["error_rate"]


@pytest.mark.slow
def test_a_setting_alone_gives_the_same_figures(swept, small_set, run, tmp_path, capsys):
    run(small_set, hmm={"states": 8}, clips_per_label=3, copies=1)
    alone, row = summary_of(tmp_path / "run"), summary_of(swept)["sweep"][2]
    assert alone["comparisons"] == row["figures"]["comparisons"]
    totals = [[b["total_likelihood"] for b in each["branches"]] for each in (alone, row["figures"])]
    np.testing.assert_allclose(*totals, rtol=1e-6)

    command = ["compare", str(swept), str(tmp_path / "run")]
    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["error_rates"] == [summary_of(swept)["error_rate"], alone["error_rate"]]
    assert (result["p_value"], result["optimistic"]) == (row["p_value"], [True, False])
    assert main([*command, "--classifiers", "fusion", "svm"]) == 0
    svm = f"{alone['comparisons'][0]['error_rate']:.2%}"
    assert re.search(rf"run \(svm\) +{svm}", capsys.readouterr().out)


def test_python_may_sweep_ranges_arrays_and_branches(small_set):
    sweep = {"seed": range(2), "copies": np.arange(2), "branches": [[Branch("ar", 96, 8)]]}
    *_, last = load_job(small_set, sweep=sweep).grid()
    assert (last.name, last.job.branches[0].size) == ("seed=1, copies=1, branches=#1", 8)
    with pytest.raises(InputError, match="one place only"):
        load_job(small_set, sweep=sweep, seed=3)


def test_a_one_class_job_can_be_swept_and_then_replaced(small_set, run, tmp_path):
    rows = [{"path": row["path"], "label": row["label"]} for row in rows_of(small_set)[:12]]
    rows = [row | {"split": "train" if n < 7 else "test"} for n, row in enumerate(rows)]
    source = write_manifest(tmp_path / "parts.csv", rows)
    run(source, copies=0, sweep={"decision.false_alarm_rate": [0, 0.5]})
    never, often = (row["figures"] for row in summary_of(tmp_path / "run")["sweep"])
    assert (never["false_alarm_rate"], often["false_alarm_rate"]) == (0, 0.5)
    assert never["faults_passed"] > often["faults_passed"]
    run(source, copies=0)
    assert not list((tmp_path / "run").glob("sweep.*"))
    assert (tmp_path / "run/replaced/1/sweep.csv").exists()


@pytest.mark.slow
def test_a_detectors_settings_are_ranked_by_f1(client, tracking_uri, tmp_path):
    values = {"name": "found", "task": "detect", "synthetic": {"labels": 2, "clips": 24}}
    job = Job(**values, folds=2, branches=BRANCHES, sweep={"hmm.states": [1, 3]})
    summary = run_job(job, tmp_path / "run", client=client, tracking_uri=tracking_uri)
    assert summary["f1"] == max(row["f1"] for row in summary["sweep"])
    assert job_status(tmp_path / "run").tracking_error is None
    assert len(pd.read_csv(tmp_path / "run/sweep.csv").f1) == 2
