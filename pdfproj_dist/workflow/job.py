"""The job file."""

import difflib
import itertools
import json
import math
import os
import posixpath
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import tomli_w
from pydantic import Field, field_validator, model_validator

from pdfproj_dist import limits
from pdfproj_dist.data.clips import CHECKED, Clip
from pdfproj_dist.data.corrections import read_corrected
from pdfproj_dist.data.manifest import COLUMNS, MANIFEST_EXTENSIONS
from pdfproj_dist.data.tables import read_text
from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.model.settings import BranchRow, Section, Settings
from pdfproj_dist.projection.branch import Branch

Sources = str | os.PathLike | Sequence[str | os.PathLike]  # later ones correct the first
MAX_SETTINGS = 100  # in a sweep
SWEPT_KEYS = (
    *("clips_per_label", "folds", "sample_rate"),
    *(key for key in Settings.model_fields if key not in Settings.TABLES),
    *(f"{name}.{key}" for name, table in Settings.TABLES.items() for key in table.model_fields),
)
_LONGEST_NAMED_VALUE = 30


class Synthetic(Section, title="synthetic"):
    labels: int = Field(default=24, ge=2, le=limits.MAX_LABELS)
    clips: int = Field(default=102, ge=2, le=10_000)
    seed: int = Field(default=0, ge=0)


class Job(Settings):
    name: str
    source: str | None = None
    corrections: list[str] | None = None
    task: Literal["classify", "detect"] = "classify"
    collar: limits.Positive | None = None
    columns: dict[str, str] | None = None
    audio: str | None = None
    synthetic: Synthetic | None = None
    folds: int = Field(default=3, ge=2, le=limits.MAX_FOLDS)
    sample_rate: int | None = Field(
        default=None, ge=limits.MIN_SAMPLE_RATE, le=limits.MAX_SAMPLE_RATE
    )
    clips_per_label: int | None = Field(default=None, ge=1, le=limits.MAX_CLIPS)
    skip_bad_files: bool = False
    keep_features: bool = True
    sweep: dict[str, list[Any]] | None = None

    @field_validator("name")
    @classmethod
    def _names_a_folder(cls, name: str) -> str:
        if not name.strip(". ") or "/" in name or "\\" in name:
            raise ValueError("must be a folder's name, with no slash")
        return name

    @field_validator("preset", "task", mode="before")
    @classmethod
    def _in_any_case(cls, name: object) -> object:
        return name.strip().lower() if isinstance(name, str) else name

    @field_validator("columns", mode="before")
    @classmethod
    def _maps_columns(cls, given: object) -> object:
        """Takes a table, or the command line's `path=filename,label=category`."""
        if isinstance(given, str):
            pairs = [pair.partition("=") for pair in re.split(",(?=[^,=]*=)", given)]
            given = {ours.strip().lower(): theirs.strip() for ours, _, theirs in pairs}
            if len(given) < len(pairs):
                raise ValueError("names a column twice; keep one")
        if isinstance(given, dict) and (unknown := sorted(given.keys() - set(COLUMNS))):
            raise ValueError(
                f"{unknown[0]!r} is not one of {', '.join(COLUMNS)}; put the table's own name "
                "after the equals sign, as in path=filename,label=category"
            )
        return given

    @field_validator("sweep", mode="before")
    @classmethod
    def _is_a_grid(cls, given: object) -> object:
        """Takes `hmm.states` with or without quotes. Without them, TOML makes a table of `hmm`."""
        if not isinstance(given, dict):
            return given
        grid: dict[str, list] = {}
        for name, entry in given.items():
            is_table = name in Settings.TABLES and isinstance(entry, dict)
            for key, values in (
                ((f"{name}.{k}", v) for k, v in entry.items()) if is_table else [(name, entry)]
            ):
                if key in grid:
                    raise ValueError(f"{key!r} is listed twice; keep one list")
                grid[key] = _checked_axis(key, values)
        if (count := math.prod(map(len, grid.values()))) > MAX_SETTINGS:
            raise ValueError(f"{count:,} settings are over the limit of {MAX_SETTINGS}; use fewer")
        return grid or None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.source is None) == (self.synthetic is None):
            raise ValueError("give either `source` or a [synthetic] table")
        return self

    @model_validator(mode="after")
    def _collar_has_a_use(self) -> Self:
        if self.collar is not None and self.task != "detect":
            raise ValueError("`collar` is for the task `detect`; add --task detect")
        return self

    @model_validator(mode="after")
    def _clips_per_label_has_a_use(self) -> Self:
        if self.clips_per_label is not None and self.task == "detect":
            raise ValueError(
                "`clips_per_label` is for the task `classify`; a detector learns from all the "
                f"annotated time, which {CHECKED} rows can limit"
            )
        return self

    def grid(self) -> list[Setting]:
        """Each setting of the sweep, with the last key varying fastest."""
        sweep, settings = self.sweep or {}, []
        for places in itertools.product(*(range(len(each)) for each in sweep.values())):
            values = {key: sweep[key][place] for key, place in zip(sweep, places, strict=True)}
            texts = {
                key: _short_text(values[key], at) for key, at in zip(sweep, places, strict=True)
            }
            changed = self.model_dump(exclude={"sweep"})
            for key, value in values.items():
                table, _, inner = key.rpartition(".")
                (changed[table] if table else changed)[inner] = value
            settings.append(Setting(values, texts, Job.checked(changed, "sweep")))
        return settings

    @property
    def sources(self) -> list[str]:
        """The source, unless the sounds are synthetic, and those that correct it."""
        return [*filter(None, [self.source]), *(self.corrections or ())]

    def rows(self) -> list[Clip]:
        """Every row of the job's source, as corrected."""
        if self.source is None:
            raise InputError(
                f"{self.name}: names no source. Give the folder of synthetic audio itself."
            )
        return read_corrected(self.sources, self.task == "detect", self.columns, self.audio)

    def clips(self) -> list[Clip]:
        """The labelled clips of the job's source, without its `(checked)` rows."""
        if not (clips := [row for row in self.rows() if row.label != CHECKED]):
            raise InputError(f"{self.source}: marks no events. Label some, and run it again.")
        return clips

    def as_toml(self) -> str:
        values = self.model_dump(exclude_none=True)
        return tomli_w.dumps(
            {key: values[key] for key in ("name", "source") if key in values} | values
        )


class Setting(NamedTuple):
    """One point of a sweep's grid."""

    values: dict[str, Any]  # by swept key
    texts: dict[str, str]  # the same, as a name or an axis shows them
    job: Job

    @property
    def name(self) -> str:
        return ", ".join(f"{key}={text}" for key, text in self.texts.items())


def _checked_axis(key: str, values: object) -> list:
    if key in Job.model_fields and key not in (*SWEPT_KEYS, *Settings.TABLES):
        raise ValueError(f"{key!r} cannot be swept; to set it, move it above the first table")
    if key not in SWEPT_KEYS:
        names = {name.rpartition(".")[2]: name for name in SWEPT_KEYS}
        nearest = difflib.get_close_matches(str(key).rpartition(".")[2].lower(), names, 1, 0)[0]
        raise ValueError(f"unknown key {key!r}; the nearest valid key is {names[nearest]!r}")
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise ValueError(f"{key!r} needs a list of values, in square brackets")
    # Python's callers may give a range, an array, or Branch objects.
    listed = json.loads(json.dumps([*itertools.islice(values, 10_000)], default=_plain))
    if not listed or None in listed:
        raise ValueError(f"{key!r} lacks a value; list the ones to try")
    if repeated := [value for place, value in enumerate(listed) if value in listed[:place]]:
        raise ValueError(f"{key!r} lists {repeated[0]!r} twice; remove one")
    return listed


def _plain(value: Any) -> Any:
    if isinstance(value, Branch):
        return BranchRow.model_validate(value).model_dump(exclude_none=True)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _short_text(value: Any, place: int) -> str:
    """A value as TOML has it, or its number in its list if it is long or holds labels."""
    text = value if isinstance(value, str) else json.dumps(value)
    return f"#{place + 1}" if len(text) > _LONGEST_NAMED_VALUE or "{" in text else text


def load_job(sources: Sources, **overrides: Any) -> Job:
    """The job in a `.toml` file, or the default job on a folder or manifest.

    Further sources follow the job's own `corrections`. `overrides` are top-level keys; None
    leaves a key as it is.
    """
    source, *later = _listed(sources) or [""]
    if not source:
        raise InputError("No source is given. Give a job file, a manifest or a folder.")
    location = locations.absolute(source)
    values: dict[str, Any] = {"name": _name_for(location)}
    if locations.extension(location) == ".toml":
        values |= _resolved(_read_toml(location), locations.parent(location))
        own_preset = str(values.get("preset", "default")).lower()
        if "branches" in values and (overrides.get("preset") or own_preset).lower() != own_preset:
            raise InputError(
                f"{source} lists its own branches, so another preset would change little of it. "
                "Edit the file, or run its source with that preset."
            )
    else:
        values["source"] = location
    if overrides.get("audio") is not None:
        overrides["audio"] = locations.absolute(os.fspath(overrides["audio"]))
    later += _listed(overrides.pop("corrections", None) or ())
    values |= {key: value for key, value in overrides.items() if value is not None}
    job = Job.checked(values, source)
    if swept := [key for key in job.sweep or () if overrides.get(key) is not None]:
        raise InputError(f"{source}: its [sweep] sets `{swept[0]}`. Give that in one place only.")
    job.grid()  # so that a bad value is refused before any work
    corrections = [*(job.corrections or ()), *map(locations.absolute, later)]
    if files := [each for each in corrections if locations.extension(each) == ".toml"]:
        raise InputError(f"{files[0]}: a job file cannot correct a source. Give it first.")
    return job.model_copy(update={"corrections": corrections or None})


def _listed(sources: Sources) -> list[str]:
    one = isinstance(sources, str | os.PathLike)
    return [*map(os.fspath, [sources] if one else sources)]  # type: ignore[arg-type]


def _resolved(values: dict[str, Any], folder: str) -> dict[str, Any]:
    """A job file's values, with its paths taken from its folder and a list of sources divided."""

    def resolve(given: Any) -> Any:
        if isinstance(given, list):
            return [*map(resolve, given)]
        return locations.resolve(given, folder) if isinstance(given, str) else given

    values |= {k: resolve(values[k]) for k in ("source", "corrections", "audio") if k in values}
    if isinstance(later := values.get("corrections", []), str):
        values["corrections"] = later = [later]
    if isinstance(given := values.get("source"), list) and given and isinstance(later, list):
        values |= {"source": given[0], "corrections": given[1:] + later}
    return values


def _read_toml(location: str) -> dict[str, Any]:
    try:
        return tomllib.loads(re.sub("\r\n?", "\n", read_text(location)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{location}: is not valid TOML: {error}. Text needs quotes, and a path with "
            "backslashes needs single ones."
        ) from None


def _name_for(location: str) -> str:
    """Manifests tend to have the same few names, so their folder's is added."""
    stem, suffix = posixpath.splitext(locations.base_name(location))
    if suffix.lower() == ".toml":
        return stem
    if suffix.lower() in MANIFEST_EXTENSIONS:
        return f"{locations.base_name(locations.parent(location))}-{stem}".lstrip("-")
    return stem + suffix or "run"
