"""The paper's figures and the calibration plot, without pyplot, so any thread can draw them.

No label of the user's is drawn here, as Matplotlib's fonts lack most scripts.
"""

import io
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

_BLUE, _ORANGE, _GREY = "#1f63b5", "#c8551b", "#8a919c"
# Hollow and of different sizes, as curves often coincide.
_CURVE_STYLES = ((_BLUE, "o", 9), ("#1d8a6b", "s", 4), ("#7b4fb3", "^", 6), (_ORANGE, "x", 5))
_MOST_NAMED_BRANCHES = 48


def branch_figure(
    names: Sequence[str], error_rate: ArrayLike, total_likelihood: ArrayLike, synthetic: bool
) -> Figure:
    """Figure 2."""
    is_named = len(names) <= _MOST_NAMED_BRANCHES
    below = 0.35 + 0.052 * max(map(len, names)) if is_named else 0.55
    figure, axes = _canvas((9, 3 + below), (1.15, below, 1.05), synthetic)
    numbers, kinds = np.arange(1, len(names) + 1), np.array([n.partition("_")[0] for n in names])
    breaks = np.flatnonzero(kinds[1:] != kinds[:-1]) + 1  # no line joins two kinds
    for each, values, colour, marker, title in (
        (axes, error_rate, _ORANGE, "^", "Error (triangles)"),
        (axes.twinx(), total_likelihood, _BLUE, "o", "Total log-likelihood (circles)"),
    ):
        x, y = (np.insert(np.asarray(a, float), breaks, np.nan) for a in (numbers, values))
        each.plot(x, y, color=colour, marker=marker, linewidth=1, clip_on=False)
        each.set_ylabel(title, color=colour)
        each.spines["top"].set_visible(False)
        each.yaxis.set_major_locator(MaxNLocator(5))
    _as_error_axis(axes)
    if is_named:
        ticks = [f"{name} · {number}" for number, name in zip(numbers, names, strict=True)]
        axes.set_xticks(numbers, ticks, rotation=50, ha="right", rotation_mode="anchor", size=8)
    else:
        axes.set_xlabel("Branch")
    return figure


def curve_figure(grid: ArrayLike, curves: Mapping[str, ArrayLike], synthetic: bool) -> Figure:
    """Figure 3, from each curve's error rates by its title."""
    figure, axes = _canvas((9, 3.6), (1.15, 0.55, 2.6), synthetic)
    for (title, rates), (colour, marker, size) in zip(curves.items(), cycle(_CURVE_STYLES)):
        style = "--" if "optimistic" in title else "-"
        marks: dict = {"marker": marker, "markersize": size, "fillstyle": "none", "clip_on": False}
        axes.plot(grid, rates, style, color=colour, linewidth=1.2, label=title, **marks)
    axes.set(xlabel="Annealing factor l", ylabel="Error")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    _as_error_axis(axes)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    return figure


def calibration_figure(
    clips: np.ndarray, confidence: np.ndarray, accuracy: np.ndarray, synthetic: bool
) -> Figure:
    figure, axes = _canvas((4.4, 3.9), (0.8, 0.55, 0.3), synthetic)
    axes.plot([0, 1], [0, 1], color=_GREY, linewidth=1, linestyle=":")
    sizes = 12 + 220 * np.sqrt(clips / clips.sum())
    axes.scatter(confidence, accuracy, sizes, color=_BLUE, alpha=0.8, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Stated probability", ylabel="Share that is right")
    return figure


def precision_recall_figure(
    curve: Mapping[str, Sequence[float]], chosen: tuple[float, float], synthetic: bool
) -> Figure:
    """A detector's curve over thresholds, and the recall and precision at those it chose."""
    figure, axes = _canvas((4.4, 3.9), (0.8, 0.55, 0.3), synthetic)
    recall, precision = np.array(curve["recall"]), np.array(curve["precision"])
    axes.plot(recall[recall > 0], precision[recall > 0], color=_BLUE, clip_on=False)
    axes.plot(*chosen, "o", color=_ORANGE, clip_on=False, label="At the default threshold")
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Recall", ylabel="Precision")
    axes.legend(loc="lower left", frameon=False, fontsize=9)
    return figure


def roc_figure(curve: Mapping[str, Sequence[float]], synthetic: bool) -> Figure:
    figure, axes = _canvas((4.4, 3.9), (0.8, 0.55, 0.3), synthetic)
    axes.plot([0, 1], [0, 1], color=_GREY, linewidth=1, linestyle=":")
    caught = 1 - np.array(curve["faults_passed"])
    axes.plot(curve["false_alarms"], caught, color=_BLUE, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Good clips rejected", ylabel="Faults rejected")
    return figure


def as_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def _canvas(
    size: tuple[float, float], margins: tuple[float, float, float], synthetic: bool
) -> tuple[Figure, Axes]:
    """Margins are inches left, below and right. Fitting them would draw everything twice."""
    (width, height), (left, below, right) = size, margins
    figure = Figure(size)
    box = left / width, below / height, 1 - (left + right) / width, 1 - (below + 0.3) / height
    axes = figure.add_axes(box)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6e8ec")
    axes.set_axisbelow(True)
    if synthetic:
        figure.text(0.5, 0.99, "Synthetic data", color=_GREY, ha="center", va="top")
    return figure, axes


def _as_error_axis(axes: Axes) -> None:
    axes.set_ylim(0, max(1.05 * axes.dataLim.ymax, 0.01))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
