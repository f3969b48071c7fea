"""Testing a plan's classifiers on their folds, beside the baselines, and summing up the results."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pdfproj_dist.data.splits import TESTED
from pdfproj_dist.heads.baselines import choose_mixtures, fit_svm
from pdfproj_dist.heads.fusion import REGRESSIONS, Ridge
from pdfproj_dist.heads.head import Calibration, Evidence
from pdfproj_dist.heads.metrics import calibration_error, count_errors, group_errors
from pdfproj_dist.heads.mixture import (
    ANNEALING_GRID,
    Mixture,
    branch_errors,
    error_curve,
    own_likelihoods,
    subset_weights,
)
from pdfproj_dist.model.design import Design
from pdfproj_dist.model.evidence import with_regressions
from pdfproj_dist.projection.tables import PAPER_SUBSET
from pdfproj_dist.storage.pieces import Arrays, Piece
from pdfproj_dist.workflow.blocks import Rows, Selection
from pdfproj_dist.workflow.familiarity import load_cube
from pdfproj_dist.workflow.plan import SHARD_CLIPS, Plan
from pdfproj_dist.workflow.train import Classifier, Training, load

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
    "whole_regression": "The fusion's regression on the spectrum and its change",
    "spectral_regression": "The fusion's regression on the spectrum",
    "dynamic_regression": "The fusion's regression on change, with no HMM",
    "resonance_regression": "The fusion's regression on resonances, with no HMM",
    "fusion": "Fusion",
    "all": "All branches",
    "cepstral": "Cepstral branches",
}
SLAB_VALUES = 1 << 23  # the most of the cube that a step holds
_SVM_CLIPS, _FEW_CLIPS = 20_000, 500
_SLAB_CLIPS, _FEWEST_SLABS = 2048, 2

CubeParts = list[tuple[np.ndarray, list[Rows]]]  # by fit: which of some clips, and their scores


class Slabs(NamedTuple):
    """Results for the tested clips, in the table's order, in pieces of bounded size."""

    slabs: list[Piece]
    edges: np.ndarray

    def read(self, key: str, tested: np.ndarray | None = None) -> np.ndarray:
        """An array with a row for each tested clip, or for those at these places among them."""
        clips = np.arange(self.edges[-1]) if tested is None else tested
        return Selection(self.edges, clips).of(self.slabs, key).load()

    def total(self, key: str) -> np.ndarray:
        return np.sum([slab[key] for slab in self.slabs], axis=0)


class Evaluation(NamedTuple):
    """The pieces of a plan's held-out results."""

    tested: Slabs
    choices: list[Piece]  # for each test fold, from its training clips; none without inner folds
    search: Piece  # the same choices on the tested clips themselves, as the paper makes them


def tested_rows(plan: Plan) -> np.ndarray:
    return np.flatnonzero((plan.folds.roles == TESTED).any(axis=0))


def evaluate(training: Training) -> Evaluation:
    """Add the steps that classify each tested clip with the models that held it out."""
    plan, add = training.plan, training.executor.add
    design, folds, truth = plan.design, plan.folds, plan.table.label
    slab_clips = max(1, SLAB_VALUES // (len(plan.labels) * len(design.views)))

    def by_fit(clips: np.ndarray) -> dict[int, tuple[np.ndarray, Selection]]:
        marks = ((fit, folds.roles[fit, clips] == TESTED) for fit in folds.test_fits)
        return {fit: (own, plan.select(clips[own])) for fit, own in marks if own.any()}

    def choose(clips: np.ndarray, parts: CubeParts) -> Piece:
        arguments = {"n_samples": plan.n_samples[clips], "truth": truth[clips]}
        return add(
            "deciding", choices_of, parts=parts, annealing=design.rule.annealing, **arguments
        )

    def svm_clips(fit: int) -> _SvmClips:
        clips = plan.sample(plan.originals(folds.training(fit)), _SVM_CLIPS, least=2)
        blocks = np.array_split(clips, -(-len(clips) // SHARD_CLIPS))
        sample = plan.sample(plan.originals(folds.training(fit)), SHARD_CLIPS)
        first, *spectra = (
            plan.select(c).of(training.spectra, "spectra") for c in (sample, *blocks)
        )
        return _SvmClips(first, spectra, truth[clips])

    tested = tested_rows(plan)
    clips = plan.sample((folds.roles == TESTED).any(axis=0), slab_clips, least=1)
    search = choose(
        clips, [(own, training.cube(f, some)) for f, (own, some) in by_fit(clips).items()]
    )
    choices, classifiers = {}, {}
    for fit in folds.test_fits if design.fused else ():
        clips = plan.sample(plan.originals(folds.validation(fit)), slab_clips, least=1)
        parts = [(np.ones(len(clips), bool), training.cube(fit, plan.select(clips)))]
        choices[fit], classifiers[fit] = choose(clips, parts), training.classifier(fit)
    machines: dict[int, Piece] = {}
    # A small job's SVMs take less time than a second worker would to import scikit-learn.
    for some in [folds.test_fits] if len(tested) <= _FEW_CLIPS else zip(folds.test_fits):
        pieces = training.executor.add_each("deciding", svm_of, [*map(svm_clips, some)])
        machines |= dict(zip(some, pieces, strict=True))

    size = min(slab_clips, _SLAB_CLIPS, -(-len(tested) // _FEWEST_SLABS))
    edges = np.append(np.arange(0, len(tested), size), len(tested))
    slabs = []
    for clips in np.split(tested, edges[1:-1]):
        fits = [
            _Fit(
                own,
                training.cube(fit, some),
                training.columns(fit, some),
                some.of(training.spectra, "spectra"),
                classifiers.get(fit),
                machines[fit],
                choices.get(fit, search),
            )
            for fit, (own, some) in by_fit(clips).items()
        ]
        log_j = training.by_view(plan.select(clips), "log_j")
        arguments = {"n_samples": plan.n_samples[clips], "truth": truth[clips], "log_j": log_j}
        slabs.append(add("deciding", slab_of, design=design, fits=fits, search=search, **arguments))
    return Evaluation(Slabs(slabs, edges), list(choices.values()), search)


class _Fit(NamedTuple):
    """One test fold's clips in a slab, and what classifies them."""

    clips: np.ndarray  # a mask
    cube: list[Rows]
    columns: list[Rows]
    spectra: Rows
    classifier: Classifier | None
    svm: Piece
    choices: Piece


def _assemble(parts: Iterable[tuple[np.ndarray, list[Rows]]]) -> np.ndarray:
    cube = np.empty(0)
    for clips, views in parts:
        own = load_cube(views)
        cube = cube if cube.size else np.empty((len(clips), *own.shape[1:]))
        cube[clips] = own
    return cube


def choices_of(
    parts: CubeParts, n_samples: np.ndarray, truth: np.ndarray, annealing: float
) -> Arrays:
    """The l and the weights of each mixture that is chosen on these clips. NaN is no annealing."""
    arrays: Arrays = {}
    for name, chosen in choose_mixtures(_assemble(parts), n_samples, truth, annealing).items():
        arrays |= {f"{name}.annealing": np.array(chosen[0], float), f"{name}.weights": chosen[1]}
    return arrays


def _mixtures(choices: Mapping[str, np.ndarray]) -> dict[str, Mixture]:
    return {
        name: Mixture(None if np.isnan(value) else float(value), choices[f"{name}.weights"])
        for key, value in choices.items()
        if (name := key.removesuffix(".annealing")) != key
    }


class _SvmClips(NamedTuple):
    sample: Rows  # for the principal components
    spectra: list[Rows]
    truth: np.ndarray


def svm_of(fits: Sequence[_SvmClips]) -> Iterator[Arrays]:
    for sample, spectra, truth in fits:
        blocks = (each.load() for each in spectra)
        weights, intercepts = fit_svm(sample.load().astype(np.float32), blocks, truth)
        yield {"weights": weights, "intercepts": intercepts}


def _curve_subsets(design: Design, search: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The subsets of Figure 3 that this design has, as weights."""
    views, names = design.views, [view.name for view in design.views]
    members = {"all": list(range(len(views)))}
    if 0 < len(cepstral := [i for i, v in enumerate(views) if v.branch.cepstral]) < len(views):
        members["cepstral"] = cepstral
    if all(branch.name in names for branch in PAPER_SUBSET):
        members["paper_subset"] = [names.index(branch.name) for branch in PAPER_SUBSET]
    subsets = {name: subset_weights(each, len(views)) for name, each in members.items()}
    return subsets | {"searched_subset": search["searched_subset.weights"]}


def slab_of(
    design: Design,
    fits: Sequence[_Fit],
    search: Piece,
    n_samples: np.ndarray,
    truth: np.ndarray,
    log_j: Sequence[Rows],
) -> Arrays:
    """Some tested clips' cube, each classifier's labels for them, and their part of the figures."""
    rule, subsets = design.rule, _curve_subsets(design, search.load())
    fixed = {"linear_mixture": Mixture(None), "flat_mixture": Mixture(rule.annealing)}
    if "paper_subset" in subsets:
        fixed["paper_subset"] = Mixture(rule.annealing, subsets["paper_subset"])
    if rule.weights:
        fixed["weighted_mixture"] = rule.mixture
    cube = _assemble((fit.clips, fit.cube) for fit in fits)
    arrays = {"log_likelihood": cube, "log_j": np.column_stack([each.load() for each in log_j])}
    for fit in fits:
        own, lengths, svm = cube[fit.clips], n_samples[fit.clips], fit.svm.load()
        found = {
            f"predicted.{name}": mixture._replace(priors=rule.priors).predict(own, lengths)
            for name, mixture in (fixed | _mixtures(fit.choices.load())).items()
        }
        margins = fit.spectra.load().astype(np.float32) @ svm["weights"] + svm["intercepts"]
        found["predicted.svm"] = margins.argmax(axis=1)
        if fit.classifier and fit.classifier.ridge:
            ridge, columns = load(Ridge, fit.classifier.ridge), (c.load() for c in fit.columns)
            evidence = with_regressions(design, ridge, Evidence.of(own, lengths, None), columns)
            probability = load(Calibration, fit.classifier.head).probabilities(rule, evidence)
            found |= {"probability": probability, "confidence": probability.max(axis=1)}
            found["predicted.fusion"] = probability.argmax(axis=1)
            for name, labels in zip(
                REGRESSIONS, evidence.regressions.argmax(axis=1).T, strict=True
            ):
                found[f"predicted.{name}"] = labels
        for key, values in found.items():
            if key not in arrays:
                arrays[key] = np.empty((len(cube), *values.shape[1:]), values.dtype)
            arrays[key][fit.clips] = values
    curves = [error_curve(cube, n_samples, truth, weights=each) for each in subsets.values()]
    return arrays | {
        "classifiers": np.array([name for name in TITLES if f"predicted.{name}" in arrays]),
        "curve_errors": np.rint(len(truth) * np.array(curves)),
        "branch_errors": branch_errors(cube, truth),
        "own_likelihoods": own_likelihoods(cube, truth),
    }


def headline_of(design: Design) -> str:
    return (
        "fusion" if design.fused else "weighted_mixture" if design.rule.weights else "flat_mixture"
    )


def summarise(plan: Plan, evaluation: Evaluation, is_flattered: bool) -> dict[str, Any]:
    """The figures of summary.json. `is_flattered` marks the headline as optimistic."""
    design, headline = plan.design, headline_of(plan.design)
    rows, search = tested_rows(plan), evaluation.search.load()
    truth, groups = plan.table.label[rows], plan.table.group[rows]
    names = np.array([view.name for view in design.views])
    optimistic = {*([headline] * is_flattered), *(() if evaluation.choices else _mixtures(search))}
    predicted = evaluation.tested.read(f"predicted.{headline}")
    errors = evaluation.tested.total("branch_errors")
    likelihoods = evaluation.tested.total("own_likelihoods")[np.unique(truth)].mean(axis=0)
    choices: dict[str | None, Arrays] = {
        plan.fold_name(fit): piece.load()
        for fit, piece in zip(plan.folds.test_fits, evaluation.choices, strict=False)
    }
    curves = zip(
        _curve_subsets(design, search).items(), evaluation.tested.total("curve_errors"), strict=True
    )
    return {
        "headline": headline,
        "clips": len(truth),
        **count_errors(predicted, truth, groups),
        "calibration_error": calibration_error(
            evaluation.tested.read("confidence"), predicted == truth
        )
        if design.fused
        else None,
        "groups": group_errors(predicted, truth, groups),
        "labels": len(plan.labels),
        "folds": len(plan.folds.test_fits),
        "annealing": design.rule.annealing,
        "sample_rate": design.sample_rate,
        "comparisons": [
            {"name": name, "title": TITLES[name], "optimistic": name in optimistic}
            | count_errors(evaluation.tested.read(f"predicted.{name}"), truth, groups)
            for name in evaluation.tested.slabs[0]["classifiers"].tolist()
        ],
        "branches": [  # Figure 2
            {"name": view.name, **vars(view.branch), "form": view.form}
            | {"error_rate": int(wrong) / len(truth), "total_likelihood": float(total)}
            for view, wrong, total in zip(design.views, errors, likelihoods, strict=True)
        ],
        "annealing_grid": list(ANNEALING_GRID),
        "curves": [  # Figure 3
            {"name": name, "title": TITLES[name], "optimistic": name == "searched_subset"}
            | {"branches": names[weights > 0].tolist(), "error_rate": (wrong / len(truth)).tolist()}
            for (name, weights), wrong in curves
        ],
        "choices": [
            {
                "fold": fold,
                "optimistic": fold is None,
                "best_branch": str(names[arrays["best_branch.weights"].argmax()]),
                "annealing": float(arrays["annealed_mixture.annealing"]),
                "subset": names[arrays["searched_subset.weights"] > 0].tolist(),
                "weights": arrays["learned_weights.weights"].tolist(),
            }
            for fold, arrays in (choices or {None: search}).items()
        ],
    }
