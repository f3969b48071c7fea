from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.errors import InputError
from pdfproj_dist.heads.folds import partition
from pdfproj_dist.workflow.folds import assign_folds, label_problems


def table(labels, **columns):
    rows = [{name: values[n] for name, values in columns.items()} for n in range(len(labels))]
    return [Clip(**{"path": f"/{n}.wav", "label": labels[n], **row}) for n, row in enumerate(rows)]


def assign(clips, digests=None, folds=3):
    return assign_folds(clips, digests or [f"{n:03}" for n in range(len(clips))], folds, seed=0)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 4)), min_size=1), st.integers(1, 6))
def test_partition_keeps_units_whole_and_spreads_labels(label_and_size, parts):
    label_of_unit, sizes = np.transpose(label_and_size)
    units = np.repeat(np.arange(len(sizes)), sizes)
    labels = label_of_unit[units]
    part = partition(labels, units, parts, seed=0)
    assert set(part) == set(range(min(parts, len(sizes))))
    assert len(set(zip(units, part, strict=True))) == len(sizes)
    for label, count in Counter(label_of_unit).items():
        assert len(set(part[labels == label])) == min(parts, count)


def test_partition_is_balanced_and_seeded():
    labels, units = np.repeat(np.arange(30), 10), np.arange(300)
    part = partition(labels, units, 3, seed=0)
    assert np.bincount(part).tolist() == [100] * 3
    assert set(np.bincount(labels * 3 + part)) == {3, 4}
    assert (part != partition(labels, units, 3, seed=1)).any()


@pytest.mark.parametrize("seed", range(10))
def test_a_rare_label_in_mixed_groups_reaches_every_part(seed):
    labels = np.array([0, 1] * 9 + [2] * 3)
    units = np.array([*np.repeat(np.arange(9), 2), 0, 1, 2])
    assert set(partition(labels, units, 3, seed)[labels == 2]) == {0, 1, 2}


def test_order_and_file_names_do_not_matter():
    clips, digests = table("ab" * 12), [f"{n % 22:03}" for n in range(24)]
    order = np.random.default_rng(0).permutation(24)
    renamed = [replace(clips[old], path=f"/{new}.flac") for new, old in enumerate(order)]
    first, second = assign(clips, digests), assign(renamed, [digests[old] for old in order])
    assert first.fold[order].tolist() == second.fold.tolist()
    assert first.unit[order].tolist() == second.unit.tolist()
    assert set(first.fold) == {"0", "1", "2"}


def test_groups_stay_whole():
    groups = "ppqqrrssttuu" * 2
    folds = assign(table("ab" * 12, group=groups))
    assert len(set(zip(groups, folds.fold, strict=True))) == 6


def test_identical_audio_stays_together_and_is_reported():
    folds = assign(table("aaaabbbb"), list("01234560"))
    assert (folds.fold[0], folds.unit[0]) == (folds.fold[7], folds.unit[7])
    assert folds.notes == [
        "Identical audio, kept in one fold: /0.wav and /7.wav.",
        "Identical audio under different labels: /0.wav and /7.wav.",
    ]


def test_given_folds_and_splits_are_used_as_given():
    folds = assign(table("aabb", fold="xyxy"), list("0012"))
    assert (folds.fold.tolist(), folds.tested.all()) == (list("xyxy"), True)
    assert "Identical audio in different folds" in folds.notes[0]
    split = assign(table("aabb", split=["train", "test"] * 2))
    assert split.fold.tolist() == ["train", "test"] * 2
    assert split.tested.tolist() == [False, True] * 2


def test_files_stay_whole_except_for_a_label_with_too_few():
    paths, starts = "ppqqrr" + "s" * 6, [0, 2] * 3 + [0, 0.5, 2, 3, 4, 5]
    folds = assign(table("a" * 6 + "b" * 6, path=paths, start=starts, end=[s + 1 for s in starts]))
    assert folds.fold[:6:2].tolist() == folds.fold[1:6:2].tolist()
    assert folds.unit[6] == folds.unit[7] != folds.unit[8] != folds.unit[9]
    assert set(folds.fold[6:]) == {"0", "1", "2"}
    [note] = folds.notes
    assert "fewer files than folds" in note


def test_units_of_given_folds_ignore_labels():
    columns = {"path": "ppqqrrss", "fold": "xxxxyyyy", "start": [0, 1] * 4, "end": [1, 2] * 4}
    for labels in ("aabbaabb", "abababab"):
        assert assign(table(labels, **columns)).unit.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("clips", "causes"),
    [
        (table("aaa"), ["only one label"]),
        (table("aaabbc"), ["'b' has 2 clips", "'c' has 1 clip,"]),
        (table("aaabbb", group="pqrppq"), ["'b' has 2 groups"]),
        (table("aabb", fold="xyxx", group="ppqr"), ["Group 'p' is divided", "'b' is only in fold"]),
        (table("aab", split=["train", "test", "test"]), ["'b' has no `train`"]),
        (table("ab", split=["train"] * 2), ["both `train` and `test`"]),
        (table(["\u00fc", "u\u0308"] * 3), ["accent"]),
        (table([str(n) for n in range(1001)]), ["1,001 labels"]),
        (table("ab" * 101, fold=[str(n // 2) for n in range(202)]), ["101 folds"]),
    ],
)
def test_sets_that_cannot_be_tested_are_refused(clips, causes):
    with pytest.raises(InputError) as caught:
        assign(clips)
    assert list(caught.value.problems) == label_problems(clips, 3)
    for cause, problem in zip(causes, caught.value.problems, strict=True):
        assert cause in problem


def test_a_label_of_identical_clips_cannot_be_held_out():
    with pytest.raises(InputError, match="label 'b' fall in one fold"):
        assign(table("aaabbb"), list("012333"))
