"""A model as two files: its design in JSON, and its arrays. Neither can hold code."""

import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from annotated_types import Len
from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from pdfproj_dist import limits
from pdfproj_dist.detection.detector import ClipDetector, Detector, DetectorSettings
from pdfproj_dist.errors import InputError
from pdfproj_dist.heads.fusion import Ridge
from pdfproj_dist.heads.head import Calibration
from pdfproj_dist.heads.novelty import Novelty, likelihood_cues
from pdfproj_dist.heads.references import References
from pdfproj_dist.hmm.model import Hmm
from pdfproj_dist.io import locations
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.model.design import Design
from pdfproj_dist.model.evidence import Bank
from pdfproj_dist.model.migrations import from_format_1
from pdfproj_dist.model.model import Head, Label, Model
from pdfproj_dist.model.settings import Settings
from pdfproj_dist.model.statistics import TrainingStatistics
from pdfproj_dist.storage import replacing
from pdfproj_dist.storage.formats import refuse_later_format
from pdfproj_dist.storage.run import IDENTITY, folder_at

MODEL_FORMAT = 2
DESCRIPTION, ARRAYS = "model.json", "arrays.npz"
_CHECKSUM = "arrays_sha256"


@with_config(ConfigDict(allow_inf_nan=False, extra="forbid"))
@dataclass(frozen=True)
class _Description:
    format: int
    labels: Annotated[tuple[Label, ...], Len(1, limits.MAX_LABELS)]
    settings: Settings
    design: Design
    arrays_sha256: str
    detector: DetectorSettings | ClipDetector = field(default_factory=ClipDetector)


_DESCRIPTION = TypeAdapter(_Description)


def model_files(model: Model) -> dict[str, bytes]:
    """The files by name."""
    arrays = {
        f"{name}.{key}": array
        for name, part in _parts(model)
        for key, array in part._asdict().items()
    }
    detector: Any = model.detector
    if isinstance(detector, Detector):
        arrays, detector = arrays | detector.to_arrays(), detector.settings
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    checksum = hashlib.sha256(buffer.getbuffer()).hexdigest()
    description = _Description(
        MODEL_FORMAT, model.labels, model.settings, model.design, checksum, detector
    )
    return {ARRAYS: buffer.getvalue(), DESCRIPTION: _DESCRIPTION.dump_json(description, indent=1)}


def _parts(model: Model) -> Iterator[tuple[str, Any]]:
    for kind, hmms in model.bank._asdict().items():
        yield from zip((f"{kind}.{view.name}" for view in model.design.views), hmms, strict=False)
    yield from ((name, part) for name, part in model.head._asdict().items() if part)
    yield "statistics", model.statistics


def write_model(model: Model, location: str) -> None:
    """Write a model into a new or empty folder, or over another model."""
    folder = folder_at(location)
    if not folder.file_in_the_way() and set(folder.names()) <= {DESCRIPTION, ARRAYS}:
        replacing.settle(folder, [DESCRIPTION])
        if not folder.names() or _holds_a_model(folder):
            return replacing.replace(folder, model_files(model), [DESCRIPTION])
    raise InputError(f"{location}: holds something other than a model. Choose another folder.")


def _holds_a_model(folder: Folder) -> bool:
    """Whether its files are ours: other tools write a model.json too."""
    with suppress(FileNotFoundError, IsADirectoryError, ValueError, TypeError):
        return {"format", "design", _CHECKSUM} <= set(json.loads(folder.read(DESCRIPTION)))
    return False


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
    return model_from_files(contents, location)


def model_from_files(contents: Mapping[str, bytes], location: str) -> Model:
    """The model in these files, which messages call `location`."""
    try:
        values = json.loads(contents[DESCRIPTION])
        found = values["format"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged(location, error) from error
    if type(found) is int:
        refuse_later_format(location, "model", found, MODEL_FORMAT)
    try:
        if found not in (1, MODEL_FORMAT):
            raise ValueError(f"there is no format {found!r}")
        arrays = _read_arrays(contents[ARRAYS], values[_CHECKSUM])
        if found == 1:
            values, arrays = from_format_1(values, arrays)
        model = _assemble(_DESCRIPTION.validate_json(json.dumps(values)), arrays)
        _check_arrays(model)
    except Exception as error:
        raise _damaged(location, error) from error
    return model


def _damaged(location: str, error: Exception) -> InputError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return InputError(
        f"{location}: the model is damaged ({cause}). Copy it again, or rerun its job."
    )


def _refuse_lookalike(path: str) -> None:
    if os.path.isfile(path):
        raise InputError(f"{path}: is a file. Give a model's folder, or its run's.")
    if os.path.isfile(os.path.join(path, IDENTITY)):
        raise InputError(f"{path}: this run has no model yet. See `pdfproj status`.")


def _read_arrays(content: bytes, checksum: str) -> dict[str, np.ndarray]:
    if hashlib.sha256(content).hexdigest() != checksum:
        raise ValueError(f"{ARRAYS} does not match its checksum")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(each.file_size for each in archive.infolist()) > len(content):
            raise ValueError(f"{ARRAYS} unpacks to more than its size")
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return dict(arrays)


def _assemble(description: _Description, arrays: dict[str, np.ndarray]) -> Model:
    def part(kind: Any, name: str) -> Any:
        return kind(*(arrays[f"{name}.{key}"] for key in kind._fields))

    design, detector = description.design, description.detector
    return Model(
        description.settings,
        design,
        description.labels,
        Bank(
            tuple(part(Hmm, f"hmms.{view.name}") for view in design.views),
            tuple(part(Hmm, f"backgrounds.{view.name}") for view in design.backgrounds),
        ),
        Head(
            part(Ridge, "ridge") if design.fused else None,
            part(Calibration, "calibration"),
            part(Novelty, "novelty"),
            part(References, "references") if "references.rows" in arrays else None,
        ),
        part(TrainingStatistics, "statistics"),
        detector
        if isinstance(detector, ClipDetector)
        else Detector.from_arrays(detector, arrays, len(description.labels) - 1),
    )


def _check_arrays(model: Model) -> None:
    """Raise ValueError for arrays that a kernel would read past, or that give no probabilities."""
    design, labels = model.design, len(model.labels)
    ridge, calibration, novelty, references = model.head
    dimension, views = design.synthesis_view.branch.dimension, len(design.views)
    values, families = design.layout.sizes.sum(), len(design.compared) if references else 0
    cues = (1 if design.fused else 2) + len(likelihood_cues(views)) + families + bool(references)
    moments = len(novelty.typical), labels, cues
    regressions = max(ridge.weights.shape[-1], 1) if ridge else 0
    experts = regressions + views if ridge else 1
    expected: list[tuple[Any, tuple[tuple[int, ...], ...]]] = [
        (calibration, ((experts,), (labels,), (labels,), (labels + 1, labels))),
        (novelty, (moments, moments, (cues,), (cues,), (max(novelty.quantiles.size, 1),))),
        (model.statistics, ((labels,), (), (2,), (labels,), (labels, dimension), (2, dimension))),
        *([(ridge, ((values,), (values,), (values, labels, regressions)))] if ridge else []),
    ]
    if references:
        (count, _, size), scales = references.rows.shape, (labels, families, len(design.described))
        usual = (labels, families, size), (labels, design.layout.resonances)
        shapes = (count, families, size), *[(count,)] * 3, scales, *usual, ()
        expected.append((references, shapes))
        if not (set(references.kind.tolist()) <= set(range(moments[0])) and references.penalty > 0):
            raise ValueError(f"{ARRAYS} holds impossible references")
    for hmms, stack, states in (
        (model.bank.hmms, (labels,), design.recipe.states),
        (model.bank.backgrounds, (), design.fisher_scores.states),
    ):
        for view, hmm in zip(design.views, hmms, strict=False):
            sizes = (), (states,), (view.whitener_entries,)
            expected.append((hmm, tuple((*stack, states, *size) for size in sizes)))
    priors = design.rule.priors or model.labels
    if any(tuple(array.shape for array in part) != shapes for part, shapes in expected) or not (
        len(set(model.labels)) == len(priors) == labels
    ):
        raise ValueError(f"{DESCRIPTION} and {ARRAYS} disagree")
    for name, part in _parts(model):
        if not all(np.isfinite(each).all() for each in part if each.dtype.kind != "U"):
            raise ValueError(f"{name} holds values that are not finite numbers")
        if isinstance(part, Hmm) and not (part.start.min() > 0 and part.transitions.min() > 0):
            raise ValueError(f"{name} holds impossible probabilities")
    lengths = model.statistics.lengths
    if novelty.spread.min() <= 0 or not 0 < lengths.min() <= lengths.max() <= 2**27:
        raise ValueError(f"{ARRAYS} holds impossible statistics")
