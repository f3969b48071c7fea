"""A job and its summary as MLflow's parameters and metrics."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_LONGEST_PARAMETER = 6000


class Point(NamedTuple):
    key: str
    value: float
    step: int = 0


def parameters_of(settings: Mapping[str, Any]) -> dict[str, str]:
    """Tables become dotted keys. Deeper keys are labels, which MLflow's keys cannot hold."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": each for inner, each in value.items()}
        else:
            flat[key] = value
    return {key: _text(value) for key, value in flat.items() if value is not None}


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_PARAMETER else "too long for MLflow: see job.toml"


def job_points(summary: Mapping[str, Any]) -> Iterator[Point]:
    for key in ("clips", "errors", "calibration_error"):
        if summary[key] is not None:
            yield Point(key, summary[key])
    yield from _with_interval("error_rate", summary)
    for result in summary["comparisons"]:
        yield from _with_interval(f"comparison/{_marked(result)}/error_rate", result)
    for number, branch in enumerate(summary["branches"], start=1):
        for key, value, _ in branch_points(branch):
            yield Point(f"by_branch/{key}", value, number)
    for curve in summary["curves"]:
        for annealing, rate in zip(summary["annealing_grid"], curve["error_rate"], strict=True):
            yield Point(f"error_against_l/{_marked(curve)}", rate, int(annealing))


def branch_points(branch: Mapping[str, Any]) -> list[Point]:
    return [Point(key, branch[key]) for key in ("error_rate", "total_likelihood")]


def _with_interval(key: str, result: Mapping[str, Any]) -> list[Point]:
    low, high = result["interval"]
    return [Point(key, result["error_rate"]), Point(f"{key}_low", low), Point(f"{key}_high", high)]


def _marked(result: Mapping[str, Any]) -> str:
    return result["name"] + ("_optimistic" if result["optimistic"] else "")
