"""What every kind of report has: its list of mistakes, its review page, and its files' paths."""

from collections.abc import Mapping, Sequence
from typing import Any

from pdfproj_dist.reporting.excerpts import Allowance, Excerpt
from pdfproj_dist.reporting.pages import render
from pdfproj_dist.reporting.review import Record, Task, review_page
from pdfproj_dist.storage import run

MOST_HEARD, MOST_BYTES = 150, 8 << 20  # mistakes with a sound and a spectrogram, and their size


def run_pages(
    template: str,
    summary: Mapping[str, Any],
    plots: Mapping[str, bytes],
    mistakes: Sequence[Record],
    reviewed: Sequence[Record],
    labels: Sequence[str],
    **values: Any,
) -> dict[str, bytes]:
    """The report, the review page and the figures, by their paths in a run's folder.

    Parameters
    ----------
    template
        The report's.
    summary
        The run's.
    plots
        SVG files by name.
    mistakes
        All of them, in the order in which to list them.
    reviewed, labels
        As `review_page` takes them.
    values
        Whatever else the template needs.
    """
    task: Task = summary.get("task", "classify")
    allowance = Allowance(MOST_BYTES)
    heard: list[tuple[Record, Excerpt | None]] = []
    for each in mistakes[:MOST_HEARD]:
        if allowance.is_spent:
            break
        span = each["path"], each["start"], each["end"]
        heard.append((each, allowance.excerpt(*span, is_event=task == "detect")))
    about = {"name": summary["name"], "synthetic": summary["synthetic"]}
    return {
        run.REPORT: render(
            template,
            summary=summary,
            task=task,
            plots=plots,
            mistakes=mistakes,
            heard=heard,
            **values,
        ),
        run.REVIEW: review_page(reviewed, labels, task=task, **about),
        **{f"{run.FIGURES}/{name}.svg": svg for name, svg in plots.items()},
    }
