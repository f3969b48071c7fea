"""A sweep's table, plot and page, from its summary."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from pdfproj_dist.reporting import figures, pages
from pdfproj_dist.storage import run

Row = Mapping[str, Any]  # one setting's entry in the summary
_COLUMNS = (
    *("training_clips", "clips", "errors", "error_rate", "error_rate_low", "error_rate_high"),
    *("area", "f1", "precision", "recall", "p_value", "best", "optimistic"),
)
_MOST_NAMED_LINES = 10  # Matplotlib's colours then repeat
_LOGARITHMIC_RATIO = 8


def sweep_files(summary: Mapping[str, Any]) -> dict[str, bytes]:
    """The files by their paths in a run's folder."""
    rows = summary["sweep"]
    plot = figures.as_svg(sweep_figure(rows, summary["synthetic"]))
    spelt_out = {
        f"{key} {text}": json.dumps(row[key], ensure_ascii=False)
        for row in rows
        for key, text in row["texts"].items()
        if text.startswith("#")
    }
    best = next(row for row in rows if row["best"])
    values = {"summary": summary, "rows": rows, "best": best, "spelt_out": spelt_out}
    return {
        run.SWEEP: pages.render("sweep.html", plot=plot, **values),
        run.SWEEP_TABLE: _table(rows),
        f"{run.FIGURES}/sweep.svg": plot,
    }


def _table(rows: Sequence[Row]) -> bytes:
    records = []
    for row in rows:
        ends = dict(zip(_COLUMNS[4:6], row.get("interval", ()), strict=False))
        swept = {k: row[k] if isinstance(row[k], str) else json.dumps(row[k]) for k in row["texts"]}
        records.append(swept | {k: own[k] for k in _COLUMNS for own in (row, ends) if k in own})
    writer = csv.DictWriter(text := io.StringIO(), records[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode()


def sweep_figure(rows: Sequence[Row], synthetic: bool) -> Figure:
    """Each setting's score against one key, with a line for each choice of the others."""
    choices = {
        key: list(dict.fromkeys(row["texts"][key] for row in rows)) for key in rows[0]["texts"]
    }
    numeric = {key for key in choices if all(type(row[key]) in (int, float) for row in rows)}
    across = max(choices, key=lambda k: (k == "clips_per_label", k in numeric, len(choices[k])))
    score = "f1" if "f1" in rows[0] else "error_rate"

    def x(row: Row) -> float:
        return row[across] if across in numeric else choices[across].index(row["texts"][across])

    lines = defaultdict(list)
    for row in sorted(rows, key=x):
        others = (f"{key}={text}" for key, text in row["texts"].items() if key != across)
        lines["\n".join(others)].append(row)

    figure = Figure((7, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel=across, title="Synthetic data" * synthetic)
    for name, own in lines.items():
        label = name if len(lines) <= _MOST_NAMED_LINES else ""
        places, style = [x(row) for row in own], "o-" if across in numeric else "o"
        (line,) = axes.plot(places, [row[score] for row in own], style, label=label, clip_on=False)
        if score == "error_rate":
            low, high = np.transpose([row["interval"] for row in own])
            axes.vlines(places, low, high, colors=line.get_color(), alpha=0.3, linewidth=4)
    best = next(row for row in rows if row["best"])
    ring: dict = {"markersize": 14, "fillstyle": "none", "clip_on": False}
    axes.plot(
        x(best), best[score], "ko", label="Best" + ", optimistic" * best["optimistic"], **ring
    )

    ticks = {x(row): row["texts"][across] for row in rows}
    if across not in numeric:
        axes.set_xlim(-0.5, len(ticks) - 0.5)
    elif 0 < _LOGARITHMIC_RATIO * min(ticks) <= max(ticks):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    shown = sorted(ticks)[:: -(-len(ticks) // 12)]
    axes.set_xticks(shown, [ticks[place] for place in shown])
    if score == "error_rate":
        axes.set(ylabel="Error, with its 95% interval", ylim=(0, None))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        axes.set_ylabel("F1")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    return figure
