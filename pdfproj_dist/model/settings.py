"""What a user may set about the method, and the presets that fill in the rest."""

import difflib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pdfproj_dist import limits
from pdfproj_dist.errors import InputError
from pdfproj_dist.heads.head import Annealing, Method, Prior, Rule, Weight
from pdfproj_dist.heads.mixture import PAPER_ANNEALING
from pdfproj_dist.heads.novelty import FALSE_ALARM_RATE
from pdfproj_dist.hmm.training import Recipe
from pdfproj_dist.model.design import Design, Engine, FalseAlarmRate, View, padding_for
from pdfproj_dist.projection.branch import ENTRY_POINTS, Branch, common_shift
from pdfproj_dist.projection.conditioning import Conditioner
from pdfproj_dist.projection.tables import TABLE_1

# Kind, segment in units of about 6 ms, size at 32 kHz and above, forms, and whether described.
_LIBRARY = (
    ("lfcc", 1, 16, ("plain",), True),
    ("lfcc", 4, 64, ("plain",), False),
    ("mfcc", 2, 32, ("plain", "lagged_channel"), True),
    ("mfcc", 6, 64, ("plain",), True),
    ("mfcc", 12, 96, ("plain",), True),
    ("ar", 3, 20, ("plain",), False),
)
_LEVELLING_SECONDS = 0.02
_UNIT_SECONDS = 0.006
_UNITS = (24, 36, 48, 72, 96, 144, 192, 288, 384, 576, 768, 1152, 1536)  # quick FFT sizes
_OPTIONS = ("out", "workers", "scheduler", "tracking_uri")


class Section(BaseModel):
    """A table of settings whose errors name the key, and the nearest valid one."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def checked(cls, values: Mapping[str, Any], where: str) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(*(cls._explain(each, where) for each in error.errors())) from None

    @classmethod
    def _explain(cls, error: Mapping[str, Any], where: str) -> str:
        key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in error["loc"])
        if error["type"] == "extra_forbidden":
            if error["loc"][-1] in cls.model_fields:  # in TOML, a table runs on to the next
                return f"{where}: {key!r} is inside a table; move that key above the first table"
            if error["loc"][-1] in _OPTIONS:
                return f"{where}: {key!r} is not a key but an option of the command; give it there"
            names = {name.rpartition(".")[2]: name for name in cls._key_names()}
            nearest = difflib.get_close_matches(str(error["loc"][-1]).lower(), names, 1, 0)[0]
            return f"{where}: unknown key {key!r}; the nearest valid key is {names[nearest]!r}"
        reason = error["msg"].removeprefix("Value error, ")
        if key == "branches" and isinstance(error["input"], dict):
            reason += "; in a job file, head each branch with [[branches]]"
        given = "" if isinstance(error["input"], dict | list) else f" (it is {error['input']!r})"
        return f"{where}: {key}{': ' if key else ''}{reason}{given}"

    @classmethod
    def _key_names(cls) -> list[str]:
        schema = cls.model_json_schema()
        tables = schema.get("$defs", {}).values()
        inner = [f"{table['title']}.{key}" for table in tables for key in table["properties"]]
        return [*inner, *schema["properties"]]


class BranchRow(Section, title="branches"):
    kind: str
    segment: int
    size: int
    form: str = "plain"
    describe: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _takes_a_branch(cls, given: object) -> object:
        if isinstance(given, Branch) and type(given) is not Branch:
            raise ValueError(
                f"{type(given).__name__} is a subclass of Branch, whose code no worker or saved "
                f"model could find; give its features as a `Kind`, at an entry point of "
                f"`{ENTRY_POINTS}`"
            )
        return vars(given) if isinstance(given, Branch) else given

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if not self.view.branch.cepstral and self.describe:
            raise ValueError(f"describe needs a cepstral kind, not {self.kind!r}")
        return self

    @property
    def view(self) -> View:
        return View(Branch(self.kind, self.segment, self.size), self.form)


class HmmSettings(Section, title="hmm"):
    states: int | None = Field(default=None, ge=1, le=limits.MAX_STATES)
    steps: int | None = Field(default=None, ge=1, le=1000)
    tolerance: float | None = Field(default=None, ge=0)
    shrinkage: float | None = Field(default=None, ge=0.01, le=1e6)


class DecisionSettings(Section, title="decision"):
    method: Method | None = None
    annealing: Annealing = PAPER_ANNEALING
    weights: list[Weight] | None = None
    priors: dict[str, Prior] | None = None
    false_alarm_rate: FalseAlarmRate = FALSE_ALARM_RATE

    def priors_of(self, labels: Sequence[str]) -> tuple[float, ...] | None:
        """The priors in the labels' order."""
        if self.priors is not None and (odd := set(self.priors) ^ set(labels)):
            raise InputError(f"decision.priors must name each label; add or drop {sorted(odd)}")
        return (self.priors and tuple(self.priors[label] for label in labels)) or None


def _library(sample_rate: int, typical_seconds: float) -> list[BranchRow]:
    """Segments of 6 to 72 ms; shorter where a typical clip would not hold two of the longest."""
    wanted = sample_rate * min(_UNIT_SECONDS, typical_seconds / 24)
    unit = min(_UNITS, key=lambda each: abs(math.log(each / wanted)))
    scale = min(1.0, unit / 192) ** 0.5
    return [
        BranchRow(
            kind=kind,
            segment=unit * units,
            size=min(round(size * scale), unit * units // 4),
            form=form,
            describe=is_described,
        )
        for kind, units, size, forms, is_described in _LIBRARY
        for form in forms
    ]


def _table_1(sample_rate: int, typical_seconds: float) -> list[BranchRow]:
    return [BranchRow(**vars(branch), describe=False) for branch in TABLE_1]


class Preset(NamedTuple):
    branches: Callable[[int, float], list[BranchRow]]  # for a rate and a typical clip's seconds
    hmm: HmmSettings
    method: Method
    use_level: bool
    copies: int


PRESETS = {
    "default": Preset(
        _library, HmmSettings(states=8, steps=4, tolerance=2e-3, shrinkage=6), "fusion", False, 4
    ),
    "paper": Preset(
        _table_1, HmmSettings(states=8, steps=10, tolerance=2e-3, shrinkage=3), "mixture", True, 0
    ),
}


class Settings(Section):
    TABLES: ClassVar[dict[str, type[Section]]] = {"hmm": HmmSettings, "decision": DecisionSettings}

    preset: Literal["default", "paper"] = "default"
    engine: Engine = "native"
    seed: int = Field(default=0, ge=0, lt=2**32)
    use_level: bool | None = None
    copies: int | None = Field(default=None, ge=0, le=limits.MAX_COPIES)
    hmm: HmmSettings = HmmSettings()
    decision: DecisionSettings = DecisionSettings()
    branches: list[BranchRow] | None = Field(
        default=None, min_length=1, max_length=limits.MAX_BRANCHES
    )

    @model_validator(mode="after")
    def _branches_fit_together(self) -> Self:
        views = [row.view for row in self.branches or ()]
        if len(set(views)) < len(views):
            repeated = max(views, key=views.count)
            raise ValueError(f"branches: {repeated.name} is listed twice; remove one")
        if (shift := common_shift(view.branch for view in views)) > limits.MAX_SEGMENT:
            raise ValueError(
                f"branches: these segments would pad every clip to a multiple of {shift} samples, "
                f"over the limit of {limits.MAX_SEGMENT}; choose sizes with common factors"
            )
        return self

    @property
    def trims(self) -> bool:
        """Whether digital silence at a clip's ends is cut off. The paper takes clips whole."""
        return self.preset != "paper"

    def filled_in(self, sample_rate: int, typical_seconds: float) -> Self:
        """These settings, with the preset's in place of each that is left out."""
        preset = PRESETS[self.preset]
        branches = self.branches or preset.branches(sample_rate, typical_seconds)
        hmm = preset.hmm.model_copy(update=self.hmm.model_dump(exclude_none=True))
        method = self.decision.method or preset.method
        for name, other in PRESETS.items():  # a run's job.toml spells its preset out
            spelt = other.branches(sample_rate, typical_seconds), other.hmm, other.method
            if other is not preset and (branches, hmm, method) == spelt:
                raise InputError(
                    f"preset = {self.preset!r} would change nothing, as the job spells out the "
                    f"{name!r} preset. Remove its [hmm], [[branches]] and decision.method, or name "
                    "that preset."
                )
        decision = self.decision.model_copy(update={"method": method})
        values = {key: getattr(preset, key) for key in ("use_level", "copies")}
        values |= self.model_dump(include=set(values), exclude_none=True)
        values |= {"branches": branches, "hmm": hmm, "decision": decision}
        return self.model_copy(update=values)

    def design(
        self,
        sample_rate: int,
        typical_seconds: float,
        labels: Sequence[str],
        clip_rates: Iterable[int] = (),
        bandwidth: float = 1.0,
        for_events: bool = False,
    ) -> Design:
        """The design of a classifier of these labels, at a working rate.

        A detector's classifier, `for_events`, takes its excerpts as the recordings have them.
        """
        filled = self.filled_in(sample_rate, typical_seconds)
        rows, method, weights = filled.branches, filled.decision.method, filled.decision.weights
        assert rows is not None
        assert method is not None
        if weights is not None and method != "mixture":
            raise InputError('decision.weights needs decision.method = "mixture"')
        if weights is not None and len(weights) != len(rows):
            raise InputError(f"decision.weights needs {len(rows)} values, one for each branch")
        if weights and not any(weights):
            raise InputError("decision.weights are all zero; give some branch a weight")
        views, decision = tuple(row.view for row in rows), filled.decision
        wanted = dict.fromkeys(row.view.branch for row in rows if row.describe is not False)
        described = sorted(wanted, key=lambda branch: branch.segment)
        return Design(
            Conditioner(sample_rate, *padding_for(views), bandwidth, self.trims and not for_events),
            views,
            tuple(branch for branch in described if branch.cepstral and method == "fusion"),
            Recipe(**filled.hmm.model_dump()),
            self.engine,
            Rule(
                method if len(labels) > 1 or for_events else "mixture",  # one label needs no ridge
                decision.annealing,
                (weights and tuple(weights)) or None,
                decision.priors_of(labels),
            ),
            decision.false_alarm_rate,
            tuple(sorted(set(clip_rates))),
            None if filled.use_level or for_events else _LEVELLING_SECONDS,
        )
