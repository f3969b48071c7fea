from itertools import combinations

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import binomtest
from sklearn.linear_model import Ridge as ReferenceRidge

from pdfproj_dist.heads import calibration, fusion, metrics, mixture
from pdfproj_dist.heads.baselines import fit_svm
from pdfproj_dist.heads.head import Calibration, Evidence, Rule
from pdfproj_dist.heads.mixture import Mixture
from pdfproj_dist.heads.search import learn_weights, search_subset


def calibration_error(probability, truth):
    return metrics.calibration_error(probability.max(axis=1), probability.argmax(axis=1) == truth)


def made_up_cube(clips=150, labels=4, branches=6, seed=0, strength=1.0):
    random = np.random.default_rng(seed)
    truth = np.arange(clips) % labels
    n_samples = random.integers(1, 20, clips) * 768
    per_sample = 0.05 * random.standard_normal((clips, labels, branches))
    per_sample[np.arange(clips), truth] += 0.04 * strength
    return (3 + per_sample) * n_samples[:, None, None], n_samples, truth


def test_equations_3_4_and_6():
    cube, n, truth = made_up_cube()
    alpha, priors = np.arange(1, 7) / 21, np.array([0.1, 0.2, 0.3, 0.4])
    annealed = logsumexp(cube / (n * np.exp(-2))[:, None, None], axis=2, b=alpha) + np.log(priors)
    np.testing.assert_allclose(Mixture(-2, alpha, priors).scores(cube, n), annealed)
    np.testing.assert_allclose(Mixture(None).scores(cube, n), logsumexp(cube, 2, 1 / 6))
    own = [cube[truth == label, label].sum(axis=0).argmax() for label in range(4)]
    weights = mixture.class_specific_weights(cube, truth)
    np.testing.assert_allclose(Mixture(None, weights).scores(cube, n), cube[:, range(4), own])


def errors_of(subset, cube, n, truth, annealing):
    scores = logsumexp(cube[..., list(subset)] / (n * np.exp(annealing))[:, None, None], axis=2)
    return (scores.argmax(axis=1) != truth).sum()


@pytest.mark.parametrize("annealing", [-12, -3, 2])
def test_search_is_no_worse_than_any_subset_of_up_to_four(annealing):
    cube, n, truth = made_up_cube(branches=7)
    cube[..., 0] += 2 * n[:, None]  # so far ahead that the others underflow beside it
    small = (each for size in range(1, 5) for each in combinations(range(7), size))
    fewest = min(errors_of(each, cube, n, truth, annealing) for each in small)
    found = search_subset(cube, n, truth, annealing)
    assert errors_of(found, cube, n, truth, annealing) <= fewest


def test_search_goes_on_greedily_while_it_helps():
    cube, n, truth = made_up_cube(clips=2000, branches=9, strength=0.5)
    assert len(search_subset(cube, n, truth, 2)) > 4


def test_learned_weights_silence_a_misleading_branch():
    cube, n, truth = made_up_cube(clips=600)
    cube[..., 0] = np.roll(cube[..., 0], 1, axis=1) + 0.3 * n[:, None]
    weights = learn_weights(cube[:300], n[:300], truth[:300], -3)
    flat, learned = (
        mixture.error_curve(cube[300:], n[300:], truth[300:], [-3], each)[0]
        for each in (None, weights)
    )
    assert learned < 0.4 < 0.7 < flat


def test_stacking_calibrates_and_ignores_noise():
    random = np.random.default_rng(0)
    logits = 2 * random.standard_normal((6000, 5))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    experts = np.stack([random.standard_normal(logits.shape), 10 * logits], axis=2)
    weights = calibration.stack(experts, truth)
    np.testing.assert_allclose(weights, [0, 0.1], atol=0.02)
    assert calibration_error(softmax(experts @ weights, axis=1), truth) < 0.03
    assert calibration_error(softmax(10 * logits, axis=1), truth) > 0.2


def test_calibration_holds_when_it_can_afford_fewer_clips_than_labels():
    random, labels = np.random.default_rng(0), 1000
    logits = 6 * random.standard_normal((2000, labels))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    cube = random.standard_normal((*logits.shape, 2))
    evidence, rule = Evidence(cube, np.ones(len(truth)), logits[..., None] / 50), Rule("fusion")
    size = calibration.sample_size(labels)
    assert size < labels
    few = Evidence(*(each[:size] for each in evidence))
    fitted = Calibration.fit(rule, few, truth[:size], np.ones((2, labels)), held_out=True)
    probability = fitted.probabilities(rule, evidence)
    assert calibration_error(probability, truth) < 0.05


@pytest.mark.parametrize(("errors", "clips"), [(0, 300), (7, 50), (50, 50)])
def test_the_interval_is_wilsons(errors, clips):
    expected = binomtest(errors, clips).proportion_ci(method="wilson")
    assert metrics.error_interval(errors, clips) == pytest.approx(expected, abs=1e-6)


def test_ridge_matches_scikit_learn():
    random = np.random.default_rng(0)
    truth, parts = np.arange(90) % 3, np.arange(90) // 30
    layout = fusion.Layout((20, 18, 12), (40,), (fusion.SPECTRAL, fusion.DYNAMIC, fusion.RESONANT))
    rows = (random.standard_normal((90, 90)) + random.standard_normal((3, 90))[truth]).astype("f")
    centre, scales = rows.mean(axis=0), layout.scales(rows.std(axis=0))
    normalised = layout.normalise(rows.copy(), centre, scales)
    weights, held_out = fusion.fit_ridge(normalised, layout, truth, 3, parts)
    others = normalised[::-2], parts[::-2]
    _, of_others = fusion.fit_ridge(normalised, layout, truth, 3, parts, others)
    np.testing.assert_allclose(of_others, held_out[::-2], atol=1e-5)

    *described, states = np.split(rows - centre, [20, 38, 50], axis=1)
    blocks = [x / (x.std(axis=0) + 0.3 * x.std(axis=0).mean() + 1e-3) for x in described]
    units = [each / np.linalg.norm(each, axis=1)[:, None] for each in (*blocks, states)]
    targets = np.eye(3)[truth] - 1 / 3
    outputs = fusion.Ridge(centre, scales, weights).outputs(rows.copy(), layout)
    for index, shares in enumerate(fusion.REGRESSIONS.values()):
        inputs = np.hstack([each * share**0.5 for each, share in zip(units, shares, strict=True)])
        whole, part = (
            ReferenceRidge(0.3, fit_intercept=False).fit(inputs[first:], targets[first:])
            for first in (0, 30)
        )
        np.testing.assert_allclose(outputs[..., index], whole.predict(inputs), atol=1e-4)
        np.testing.assert_allclose(held_out[:30, :, index], part.predict(inputs[:30]), atol=1e-4)


@pytest.mark.parametrize(("clips", "least", "most"), [(30, 0, 0.02), (6000, 0.06, 1)])
def test_matrix_scaling_mends_a_confusion_only_on_many_clips(clips, least, most):
    random = np.random.default_rng(0)
    truth = random.integers(3, size=clips + 6000)
    # The first label's clips score almost as high for the second, but not the reverse.
    logits = np.array([[3, 2.5, 0], [0, 3, 0], [0, 0, 3]])[truth] + random.normal(
        size=(len(truth), 3)
    )
    matrix = calibration.scale_by_matrix(logits[:clips], np.zeros(3), truth[:clips])
    before, after = (
        np.mean(each.argmax(axis=1) != truth[clips:])
        for each in (logits[clips:], calibration.corrected(logits[clips:], matrix))
    )
    assert least <= before - after <= most


def test_an_expert_that_ties_all_labels_gets_no_weight():
    experts = np.zeros((20, 2, 2))
    experts[..., 1] = np.random.default_rng(0).standard_normal((20, 2))
    assert calibration.stack(experts, np.arange(20) % 2)[0] == 0


def test_learned_weights_do_not_favour_a_branch_for_lying_far_behind():
    """As an overfitted branch does under the inner folds' models, but not under the final ones."""
    cube, n, truth = made_up_cube(clips=80, strength=3)
    noise = np.random.default_rng(1).standard_normal(cube.shape[:2])
    cube[..., 0] = (2 + noise) * n[:, None]
    inner = cube[:40] - np.eye(6)[0] * 10 * n[:40, None, None]
    weights = learn_weights(inner, n[:40], truth[:40], 0)
    assert weights[0] < 0.2


@pytest.mark.parametrize("labels", [2, 3])
def test_the_svm_is_a_linear_map_of_the_spectra(labels):
    random, truth = np.random.default_rng(0), np.arange(300) % labels
    spectra = 5 + random.standard_normal((300, 200)) + random.standard_normal((labels, 200))[truth]
    weights, intercepts = fit_svm(spectra[:150].copy(), [spectra[:150]], truth[:150])
    assert ((spectra @ weights + intercepts).argmax(axis=1) == truth).all()
