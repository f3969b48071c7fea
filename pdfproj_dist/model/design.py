"""A classifier's design: every setting and constant that its answers depend on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, starmap
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval, Len

from pdfproj_dist import limits
from pdfproj_dist.errors import InputError
from pdfproj_dist.heads.fusion import DYNAMIC, RESONANT, SPECTRAL, Layout
from pdfproj_dist.heads.head import Rule
from pdfproj_dist.heads.references import Families
from pdfproj_dist.hmm import scoring, training
from pdfproj_dist.hmm.background import FisherScores
from pdfproj_dist.hmm.forms import FORMS, Form
from pdfproj_dist.hmm.model import kept_entries
from pdfproj_dist.hmm.training import Recipe
from pdfproj_dist.projection.branch import Branch, common_shift
from pdfproj_dist.projection.conditioning import Conditioner
from pdfproj_dist.projection.descriptors import Descriptors
from pdfproj_dist.projection.resonances import Resonances
lazy from pdfproj_dist.hmm import bridge

Engine = Literal["native", "hmmlearn"]
FalseAlarmRate = Annotated[float, Interval(ge=0, lt=1)]
_ALWAYS_ACCEPTED_RATE = 8_000


@dataclass(frozen=True)
class View:
    """A branch under one HMM form: one place on the cube's `branch` axis."""

    branch: Branch
    form: str = "plain"

    def __post_init__(self) -> None:
        if self.form not in FORMS:
            raise ValueError(f"form {self.form!r} is not one of {', '.join(FORMS)}")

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
    return bridge.train, bridge.score


def padding_for(views: tuple[View, ...]) -> tuple[int, int]:
    """What a clip's length must be a multiple of, and its least length, under these views."""
    return common_shift(view.branch for view in views), max(view.branch.segment for view in views)


@dataclass(frozen=True)
class Design:
    """A model stores all of this, so a later default never changes its answers."""

    conditioner: Conditioner
    views: Annotated[tuple[View, ...], Len(1, limits.MAX_BRANCHES)]
    described: tuple[Branch, ...]  # the branches whose descriptors the fusion reads
    recipe: Recipe
    engine: Engine
    rule: Rule
    false_alarm_rate: FalseAlarmRate
    clip_rates: tuple[limits.SampleRate, ...] = ()  # the training clips' own
    # Unless None, a clip is divided by the RMS of its loudest stretch of this length.
    levelling_seconds: limits.Share | None = None
    lag: limits.Count = Form.lag
    mean_deviation: limits.Positive = Form.mean_deviation
    descriptors: Descriptors = field(default_factory=Descriptors)
    resonances: Resonances | None = field(default_factory=Resonances)
    fisher_scores: FisherScores = field(default_factory=FisherScores)
    precision: Literal["float16", "float32"] = "float16"  # of what the ridge reads
    trusted_band: limits.Share = 0.3  # a clip with less of the training clips' band is unknown

    def __post_init__(self) -> None:
        conditioner, weights = self.conditioner, self.rule.weights
        if padding_for(self.views) != (conditioner.multiple, conditioner.shortest):
            raise ValueError("the conditioner does not fit the branches")
        if conditioner.multiple > limits.MAX_SEGMENT or set(self.described) - set(self.branches):
            raise ValueError("the branches do not fit together")
        if weights is not None and (len(weights) != len(self.views) or not any(weights)):
            raise ValueError("the weights do not fit the branches")

    @property
    def sample_rate(self) -> int:
        """The working rate."""
        return self.conditioner.sample_rate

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

    @property
    def backgrounds(self) -> tuple[View, ...]:
        """The views that also get one HMM of all labels, for their Fisher scores."""
        return self.views if self.fused else ()

    def resonances_in(self, branch: Branch) -> Resonances | None:
        """Those that follow a branch's descriptors. Only the last, which is finest, has any."""
        return self.resonances if branch in self.described[-1:] else None

    @cached_property
    def layout(self) -> Layout:
        sizes, sorts = [], []
        for branch in self.described:
            sizes += self.descriptors.sizes(branch.dimension)
            sorts += [DYNAMIC if each else SPECTRAL for each in self.descriptors.dynamic]
            if resonances := self.resonances_in(branch):
                sizes.append(resonances.size(branch.segment))
                sorts.append(RESONANT)
        states = (self.fisher_scores.size(view.branch.dimension) for view in self.backgrounds)
        return Layout(tuple(sizes), tuple(states), tuple(sorts))

    @cached_property
    def compared(self) -> Families:
        """Where the families that tell strangers lie among a clip's descriptors."""
        names, edges = self.descriptors.families, np.cumsum([0, *self.layout.descriptors]).tolist()
        blocks, step = [*starmap(slice, pairwise(edges))], len(self.descriptors.dynamic)
        end = step * len(self.described)
        return [blocks[names.index(name) : end : step] for name in self.descriptors.compared]

    @cached_property
    def synthesis_view(self) -> View:
        """The view that best knows the whole spectrum, finely, every 24 ms."""

        def penalties(view: View) -> tuple:
            branch = view.branch
            return (
                len(range(branch.dimension)[FORMS[view.form].levelled]),
                -min(branch.dimension, 32),
                abs(np.log(branch.segment / self.sample_rate / 0.024)),
            )

        return min(self.views, key=penalties)

    @cached_property
    def spectral_view(self) -> View | None:
        """The finest view whose Gaussians describe log band powers as they are, mel if any is."""
        suited = (view for view in self.views if view.branch.cepstral and view.form == "plain")
        return min(suited, key=lambda v: (v.branch.kind != "mfcc", v.branch.segment), default=None)

    def learns_from_copies(self, view: View) -> bool:
        """Whether a view's HMMs train on the copies too. Those that draw and find sounds do not."""
        return view not in (self.synthesis_view, self.spectral_view)

    def trusts(self, sample_rate: int) -> bool:
        return sample_rate >= self.trusted_band * self.conditioner.filled_rate

    def check_rate(self, sample_rate: int, name: str) -> None:
        """Refuse audio whose rate is too low to be worth a verdict."""
        if sample_rate < _ALWAYS_ACCEPTED_RATE and not self.trusts(sample_rate):
            raise InputError(
                f"{name}: audio at {sample_rate:,} Hz holds too little of the spectrum for a model "
                f"of {self.sample_rate:,} Hz. Use the original recording, or train at this rate."
            )

    def form(self, view: View) -> Form:
        return replace(FORMS[view.form], lag=self.lag, mean_deviation=self.mean_deviation)

    def recipe_for(self, view: View) -> Recipe:
        # A lagged state has three times the parameters.
        scale = 3 if FORMS[view.form].lagged else 1
        return replace(self.recipe, shrinkage=scale * self.recipe.shrinkage)
