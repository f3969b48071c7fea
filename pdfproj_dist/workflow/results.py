"""From the graph's pieces to what a run reports: the cube and the summary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pdfproj_dist import __version__
from pdfproj_dist.heads import rivals
from pdfproj_dist.heads.metrics import calibration_error, count_errors
from pdfproj_dist.heads.mixture import (
    ANNEALING_GRID,
    branch_errors,
    subset_weights,
    total_likelihoods,
)
from pdfproj_dist.heads.rivals import Rival
from pdfproj_dist.model.design import Design
from pdfproj_dist.projection.branch import Branch
from pdfproj_dist.projection.tables import PAPER_SUBSET
from pdfproj_dist.storage.pieces import Piece, Series
from pdfproj_dist.storage.run import RUN_FORMAT
from pdfproj_dist.storage.schema import build_dataset
from pdfproj_dist.workflow.likelihoods import Likelihoods, held_out_cube, rows_in
from pdfproj_dist.workflow.plan import Plan

if TYPE_CHECKING:
    import xarray as xr

TITLES = {
    "svm": "SVM baseline",
    "best_branch": "Best single branch",
    "class_specific": "Each label's own branch (eq. 3)",
    "linear_mixture": "Linear mixture (eq. 4)",
    "flat_mixture": "Flat annealed mixture (eq. 6)",
    "paper_subset": "The paper's subset",
    "annealed_mixture": "Flat mixture at the best l",
    "searched_subset": "Searched subset",
    "learned_weights": "Mixture with learned weights",
    "weighted_mixture": "Mixture with the job's weights",
    "fusion": "Fusion",
    "all": "All branches",
    "cepstral": "Cepstral branches",
}


def fixed_subsets(design: Design) -> dict[str, np.ndarray]:
    """The subsets of Figure 3 that this design has, as weights."""
    views, names = design.views, [view.name for view in design.views]
    members = {"all": list(range(len(views)))}
    if 0 < len(cepstral := [i for i, v in enumerate(views) if v.branch.cepstral]) < len(views):
        members["cepstral"] = cepstral
    if all(branch.name in names for branch in PAPER_SUBSET):
        members["paper_subset"] = [names.index(branch.name) for branch in PAPER_SUBSET]
    return {name: subset_weights(each, len(views)) for name, each in members.items()}


def clip_values(plan: Plan, clips: np.ndarray) -> dict[str, Any]:
    """The coordinates of these clips, for either store."""
    return {
        **{key: [getattr(plan.clips[i], key) for i in clips] for key in ("path", "start", "end")},
        "truth": np.array(plan.labels, object)[plan.truth[clips]],
        "fold": plan.fold[clips].tolist(),
        "n_samples": plan.n_samples[clips],
    }


def log_j_of(series: Sequence[Series], plan: Plan) -> np.ndarray:
    """All clips × the branches whose features these are."""
    clips = np.arange(len(plan.clips))
    return np.column_stack([each.select(clips, "log_j").load() for each in series])


def branch_values(names: Sequence[str], branches: Sequence[Branch]) -> dict[str, Any]:
    keys = ("kind", "segment", "size")
    return {"branch": names, **{key: [getattr(each, key) for each in branches] for key in keys}}


@dataclass(frozen=True)
class Findings:
    """The pieces that a run's results are made of. Tuples have one entry for each test fold."""

    folds: tuple[Likelihoods, ...]
    baselines: tuple[Piece, ...]
    fusions: tuple[Piece, ...]  # none for a mixture
    choices: tuple[Piece, ...]  # made inside the training folds; none for a mixture
    search: Piece
    curves: Piece
    features: tuple[Series, ...]  # for each of the design's branches

    def assemble(self, plan: Plan) -> tuple["xr.Dataset", dict[str, Any]]:
        """The cube, and the summary."""
        design = plan.design
        cube, clips = held_out_cube(self.folds, plan.position)
        truth, searched = plan.truth[clips], self.search.load()
        predictions, probability = self._predictions(plan, cube, clips, searched)
        weighted = "weighted_mixture" if design.rule.weights else "flat_mixture"
        headline = "fusion" if design.fused else weighted
        optimistic = {} if self.choices else rivals.from_arrays(searched)
        comparisons = [
            {"name": name, "title": TITLES[name], "optimistic": name in optimistic}
            | count_errors(predictions[name], truth)
            for name in TITLES
            if name in predictions
        ]
        summary = {
            "pdfproj_format": RUN_FORMAT,
            "version": __version__,
            "name": plan.job.name,
            "preset": plan.job.preset,
            "synthetic": plan.is_synthetic,
            "headline": headline,
            "clips": len(clips),
            **count_errors(predictions[headline], truth),
            "calibration_error": None
            if probability is None
            else calibration_error(probability, truth),
            "labels": len(plan.labels),
            "folds": len(self.folds),
            "annealing": design.rule.annealing,
            "sample_rate": design.sample_rate,
            "formats": plan.formats,
            "notes": list(plan.notes),
            "comparisons": comparisons,
            "branches": _branch_results(design, cube, truth),
            "annealing_grid": list(ANNEALING_GRID),
            "curves": _curves(design, self.curves.load(), searched),
            "choices": self._choices(plan, searched),
        }
        attributes = {
            key: summary[key] for key in ("name", "synthetic", "sample_rate", "annealing")
        }
        values = self._cube_values(plan, cube, clips, predictions[headline], probability)
        return build_dataset(values, attributes), summary

    def _cube_values(
        self,
        plan: Plan,
        cube: np.ndarray,
        clips: np.ndarray,
        predicted: np.ndarray,
        probability: np.ndarray | None,
    ) -> dict[str, Any]:
        views = plan.design.views
        columns = np.array([plan.design.branches.index(view.branch) for view in views])
        return {
            "log_likelihood": cube,
            "log_j": log_j_of(self.features, plan)[np.ix_(clips, columns)],
            "predicted": np.array(plan.labels, object)[predicted],
            **({} if probability is None else {"probability": probability}),
            "label": plan.labels,
            **clip_values(plan, clips),
            **branch_values([view.name for view in views], [view.branch for view in views]),
            "form": [view.form for view in views],
        }

    def _predictions(
        self, plan: Plan, cube: np.ndarray, clips: np.ndarray, searched: Mapping[str, np.ndarray]
    ) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
        rule = plan.design.rule
        priors = None if rule.priors is None else np.array(rule.priors)
        fixed = {"linear_mixture": Rival(None), "flat_mixture": Rival(rule.annealing)}
        if (subset := fixed_subsets(plan.design).get("paper_subset")) is not None:
            fixed["paper_subset"] = Rival(rule.annealing, subset)
        if rule.weights:
            fixed["weighted_mixture"] = Rival(rule.annealing, np.array(rule.weights))
        predictions: dict[str, np.ndarray] = {}
        probability = np.empty(cube.shape[:2]) if self.fusions else None
        for index, fold in enumerate(self.folds):
            tested = rows_in(clips, fold.fit)
            chosen = rivals.from_arrays(self.choices[index].load() if self.choices else searched)
            own_cube, n_samples = cube[tested], plan.n_samples[clips[tested]]
            found = {
                name: rival.predict(own_cube, n_samples, priors)
                for name, rival in (fixed | chosen).items()
            }
            found["svm"] = self.baselines[index]["predicted"]
            if probability is not None:
                probability[tested] = self.fusions[index]["probability"]
                found["fusion"] = probability[tested].argmax(axis=1)
            for name, labels in found.items():
                predictions.setdefault(name, np.empty(len(clips), np.intp))[tested] = labels
        return predictions, probability

    def _choices(self, plan: Plan, searched: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
        """What was chosen inside each fold's training clips, or else once on all tested clips."""
        names = np.array([view.name for view in plan.design.views])
        folds = [str(plan.fold[each.fit.tested][0]) for each in self.folds]
        sources: dict[str | None, Mapping[str, np.ndarray]] = {
            fold: piece.load() for fold, piece in zip(folds, self.choices, strict=False)
        }
        return [
            {
                "fold": fold,
                "optimistic": fold is None,
                "best_branch": str(names[arrays["best_branch.weights"].argmax()]),
                "annealing": float(arrays["annealed_mixture.annealing"]),
                "subset": names[arrays["searched_subset.weights"] > 0].tolist(),
                "weights": arrays["learned_weights.weights"].tolist(),
            }
            for fold, arrays in (sources or {None: searched}).items()
        ]


def _branch_results(design: Design, cube: np.ndarray, truth: np.ndarray) -> list[dict[str, Any]]:
    """Figure 2."""
    errors = branch_errors(cube, truth)
    likelihoods = total_likelihoods(cube, truth)
    return [
        {
            "name": view.name,
            **vars(view.branch),
            "form": view.form,
            "error_rate": int(errors[index]) / len(truth),
            "total_likelihood": float(likelihoods[index]),
        }
        for index, view in enumerate(design.views)
    ]


def _curves(
    design: Design, curves: Mapping[str, np.ndarray], searched: Mapping[str, np.ndarray]
) -> list[dict[str, Any]]:
    """Figure 3."""
    names = np.array([view.name for view in design.views])
    subsets = fixed_subsets(design) | {"searched_subset": searched["searched_subset.weights"]}
    return [
        {
            "name": name,
            "title": TITLES[name],
            "optimistic": name not in curves,
            "branches": names[weights > 0].tolist(),
            "error_rate": curves.get(name, searched["curve"]).tolist(),
        }
        for name, weights in subsets.items()
    ]
