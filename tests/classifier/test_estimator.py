import doctest
import hashlib
import json
import pickle
from itertools import cycle

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from pdfproj_dist import Branch, InputError, MixtureClassifier, estimator, load_model

RATE = 32000
SMALL = {"sample_rate": RATE, "branches": [Branch("mfcc", 384, 24)]}


@pytest.fixture(scope="module")
def clips(small_set):
    """Waveforms of unequal lengths, and their labels."""
    files = sorted(small_set.glob("*/*.wav"))
    waveforms = [soundfile.read(path)[0][: 9000 + 700 * (i % 9)] for i, path in enumerate(files)]
    return waveforms, np.array([path.parent.name for path in files])


@pytest.fixture(scope="module", params=["default", "paper"])
def fitted(clips, request):
    waveforms, labels = clips
    return MixtureClassifier(RATE, preset=request.param).fit(waveforms[1::2], labels[1::2])


@pytest.fixture(scope="module")
def reloaded(fitted, tmp_path_factory):
    fitted.save(folder := tmp_path_factory.mktemp("model"))
    return load_model(folder)


def test_it_classifies_new_clips(fitted, clips):
    waveforms, labels = clips
    assert fitted.score(waveforms[::2], labels[::2]) > 0.9
    np.testing.assert_allclose(fitted.predict_proba(waveforms[:3]).sum(axis=1), 1)


def test_a_clips_result_does_not_depend_on_its_batch(fitted, clips):
    alone = [fitted.predict_proba([each])[0] for each in clips[0][::5]]
    np.testing.assert_allclose(fitted.predict_proba(clips[0])[::5], alone, atol=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: np.c_[0 * x, x],
        lambda x: np.c_[x, -x],
        lambda x: x + 0.3,
        lambda x: np.round(x * 32768).astype(np.int16),
    ],
    ids=["one channel", "opposite signs", "offset", "integers"],
)
def test_the_same_sound_in_another_form_gets_the_same_result(fitted, clips, change):
    some = clips[0][::6]
    changed = fitted.predict_proba([change(each) for each in some])
    np.testing.assert_allclose(changed, fitted.predict_proba(some), atol=1e-3)


@pytest.mark.parametrize("rate", [44100, 96000])
def test_a_resampled_copy_gets_the_same_label(fitted, clips, rate):
    copies = [soxr.resample(each, RATE, rate) for each in clips[0][::2]]
    assert (fitted.predict(copies, sample_rate=rate) == fitted.predict(clips[0][::2])).all()


@given(
    arrays(
        np.float32,
        st.integers(1, 3000),
        elements=st.floats(width=32, allow_nan=False, allow_infinity=False),
    )
)
def test_any_finite_waveform_gets_finite_scores_from_a_saved_model_too(fitted, reloaded, waveform):
    likelihoods, probabilities = fitted.log_likelihood([waveform]), fitted.predict_proba([waveform])
    assert np.isfinite(likelihoods).all()
    assert np.isfinite(probabilities).all()
    np.testing.assert_array_equal(reloaded.predict_proba([waveform]), probabilities)


def test_degenerate_classes_train():
    time = np.arange(4000)
    sounds = {
        "silence": 0.0 * time,
        "constant": 0.0 * time + 0.5,
        "sine": np.sin(time * np.pi / 8),
        "clipped": 32768 * np.sign(np.sin(time / 9)),
        "last click": 1e-6 * (time == time[-1]),
        "tiny": np.array([0.1, -0.2, 0.3]),
    }
    classifier = MixtureClassifier(RATE).fit([*sounds.values()] * 3, [*sounds] * 3)
    assert np.isfinite(classifier.log_likelihood([*sounds.values()])).all()
    assert classifier.predict([sounds["sine"], sounds["clipped"]]).tolist() == ["sine", "clipped"]


def test_it_works_in_scikit_learns_tools(clips):
    waveforms, labels = clips
    numbers = np.unique(labels, return_inverse=True)[1] * 10
    halve = FunctionTransformer(lambda each: [waveform / 2 for waveform in each])
    pipeline = make_pipeline(halve, clone(MixtureClassifier(**SMALL)))
    assert cross_val_score(pipeline, waveforms, numbers, cv=2).min() > 0.9
    grid = {"states": np.array([2, 4])}
    search = GridSearchCV(MixtureClassifier(**SMALL), grid, cv=2, scoring="neg_log_loss")
    assert search.fit(waveforms, numbers).predict(waveforms[-1:]).tolist() == [30]
    copy = pickle.loads(pickle.dumps(search.best_estimator_))
    assert copy.predict(waveforms[:1]).tolist() == [0]


def test_the_docstrings_example_runs():
    assert doctest.testmod(estimator) == (0, 4)


@pytest.mark.parametrize("method", ["fusion", "mixture"])
def test_priors_that_are_set_after_fitting_count_and_predicting_changes_nothing(clips, method):
    waveforms, labels = clips
    priors = dict(zip(np.unique(labels), [1e9, 1, 1, 1], strict=True))
    late = MixtureClassifier(**SMALL, method=method).fit(waveforms[2:], labels[2:])
    early = clone(late).set_params(priors=priors).fit(waveforms[2:], labels[2:])
    before = late.predict_proba(waveforms[-3:])
    model = late.set_params(priors=priors, false_alarm_rate=0.2).model_
    after = late.predict_proba(waveforms[-3:])
    np.testing.assert_allclose(after, early.predict_proba(waveforms[-3:]), rtol=1e-6)
    assert (after[:, 0] > 2 * before[:, 0]).all()
    assert late.model_ is model


def test_priors_work_in_cross_val_predict(clips):
    waveforms, labels = clips
    classifier = MixtureClassifier(
        **SMALL, priors=dict(zip(labels[::-9], [1, 1, 1e40, 1], strict=True))
    )
    probability = cross_val_predict(classifier, waveforms, labels, cv=2, method="predict_proba")
    assert (np.unique(labels)[probability.argmax(axis=1)] == labels[-19]).all()


def test_groups_are_routed_to_fit(clips):
    (waveforms, labels), groups = clips, np.arange(36) % 9 // 2
    options = {"cv": GroupKFold(2), "return_estimator": True, "return_indices": True}
    with config_context(enable_metadata_routing=True):
        found = cross_validate(
            MixtureClassifier(**SMALL), *clips, params={"groups": groups}, **options
        )
    rows = found["indices"]["train"][0]
    routed, grouped, plain = (
        each.model_.head.calibration.weights
        for each in (
            found["estimator"][0],
            MixtureClassifier(**SMALL).fit(
                [waveforms[i] for i in rows], labels[rows], groups[rows]
            ),
            MixtureClassifier(**SMALL).fit([waveforms[i] for i in rows], labels[rows]),
        )
    )
    assert routed.tolist() == grouped.tolist() != plain.tolist()


def test_a_loaded_model_refits_to_the_same_design(fitted, reloaded, clips):
    waveforms, labels = clips
    assert reloaded.get_params() == fitted.get_params()
    assert clone(reloaded).fit(waveforms[1::2], labels[1::2]).model_.design == fitted.model_.design


def files_at(rates, clips, folder, suffix):
    paths = [folder / f"{index}.{suffix}" for index in range(len(clips[0]))]
    for path, waveform, rate in zip(paths, clips[0], cycle(rates)):
        soundfile.write(path, soxr.resample(waveform, RATE, rate), rate)
    return paths


def test_a_waveform_has_the_training_clips_rate_and_not_the_working_rate(clips, tmp_path):
    paths = files_at([44100], clips, tmp_path, "ogg")
    MixtureClassifier(branches=SMALL["branches"]).fit(paths, clips[1]).save(tmp_path / "model")
    classifier = load_model(tmp_path / "model")
    waveforms = [soundfile.read(path, dtype="float32")[0] for path in paths[::9]]
    assert (classifier.model_.design.sample_rate, classifier.sample_rate) == (32000, 44100)
    np.testing.assert_array_equal(
        classifier.log_likelihood(waveforms), classifier.log_likelihood(paths[::9])
    )


def test_after_training_on_several_rates_a_waveform_must_come_with_its_own(clips, tmp_path):
    table = pd.DataFrame({"path": files_at([RATE, 48000], clips, tmp_path, "wav")})
    classifier = MixtureClassifier(branches=SMALL["branches"]).fit(table, clips[1])
    with pytest.raises(InputError, match="sample_rate"):
        classifier.predict(clips[0][:1])
    assert classifier.predict(clips[0][:1], sample_rate=RATE) == clips[1][:1]
    assert classifier.log_likelihood([]).shape == (0, 4, 1)


def test_bad_use_is_named(clips):
    waveforms, labels = clips
    with pytest.raises(NotFittedError):
        MixtureClassifier(RATE).predict(waveforms)
    with pytest.raises(InputError, match="sample_rate"):
        MixtureClassifier().fit(waveforms, labels)
    with pytest.raises(InputError, match="One label needs several"):
        MixtureClassifier(RATE).fit(waveforms[:1], labels[:1])
    with pytest.raises(InputError, match=r"\[clip\]"):
        MixtureClassifier(RATE).fit(waveforms[0], labels)
    with pytest.raises(InputError, match=r"\[clip\]"):
        MixtureClassifier(RATE).fit(np.c_[waveforms[0], waveforms[0]], labels)
    with pytest.raises(InputError, match=r"priors: .* dictionary.*\n.*branches: .* list"):
        MixtureClassifier(RATE, branches=Branch("ar", 96, 4), priors=[1, 1]).fit(waveforms, labels)
    with pytest.raises(InputError, match="integers"):
        Branch("mfcc", 384.0, 32)
    with pytest.raises(InputError, match="sample_rate"):
        Branch("mfcc", 384, 32).project(np.ones((1, 384)), 0)
    with pytest.raises(InputError, match=r"clip 0.*\n.*clip 1"):
        MixtureClassifier(RATE).fit([[np.nan], [], *waveforms[2:]], labels)


def with_arrays(folder, save=np.savez, **changed):
    with np.load(folder / "arrays.npz") as stored:
        arrays = dict(stored)
    save(folder / "arrays.npz", **arrays | {k.replace("__", "."): v for k, v in changed.items()})
    checksum = hashlib.sha256((folder / "arrays.npz").read_bytes()).hexdigest()
    edit(folder, lambda model: model.update(arrays_sha256=checksum))


def edit(folder, change):
    description = json.loads((folder / "model.json").read_text())
    change(description)
    (folder / "model.json").write_text(json.dumps(description))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "arrays.npz").write_bytes(b"PK"), "damaged"),
        (lambda folder: (folder / "model.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "arrays.npz").unlink(), "not found"),
        (lambda folder: edit(folder, lambda model: model["labels"].pop()), "damaged"),
        (lambda folder: edit(folder, lambda model: model.update(format=99)), "Upgrade"),
        (lambda folder: edit(folder, lambda model: model.update(format="2")), "no format"),
        (lambda folder: with_arrays(folder, more=np.array([print], object)), "allow_pickle=False"),
        (lambda folder: with_arrays(folder, np.savez_compressed, more=np.zeros(10**6)), "unpacks"),
        (lambda folder: with_arrays(folder, novelty__quantiles=np.array([np.nan])), "not finite"),
        (lambda folder: with_arrays(folder, calibration__weights=np.ones(99)), "disagree"),
        (lambda folder: with_arrays(folder, statistics__lengths=np.full(4, 1e15)), "impossible"),
    ],
)
def test_a_damaged_or_later_model_is_refused(fitted, tmp_path, damage, message):
    fitted.save(tmp_path)
    damage(tmp_path)
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("conditioner.sample_rate", 0),
        ("conditioner.multiple", 10**12),
        ("conditioner.noise_floor", -1),
        ("false_alarm_rate", 7),
        ("clip_rates", [-1]),
        ("rule.annealing", float("nan")),
        ("rule.priors", [1, 1]),
        ("rule.priors", [1, 1, 1, -1]),
        ("rule.weights", [0]),
        ("recipe.states", 0),
        ("descriptors.texture_scales", 10**9),
        ("lag", -5),
        ("views", []),
    ],
)
def test_a_model_with_an_impossible_value_is_refused(fitted, tmp_path, path, value):
    def change(model):
        *tables, key = ["design", *path.split(".")]
        for table in tables:
            model = model[table]
        assert key in model
        model[key] = value

    fitted.save(tmp_path)
    edit(tmp_path, change)
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path)


@pytest.mark.parametrize("name", ["model.json", "arrays.npz"])
def test_saving_leaves_another_tools_model_alone(fitted, tmp_path, name):
    (tmp_path / name).write_text('{"format": "layers-model"}')
    with pytest.raises(InputError, match="something other"):
        fitted.save(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ['{"format": "layers-model"}']


def test_saving_overwrites_nothing_else(fitted, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(InputError, match="something other"):
        fitted.save(tmp_path)
    with pytest.raises(InputError, match="something other"):
        fitted.save(tmp_path / "thesis.txt")
