"""The two presets: the paper's method, and the default."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from pdfproj_dist.heads.rules import Method
from pdfproj_dist.hmm.training import Recipe
from pdfproj_dist.model.design import View
from pdfproj_dist.projection.branch import Branch
from pdfproj_dist.projection.tables import TABLE_1

PresetName = Literal["default", "paper"]

# Kind, segment in units of about 6 ms, size at 32 kHz and above, forms, and whether described.
_LIBRARY = (
    ("lfcc", 1, 16, ("plain", "lagged_channel"), True),
    ("lfcc", 4, 64, ("plain", "lagged_channel"), False),
    ("mfcc", 2, 32, ("plain", "lagged_gain", "lagged_channel"), True),
    ("mfcc", 4, 64, ("lagged_gain",), False),
    ("mfcc", 6, 64, ("plain",), True),
    ("mfcc", 12, 96, ("plain",), True),
    ("ar", 3, 20, ("plain", "lagged_gain"), False),
)
_UNIT_SECONDS = 0.006
_UNITS = (24, 36, 48, 72, 96, 144, 192, 288, 384, 576, 768, 1152, 1536)  # quick FFT sizes


class Table(NamedTuple):
    views: tuple[View, ...]
    described: tuple[Branch, ...]


def _library(sample_rate: int, typical_seconds: float) -> Table:
    """Segments of 6 to 72 ms; shorter where a typical clip would not hold two of the longest."""
    wanted = sample_rate * min(_UNIT_SECONDS, typical_seconds / 24)
    unit = min(_UNITS, key=lambda each: abs(math.log(each / wanted)))
    scale = min(1.0, unit / 192) ** 0.5
    views, described = [], []
    for kind, units, size, forms, is_described in _LIBRARY:
        branch = Branch(kind, unit * units, min(round(size * scale), unit * units // 4))
        views += [View(branch, form) for form in forms]
        described += [branch] * is_described
    return Table(tuple(views), tuple(described))


def _table_1(sample_rate: int, typical_seconds: float) -> Table:
    return Table(tuple(View(branch) for branch in TABLE_1), ())


class Preset(NamedTuple):
    table: Callable[[int, float], Table]
    recipe: Recipe
    method: Method


PRESETS: dict[PresetName, Preset] = {
    "default": Preset(_library, Recipe(steps=4, shrinkage=6.0), "fusion"),
    "paper": Preset(_table_1, Recipe(steps=10, shrinkage=3.0), "mixture"),
}
