"""A classifier's design: every setting, with nothing left to a default."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from pdfproj_dist.heads.ridge import Layout
from pdfproj_dist.heads.rules import Rule
from pdfproj_dist.hmm import scoring, training
from pdfproj_dist.hmm.background import statistics_size
from pdfproj_dist.hmm.forms import FORMS
from pdfproj_dist.hmm.model import kept_entries
from pdfproj_dist.hmm.training import Recipe
from pdfproj_dist.projection.branch import Branch, common_shift
from pdfproj_dist.projection.conditioning import Conditioner
from pdfproj_dist.projection.descriptors import descriptor_sizes

Engine = Literal["native", "hmmlearn"]


@dataclass(frozen=True)
class View:
    """A branch under one HMM form: one place on the cube's `branch` axis."""

    branch: Branch
    form: str = "plain"

    @property
    def name(self) -> str:
        return self.branch.name if self.form == "plain" else f"{self.branch.name}_{self.form}"

    @property
    def whitener_entries(self) -> int:
        """The numbers that describe one state's Gaussian."""
        dimension = self.branch.dimension
        return int(kept_entries(dimension, 1 + dimension * (1 + FORMS[self.form].lagged)).sum())


def engine_functions(engine: Engine) -> tuple[Callable, Callable]:
    """The engine's `train` and `score`."""
    if engine == "native":
        return training.train, scoring.score
    from pdfproj_dist.hmm import bridge  # importing hmmlearn takes a second

    return bridge.train, bridge.score


@dataclass(frozen=True)
class Design:
    sample_rate: int  # the working rate
    views: tuple[View, ...]
    described: tuple[Branch, ...]  # the branches whose descriptors the fusion reads
    recipe: Recipe
    engine: Engine
    rule: Rule
    false_alarm_rate: float
    seed: int
    clip_rates: tuple[int, ...] = ()  # the training clips' own, before any resampling

    @property
    def waveform_rate(self) -> int | None:
        """The rate of a waveform that comes without one: the training clips', if they agree."""
        rate, *others = self.clip_rates or (self.sample_rate,)
        return None if others else rate

    @property
    def fused(self) -> bool:
        return self.rule.method == "fusion"

    @cached_property
    def branches(self) -> tuple[Branch, ...]:
        return tuple(dict.fromkeys(view.branch for view in self.views))

    @cached_property
    def conditioner(self) -> Conditioner:
        longest = max(branch.segment for branch in self.branches)
        return Conditioner(self.sample_rate, common_shift(self.branches), longest)

    @property
    def backgrounds(self) -> tuple[View, ...]:
        """The views that also get one HMM of all labels, for their state statistics."""
        return self.views if self.fused else ()

    @cached_property
    def layout(self) -> Layout:
        return Layout(
            tuple(size for each in self.described for size in descriptor_sizes(each.dimension)),
            tuple(statistics_size(view.branch.dimension) for view in self.backgrounds),
        )

    def recipe_for(self, view: View) -> Recipe:
        # A lagged state has three times the parameters.
        scale = 3 if FORMS[view.form].lagged else 1
        return replace(self.recipe, shrinkage=scale * self.recipe.shrinkage)
