"""`cube.pdfproj`: answers from a stored cube, by the functions that the pipeline uses."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
lazy from matplotlib.figure import Figure

from pdfproj_dist.data.corrections import real_location
from pdfproj_dist.errors import InputError
from pdfproj_dist.heads import mixture
from pdfproj_dist.heads.metrics import count_errors, paired_test
from pdfproj_dist.heads.mixture import ANNEALING_GRID, LEAST_L, MOST_L, PAPER_ANNEALING
from pdfproj_dist.io import locations
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import run
from pdfproj_dist.storage.formats import refuse_later_format
from pdfproj_dist.storage.schema import STORE_FORMAT, VARIABLES, ZARR_FORMAT, zarr_store
lazy from pdfproj_dist.heads.search import search_subset
lazy from pdfproj_dist.reporting.figures import branch_figure, curve_figure

Subset = str | Sequence[str] | None
Shares = Mapping[str, float] | ArrayLike | None
Labels = str | xr.DataArray | xr.Dataset
_DIMS = VARIABLES["log_likelihood"].dims


def open_cube(run_or_store: str | os.PathLike) -> xr.Dataset:
    """Open a run's cube, with its `pdfproj` accessor.

    Parameters
    ----------
    run_or_store
        A finished run's folder, or its cube.zarr, at a path or URL.
    """
    store = Folder(locations.absolute(os.fspath(run_or_store)))
    with locations.reading(store.location):
        if store.exists(f"{run.CUBE}/.zmetadata"):
            store /= run.CUBE
        cube = xr.Dataset()
        if store.exists(".zmetadata"):
            cube = xr.open_zarr(zarr_store(store), chunks=None, zarr_format=ZARR_FORMAT)
    refuse_later_format(store.location, "cube", cube.attrs.get("pdfproj_format", 0), STORE_FORMAT)
    if "log_likelihood" not in cube:
        raise InputError(f"{store.location}: holds no finished cube. Give a finished run's folder.")
    return cube


class Scored(NamedTuple):
    """The arguments that the decision functions start with."""

    cube: np.ndarray
    n_samples: np.ndarray
    truth: np.ndarray  # indices of labels


@xr.register_dataset_accessor("pdfproj")
class CubeAccessor:
    """Tries mixtures and compares classifiers on a cube, or on any `sel` or `isel` of it.

    On a cube cut down to some labels, errors count those labels' clips.
    """

    def __init__(self, cube: xr.Dataset) -> None:
        if "log_likelihood" not in cube:
            raise InputError("This dataset has no `log_likelihood`. Open a run's cube.zarr.")
        for dim in set(_DIMS) - set(cube.dims):  # selecting one entry drops its dimension
            along = [name for name in cube.variables if _is_along(name, dim)]
            restored = {
                name: cube.variables[name].set_dims((dim, *cube[name].dims)) for name in along
            }
            coords = {name: restored.pop(name) for name in along if name in cube.coords}
            cube = cube.drop_vars(along).assign_coords(coords).assign(restored)
        self._cube = cube

    def mixture(
        self,
        subset: Subset = None,
        *,
        annealing: float | None = PAPER_ANNEALING,
        weights: Shares = None,
        priors: Shares = None,
    ) -> xr.DataArray:
        """The log of what eq. 6 maximises, by clip and label.

        Parameters
        ----------
        subset
            The names of the branches to mix; all by default.
        annealing
            The l of eq. 6. None gives eq. 4.
        weights
            By branch, or by label and branch; flat by default. What a mapping leaves out gets 0.
        priors
            By label, in the same way; equal by default.
        """
        _check_annealing(annealing)
        cube = self._only(subset)
        likelihood, n_samples = _likelihoods(cube)
        alpha, shares = _shares(cube, weights, "weights"), _shares(cube, priors, "priors")
        scores = mixture.Mixture(annealing, alpha, shares).scores(likelihood, n_samples)
        coords = {name: c for name, c in cube.coords.items() if set(c.dims) <= set(_DIMS[:2])}
        return xr.DataArray(scores, coords, _DIMS[:2], "mixture")

    def predict(self, subset: Subset = None, **options: Any) -> xr.DataArray:
        """Each clip's label under `mixture`.

        Parameters
        ----------
        subset, options
            As for `mixture`.
        """
        scores = self.mixture(subset, **options)
        labels = scores.label.values[scores.values.argmax(axis=1)]
        return xr.DataArray(labels, scores.truth.coords, "clip", "predicted")

    def error(self, subset: Subset = None, **options: Any) -> float:
        """The fraction of clips that `predict` gets wrong.

        Parameters
        ----------
        subset, options
            As for `mixture`.
        """
        cube = self._judged()
        predicted = CubeAccessor(cube).predict(subset, **options)
        return count_errors(predicted.values, cube.truth.values)["error_rate"]

    def error_curve(
        self,
        subset: Subset = None,
        *,
        grid: Sequence[float] = ANNEALING_GRID,
        weights: Shares = None,
    ) -> xr.DataArray:
        """The error at each l.

        Parameters
        ----------
        subset, weights
            As for `mixture`.
        grid
            The values of l.
        """
        _check_annealing(*grid)
        alpha = _shares(self._only(subset), weights, "weights")
        rates = mixture.error_curve(*self.scored(subset), grid, alpha)
        return xr.DataArray(rates, {"annealing": list(grid)}, name="error_rate")

    def confusion(self, predicted: xr.DataArray | None = None) -> xr.DataArray:
        """Count the clips by `truth` and `predicted`.

        Parameters
        ----------
        predicted
            Labels, as `predict` gives them; the headline classifier's by default.
        """
        if predicted is None:
            _check_whole(predicted := self._cube.predicted)
        truth, found = np.atleast_1d(predicted.truth.values, predicted.values)
        labels = list(dict.fromkeys([*self._cube.label.values, *truth, *found]))
        counts = np.zeros((len(labels), len(labels)), np.int64)
        np.add.at(counts, (_positions(truth, labels), _positions(found, labels)), 1)
        names = np.array(labels, object)
        return xr.DataArray(counts, {"truth": names, "predicted": names}, name="clips")

    def branches(self) -> xr.Dataset:
        """Each branch's `error_rate` alone, and its `total_likelihood` averaged over labels."""
        cube, _, truth = self.scored()
        totals = mixture.total_likelihoods(cube, truth)
        errors = mixture.branch_errors(cube, truth) / len(truth)
        variables = {"error_rate": ("branch", errors), "total_likelihood": ("branch", totals)}
        return xr.Dataset(variables, self._cube.branch.coords)

    def search(self, annealing: float = PAPER_ANNEALING) -> dict[str, Any]:
        """The `subset` that errs least. Its error is optimistic: these same clips chose it.

        Parameters
        ----------
        annealing
            The l of eq. 6.
        """
        _check_annealing(annealing)
        cube, n_samples, truth = self.scored()
        found = list(search_subset(cube, n_samples, truth, annealing))
        scores = mixture.Mixture(annealing).scores(cube[..., found], n_samples)
        subset = self._cube.branch.values[found].tolist()
        return {"subset": subset, **count_errors(scores.argmax(axis=1), truth), "optimistic": True}

    def labels_of(self, classifier: str) -> xr.DataArray:
        """Each clip's held-out label from one of the compared classifiers.

        Parameters
        ----------
        classifier
            A name along `classifier`, such as "svm".
        """
        if "classifier" not in self._cube.dims:
            raise InputError(
                "This cube holds no choice of classifiers. Only a job of several labels compares "
                "them, and an earlier release's must be run again."
            )
        _check_names(self._cube, "classifier", [classifier])
        return self._cube.predicted_by.sel(classifier=classifier, drop=True)

    def compare(self, first: Labels, second: Labels | None = None) -> dict[str, Any]:
        """Test whether two classifiers err equally often, on the clips that both have labelled.

        The test is paired and exact, and takes each group as one observation.

        Parameters
        ----------
        first, second
            Each is a name along `classifier`, labels such as `predict` gives, or a cube, which
            stands for its headline. One alone is the second, and this cube is the first.

        Returns
        -------
        dict
            `clips` and `groups` count what is compared, and `left_out` each side's other clips.
            `error_rates` are both sides', and `only_wrong` counts the clips that each alone gets
            wrong. `difference` is the second's rate less the first's, with its 95% `interval`
            and two-sided `p_value`.
        """
        sides = [
            self._outcomes(x) for x in ((self._cube, first) if second is None else (first, second))
        ]
        both = sides[0].merge(sides[1], on=["path", "start", "end", "truth", "repeat"])
        if both.empty:
            raise InputError(
                "The two sides share no clip with the same path, span and label. Compare runs "
                "that test the same audio."
            )
        groups = both.group_x if both.group_x.ne("").any() else both.group_y
        found = paired_test(both.wrong_x.to_numpy(), both.wrong_y.to_numpy(), groups.to_numpy())
        return found | {"left_out": [len(each) - len(both) for each in sides]}

    def _outcomes(self, given: Labels) -> pd.DataFrame:
        """Each clip's identity and group, and whether these labels get it wrong."""
        cube = CubeAccessor(given)._cube if isinstance(given, xr.Dataset) else self._cube
        if cube.attrs.get("task") == "detect":
            raise InputError(
                "A detector's cube lacks the events that it missed, so detectors cannot be paired. "
                "Score each on the same recordings with `pdfproj evaluate`."
            )
        if isinstance(given, str):
            given = self.labels_of(given)
        labels = cube.predicted if isinstance(given, xr.Dataset) else given
        if not (isinstance(labels, xr.DataArray) and "truth" in labels.coords):
            raise InputError(
                "Give a classifier's name, a cube, or labels with a cube's coordinates."
            )
        _check_whole(labels)
        truth, found = np.atleast_1d(labels.truth.values, labels.values)
        wrong = found != truth
        if "unknown" in cube:  # a one-class model is right to reject a fault of any label
            wrong = (found == cube.label.item()) != (truth == cube.label.item())
        keys = {k: np.atleast_1d(labels[k].values) for k in ("path", "start", "end", "truth")}
        table = pd.DataFrame(keys | {"path": [*map(cache(real_location), keys["path"].tolist())]})
        return table.assign(
            repeat=table.groupby([*keys], dropna=False).cumcount(),
            group=labels["group"].values if "group" in labels.coords else "",
            wrong=wrong,
        )

    def plot_branches(self) -> Figure:
        """The paper's Figure 2: each branch's error and total likelihood."""
        found = self.branches()
        names = found.branch.values.tolist()
        return branch_figure(names, found.error_rate, found.total_likelihood, self._is_synthetic)

    def plot_curves(self, subsets: Mapping[str, Subset] | None = None) -> Figure:
        """The paper's Figure 3: the error against l.

        Parameters
        ----------
        subsets
            Each curve's subset, by its title; one of all branches by default.
        """
        subsets = subsets or {"All branches": None}
        if not isinstance(subsets, Mapping):
            raise InputError('Give each subset a title, as in {"Mine": [branch, ...]}.')
        curves = {title: self.error_curve(subset) for title, subset in subsets.items()}
        return curve_figure(ANNEALING_GRID, curves, self._is_synthetic)

    def scored(self, subset: Subset = None) -> Scored:
        """Checked arrays, for calling the functions of `pdfproj_dist.heads` directly.

        Parameters
        ----------
        subset
            As for `mixture`.
        """
        # `.pdfproj` would tie the arrays into a cycle, which outlives them until a collection.
        cube = CubeAccessor(self._judged())._only(subset)
        return Scored(*_likelihoods(cube), _positions(cube.truth.values, cube.label.values))

    @property
    def _is_synthetic(self) -> bool:
        return bool(self._cube.attrs.get("synthetic"))

    def _judged(self) -> xr.Dataset:
        """The clips whose own label is in the cube."""
        cube = self._cube
        if not all(cube.truth.values):
            raise _incomplete("truth")
        kept = _positions(cube.truth.values, cube.label.values) >= 0
        if not kept.any():
            raise InputError("No clip of these labels is selected. Widen the selection.")
        return cube if kept.all() else cube.isel(clip=kept)

    def _only(self, subset: Subset) -> xr.Dataset:
        if subset is None:
            return self._cube
        names = [subset] if isinstance(subset, str) else list(np.asarray(subset, object))
        _check_names(self._cube, "branch", names)
        return self._cube.sel(branch=names)


def _is_along(name: Any, dim: str) -> bool:
    return name in VARIABLES and dim in VARIABLES[name].dims


def _positions(values: Any, names: Any) -> np.ndarray:
    index_of = {name: index for index, name in enumerate(names)}
    return np.array([index_of.get(value, -1) for value in values], np.intp)


def _likelihoods(cube: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    likelihood, n_samples = cube.log_likelihood.transpose(*_DIMS).values, cube.n_samples.values
    if not likelihood.size:
        raise InputError("The selection is empty. Keep at least one clip, label and branch.")
    if np.isnan(likelihood).any():
        raise _incomplete("log_likelihood")
    if not (n_samples > 0).all():
        raise _incomplete("n_samples")
    return likelihood, n_samples


def _incomplete(variable: str) -> InputError:
    return InputError(
        f"The cube's `{variable}` has missing values. If a chunk was deleted, run the job again "
        "to restore it. If `where` masked them, select with `sel` or `isel` instead."
    )


def _check_whole(predicted: xr.DataArray) -> None:
    if predicted.ndim > 1 or not all(np.ravel(predicted.fillna(""))):  # `where` broadcasts
        raise _incomplete("predicted")


def _check_annealing(*values: float | None) -> None:
    if not all(each is None or LEAST_L <= each <= MOST_L for each in values):
        raise InputError(f"The annealing l must be from {LEAST_L} to {MOST_L}.")


def _check_names(cube: xr.Dataset, dim: str, names: Any) -> None:
    known = cube[dim].values.tolist()
    if strangers := [name for name in names if name not in known]:
        raise InputError(f"No {dim} {strangers[0]!r} here. Choose from: {known}.")


def _shares(cube: xr.Dataset, given: Shares, what: str) -> np.ndarray | None:
    """Weights or priors in the cube's order."""
    if given is None:
        return None
    dims = ("label", "branch") if what == "weights" else ("label",)
    if isinstance(given, xr.DataArray | pd.Series | pd.DataFrame):
        given = xr.DataArray(given)
        if given.ndim <= len(dims) and not set(given.dims) <= set(dims):  # counts by `truth`, say
            given = given.rename(dict(zip(given.dims, dims[-given.ndim :], strict=True)))
        order = {dim: cube[dim].values for dim in dims if dim in given.indexes}
        given = given.reindex(order, fill_value=0).transpose(*dims, ..., missing_dims="ignore")
    elif isinstance(given, Mapping):
        _check_names(cube, dims[-1], given)
        given = [given.get(name, 0) for name in cube[dims[-1]].values]
    shares, shape = np.asarray(given, np.float64), tuple(cube.sizes[dim] for dim in dims)
    if not (
        shares.shape in (shape, shape[-1:])
        and (np.isfinite(shares) & (shares >= 0)).all()
        and shares.any(axis=-1).all()
    ):
        raise InputError(
            f"Give {shape[-1]} {what}, one for each {dims[-1]}: none negative, and not all 0."
        )
    return shares
