"""A detection job's summary as MLflow's metrics: each a key, a value and a step."""

from collections.abc import Iterator, Mapping
from typing import Any

_FIGURES = (
    *("marked", "found", "hits", "precision", "recall", "f1", "false_alarms_per_hour"),
    *("onset_error", "sequence_error", "calibration_error", "threshold"),
)


def figure_points(result: Mapping[str, Any]) -> list[tuple[str, float, int]]:
    return [(key, result[key], 0) for key in _FIGURES if result.get(key) is not None]


def detection_points(summary: Mapping[str, Any]) -> Iterator[tuple[str, float, int]]:
    """Labels are numbered in the summary's order, as a key cannot hold all text."""
    yield from figure_points(summary)
    for number, label in enumerate(summary["labels"], start=1):
        yield from ((f"by_label/{key}", value, number) for key, value, _ in figure_points(label))
    percents = [round(100 * each) for each in summary["curve"]["threshold"]]
    for key in ("precision", "recall", "f1"):
        for percent, value in zip(percents, summary["curve"][key], strict=True):
            yield f"by_threshold_percent/{key}", value, percent
