import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from pdfproj_dist import Branch, InputError
from pdfproj_dist.model.settings import Settings
from pdfproj_dist.projection.branch import project_clips
from pdfproj_dist.projection.saddle import normalising_offset
from pdfproj_dist.projection.segmentation import bin_weights, cut_segments, window
from pdfproj_dist.projection.tables import TABLE_1

RATE = 32000
LIBRARY = dict.fromkeys(view.branch for view in Settings().design(RATE, 1.0, "ab").views)


def named(branch):
    return branch.name


def coloured_segments(size, count=5, seed=0):
    noise = np.random.default_rng(seed).standard_normal((count, 3 * size))
    return lfilter([1], [1, -1.6, 0.95], noise)[:, -size:] * window(size)


def slow_features(branch, z):
    if branch.kind != "ar":
        return scipy.fft.dct(np.log(z), norm="ortho")
    r = 2 * z / branch.segment
    solutions = [scipy.linalg.solve_toeplitz(r[:p], -r[1 : p + 1]) for p in range(1, len(r))]
    reflections = np.array([each[-1] for each in solutions])
    return np.append(np.log(r[0] + solutions[-1] @ r[1:]), 2 * np.arctanh(reflections))


def slow_log_j(branch, segment):
    """Dense Newton steps with a line search, and a Jacobian by finite differences."""
    basis, a = branch.extractor(RATE).basis, bin_weights(branch.segment)
    z = basis.T @ (a * abs(np.fft.rfft(segment)) ** 2 / branch.segment)
    theta = np.linalg.lstsq(basis, np.full(len(a), 1 / np.mean(segment**2)))[0]
    for _ in range(500):
        mu = 1 / (basis @ theta)
        hessian = basis.T @ ((a * mu**2)[:, None] * basis)
        gradient = z - basis.T @ (a * mu)
        step = np.linalg.solve(hessian, gradient)
        theta -= step / (1 + np.sqrt(2 * abs(gradient @ step)))
    nudges = np.diag(1e-7 * (abs(z) if branch.kind != "ar" else np.full(len(z), z[0])))
    jacobian = [
        (slow_features(branch, z + h) - slow_features(branch, z - h)) / (2 * h.sum())
        for h in nudges
    ]
    log_j = (
        -branch.segment / 2 * (np.log(2 * np.pi) + 1)
        - a @ np.log(mu)
        + len(z) / 2 * np.log(2 * np.pi)
        + np.linalg.slogdet(hessian)[1] / 2
        + np.linalg.slogdet(jacobian)[1]
    )
    return slow_features(branch, z), log_j - normalising_offset(basis, a)


@pytest.mark.parametrize("branch", [TABLE_1[i] for i in (0, 5, 8, 13, 16, 22)], ids=named)
def test_kernels_match_a_dense_reference(branch):
    segments = coloured_segments(branch.segment, count=3)
    features, log_j = branch.project(segments, RATE)
    expected = [slow_log_j(branch, segment) for segment in segments]
    np.testing.assert_allclose(features, [each[0] for each in expected], atol=1e-6)
    np.testing.assert_allclose(log_j, [each[1] for each in expected], atol=3e-3, rtol=0)


@pytest.mark.parametrize("model", range(1, 24))
def test_known_answers_on_real_segments(model, shared_data):
    branch = TABLE_1[model - 1]
    with np.load(shared_data / "log_j_cases.npz") as cases:
        features, log_j = branch.project(cases[f"segments_{branch.segment}"], sample_rate=RATE)
        np.testing.assert_allclose(features, cases[f"features_{model}"], atol=1e-3, rtol=0)
        expected = cases[f"log_j_{model}"] - cases[f"offset_{model}"]
    np.testing.assert_allclose(log_j, expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("branch", dict.fromkeys([*TABLE_1, *LIBRARY]), ids=named)
def test_the_projected_density_has_mass_one(branch):
    """Importance sampling from H0: the mean of J·g(z) / p(x|H0) is the density's mass."""
    random = np.random.default_rng(0)
    features, log_ratio = [], []
    for _ in range(30):
        white = random.standard_normal((1000, branch.segment))
        some, log_j = branch.project(white, RATE)
        features.append(some)
        log_ratio.append(log_j + 0.5 * (white**2 + np.log(2 * np.pi)).sum(axis=1))
    (fitted, drawn), log_ratio = np.split(np.vstack(features), 2), np.hstack(log_ratio)[15_000:]
    g = multivariate_normal(fitted.mean(axis=0), 0.85 * np.cov(fitted.T))
    log_mass = logsumexp(log_ratio + g.logpdf(drawn)) - np.log(len(drawn))
    assert abs(log_mass) < (0.4 if branch.kind == "mfcc" else 0.05)


@given(st.sampled_from(TABLE_1), st.floats(-30, 30), st.integers(0, 1000))
def test_gain_moves_log_j_by_the_segments_dimension(branch, log_gain, seed):
    segments = coloured_segments(branch.segment, seed=seed)
    features, log_j = branch.project(segments, RATE)
    louder, louder_log_j = branch.project(segments * np.exp(log_gain), RATE)
    np.testing.assert_allclose(louder_log_j, log_j - branch.segment * log_gain, atol=3e-3, rtol=0)
    np.testing.assert_allclose(louder[:, 1:], features[:, 1:], atol=1e-6)


@given(st.sampled_from([72, 96, 288, 768]), st.integers(1, 5), st.integers(0, 1000))
def test_segments_keep_the_energy(size, blocks, seed):
    waveform = np.random.default_rng(seed).standard_normal(768 * blocks)
    segments = cut_segments(waveform, size)
    assert segments.size == 3 * len(waveform)
    assert np.square(segments).sum() == pytest.approx(waveform @ waveform)
    last = np.roll(waveform, size // 3)[:size] * window(size)
    np.testing.assert_allclose(segments[-1], last)


@pytest.mark.parametrize("branch", [TABLE_1[i] for i in (0, 7, 15, 16, 22)], ids=named)
def test_degenerate_segments_stay_finite(branch):
    time = np.arange(branch.segment)
    shapes = [0 * time, 0 * time + 1, np.sin(2 * np.pi * time / 12), (-1.0) ** time, time == 5]
    features, log_j = branch.project(np.array(shapes) * window(branch.segment), RATE)
    assert np.isfinite(features).all()
    assert np.isfinite(log_j).all()


@pytest.mark.parametrize("rate", [8000, 44100, 96000, 384000])
def test_mel_bands_keep_their_rank_at_any_rate(rate):
    basis = Branch("mfcc", 768, 64).extractor(rate).basis
    assert np.linalg.matrix_rank(basis) == 64
    np.testing.assert_allclose(basis.sum(axis=1), 1)


def test_clips_in_a_batch_get_their_own_results():
    random = np.random.default_rng(1)
    waveforms = [random.standard_normal(768 * n, np.float32) for n in (1, 130, 3, 50)]
    branches = TABLE_1[::5]
    for branch, (features, counts, log_j) in project_clips(waveforms, branches, RATE).items():
        alone = [branch.project(cut_segments(each, branch.segment), RATE) for each in waveforms]
        assert counts.tolist() == [len(each[0]) for each in alone]
        np.testing.assert_allclose(features, np.vstack([each[0] for each in alone]), atol=1e-3)
        np.testing.assert_allclose(log_j, [each[1].sum() for each in alone], atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(("plp", 96, 8), "kind"), (("ar", 100, 8), "multiple of 6"), (("mfcc", 96, 80), "size")],
)
def test_impossible_branches_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Branch(*arguments)
