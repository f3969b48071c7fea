"""How often a classifier errs, and how well its probabilities hold."""

from typing import Any

import numpy as np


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


def error_interval(errors: int, clips: int) -> tuple[float, float]:
    """Wilson's 95% interval for an error rate, which takes the clips as independent."""
    # scipy.stats has it too, but takes half a second to import.
    z = 1.959964
    centre = (errors + z * z / 2) / (clips + z * z)
    half = z * (errors * (clips - errors) / clips + z * z / 4) ** 0.5 / (clips + z * z)
    return max(0.0, centre - half), min(1.0, centre + half)


def count_errors(predicted: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    errors = int((predicted != truth).sum())
    interval = error_interval(errors, len(truth))
    return {"errors": errors, "error_rate": errors / len(truth), "interval": list(interval)}


def inspection_figures(
    familiarity: np.ndarray, rejected: np.ndarray, faults: np.ndarray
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
        **count_errors(rejected, ~is_good),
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
