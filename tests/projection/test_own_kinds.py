import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from pdfproj_dist import Branch, InputError, MixtureClassifier, RunError, open_cube
from pdfproj_dist.cluster.planning import PlannedJob
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.projection.branch import KINDS
from pdfproj_dist.storage.cache import Cache
from pdfproj_dist.workflow.job import load_job

GUIDE = (Path(__file__).parents[2] / "docs/experiments.md").read_text("utf-8")
MODULE, PROJECT = re.findall("```\\w+\n(.*?)```", GUIDE, re.DOTALL)[-2:]


def install(folder, module=MODULE, **entries):
    """Lay out the guide's package as an installer would."""
    ((group, own),) = tomllib.loads(PROJECT)["project"]["entry-points"].items()
    (about := folder / "my_kinds-1.dist-info").mkdir(parents=True, exist_ok=True)
    (about / "METADATA").write_text("Name: my-kinds\nVersion: 1\n")
    lines = (f"{name} = {value}" for name, value in (own | entries).items())
    (about / "entry_points.txt").write_text("\n".join([f"[{group}]", *lines]))
    (folder / "my_kinds.py").write_text(module)


def test_a_kind_needs_only_its_table_entry_in_one_process(small_set, monkeypatch):
    exec(MODULE, example := {})
    monkeypatch.setitem(KINDS, "local", example["QFCC"])
    files = sorted(small_set.glob("*/*.wav"))
    labels = [file.parent.name for file in files]
    classifier = MixtureClassifier(branches=[Branch("local", 384, 24)], copies=0)
    assert classifier.fit(files[::2], labels[::2]).score(files[1::2], labels[1::2]) > 0.9
    assert np.isfinite(classifier.synthesise(labels[0])).all()


def test_a_subclass_is_refused(small_set):
    class Mine(Branch):
        pass

    files, branches = sorted(small_set.glob("*/*.wav"))[:4], [Mine("mfcc", 384, 24)]
    with pytest.raises(InputError, match=r"Mine is a subclass.*pdfproj\.kinds"):
        MixtureClassifier(branches=branches).fit(files, list("aabb"))
    for settings in ({"branches": branches}, {"sweep": {"branches": [branches]}}):
        with pytest.raises(InputError, match="Mine is a subclass"):
            load_job(small_set, **settings)


@pytest.mark.parametrize(
    ("kind", "message"),
    [("qfc", "not one of lfcc, mfcc, ar, .*qfcc"), ("lost", "cannot be loaded"), ("pi", "must be")],
)
def test_a_kind_that_cannot_be_used_is_named(tmp_path, monkeypatch, kind, message):
    install(tmp_path, lost="no_such_module:KIND", pi="math:pi")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=message):
        Branch(kind, 384, 24)


@pytest.mark.slow
def test_an_installed_kind_reaches_workers_models_and_the_caches_keys(small_set, tmp_path):
    def pdfproj(*arguments, installed=True):
        path = os.pathsep.join([os.environ["PYTHONPATH"], *[str(tmp_path / "site")] * installed])
        command = [sys.executable, "-B", "-m", "pdfproj_dist", *map(str, arguments)]
        options = {"capture_output": True, "text": True, "cwd": tmp_path}
        return subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, **options)

    branches = "{kind='qfcc', segment=384, size=24}, {kind='ar', segment=384, size=6}"
    (tmp_path / "own.toml").write_text(f"source='{small_set}'\ncopies=0\nbranches=[{branches}]")
    cubes = []
    for module in (MODULE, MODULE.replace("** 2", "** 3")):
        install(tmp_path / "site", module)
        result = pdfproj("run", "own.toml", "--workers", 1)
        assert result.returncode == 0, result.stderr
        cubes.append(open_cube(tmp_path / "runs/own").log_j.load())
    assert (cubes[0] == cubes[1]).all("clip").values.tolist() == [False, True]

    clip = next(small_set.glob("*/*.wav"))
    assert clip.parent.name in pdfproj("predict", "runs/own", clip).stdout.replace(str(clip), "")
    refusal = pdfproj("predict", "runs/own", clip, installed=False)
    assert (refusal.returncode, "install a package" in refusal.stderr) == (2, True)
    cache = Cache(Folder(str(tmp_path / "runs/.pdfproj-cache")))
    with pytest.raises(RunError, match="A worker lacks the kind of branch 'qfcc'"):
        PlannedJob.from_arrays(cache.load(next(cache.names("plan-")), ()))
