from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdfproj_dist.data import splits
from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.fairness import assign_folds, label_problems, telling_traits
from pdfproj_dist.data.splits import CrossValidation, partition
from pdfproj_dist.data.survey import Facts
from pdfproj_dist.data.table import NOT_TESTED, Links
from pdfproj_dist.errors import InputError


def table(labels, **columns):
    rows = [{name: values[n] for name, values in columns.items()} for n in range(len(labels))]
    return [Clip(**{"path": f"/{n}.wav", "label": labels[n], **row}) for n, row in enumerate(rows)]


def noise(seed):
    return np.random.default_rng(int(seed)).normal(0, 0.1, (400, 1)).astype(np.float32)


def assign(clips, sounds=None, folds=3):
    """`sounds` numbers each clip's audio."""
    if problems := label_problems(clips, folds):
        raise InputError(*problems)
    facts = [Facts.of(noise(each), 8000) for each in sounds or range(len(clips))]
    return assign_folds(clips, facts, sorted({clip.label for clip in clips}), folds, seed=0)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 4)), min_size=1), st.integers(1, 6))
def test_partition_keeps_units_whole_and_spreads_labels(label_and_size, folds):
    label_of_unit, sizes = np.transpose(label_and_size)
    units = np.repeat(np.arange(len(sizes)), sizes)
    labels = label_of_unit[units]
    fold = partition(labels, units, folds, seed=0)
    assert set(fold) <= set(range(folds))
    assert len(set(zip(units, fold, strict=True))) == len(sizes)
    for label, count in Counter(label_of_unit).items():
        assert len(set(fold[labels == label])) == min(folds, count)


def test_the_clips_of_a_learning_curve_spread_over_all_shards():
    clips = assign(table(["a", "b"] * 200))[0]
    trained = CrossValidation.of(clips, False, 0, clips_per_label=40).training(-1)
    assert trained.sum() == 80
    assert np.histogram(clips.draw[trained], 4, (0, 1))[0].min() >= 10


def test_partition_is_stratified_and_seeded():
    labels, units = np.repeat(np.arange(30), 10), np.arange(300)
    fold = partition(labels, units, 3, seed=0)
    assert np.ptp(np.bincount(fold)) <= 10
    assert set(np.bincount(labels * 3 + fold)) == {3, 4}
    assert (fold != partition(labels, units, 3, seed=1)).mean() > 0.5


@pytest.mark.parametrize("seed", range(10))
def test_a_rare_label_in_mixed_groups_reaches_every_fold(seed):
    labels = np.array([0, 1] * 9 + [2] * 3)
    units = np.array([*np.repeat(np.arange(9), 2), 0, 1, 2])
    assert set(partition(labels, units, 3, seed)[labels == 2]) == {0, 1, 2}


@pytest.mark.parametrize("groups", [[None] * 99, list("pqrstu" * 17)])
@pytest.mark.parametrize("added", ["a", "new"])
def test_more_clips_of_one_label_move_no_other_labels(groups, added):
    labels = [*"a" * 12, *"b" * 12, *"c" * 12, *[added] * 6]
    before, after = (assign(table(each, group=groups)).table for each in (labels[:36], labels))
    assert before.fold[12:].tolist() == after.fold[12:36].tolist()


def test_order_and_file_names_do_not_matter():
    clips, sounds = table("ab" * 12), [n % 22 for n in range(24)]
    order = np.random.default_rng(0).permutation(24)
    renamed = [replace(clips[old], path=f"/{new}.flac") for new, old in enumerate(order)]
    first, second = assign(clips, sounds).table, assign(renamed, [sounds[i] for i in order]).table
    assert first.fold[order].tolist() == second.fold.tolist()
    assert first.units[order].tolist() == second.units.tolist()
    assert set(first.fold) == {"0", "1", "2"}


def test_groups_stay_whole():
    groups = "ppqqrrssttuu" * 2
    folds = assign(table("ab" * 12, group=groups)).table.fold
    assert len(set(zip(groups, folds, strict=True))) == 6
    assert set(Counter(folds).values()) == {8}


def test_identical_audio_stays_together_and_is_reported():
    folded = assign(table("aaaabbbb"), "01234560")
    assert folded.table.fold[0] == folded.table.fold[7]
    assert folded.notes == [
        "Copies of one sound, kept in one fold: /0.wav and /7.wav.",
        "Copies of one sound under different labels: /0.wav and /7.wav.",
    ]


@pytest.mark.parametrize(
    "copy",
    [
        lambda x: np.c_[x, x],
        lambda x: np.c_[0 * x, -0.5 * x],
        lambda x: 3.7 * x + 0.1,
        lambda x: np.round(x * 0.01 * 32768) / 32768,
    ],
    ids=["stereo", "inverted on one channel", "louder with an offset", "rounded at -40 dB"],
)
def test_copies_are_found_whatever_their_gain_or_channels(copy):
    sounds = [noise(n) for n in range(50)]
    sounds += [copy(each) for each in sounds[:10]] + [sounds[20] + 0.02 * noise(99)]
    links = Links.of(table("a" * 61), [Facts.of(each, 8000) for each in sounds])
    assert links.copies == [[n, 50 + n] for n in range(10)]


def test_given_folds_and_splits_are_used_as_given():
    folded = assign(table("aabb", fold="xyxy"), "0012")
    assert folded.table.fold.tolist() == list("xyxy")
    assert "Copies of one sound in different folds" in folded.caveats[0]
    split = assign(table("aabb", split=["train", "test"] * 2)).table
    assert split.fold.tolist() == [NOT_TESTED, "test"] * 2
    assert split.trains.tolist() == [True, False] * 2


def test_files_stay_whole_except_for_labels_that_have_only_one():
    paths, starts = "ppqqrr" + "s" * 6, [0, 2] * 3 + [0, 0.5, 2, 3, 4, 5]
    folded = assign(table("a" * 6 + "b" * 6, path=paths, start=starts, end=[s + 1 for s in starts]))
    folds = folded.table.fold
    assert folds[:6:2].tolist() == folds[1:6:2].tolist()
    assert folds[6] == folds[7]
    assert set(folds[6:]) == {"0", "1", "2"}
    [caveat] = folded.caveats
    assert "A file is divided" in caveat


@pytest.mark.parametrize("columns", [{"group": "pqrpqrppp"}, {"fold": "xyzxyzxxx"}])
def test_a_label_in_one_group_trains_and_is_said_not_to_be_tested(columns):
    folded = assign(table("aaabbbccc", **columns))
    assert (folded.table.fold == NOT_TESTED).tolist() == [False] * 6 + [True] * 3
    assert (folded.caveats, "not tested" in folded.notes[0], "'c'" in folded.notes[0]) == ([], 1, 1)
    folds = CrossValidation.of(folded.table, nested=True, seed=0)
    assert all(training[6:].any() for training in folds.training_sets())


def test_labels_that_are_each_one_group_are_tested_with_a_caveat():
    folded = assign(table("aaabbb", group="pppqqq"))
    assert sorted(folded.table.fold) == list("001122")
    assert "A group is divided" in folded.caveats[0]


def test_units_of_given_folds_ignore_labels():
    columns = {"path": "ppqqrrss", "fold": "xxxxyyyy", "start": [0, 1] * 4, "end": [1, 2] * 4}
    first, second = (assign(table(each, **columns)).table for each in ("aabbaabb", "abababab"))
    assert first.units.tolist() == second.units.tolist()
    assert np.unique(first.units[:, 0], return_counts=True)[1].tolist() == [2] * 4


@pytest.mark.parametrize(
    ("clips", "causes"),
    [
        (table("aaabbc"), ["'b' has 2 clips", "'c' has 1 clip,"]),
        (table("aabb", fold="xyxy", group="ppqr"), ["Group 'p' is divided"]),
        (table("aabb", fold="xyxx"), ["'b' cannot be both learnt and tested"]),
        (table("aabbc", split=["train", "test"] * 2 + ["test"]), ["'c' has no `train`"]),
        (table("ab", split=["train"] * 2), ["both `train` and `test`"]),
        (table(["\u00fc", "u\u0308"] * 3), ["accent"]),
        (table([str(n) for n in range(1001)]), ["1,001 labels"]),
        (table("ab" * 101, fold=[str(n // 2) for n in range(202)]), ["101 folds"]),
    ],
)
def test_sets_that_cannot_be_tested_are_refused(clips, causes):
    with pytest.raises(InputError) as caught:
        assign(clips)
    for cause, problem in zip(causes, caught.value.problems, strict=True):
        assert cause in problem


def test_a_label_of_identical_clips_cannot_be_held_out():
    with pytest.raises(InputError, match="'b' cannot be both learnt and tested"):
        assign(table("aaabbb"), "012333")


@pytest.mark.parametrize("count", [2, 3, 6, 8])
def test_no_model_scores_a_clip_or_group_that_it_trained_on(count):
    group = np.arange(240) // 5
    clips = assign(table("abcde" * 48, group=group.astype(str)), folds=count).table
    derived = clips.with_derived(np.arange(0, 240, 3), {})
    group = group[derived.original]
    folds = CrossValidation.of(derived, nested=True, seed=0)
    sets = list(folds.training_sets())
    assert len(folds.roles) == count + 1
    assert ((folds.roles == splits.TESTED).sum(axis=0) == [1] * 240 + [0] * 80).all()
    for role, scorers in zip(folds.roles, folds.scorers, strict=True):
        assert (scorers[:240] != splits.UNSCORED).all()
        held_out = np.isin(group, group[role == splits.TESTED])
        for clip, scorer in enumerate(scorers[:240]):
            assert (sets[scorer] == ~held_out & sets[scorer]).all()
            assert not sets[scorer][group == group[clip]].any()
    assert sets[folds.set_of(folds.final)].all()


def test_a_split_keeps_test_clips_out_of_every_model():
    clips = assign(table("abc" * 20, split=["test"] * 15 + ["train"] * 45)).table
    folds = CrossValidation.of(clips, nested=False, seed=0)
    assert not np.array(list(folds.training_sets()))[:, :15].any()


def test_a_trait_is_telling_only_when_it_divides_two_labels():
    truth, half = np.repeat([0, 1, 2], 12), np.arange(36) % 2
    traits = {"Even": half, "Rare": np.arange(36) < 2, "Codec": truth == 2, "None": 0 * half}
    [caveat] = telling_traits(traits, truth, "abc")
    assert caveat.startswith("Codec alone tells 'a' from 'c'")
    assert not list(telling_traits({"Few": [0, 0, 1, 1]}, np.array([0, 0, 1, 1]), "ab"))
