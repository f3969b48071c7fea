"""The steps that learn how typical a clip is of its label, from one fit's held-out clips."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pdfproj_dist.data.augmentation import KINDS
from pdfproj_dist.data.table import ClipTable
from pdfproj_dist.heads.head import Evidence
from pdfproj_dist.heads.novelty import Cues, Novelty, contrast_cues, label_cues
from pdfproj_dist.heads.references import Families, References
from pdfproj_dist.storage.pieces import Arrays, Piece
from pdfproj_dist.workflow.blocks import Rows

_ALL_REFERENCES, _FEWEST_REFERENCES, _MOST_REFERENCES = 1024, 16, 256
REFERENCES = "references."  # begins their keys in a piece


class HeldOut(NamedTuple):
    """Some clips of a fit's inner folds."""

    rows: np.ndarray  # in the table
    truth: np.ndarray
    kind: np.ndarray
    n_samples: np.ndarray
    cube: list[Rows]


def reference_count(labels: int) -> int:
    """The most clips of a label that new clips are compared with, copies apart."""
    return int(np.clip(_ALL_REFERENCES // labels, _FEWEST_REFERENCES, _MOST_REFERENCES))


def kinds_of(table: ClipTable, rows: np.ndarray) -> np.ndarray:
    """0 for a clip itself, and from 1 up a training copy's kind."""
    numbers = table.copy[rows].astype(np.intp)
    return np.where(numbers, 1 + (numbers - 1) % len(KINDS), 0)


def names_of(table: ClipTable, rows: np.ndarray) -> np.ndarray:
    """Each clip's file, and its start if it has one."""
    clips = zip(table.path[rows].tolist(), table.start[rows].tolist(), strict=True)
    return np.array([os.fsdecode(path) + f" from {at:g} s" * (at == at) for path, at in clips])


def load_cube(views: Sequence[Rows]) -> np.ndarray:
    """(clips, labels or values, views)."""
    return np.stack([each.load() for each in views], axis=2)


class LabelClips(NamedTuple):
    """The references of one label."""

    label: int
    clips: HeldOut
    units: np.ndarray  # which are left out together
    sources: np.ndarray
    baselines: list[Rows]
    descriptors: list[Rows]


def references_of(some: Sequence[LabelClips], families: Families, bins: int, labels: int) -> Arrays:
    """Some labels' references, and the cues that each of them has when it is held out."""
    parts, cues = [], []
    for label, clips, units, sources, baselines, described in some:
        residuals = np.empty((len(units), 0))
        if described:
            rows = np.hstack([each.load() for each in described], dtype=np.float32)
            references, residuals = References.of_label(
                rows, families, label, labels, clips.kind, sources, units, bins
            )
            parts.append(references)
        likelihood = load_cube(clips.cube)[:, label]
        values = label_cues(likelihood, load_cube(baselines), clips.n_samples, residuals)
        cues.append(Cues(values, clips.truth, clips.kind, clips.rows))
    arrays = dict(zip(Cues._fields, map(np.concatenate, zip(*cues, strict=True)), strict=True))
    return arrays | _keyed(parts)


def novelty_of(sample: HeldOut, ridge: Piece | None, references: Sequence[Piece]) -> Arrays:
    """The fit's `Novelty`, with all labels' references. Without any, `sample` is in-sample."""
    outputs = ridge["outputs"] if ridge else None
    evidence = Evidence.of(load_cube(sample.cube), sample.n_samples, outputs)
    if not references:
        return Novelty.in_sample(evidence)._asdict()
    labels, pieces = evidence.cube.shape[1], [piece.load() for piece in references]
    own = Cues(*(np.concatenate([each[key] for each in pieces]) for key in Cues._fields))
    contrast = Cues(contrast_cues(evidence), sample.truth, sample.kind, sample.rows)
    arrays = Novelty.fit(contrast, own, *evidence.cube.shape[1:])._asdict() | _keyed(
        [*filter(None, map(unkeyed, pieces))]
    )
    # A label of one clip has no references, and its place holds another's.
    place = np.searchsorted(np.unique(own.label), np.arange(labels)).clip(
        max=len(set(own.label)) - 1
    )
    for key in arrays.keys() & {REFERENCES + key for key in ("scales", "centres", "resonances")}:
        arrays[key] = arrays[key][place]
    return arrays


def _keyed(parts: Sequence[References]) -> Arrays:
    joined = References.join(parts)._asdict() if parts else {}
    return {REFERENCES + key: array for key, array in joined.items()}


def unkeyed(arrays: Arrays) -> References | None:
    """The references among a piece's or a model's arrays."""
    if f"{REFERENCES}rows" not in arrays:
        return None
    return References(*(arrays[REFERENCES + key] for key in References._fields))
