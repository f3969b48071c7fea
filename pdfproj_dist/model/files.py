"""A model as two files: its design in JSON, and its arrays. Neither can hold code."""

import hashlib
import io
import json
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from pdfproj_dist.errors import InputError
from pdfproj_dist.heads.novelty import Novelty
from pdfproj_dist.heads.ridge import REGRESSIONS, Ridge
from pdfproj_dist.heads.rules import Calibration
from pdfproj_dist.hmm.model import Hmm
from pdfproj_dist.io import locations
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.model.bandwidth import BandPrior
from pdfproj_dist.model.design import Design
from pdfproj_dist.model.habits import Habits, voice
from pdfproj_dist.model.model import Label, Model
from pdfproj_dist.storage import replacing
from pdfproj_dist.storage.formats import refuse_later_format
from pdfproj_dist.storage.run import IDENTITY

MODEL_FORMAT = 1
DESCRIPTION, ARRAYS = "model.json", "arrays.npz"


@dataclass(frozen=True)
class _Description:
    format: int
    labels: tuple[Label, ...]
    design: Design
    arrays_sha256: str


_DESCRIPTION = TypeAdapter(_Description)


def model_files(model: Model) -> dict[str, bytes]:
    """The files by name."""
    parts: dict[str, Any] = {
        **{f"hmms.{v.name}": each for v, each in zip(model.design.views, model.hmms, strict=True)},
        **{
            f"backgrounds.{view.name}": each
            for view, each in zip(model.design.backgrounds, model.backgrounds, strict=True)
        },
        "calibration": model.calibration,
        "novelty": model.novelty,
        "habits": model.habits,
        "band_prior": model.band_prior,
        **({"ridge": model.ridge} if model.ridge else {}),
    }
    arrays = {
        f"{name}.{field}": array
        for name, part in parts.items()
        for field, array in part._asdict().items()
    }
    buffer = io.BytesIO()
    np.savez(buffer, lengths=model.lengths, **arrays)
    checksum = hashlib.sha256(buffer.getbuffer()).hexdigest()
    description = _Description(MODEL_FORMAT, model.labels, model.design, checksum)
    return {ARRAYS: buffer.getvalue(), DESCRIPTION: _DESCRIPTION.dump_json(description, indent=1)}


def write_model(model: Model, location: str) -> None:
    """Into a new or empty folder, or over another model."""
    folder = Folder(location)
    if folder.file_in_the_way() or set(folder.names()) - {DESCRIPTION, ARRAYS}:
        raise InputError(f"{location}: holds something other than a model. Choose another folder.")
    replacing.settle(folder, [DESCRIPTION])
    replacing.replace(folder, model_files(model), [DESCRIPTION])


def read_model(location: str) -> Model:
    """The model in a folder, or in the run whose folder this is."""
    location = os.path.expanduser(location)  # as writing does
    if locations.is_folder(inner := locations.join(location, "model")):
        location = inner
    elif not locations.is_url(location):
        _refuse_lookalike(location)
    contents = {}
    for name in (DESCRIPTION, ARRAYS):
        with locations.open_binary(locations.join(location, name)) as file:
            contents[name] = file.read()
    try:
        found = json.loads(contents[DESCRIPTION])["format"]
        refuse_later_format(location, "model", found, MODEL_FORMAT)
        description = _DESCRIPTION.validate_json(contents[DESCRIPTION])
        if hashlib.sha256(contents[ARRAYS]).hexdigest() != description.arrays_sha256:
            raise ValueError(f"{ARRAYS} does not match its checksum")
        with np.load(io.BytesIO(contents[ARRAYS]), allow_pickle=False) as arrays:
            model = _assemble(description, dict(arrays))
        _check_shapes(model)
    except InputError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{location}: the model is damaged ({cause}). Copy it again, or rerun its job."
        ) from error
    return model


def _refuse_lookalike(path: str) -> None:
    if os.path.isfile(path):
        raise InputError(f"{path}: is a file. Give a model's folder, or its run's.")
    if os.path.isfile(os.path.join(path, IDENTITY)):
        raise InputError(f"{path}: this run has no model yet. See `pdfproj status`.")


def _assemble(description: _Description, arrays: dict[str, np.ndarray]) -> Model:
    def fields(name: str, names: tuple[str, ...]) -> list[np.ndarray]:
        return [arrays[f"{name}.{field}"] for field in names]

    design = description.design
    return Model(
        design,
        description.labels,
        tuple(Hmm(*fields(f"hmms.{view.name}", Hmm._fields)) for view in design.views),
        tuple(Hmm(*fields(f"backgrounds.{view.name}", Hmm._fields)) for view in design.backgrounds),
        Ridge(*fields("ridge", Ridge._fields)) if design.fused else None,
        Calibration(*fields("calibration", Calibration._fields)),
        Novelty(*fields("novelty", Novelty._fields)),
        arrays["lengths"],
        Habits(*fields("habits", Habits._fields)),
        BandPrior(*fields("band_prior", BandPrior._fields)),
    )


def _check_shapes(model: Model) -> None:
    """The kernels trust these shapes, and would read past an array that broke them."""
    design, labels = model.design, len(model.labels)
    expected: list[tuple[np.ndarray, tuple[int, ...]]] = [
        (model.calibration.offsets, (labels,)),
        (model.habits.means, (labels, voice(design).branch.dimension)),
    ]
    if model.ridge:
        expected.append((model.ridge.weights, (design.layout.sizes.sum(), labels, REGRESSIONS)))
    for views, hmms, stack in (
        (design.views, model.hmms, (labels,)),
        (design.backgrounds, model.backgrounds, ()),
    ):
        for view, hmm in zip(views, hmms, strict=True):
            states = max(hmm.start.shape[-1], 1)
            shapes = (states,), (states, states), (states, view.whitener_entries)
            expected += [(a, stack + shape) for a, shape in zip(hmm, shapes, strict=True)]
    if any(array.shape != shape for array, shape in expected):
        raise ValueError(f"{DESCRIPTION} and {ARRAYS} disagree")
