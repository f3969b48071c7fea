"""Groups and corrections, through whole jobs."""

import numpy as np
from workflow.manifests import rows_of, summary_of, write_manifest

from pdfproj_dist.heads.metrics import count_errors


def test_the_cube_keeps_groups_and_classifiers_of_a_corrected_source(small_set, run, tmp_path):
    *rows, new = [row | {"group": f"犬 {n % 6}"} for n, row in enumerate(rows_of(small_set))]
    later = [(rows[0], new["label"]), (rows[1], "(checked)"), (new, new["label"])]
    sources = [
        write_manifest(tmp_path / "clips.csv", rows),
        write_manifest(tmp_path / "later.csv", [{"path": r["path"], "label": x} for r, x in later]),
    ]
    cube, summary = run(sources, copies=0), summary_of(tmp_path / "run")
    tested = [rows[0] | {"label": new["label"]}, *rows[2:]]
    for name, column in (("path", "path"), ("truth", "label"), ("group",) * 2, ("fold",) * 2):
        assert cube[name].values.tolist() == [str(row[column]) for row in tested]
    assert summary["sources"] == list(map(str, sources))

    wrong = cube.predicted_by != cube.truth
    assert (cube.predicted_by.sel(classifier=summary["headline"]) == cube.predicted).all()
    assert wrong.sum("clip").to_series().to_dict() == {
        each["name"]: each["errors"] for each in summary["comparisons"]
    }
    by_group = wrong.sel(classifier="fusion").groupby("group").sum().to_series().to_dict()
    assert {each["group"]: each["errors"] for each in summary["groups"]} == by_group
    assert by_group["犬 0"] >= 1
    expected = count_errors(cube.predicted.values, cube.truth.values, cube.group.values)
    np.testing.assert_allclose(summary["interval"], expected["interval"])
    assert expected != count_errors(cube.predicted.values, cube.truth.values)
