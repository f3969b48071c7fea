import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from scipy.stats import multivariate_normal

from pdfproj_dist.hmm import bridge
from pdfproj_dist.hmm.background import FisherScores, train_background
from pdfproj_dist.hmm.forms import FORMS
from pdfproj_dist.hmm.model import Hmm, Sequences
from pdfproj_dist.hmm.scoring import score
from pdfproj_dist.hmm.training import Recipe, Trainer, time_slices, train


def source(states, dimension, seed=0, spread=1.5):
    random = np.random.default_rng(seed)
    model = GaussianHMM(states, "full", random_state=np.random.RandomState(seed))
    model.n_features = dimension
    model.startprob_ = random.dirichlet(np.full(states, 5))
    model.transmat_ = 0.7 * np.eye(states) + 0.3 * random.dirichlet(np.full(states, 5), states)
    model.means_ = spread * random.standard_normal((states, dimension)) / dimension**0.5 - 20
    mixing = np.eye(dimension) + random.standard_normal((states, dimension, dimension)) / dimension
    model.covars_ = mixing @ mixing.mT + 0.1 * np.eye(dimension)
    return model


def draw(model, counts):
    frames = np.vstack([model.sample(count)[0] for count in counts]).astype(np.float32)
    return Sequences(frames, np.array(counts), frames.shape[1])


# More clips than lanes, lengths on both sides of a tile's, and a clip of one frame.
COUNTS = [1, 2, 31, 32, 33, 200, *range(20, 60)]


@pytest.mark.parametrize(("states", "dimension"), [(1, 2), (3, 1), (8, 6), (8, 40), (11, 5)])
def test_scores_match_hmmlearn(states, dimension):
    sequences = draw(source(states, dimension), COUNTS)
    models = [
        train(sequences.take(np.arange(first, 40)), Recipe(states, steps=2)) for first in range(35)
    ]
    sequences.frames[70] += 300  # far from every state
    outlier = Sequences(sequences.frames, sequences.counts, dimension)
    expected = bridge.score(outlier, Hmm.stack(models[::17]))
    np.testing.assert_allclose(
        score(outlier, Hmm.stack(models))[:, ::17], expected, rtol=1e-5, atol=1e-3
    )


def test_a_plain_model_converts_to_a_stock_gaussian_hmm():
    sequences = draw(source(4, 3), COUNTS)
    model = train(sequences, Recipe(4))
    converted = bridge.to_hmmlearn(model, 3)
    assert type(converted) is GaussianHMM
    total = score(sequences, Hmm.stack([model])).sum()
    assert converted.score(sequences.frames, sequences.counts) == pytest.approx(total, rel=1e-6)


@pytest.mark.parametrize(("states", "dimension"), [(8, 4), (3, 24)])
def test_one_unregularised_step_matches_hmmlearn(states, dimension):
    sequences = draw(source(states, dimension), COUNTS * 2)
    trainer = Trainer(sequences, Recipe(states, shrinkage=0, mean_weight=0, diagonal=0))
    before = trainer.begin(time_slices(sequences, states))
    after, log_likelihood = trainer.step(before)

    reference = bridge.to_hmmlearn(trainer.finish(before), dimension)
    reference.set_params(n_iter=1, covars_prior=0).fit(
        sequences.frames.astype(float), sequences.counts
    )
    ours = bridge.to_hmmlearn(trainer.finish(after), dimension)
    assert log_likelihood == pytest.approx(reference.monitor_.history[0], rel=1e-6)
    for name in ("startprob_", "transmat_", "means_", "covars_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(reference, name), atol=2e-3, rtol=0)


def test_cutting_long_clips_into_stretches_hardly_changes_a_step():
    sequences = draw(source(3, 2, spread=3), [2500, 701, 30])
    trainer = Trainer(sequences, Recipe(3, shrinkage=0, mean_weight=0, diagonal=0))
    before = train(sequences, Recipe(3, steps=20, tolerance=0))
    reference = bridge.to_hmmlearn(before, 2).set_params(n_iter=1, covars_prior=0)
    reference.fit(sequences.frames.astype(float), sequences.counts)
    centred = before.dense_whiteners(2)
    centred[..., 0] += centred[..., 1:] @ trainer.origin
    after, _ = trainer.step(Hmm.from_dense(before.start, before.transitions, centred))
    ours = bridge.to_hmmlearn(trainer.finish(after), 2)
    for name in ("startprob_", "transmat_", "means_", "covars_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(reference, name), atol=0.01, rtol=0)


def test_training_recovers_known_parameters():
    truth = source(3, 2, seed=3, spread=8)
    truth.startprob_ = np.array([1.0, 0, 0])
    truth.transmat_ = np.array([[0.95, 0.05, 0], [0, 0.95, 0.05], [0, 0, 1]])
    found = bridge.to_hmmlearn(train(draw(truth, [60] * 200), Recipe(3, 30, 1e-6)), 2)
    np.testing.assert_allclose(found.means_, truth.means_, atol=0.1)
    np.testing.assert_allclose(found.covars_, truth.covars_, atol=0.2)
    np.testing.assert_allclose(found.transmat_, truth.transmat_, atol=0.01)


@pytest.mark.parametrize("form", ["plain", "lagged_gain"])
def test_the_hmmlearn_engine_trains_as_good_a_model(form):
    drawn = draw(source(4, 5, spread=4), COUNTS[2:])
    sequences, _ = FORMS[form].observe(drawn.frames, drawn.counts)
    recipe = Recipe(4, shrinkage=0.1)  # hmmlearn's prior cannot follow the pooled covariance
    models = Hmm.stack([engine(sequences, recipe) for engine in (train, bridge.train)])
    ours, theirs = score(sequences, models).sum(axis=0) / len(sequences.frames)
    assert theirs == pytest.approx(ours, abs=0.02)
    np.testing.assert_allclose(bridge.score(sequences, models), score(sequences, models), rtol=1e-5)


@pytest.mark.parametrize("engine", [train, bridge.train])
@pytest.mark.parametrize(
    "frames",
    [
        np.full((90, 12), -70.0),
        np.random.default_rng(0).standard_normal((3, 12)),
        np.vstack([np.zeros((89, 12)), np.full((1, 12), 40)]),
    ],
    ids=["constant", "fewer frames than states", "a click at the end"],
)
def test_degenerate_classes_train(engine, frames):
    sequences = Sequences(frames.astype(np.float32), np.array([len(frames)]), 12)
    model = engine(sequences, Recipe())
    assert all(np.isfinite(array).all() for array in model)
    assert np.isfinite(score(sequences, Hmm.stack([model]))).all()


def test_state_statistics_match_their_definition():
    sequences = draw(source(8, 3, spread=4), COUNTS)
    background = train_background(sequences, np.arange(len(COUNTS)))
    reference = bridge.to_hmmlearn(background, 3)
    frames = sequences.take(np.array([5])).frames
    posteriors = reference.predict_proba(frames)
    expected = []
    for weights, mean, covariance in zip(
        posteriors.T, reference.means_, reference.covars_, strict=True
    ):
        e = np.linalg.solve(np.linalg.cholesky(covariance), (frames - mean).T).T
        scale = (weights.sum() + 4) ** -0.75
        share = 3 * np.sqrt(weights.mean())
        expected += [*(scale * weights @ e), *(scale * weights @ (e * e - 1) / 2**0.5), share]
    found = FisherScores().of(sequences, background)[5]
    np.testing.assert_allclose(found * abs(found), expected, atol=0.02)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_is_a_normalised_density(name):
    """Importance sampling over whole clips of five frames, with a proposal fitted to the model."""
    form, frames, dimension, draws = FORMS[name], 5, 2, 200_000
    random = np.random.default_rng(0)
    counts = np.full(400, frames)
    clips = random.standard_normal((400, frames, dimension))
    clips[:, 3:] += 0.5 * clips[:, :2]
    sequences, _ = form.observe(clips.reshape(-1, dimension).astype(np.float32), counts)
    model = Hmm.stack([train(sequences, Recipe(2))])

    # Wide along the directions that the form leaves to its broad Gaussian.
    levelled = np.arange(dimension)[form.levelled]
    covariance = 2.5 * np.eye(frames * dimension)
    for feature in range(dimension) if len(levelled) else ():
        direction = np.zeros((frames, dimension))
        direction[slice(None) if feature in levelled else -1, feature] = 1
        covariance += 60**2 * np.outer(direction, direction)
        if feature in levelled:  # the last frame is minus the sum of the other deviations
            covariance[feature - dimension, feature - dimension] += 8
    proposal = multivariate_normal(cov=covariance, seed=0)
    drawn = proposal.rvs(draws)
    sequences, rest = form.observe(
        drawn.reshape(-1, dimension).astype(np.float32), np.full(draws, frames)
    )
    mass = np.exp(score(sequences, model)[:, 0] + rest - proposal.logpdf(drawn)).mean()
    assert mass == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("name", "shift"), [("gain", [3, 0]), ("lagged_gain", [3, 0]), ("lagged_channel", [3, -2])]
)
def test_levelled_forms_ignore_a_constant_shift(name, shift):
    drawn = draw(source(3, 2), [20, 30])
    plain, _ = FORMS[name].observe(drawn.frames, drawn.counts)
    shifted, _ = FORMS[name].observe(drawn.frames + np.float32(shift), drawn.counts)
    np.testing.assert_allclose(shifted.frames, plain.frames, atol=1e-5)
