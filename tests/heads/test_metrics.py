import numpy as np
import pytest
from scipy import stats

from pdfproj_dist.heads.metrics import count_errors, group_errors, paired_test


def interval(wrong, groups=None):
    return count_errors(wrong, np.zeros(len(wrong), bool), groups)["interval"]


@pytest.mark.parametrize(("count", "concentration"), [(3, 10), (6, 10), (6, 1e6), (30, 10)])
def test_the_interval_covers_the_rate_over_all_groups(count, concentration):
    random, rate, covered = np.random.default_rng(0), 0.12, []
    for _ in range(400):
        groups = np.repeat(np.arange(count), random.integers(50, 300, count))
        rates = random.beta(rate * concentration, (1 - rate) * concentration, count)
        wrong = random.random(len(groups)) < rates[groups]
        both = interval(wrong, groups), interval(wrong)
        covered.append([low <= rate <= high for low, high in both])
    by_groups, by_clips = np.mean(covered, axis=0)
    assert by_groups > 0.9
    assert (by_clips < 0.6) == (concentration == 10)


def test_groups_of_one_clip_or_one_group_change_little():
    wrong = np.arange(2000) % 10 == 0
    assert interval(wrong, np.arange(2000)) == pytest.approx(interval(wrong), abs=1e-4)
    assert interval(wrong, np.full(2000, "ann")) == interval(wrong)


def test_each_groups_errors():
    predicted, truth = np.array([0, 1, 1, 1, 0]), np.zeros(5, int)
    found = group_errors(predicted, truth, np.array(["b", "a", "", "b", "b"]))
    assert [(g["group"], g["clips"], g["errors"]) for g in found] == [
        ("", 1, 1),
        ("a", 1, 1),
        ("b", 3, 1),
    ]
    assert group_errors(predicted, truth, np.full(5, "")) == []


@pytest.mark.parametrize("seed", range(6))
def test_the_paired_test_is_scipys_permutation_test_of_whole_groups(seed):
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(9), 25)
    first, second = random.random((2, len(groups))) < [[0.2], [0.2 + 0.03 * seed]]
    errors = [np.bincount(groups, each) for each in (second, first)]
    expected = stats.permutation_test(
        errors, lambda a, b, axis: (a - b).sum(axis), permutation_type="samples"
    )
    found = paired_test(first, second, groups)
    assert found["p_value"] == pytest.approx(expected.pvalue)


def test_the_differences_interval_is_the_paired_t_tests_but_never_empty():
    errors = np.array([[0, 3, 20, 1, 9], [12, 2, 4, 18, 9]])
    first, second = (np.arange(25) < errors[..., None]).reshape(2, -1)
    groups = np.repeat(np.arange(5), 25)
    expected = np.array(stats.ttest_rel(*errors[::-1]).confidence_interval()) / 25
    assert paired_test(first, second, groups)["interval"] == pytest.approx(expected)
    low, high = paired_test(first, first, groups)["interval"]
    assert -low == high > 1 / len(first)


@pytest.mark.parametrize(("worse", "better"), [(0, 5), (7, 7), (30, 14), (20_000, 20_400)])
def test_without_groups_it_is_mcnemars_exact_test(worse, better):
    first = np.repeat([False, True, True, False], [worse, better, 9, 50])
    second = np.repeat([True, False, True, False], [worse, better, 9, 50])
    found = paired_test(first, second, np.full(len(first), ""))
    assert found["p_value"] == pytest.approx(stats.binomtest(worse, worse + better).pvalue)
    assert (found["only_wrong"], found["groups"]) == ([better, worse], None)
    assert paired_test(first, first, np.full(len(first), ""))["p_value"] == 1
