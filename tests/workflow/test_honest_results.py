"""Sources whose shape could flatter a result, or wreck it."""

import numpy as np
import pytest
import soundfile
import soxr
from workflow.manifests import BRANCHES, summary_of, write_manifest

from pdfproj_dist import MixtureClassifier, load_model
from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.survey import Facts
from pdfproj_dist.data.synthetic import write_demo_set
from pdfproj_dist.data.table import Links
from pdfproj_dist.workflow.plan import working_rate


@pytest.fixture(scope="module")
def alike(tmp_path_factory):
    """60 clips of one object, at 32 kHz."""
    write_demo_set(folder := tmp_path_factory.mktemp("alike"), labels=1, clips=60)
    return [soundfile.read(path)[0][:6000] for path in sorted(folder.glob("*/*.wav"))]


def save(folder, label, name, samples, rate, *subtype):
    (folder / label).mkdir(parents=True, exist_ok=True)
    soundfile.write(folder / label / name, samples, rate, *subtype)
    return folder


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("clips", [1, 12])
def test_random_labels_in_one_group_each_get_modest_probabilities(alike, preset, clips):
    labels = np.arange(3 * clips) % 3
    classifier = MixtureClassifier(32000, preset=preset, branches=BRANCHES)
    classifier.fit(alike[: 3 * clips], labels, groups=labels)
    assert classifier.predict_proba(alike[36:]).max(axis=1).mean() < 0.6


@pytest.mark.parametrize("clips", [1, 6])
def test_labels_in_one_group_each_are_learnt_and_strangers_are_unknown(small_set, clips):
    files = np.array(sorted(small_set.glob("*/*.wav"))).reshape(4, 9)
    labels = np.arange(4).repeat(clips)
    classifier = MixtureClassifier().fit(files[:, :clips].ravel(), labels, groups=labels)
    verdicts = classifier.judge(files[:, 6:].ravel())
    assert (verdicts.probability.argmax(axis=1) == np.arange(4).repeat(3)).mean() > 0.9
    assert verdicts.unknown.mean() <= 0.5
    assert classifier.judge([np.random.default_rng(0).normal(size=16000)]).unknown.all()


@pytest.mark.slow
def test_a_split_of_one_file_a_label_gets_modest_probabilities(alike, run, tmp_path):
    rows = []
    for index, (label, split) in enumerate([(a, b) for a in "ab" for b in ("train", "test")]):
        soundfile.write(tmp_path / f"{index}.wav", np.hstack(alike[index::4]), 32000)
        span = {"path": f"{index}.wav", "label": label, "split": split}
        rows += [span | {"start": n * 3 / 16, "end": (n + 1) * 3 / 16} for n in range(15)]
    assert run(write_manifest(tmp_path / "clips.csv", rows)).probability.max("label").mean() < 0.8


@pytest.mark.slow
def test_copies_at_another_gain_or_in_stereo_do_not_flatter_random_labels(alike, run, tmp_path):
    for index, sound in enumerate(alike):
        copy = [np.c_[sound, sound], 0.3 * sound][index // 2 % 2]
        save(tmp_path / "sounds", "ab"[index % 2], f"{index}.wav", sound, 32000)
        save(tmp_path / "sounds", "ab"[index % 2], f"{index}-copy.wav", copy, 32000)
    cube = run(tmp_path / "sounds")
    assert (cube.fold[::2].values == cube.fold[1::2].values).all()
    assert (cube.predicted != cube.truth).mean() > 0.3
    assert not summary_of(tmp_path / "run")["optimistic"]


@pytest.mark.parametrize("trait", ["Lossy compression", "Padding"])
@pytest.mark.slow
def test_a_format_that_gives_the_label_away_marks_the_headline(trait, alike, run, tmp_path):
    for index, sound in enumerate(soxr.resample(each, 32000, 8000) for each in alike[:24]):
        name = f"{index}.{'mp3' if index % 2 and trait != 'Padding' else 'wav'}"
        padding = 200 * (index % 2 and trait == "Padding")
        save(tmp_path / "sounds", "ab"[index % 2], name, np.pad(sound, padding), 8000)
    if trait == "Padding":  # the default cuts it off, and the paper takes clips whole
        cube = run(tmp_path / "sounds", "trimmed")
        assert (cube.predicted != cube.truth).mean() > 0.25
    run(tmp_path / "sounds", preset="paper" if trait == "Padding" else "default")
    summary = summary_of(tmp_path / "run")
    assert summary["optimistic"]
    assert summary["comparisons"][-1]["optimistic"]
    assert [note for note in summary["notes"] if trait in note and "optimistic" in note]
    assert trait in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize(("rate", "subtype"), [(250_000, "IMA_ADPCM"), (8000, "PCM_16")])
@pytest.mark.slow
def test_one_odd_file_discards_no_band(rate, subtype, run, tmp_path):
    random, time = np.random.default_rng(0), np.arange(5000) / 250_000
    for index in range(30):
        call = np.sin(2 * np.pi * random.normal(40e3 + 9e3 * (index % 3), 300) * time)
        sound = 0.3 * call * np.hanning(5000) + random.normal(0, 0.01, 5000)
        form = (250_000,) if index else (rate, subtype)
        save(
            tmp_path / "calls",
            "abc"[index % 3],
            f"{index}.wav",
            soxr.resample(sound, 250e3, form[0]),
            *form,
        )
    cube = run(tmp_path / "calls")
    assert cube.attrs["sample_rate"] == 250_000
    assert (cube.predicted != cube.truth).sum() <= 1


@pytest.mark.parametrize(
    ("first", "second", "low_edge", "rate"),
    [
        ([96000] * 9, [44100, 48000] * 4, 500, 44100),
        ([48000] * 9, [16000] * 9, 500, 16000),
        ([-44100] * 9, [48000] * 9, 500, 32000),
        ([-44100, 8000] + [48000] * 18, [48000] * 9, 500, 48000),
        ([-44100] * 9, [48000] * 9, 17000, 44100),
        ([250_000] * 9, [16000] * 9, 40000, 250_000),
    ],
)
def test_the_working_rate(first, second, low_edge, rate):
    """A negative rate stands for a lossy file's."""
    like = Facts.of(np.ones((9, 1)), 8000)._replace(low_edge=low_edge)
    facts = [like._replace(sample_rate=abs(each), lossy=each < 0) for each in first + second]
    assert working_rate(facts, np.repeat([0, 1], [len(first), len(second)])) == rate


@pytest.mark.slow
def test_a_working_rate_above_the_clips_own_leaves_them_known(small_set, run, tmp_path):
    for file in small_set.glob("*/*.wav"):
        low = soxr.resample(soundfile.read(file)[0], 32000, 8000)
        save(tmp_path / "low", file.parent.name, file.name, low, 8000)
    run(tmp_path / "low", sample_rate=32000)
    for folder in (tmp_path / "low", small_set):  # the originals have a band that training lacked
        assert load_model(tmp_path / "run").judge(sorted(folder.glob("*/*"))).unknown.mean() < 0.1


@pytest.mark.slow
def test_learned_weights_are_about_as_good_as_flat_ones_on_few_clips(shared_data, run, tmp_path):
    files = sorted((shared_data / "digits/audio").glob("*/*_george_[0-5].wav"))
    rows = [{"path": file, "label": file.parent.name} for file in files]
    run(write_manifest(tmp_path / "clips.csv", rows), branches=None)
    errors = {each["name"]: each["errors"] for each in summary_of(tmp_path / "run")["comparisons"]}
    assert errors["learned_weights"] <= errors["flat_mixture"] + 2


def test_dull_thumps_in_a_lossy_format_are_not_taken_for_copies():
    random, time = np.random.default_rng(0), np.arange(2000) / 8000
    thump, ring = np.sin(600 * time) * np.exp(-30 * time), np.sin(9000 * time) * np.exp(-30 * time)
    sounds = [thump + random.normal(0, 0.02, 2000) for _ in range(20)]
    sounds += [ring + random.normal(0, 0.02, 2000) for _ in range(2)]
    facts = [Facts.of(each[:, None], 8000, lossy=True) for each in sounds]
    assert Links.of([Clip(str(n), "") for n in range(22)], facts).copies == [[20, 21]]
