"""The job file."""

import os
import posixpath
import tomllib
from typing import Any, Self

import tomli_w
from pydantic import Field, field_validator, model_validator

from pdfproj_dist import limits
from pdfproj_dist.data.manifest import MANIFEST_EXTENSIONS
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

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.source is None) == (self.synthetic is None):
            raise ValueError("give either `source` or a [synthetic] table")
        return self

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
        if isinstance(given := values.get("source"), str):
            if not locations.is_url(given := os.path.expanduser(given.replace("\\", "/"))):
                given = locations.join(locations.parent(location), given)
            values["source"] = locations.absolute(given)
        own_preset = values.get("preset", "default")
        if "branches" in values and overrides.get("preset") not in (None, own_preset):
            raise InputError(
                f"{source} lists its own branches, so another preset would change little of it. "
                "Edit the file, or run its source with that preset."
            )
    else:
        values["source"] = location
    values |= {key: value for key, value in overrides.items() if value is not None}
    return Job.checked(values, os.fspath(source))


def _read_toml(location: str) -> dict[str, Any]:
    with locations.open_binary(location) as file:
        content = file.read()
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{location}: is not UTF-8 text. Save it as UTF-8.") from None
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
