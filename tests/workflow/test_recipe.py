"""The one recipe, under both executors and at any size."""

import pickle

import numpy as np
import pytest
from workflow.manifests import BRANCHES, rows_of, summary_of, write_manifest

from pdfproj_dist import MixtureClassifier, load_model
from pdfproj_dist.cluster.graph import DaskExecutor, JobAddress
from pdfproj_dist.cluster.planning import PlannedJob
from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.fairness import assign_folds
from pdfproj_dist.data.survey import Facts, digest
from pdfproj_dist.heads.fusion import REGRESSIONS
from pdfproj_dist.heads.metrics import calibration_error
from pdfproj_dist.model.settings import Settings
from pdfproj_dist.workflow import evaluate, plan
from pdfproj_dist.workflow.job import Job


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[] if n in (3, 14) else pytest.mark.slow) for n in range(16)]
)
def test_fit_and_a_job_give_the_same_model(seed, run, small_set, tmp_path, monkeypatch):
    """The seed's bits choose the preset, groups, a split and shards; all else is drawn from it."""
    is_paper, grouped, split, sharded = (seed >> bit & 1 for bit in range(4))
    random, preset = np.random.default_rng(seed), "paper" if is_paper else "default"
    monkeypatch.setattr(plan, "SHARD_CLIPS", 12 if sharded else 3072)
    rows = [row for row in rows_of(small_set) if row.pop("fold") < 2 or random.random() < 0.7]
    for index, row in enumerate(rows):
        group = index % 5 if row["label"] != rows[0]["label"] or seed % 3 else 0
        row |= {"group": group} if grouped else {}
        row |= {"split": "test" if group == 4 else "train"} if split else {}
    rows = [rows[index] for index in random.permutation(len(rows))]
    settings = {"preset": preset, "branches": BRANCHES if seed >= 2 else None, "seed": seed}
    cube = run(write_manifest(tmp_path / "clips.csv", rows), **settings)

    training = [row for row in rows if row.get("split") != "test"]
    columns = ([row[key] for row in training] for key in ("path", "label", "group")[: 2 + grouped])
    fitted, stored = MixtureClassifier(**settings).fit(*columns), load_model(tmp_path / "run")
    assert stored.model_.design == fitted.model_.design
    probes = cube.path.values.tolist()[:12]
    for ours, theirs in zip(fitted.judge(probes), stored.judge(probes), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3)
    likelihoods = fitted.log_likelihood(probes)
    np.testing.assert_allclose(stored.log_likelihood(probes), likelihoods, atol=0.05)
    if split:  # the tested clips are then the saved model's too
        np.testing.assert_allclose(cube.log_likelihood[:12], likelihoods, atol=0.05)
    if split and not is_paper:
        np.testing.assert_allclose(cube.probability[:12], fitted.predict_proba(probes), atol=2e-3)


def test_held_out_regressions_belong_to_their_own_clips(small_set):
    """Training copies lie apart from their clips in the table, and must not shift the outputs."""
    files = sorted(small_set.glob("*/*.wav"))
    model = MixtureClassifier(branches=BRANCHES).fit(files, [file.parent.name for file in files])
    assert model.model_.head.calibration.weights[: len(REGRESSIONS)].sum() > 5


@pytest.mark.slow
def test_the_size_of_a_slab_changes_no_result(run, small_set, tmp_path, monkeypatch):
    first = run(small_set, "first")
    monkeypatch.setattr(evaluate, "_SLAB_CLIPS", 5)
    np.testing.assert_allclose(run(small_set, "second").probability, first.probability, atol=1e-5)
    summaries = [summary_of(tmp_path / name) for name in ("first", "second")]
    for key in ("comparisons", "curves", "choices"):
        assert summaries[0][key] == summaries[1][key]


@pytest.fixture(scope="module")
def large_plan():
    """20,000 clips that exist only as facts: 200 of each label, but five of the last."""
    labels = [f"{n:03}" for n in range(101)]
    clips = [Clip(f"/sounds/{n}.wav", labels[n // 200]) for n in range(20_005)]
    like, random = Facts.of(np.ones((4000, 1)), 8000), np.random.default_rng(0)
    facts = [like._replace(digest=digest(random.random(1), 1)) for _ in clips]
    return plan.make_plan(Settings(), assign_folds(clips, facts, labels, 3, 0).table, facts, labels)


def test_shards_are_bounded_and_none_lacks_a_rare_label(large_plan):
    training = large_plan.folds.training(0)
    shards = large_plan.shards(training)
    assert np.unique(np.hstack(shards)).tolist() == np.flatnonzero(training).tolist()
    assert max(map(len, shards)) < 1.1 * plan.SHARD_CLIPS
    rare = large_plan.originals(training & (large_plan.table.label == 100))
    assert {rare[shard].sum() for shard in shards} == {rare.sum()}


def test_the_graph_takes_under_100_bytes_a_clip(large_plan, tmp_path):
    planned = PlannedJob(Job(name="large", source="/sounds"), large_plan, {}, [], [], False)
    executor = DaskExecutor(planned, JobAddress("build", str(tmp_path), "plan", str(tmp_path), "t"))
    tasks, _ = executor.graph(finished=(), threads=2)
    assert len(pickle.dumps(tasks)) < 100 * len(large_plan.table)


@pytest.mark.slow
def test_sharding_costs_rare_labels_neither_accuracy_nor_calibration(shared_data, monkeypatch):
    """Three of the ten digits have 8 training clips, and the others 270."""
    files = sorted((shared_data / "digits/audio").glob("*/*.wav"))
    labels = np.array([int(file.parent.name) for file in files])
    tested = np.array([int(file.stem.split("_")[-1]) < 5 for file in files])
    kept = ~tested & ((labels >= 3) | (np.random.default_rng(0).permutation(3000) < 90))
    figures = []
    for size in (3072, 400):
        monkeypatch.setattr(plan, "SHARD_CLIPS", size)
        classifier = MixtureClassifier().fit(np.array(files)[kept], labels[kept])
        probability = classifier.predict_proba(np.array(files)[tested])
        right, rare = probability.argmax(axis=1) == labels[tested], labels[tested] < 3
        figures.append((1 - right[rare].mean(), calibration_error(probability.max(axis=1), right)))
    print(figures)
    assert np.all(np.subtract(figures[1], figures[0]) < 0.02)
