import gc
import json
import weakref

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import logsumexp

from pdfproj_dist import InputError
from pdfproj_dist.reporting.accessor import CubeAccessor, open_cube


def test_the_accessor_repeats_the_summary(cube, summary):
    compared = {each["name"]: each["error_rate"] for each in summary["comparisons"]}
    assert cube.pdfproj.error() == compared["flat_mixture"]
    assert cube.pdfproj.error(annealing=None) == compared["linear_mixture"]
    for curve in summary["curves"]:
        assert cube.pdfproj.error_curve(curve["branches"]).values.tolist() == curve["error_rate"]
    for key, values in cube.pdfproj.branches().items():
        np.testing.assert_allclose(values, [branch[key] for branch in summary["branches"]])
    assert np.trace(cube.pdfproj.confusion()) == summary["clips"] - summary["errors"]


def test_a_slab_is_freed_without_a_collection(cube):
    """Workers seldom collect, so a report would otherwise come to hold the whole cube."""
    gc.disable()
    try:
        slab = cube.isel(clip=slice(8)).compute().copy(deep=True)
        values = weakref.ref(slab.log_likelihood.values)
        CubeAccessor(slab).scored()
        del slab
        assert values() is None
    finally:
        gc.enable()


def test_the_mixture_is_eq_6_however_the_weights_are_given(cube):
    (first, second), labels = cube.branch.values[[3, 1]], cube.label.values
    terms = cube.log_likelihood.sel(branch=[first, second]) / (cube.n_samples * np.exp(-1))
    priors = np.array([0.1, 0.2, 0.3, 0.4])
    expected = logsumexp(terms, axis=2, b=[0.25, 0.75]) + np.log(priors)
    named = dict(zip(labels[::-1], priors[::-1], strict=True))
    for options in (
        {"subset": [first, second], "weights": [1, 3], "priors": priors},
        {"weights": {second: 3, first: 1}, "priors": named},
        {"weights": xr.DataArray([3, 1], {"branch": [second, first]}), "priors": priors},
        {"weights": pd.Series({second: 3, first: 1}), "priors": pd.Series(named)},
        {
            "weights": pd.DataFrame({second: 3, first: 1}, labels[::-1]),
            "priors": xr.DataArray(priors[::-1], {"truth": labels[::-1]}),
        },
    ):
        np.testing.assert_allclose(cube.pdfproj.mixture(annealing=-1, **options), expected)


def test_sliced_cubes_give_the_slices_answers(cube):
    whole, name = cube.pdfproj.mixture(), cube.branch.values[2]
    np.testing.assert_allclose(cube.isel(clip=5).pdfproj.mixture(), whole[[5]])
    np.testing.assert_allclose(cube.isel(label=2).pdfproj.mixture(), whole[:, [2]])
    np.testing.assert_allclose(cube.transpose("branch", ...).pdfproj.mixture(), whole)
    assert cube.isel(clip=5, label=2, branch=0).pdfproj.mixture().shape == (1, 1)
    alone = cube.pdfproj.branches().error_rate.sel(branch=name)
    assert cube.sel(branch=name).pdfproj.error() == alone
    assert cube.isel(clip=5).pdfproj.confusion().sum() == 1
    assert cube.sel(branch=name).pdfproj.plot_branches().axes

    pair = cube.isel(label=[3, 0])
    own = pair.isel(clip=np.isin(pair.truth, pair.label))
    expected = pair.label[whole[np.isin(cube.truth, pair.label), [3, 0]].argmax("label")]
    assert pair.pdfproj.error() == (expected != own.truth).mean()
    assert pair.pdfproj.error_curve(grid=[-3]).item() == pair.pdfproj.error()


def test_confusion_has_true_labels_as_rows(cube):
    first, last = cube.label.values[[0, -1]]
    matrix = cube.pdfproj.confusion(xr.full_like(cube.predicted, first))
    assert matrix.sel(truth=last, predicted=first) == (cube.truth == last).sum()
    assert matrix.sel(truth=first, predicted=last) == 0


def test_confusion_refuses_what_where_has_masked_or_broadcast(cube):
    for masked in (cube.where(cube.fold == cube.fold[0]), cube.where(cube.kind != "ar", drop=True)):
        with pytest.raises(InputError, match="select with `sel`"):
            masked.pdfproj.confusion()


def test_search_finds_the_one_informative_branch_and_says_it_is_optimistic(cube):
    noise = np.random.default_rng(0).normal(0, 1e4, cube.log_likelihood.shape)
    noise[..., 4] = cube.truth.values[:, None] == cube.label.values
    found = cube.assign(log_likelihood=cube.log_likelihood.copy(data=noise)).pdfproj.search()
    assert (found["subset"], found["errors"]) == ([cube.branch.values[4]], 0)
    assert found["optimistic"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subset": ["mfcc"]}, "No branch 'mfcc'"),
        ({"annealing": 1000}, "from -30 to 15"),
        ({"subset": []}, "empty"),
        ({"weights": [1, 2]}, "one for each branch"),
        ({"priors": [1, 1, 1, -1]}, "negative"),
        ({"priors": {"gong": 1}}, "No label 'gong'"),
    ],
)
def test_bad_arguments_are_refused(cube, options, message):
    with pytest.raises(InputError, match=message):
        cube.pdfproj.error(**options)


@pytest.mark.parametrize("chunk", ["log_likelihood/0.0.0", "n_samples/0", "truth/0"])
def test_a_deleted_chunk_is_never_read_as_values(copy_results, tmp_path, chunk):
    folder = copy_results(tmp_path / "run")
    (folder / "cube.zarr" / chunk).unlink()
    with pytest.raises(InputError, match="missing values"):
        open_cube(folder).pdfproj.error()


def test_later_formats_and_unfinished_stores_are_refused(copy_results, tmp_path):
    store = copy_results(tmp_path / "run") / "cube.zarr"
    metadata = json.loads((store / ".zmetadata").read_text())
    metadata["metadata"][".zattrs"]["pdfproj_format"] += 1
    (store / ".zmetadata").write_text(json.dumps(metadata))
    (store / ".zattrs").write_text(json.dumps(metadata["metadata"][".zattrs"]))
    with pytest.raises(InputError, match="Upgrade"):
        open_cube(store)
    (store / ".zmetadata").unlink()
    with pytest.raises(InputError, match="no finished cube"):
        open_cube(store.parent)


def test_the_guide_runs(examples, copy_results, tmp_path, monkeypatch):
    copy_results(tmp_path / "runs" / "demo")
    monkeypatch.chdir(tmp_path)
    exec(examples("cube.md"), {})
    assert (tmp_path / "figure3.png").exists()


def test_a_comparison_pairs_clips_in_any_order_and_by_their_groups(cube):
    cube = cube.assign(predicted=cube.truth.variable)
    other = cube.copy(deep=True)
    other.predicted[:12] = "?"
    other = other.isel(clip=np.arange(30)[::-1])
    found = cube.pdfproj.compare(other)
    assert (found["clips"], found["left_out"], found["only_wrong"]) == (30, [6, 0], [0, 12])
    assert (found["difference"], found["p_value"]) == pytest.approx((0.4, 2 / 2**12))
    grouped = cube.assign_coords(group=("clip", (np.arange(36) // 4).astype(str)))
    found = grouped.pdfproj.compare(other.drop_vars("group"), grouped)  # as an old cube is
    assert (found["groups"], found["difference"], found["p_value"]) == pytest.approx(
        (8, -0.4, 0.25)
    )


def test_a_comparison_takes_names_and_labels(cube):
    found = cube.pdfproj.compare("flat_mixture", cube.pdfproj.predict())
    assert (found["only_wrong"], found["p_value"]) == ([0, 0], 1)
    for other, message in (
        ("svn", "Choose from: .*'svm'"),
        (cube.assign_coords(path=cube.path + "x"), "share no clip"),
        (cube.assign_attrs(task="detect"), "pdfproj evaluate"),
        (cube.predicted.values, "coordinates"),
    ):
        with pytest.raises(InputError, match=message):
            cube.pdfproj.compare(other)


def test_a_one_class_model_is_right_to_reject_any_fault(cube):
    good = cube.label.values[0]
    passed = cube.isel(label=[0]).assign(
        predicted=xr.full_like(cube.predicted, good), unknown=False
    )
    sorting = passed.assign(predicted=passed.predicted.where(cube.truth == good, "(unknown)"))
    assert passed.pdfproj.compare(sorting)["error_rates"] == [0.75, 0]
