"""How often a classifier errs, and how well its probabilities hold."""

from typing import Any

import numpy as np
lazy from scipy.special import stdtrit
lazy from scipy.stats import binom


def reliability(
    confidence: np.ndarray, is_right: np.ndarray, bins: int = 10
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each occupied bin of confidence: its clips, mean confidence and accuracy."""
    _, member, clips = np.unique(
        np.minimum(confidence * bins, bins - 1).astype(int), return_inverse=True, return_counts=True
    )
    return clips, np.bincount(member, confidence) / clips, np.bincount(member, is_right) / clips


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """Expected calibration error of the likeliest labels' probabilities, over ten equal bins."""
    clips, stated, accuracy = reliability(confidence, is_right)
    return float(clips @ abs(stated - accuracy) / clips.sum())


def error_interval(errors: float, clips: float, z: float = 1.959964) -> tuple[float, float]:
    """Wilson's 95% interval for an error rate, which takes the clips as independent."""
    # scipy.stats has it too, but takes half a second to import.
    centre = (errors + z * z / 2) / (clips + z * z)
    half = z * (errors * (clips - errors) / clips + z * z / 4) ** 0.5 / (clips + z * z)
    return max(0.0, centre - half), min(1.0, centre + half)


def grouped_interval(errors: np.ndarray, clips: np.ndarray) -> tuple[float, float]:
    """A 95% interval for an error rate, from the errors and clips of two or more groups.

    It is Wilson's, for the number of independent clips whose rate would vary as much as the
    groups suggest. That variance is itself estimated, so Student's t replaces the normal quantile.
    """
    rate, variance, t = _rate_over_groups(errors, clips)
    effective = min(clips.sum(), rate * (1 - rate) / variance) if variance else clips.sum()
    return error_interval(rate * float(effective), float(effective), t)


def _rate_over_groups(counts: np.ndarray, clips: np.ndarray) -> tuple[float, float, float]:
    """A count per clip, its variance by leaving out one group at a time, and t for 95%."""
    rate, freedom = counts.sum() / clips.sum(), len(clips) - 1
    without = (counts.sum() - counts) / (clips.sum() - clips)
    return (
        float(rate),
        float(freedom * np.mean((without - rate) ** 2)),
        float(stdtrit(freedom, 0.975)),
    )


def count_errors(
    predicted: np.ndarray, truth: np.ndarray, groups: np.ndarray | None = None
) -> dict[str, Any]:
    """The errors, their rate, and its 95% interval, which respects two or more `groups`."""
    wrong = predicted != truth
    errors = int(wrong.sum())
    member = np.unique([] if groups is None else groups, return_inverse=True)[1]
    if member.any():
        interval = grouped_interval(np.bincount(member, wrong), np.bincount(member))
    else:
        interval = error_interval(errors, len(truth))
    return {"errors": errors, "error_rate": errors / len(truth), "interval": list(interval)}


def group_errors(
    predicted: np.ndarray, truth: np.ndarray, groups: np.ndarray
) -> list[dict[str, Any]]:
    """Each group's clips and errors, by name. If every name is "", there are no groups."""
    names, clips = np.unique(groups, return_counts=True)
    members = np.split(np.argsort(groups), clips.cumsum()[:-1])
    return [
        {"group": name, "clips": len(own), **count_errors(predicted[own], truth[own])}
        for name, own in zip(names.tolist(), members, strict=True)
        if names[-1]
    ]


def paired_test(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """Whether two classifiers err equally often, given the clips that each gets wrong.

    If they do, each group is as likely to favour one as the other, by the same count. `p_value`
    is the exact, two-sided chance of so large a total. With fewer than two groups each clip
    counts as one, which is McNemar's test. `difference` is the second's rate less the first's.
    """
    member = np.unique(groups, return_inverse=True)[1]
    units = member if member.any() else np.arange(len(member))
    gaps, clips = np.bincount(units, second.astype(int) - first).astype(int), np.bincount(units)
    interval, differing, padded = [-1.0, 1.0], (first != second).sum(), len(units) + 2
    if len(clips) > 1:
        rate, variance, t = _rate_over_groups(gaps, clips)
        # No less than for independent clips, with half a clip added to each of the four outcomes,
        # or a few clips that all agree would give an interval of no width.
        variance = max(variance, (differing + 1 - gaps.sum() ** 2 / padded) / padded**2)
        interval = np.clip(rate + t * np.sqrt(variance) * np.array([-1, 1]), -1, 1).tolist()
    return {
        "clips": len(units),
        "groups": len(clips) if member.any() else None,
        "error_rates": [float(first.mean()), float(second.mean())],
        "only_wrong": [int((first & ~second).sum()), int((second & ~first).sum())],
        "difference": float(gaps.sum() / len(units)),
        "interval": interval,
        "p_value": _sign_flip_p_value(gaps),
    }


def _sign_flip_p_value(gaps: np.ndarray) -> float:
    """The chance that these integers, each given a random sign, sum to as far from 0 as they do."""
    # Only the lower tail is needed: the chance of each sum of the positive terms, up to `lesser`.
    lesser = min(gaps[gaps > 0].sum(), -gaps[gaps < 0].sum())
    chances = np.append(1.0, np.zeros(lesser))
    for size, count in zip(*np.unique(abs(gaps[gaps != 0]), return_counts=True), strict=True):
        before, chances = np.trim_zeros(chances, "b"), np.zeros(lesser + 1)
        shares = binom.pmf(np.arange(min(count, lesser // size) + 1), count, 0.5)
        for positive, share in enumerate(shares):
            reached = chances[positive * size :][: len(before)]
            reached += share * before[: len(reached)]
    return min(1.0, 2 * float(chances.sum()))


def inspection_figures(
    familiarity: np.ndarray,
    rejected: np.ndarray,
    faults: np.ndarray,
    groups: np.ndarray | None = None,
) -> dict[str, Any]:
    """How a one-class model does. `faults` holds each faulty clip's label, and "" for a good one.

    An error is a good clip that is rejected, or a fault that is not. A figure that these clips
    cannot give is None.
    """
    is_good = faults == ""
    good, bad = np.sort(familiarity[is_good]), np.sort(familiarity[~is_good])
    area = curve = None
    if len(good) and len(bad):
        below = (bad.searchsorted(good, "left") + bad.searchsorted(good, "right")) / 2
        area = float(below.mean() / len(bad))
        thresholds = np.append(good, np.inf)[np.arange(101) * len(good) // 100]
        passed = 1 - bad.searchsorted(thresholds) / len(bad)
        curve = {"false_alarms": (np.arange(101) / 100).tolist(), "faults_passed": passed.tolist()}
    return {
        "clips": len(faults),
        **count_errors(rejected, ~is_good, groups),
        "good": len(good),
        "faults": len(bad),
        "false_alarms": float(rejected[is_good].mean()) if len(good) else None,
        "faults_passed": float(1 - rejected[~is_good].mean()) if len(bad) else None,
        "area": area,
        "roc": curve,
        "by_fault": [
            {"label": label, "clips": int(own.sum()), "passed": float(1 - rejected[own].mean())}
            for label in np.unique(faults[~is_good]).tolist()
            for own in [faults == label]
        ],
    }
