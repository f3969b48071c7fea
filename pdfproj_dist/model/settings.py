"""What a user may set about the method, and how the rest is filled in from the preset."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pdfproj_dist import limits
from pdfproj_dist.errors import InputError
from pdfproj_dist.heads.mixture import LEAST_L, MOST_L, PAPER_ANNEALING
from pdfproj_dist.heads.novelty import FALSE_ALARM_RATE
from pdfproj_dist.heads.rules import Method, Rule
from pdfproj_dist.hmm.forms import FORMS
from pdfproj_dist.model.design import Design, Engine, View
from pdfproj_dist.model.presets import PRESETS, PresetName, Table
from pdfproj_dist.projection.branch import Branch, common_shift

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

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.form not in FORMS:
            raise ValueError(f"form {self.form!r} is not one of {', '.join(FORMS)}")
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
    annealing: float = Field(default=PAPER_ANNEALING, ge=LEAST_L, le=MOST_L)
    weights: list[Annotated[float, Field(ge=0)]] | None = None
    priors: dict[str, Annotated[float, Field(gt=0)]] | None = None
    false_alarm_rate: float = Field(default=FALSE_ALARM_RATE, ge=0, lt=1)


class Settings(Section):
    preset: PresetName = "default"
    engine: Engine = "native"
    seed: int = Field(default=0, ge=0, lt=2**32)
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

    def design(
        self,
        sample_rate: int,
        typical_seconds: float,
        labels: Sequence[str],
        clip_rates: Iterable[int] = (),
    ) -> Design:
        preset, decision = PRESETS[self.preset], self.decision
        method = decision.method or preset.method
        views, described = self._own_table() or preset.table(sample_rate, typical_seconds)
        if decision.weights is not None and method != "mixture":
            raise InputError('decision.weights needs decision.method = "mixture"')
        if (decision.weights and len(decision.weights) != len(views)) or decision.weights == []:
            raise InputError(f"decision.weights needs {len(views)} values, one for each branch")
        if decision.weights and not any(decision.weights):
            raise InputError("decision.weights are all zero; give some branch a weight")
        if decision.priors is not None and (odd := set(decision.priors) ^ set(labels)):
            raise InputError(f"decision.priors must name each label; add or drop {sorted(odd)}")
        rule = Rule(
            method,
            decision.annealing,
            tuple(decision.weights) if decision.weights else None,
            tuple(decision.priors[label] for label in labels) if decision.priors else None,
        )
        return Design(
            sample_rate,
            views,
            described if method == "fusion" else (),
            replace(preset.recipe, **self.hmm.model_dump(exclude_none=True)),
            self.engine,
            rule,
            decision.false_alarm_rate,
            self.seed,
            tuple(sorted(set(clip_rates))),
        )

    def filled_in(self, design: Design) -> Self:
        """These settings with every default as `design` has it."""
        branches = [
            BranchRow(**vars(view.branch), form=view.form, describe=view.branch in design.described)
            for view in design.views
        ]
        hmm = HmmSettings(**{key: getattr(design.recipe, key) for key in HmmSettings.model_fields})
        decision = self.decision.model_copy(update={"method": design.rule.method})
        return self.model_copy(update={"branches": branches, "hmm": hmm, "decision": decision})

    def _own_table(self) -> Table | None:
        if self.branches is None:
            return None
        described = (row.view.branch for row in self.branches if row.describe is not False)
        return Table(
            tuple(row.view for row in self.branches),
            tuple(branch for branch in dict.fromkeys(described) if branch.cepstral),
        )
