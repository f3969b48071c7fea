"""What jobs reuse from the cache that they share, and how it stays within its bound."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from workflow.manifests import BRANCHES, rows_of, write_manifest

from pdfproj_dist import InputError, load_model, open_cube
from pdfproj_dist.cli import main
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.model.settings import PRESETS
from pdfproj_dist.storage.cache import BOUND_VARIABLE, CACHE, Cache
from pdfproj_dist.storage.status import Status, write_status
from pdfproj_dist.workflow import executor


@pytest.fixture
def made(tmp_path):
    """Gives the pieces that were written since it was last called, by kind."""
    seen = set()

    def since():
        found = {(file, file.stat().st_mtime_ns) for file in (tmp_path / CACHE).glob("*_of-*")}
        new = sorted(file.stem for file, _ in found - seen)
        seen.update(found)
        return new

    return since


def kinds(names):
    return Counter(name.partition("_of-")[0] for name in names)


@pytest.mark.slow
def test_a_rerun_redoes_only_what_changed(run, small_set, tmp_path, made):
    first = run(small_set)
    everything = kinds(made())
    (tmp_path / "run/cube.zarr/log_likelihood/0.0.0").unlink()
    xr.testing.assert_identical(run(tmp_path / "run/job.toml", branches=None), first)
    xr.testing.assert_identical(run(small_set, "another"), first)
    assert made() == []

    run(small_set, decision={"annealing": 1})
    assert kinds(made()).keys() == {"choices", "head", "slab"}

    wider = run(small_set, branches=[*BRANCHES, {"kind": "lfcc", "segment": 384, "size": 8}])
    np.testing.assert_array_equal(wider.log_likelihood[..., :2], first.log_likelihood)
    redone = kinds(made())
    assert [2 * redone[kind] for kind in ("hmm", "scores")] == [
        everything["hmm"],
        everything["scores"],
    ]


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("added", [2, 9], ids=["clips", "a label"])
@pytest.mark.slow
def test_new_clips_cost_their_own_features_and_their_labels_hmms(
    preset, added, run, small_set, tmp_path, made
):
    rows = [row for row in rows_of(small_set) if row.pop("fold") is not None]
    run(write_manifest(tmp_path / "clips.csv", rows[added:]), preset=preset)
    hmms_of_a_label = kinds(made())["hmm"] / len({row["label"] for row in rows[added:]})
    grown = run(write_manifest(tmp_path / "clips.csv", rows), preset=preset)
    new, cache = made(), Cache(Folder(str(tmp_path / CACHE)))
    extracted = (cache.load(name, ()) for name in new if name.startswith("features_of"))
    with_copies = added * (1 + PRESETS[preset].copies)
    assert sum(len(each.get("log_j", ())) for each in extracted) == with_copies * len(BRANCHES)
    assert 0 < kinds(new)["hmm"] <= hmms_of_a_label
    fresh = run(tmp_path / "clips.csv", "elsewhere/run", preset=preset)
    xr.testing.assert_allclose(grown, fresh, atol=2e-3)


@pytest.mark.slow
def test_other_code_reuses_nothing(run, small_set, made, monkeypatch):
    run(small_set, preset="paper")
    first = kinds(made())
    monkeypatch.setattr(executor, "BUILD", "0.1.0+upgraded")
    run(small_set, preset="paper")
    assert kinds(made()) == first


@pytest.mark.slow
def test_lost_and_damaged_pieces_and_chunks_are_made_again(run, small_set, tmp_path):
    first = run(small_set)
    (tmp_path / "run/features.zarr/mfcc_768_16/0.0").unlink()
    for index, file in enumerate(sorted((tmp_path / CACHE).iterdir())):
        content = file.read_bytes()
        file.write_bytes([b"", content[:-1], content[:-9] + bytes(9), content][index % 4])
    xr.testing.assert_allclose(run(small_set), first)
    assert np.isfinite(xr.open_zarr(tmp_path / "run/features.zarr").mfcc_768_16).all()


@pytest.mark.slow
def test_a_job_outlives_the_deletion_of_its_cache(run, small_set, tmp_path):
    def delete_once(progress):
        if progress.get("scoring", [0])[0] and not deleted:
            deleted.append((tmp_path / CACHE).rename(tmp_path / "deleted"))

    deleted = []
    found = run(small_set, on_progress=delete_once)
    assert deleted
    xr.testing.assert_allclose(found, run(small_set, "elsewhere/run"))


@pytest.mark.slow
def test_jobs_side_by_side_share_a_cache_that_has_no_room(run, small_set, monkeypatch):
    monkeypatch.setenv(BOUND_VARIABLE, "0")
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda name: run(small_set, name), ["first", "second"])
    xr.testing.assert_allclose(first, second)


@pytest.mark.slow
def test_a_finished_run_is_whole_after_the_cache_is_cleared(run, small_set, tmp_path, capsys):
    def shown(*arguments):
        assert main(["cache", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    cube = run(small_set)
    (tmp_path / CACHE / "mine.txt").write_text("mine")
    assert shown(tmp_path) == shown(tmp_path / "run")
    assert 0 < shown(tmp_path)["bytes"] < shown(tmp_path)["bound"]
    assert shown(tmp_path, "--clear")["bytes"] == 0
    assert [file.name for file in (tmp_path / CACHE).iterdir()] == ["mine.txt"]
    xr.testing.assert_equal(open_cube(tmp_path / "run").load(), cube)
    assert np.isfinite(xr.open_zarr(tmp_path / "run/features.zarr").mfcc_768_16).all()
    assert load_model(tmp_path / "run").predict(cube.path.values[:1]) == cube.truth.values[:1]


def test_the_oldest_jobs_pieces_go_first_and_a_running_jobs_never(tmp_path):
    cache, names = Cache(Folder(str(tmp_path / CACHE))), {}
    for age, job in enumerate(["running", "old", "new"]):
        names[job] = [f"piece-{age}{n:023}" for n in range(3)]
        for name in names[job]:
            cache.save(name, {"values": np.zeros(10_000, np.uint8)})
        cache.record_use(f"{age:024}", Folder(str(tmp_path / job)), job, names[job])
    write_status(Folder(str(tmp_path / "running")), Status("job", "running", submitted=True))
    cache.trim(75_000)
    kept = {name for name in cache.stored() if name.startswith("piece")}
    assert kept == {*names["running"], *names["new"], names["old"][0]}
    assert sum(cache.sizes().values()) <= 75_000
    cache.trim(0)
    assert {name for name in cache.stored() if name.startswith("piece")} == set(names["running"])


@pytest.mark.slow
def test_dropped_features_leave_the_cache_too(run, small_set, made):
    run(small_set, keep_features=False)
    assert "features" not in (found := kinds(made()))
    assert found["hmm"]


@pytest.mark.slow
def test_a_run_whose_parent_cannot_hold_a_cache_has_its_own(run, small_set, tmp_path):
    (tmp_path / CACHE).write_text("mine")
    run(small_set)
    assert list((tmp_path / "run" / CACHE).glob("hmm_of-*"))
    assert (tmp_path / CACHE).read_text() == "mine"


def test_a_bad_bound_is_refused(run, small_set, monkeypatch):
    monkeypatch.setenv(BOUND_VARIABLE, "lots")
    with pytest.raises(InputError, match=BOUND_VARIABLE):
        run(small_set)
