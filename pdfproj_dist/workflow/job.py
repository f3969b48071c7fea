"""The job file."""

import os
import posixpath
import re
import tomllib
from typing import Any, Literal, Self

import tomli_w
from pydantic import Field, field_validator, model_validator

from pdfproj_dist import limits
from pdfproj_dist.data.clips import CHECKED, Clip
from pdfproj_dist.data.manifest import COLUMNS, MANIFEST_EXTENSIONS
from pdfproj_dist.data.sources import read_source
from pdfproj_dist.data.tables import read_text
from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.model.settings import Section, Settings


class Synthetic(Section, title="synthetic"):
    labels: int = Field(default=24, ge=2, le=limits.MAX_LABELS)
    clips: int = Field(default=102, ge=2, le=10_000)
    seed: int = Field(default=0, ge=0)


class Job(Settings):
    name: str
    source: str | None = None
    task: Literal["classify", "detect"] = "classify"
    collar: limits.Positive | None = None
    columns: dict[str, str] | None = None
    audio: str | None = None
    synthetic: Synthetic | None = None
    folds: int = Field(default=3, ge=2, le=limits.MAX_FOLDS)
    sample_rate: int | None = Field(
        default=None, ge=limits.MIN_SAMPLE_RATE, le=limits.MAX_SAMPLE_RATE
    )
    skip_bad_files: bool = False
    keep_features: bool = True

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

    def rows(self) -> list[Clip]:
        """Every row of the job's source."""
        if self.source is None:
            raise InputError(
                f"{self.name}: names no source. Give the folder of synthetic audio itself."
            )
        return read_source(self.source, self.columns, self.audio)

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


def load_job(source: str | os.PathLike, **overrides: Any) -> Job:
    """The job in a `.toml` file, or the default job on a folder or manifest.

    `overrides` are top-level keys; None leaves a key as it is.
    """
    location = locations.absolute(os.fspath(source))
    values: dict[str, Any] = {"name": _name_for(location)}
    if locations.extension(location) == ".toml":
        values |= _read_toml(location)
        for key in ("source", "audio"):
            if isinstance(given := values.get(key), str):
                values[key] = locations.resolve(given, locations.parent(location))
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
    values |= {key: value for key, value in overrides.items() if value is not None}
    return Job.checked(values, os.fspath(source))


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
