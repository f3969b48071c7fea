"""Decide which clips are held out together, and refuse sets that cannot be tested fairly."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.errors import InputError
from pdfproj_dist.heads.folds import partition
from pdfproj_dist.limits import MAX_CLIPS, MAX_FOLDS, MAX_LABELS
from pdfproj_dist.workflow.units import Bond, number_units, overlapping, sharing

_EXAMPLES = 3  # in one note


@dataclass(frozen=True)
class Folds:
    fold: np.ndarray  # each clip's fold name
    tested: np.ndarray  # False for the `train` clips of a split
    unit: np.ndarray  # clips with one number must stay together in any further division
    notes: list[str]


def assign_folds(clips: Sequence[Clip], digests: Sequence[str], folds: int, seed: int) -> Folds:
    """The manifest's own folds or split, or else `folds` stratified ones."""
    if problems := label_problems(clips, folds):
        raise InputError(*problems)
    files = sharing(clip.path for clip in clips)
    copies = sharing(digests)
    overlaps = overlapping(clips, files)
    bonds = [*sharing(clip.group for clip in clips), *copies, *overlaps]
    labels = [clip.label for clip in clips]

    if given := _given_folds(clips):
        names = given
        # Files are units only if the user treats them so. The labels of tested clips have no say.
        loose_files = _divided(files, names)
        unit = number_units(bonds if loose_files else bonds + files, digests)
    else:
        unit, loose_files = _units_with_whole_files(labels, digests, bonds, files, folds)
        codes = np.unique(labels, return_inverse=True)[1]
        names = [str(part) for part in partition(codes, unit, folds, seed)]
        if problems := list(_unlearnable_labels(labels, names)):
            raise InputError(*problems)

    parted = "which flatters the result"
    cause = "by the manifest" if given else "as a label has fewer files than folds"
    findings = {
        "Identical audio, kept in one fold": [c for c in copies if not _divided([c], names)],
        f"Identical audio in different folds, {parted}": _divided(copies, names),
        "Identical audio under different labels": _divided(copies, labels),
        f"Overlapping spans in different folds, {parted}": _divided(overlaps, names),
        f"Clips of one file put in different folds {cause}, {parted}": _divided(loose_files, names),
    }
    notes = [_note(finding, found, clips) for finding, found in findings.items() if found]
    if not given and len(set(names)) < folds:
        notes.append(f"Only {len(set(names))} of {folds} folds: too many clips must stay together.")
    tested = np.array([clip.split != "train" for clip in clips])
    return Folds(np.array(names), tested, unit, notes)


def label_problems(clips: Sequence[Clip], folds: int) -> list[str]:
    """The reasons to refuse these clips that can be seen without decoding them."""
    labels = sorted({clip.label for clip in clips})
    given = _given_folds(clips)
    problems = [
        f"{count:,} {things} are more than the limit of {limit:,}. {remedy}"
        for count, limit, things, remedy in (
            (len(clips), MAX_CLIPS, "clips", "Use fewer."),
            (len(labels), MAX_LABELS, "labels", "Check that each label names a kind of sound."),
            (len(set(given)) or folds, MAX_FOLDS, "folds", "Use fewer."),
        )
        if count > limit
    ]
    if problems:  # every label would be listed below as well
        return problems
    if len(labels) < 2:
        found = f"only one label, {labels[0]!r}" if labels else "no clips"
        problems.append(f"The source has {found}. Give clips of at least two labels.")
    problems += [
        f"Labels {labels[first]!a} and {labels[second]!a} differ only in how an accent is encoded. "
        "Retype one of them."
        for first, second, *_ in sharing(unicodedata.normalize("NFC", label) for label in labels)
    ]
    problems += [
        f"Label {label!a} is not UTF-8 text. Rename its folder."
        for label in labels
        if label.encode(errors="replace").decode() != label
    ]
    problems += _given_fold_problems(clips, given) if given else _scarce_labels(clips, folds)
    return problems


def _given_folds(clips: Sequence[Clip]) -> list[str]:
    """Empty if the manifest gives none."""
    names = [clip.split or clip.fold or "" for clip in clips]
    return names if any(names) else []


def _values_by_key(keys: Iterable[str], values: Iterable[Hashable]) -> dict[str, set]:
    found = defaultdict(set)
    for key, value in zip(keys, values, strict=True):
        found[key].add(value)
    return dict(sorted(found.items()))


def _divided(bonds: Iterable[Bond], values: Sequence[str]) -> list[Bond]:
    return [bond for bond in bonds if len({values[index] for index in bond}) > 1]


def _scarce_labels(clips: Sequence[Clip], folds: int) -> Iterator[str]:
    if folds < 2:
        yield f"Holding clips out takes at least 2 folds, not {folds}."
    noun = "group" if any(clip.group for clip in clips) else "clip"
    members = (clip.group or index for index, clip in enumerate(clips))
    for label, found in _values_by_key((clip.label for clip in clips), members).items():
        if len(found) < folds:
            yield (
                f"Label {label!r} has {len(found)} {noun}{'s' * (len(found) > 1)}, fewer than the "
                f"{folds} folds. Add {noun}s, leave the label out, or ask for fewer folds."
            )


def _given_fold_problems(clips: Sequence[Clip], names: list[str]) -> Iterator[str]:
    is_split = any(clip.split for clip in clips)
    column = "split" if is_split else "fold"
    if len(set(names)) < 2:
        wanted = "both `train` and `test` clips" if is_split else "at least two folds"
        yield f"Every clip's `{column}` is {names[0]!r}. Give {wanted}, or remove the column."
        return
    for group, found in _values_by_key((clip.group or "" for clip in clips), names).items():
        if group and len(found) > 1:
            yield (
                f"Group {group!r} is divided by `{column}` between {', '.join(sorted(found))}. "
                f"Give all its clips one `{column}`, or remove the `group` column."
            )
    for label, found in _values_by_key((clip.label for clip in clips), names).items():
        if is_split and "train" not in found:
            yield f"Label {label!r} has no `train` clips. Add some, or leave the label out."
        elif not is_split and len(found) == 1:
            yield (
                f"Label {label!r} is only in fold {found.pop()!r}, so that fold's classifier "
                "cannot learn it. Put its clips in at least two folds, or leave the label out."
            )


def _units_with_whole_files(
    labels: list[str], digests: Sequence[str], bonds: list[Bond], files: list[Bond], folds: int
) -> tuple[np.ndarray, list[Bond]]:
    """Units that keep files whole where each label can still reach every fold; the other files."""
    unit = number_units(bonds + files, digests)
    units_of_label = Counter(label for label, _ in set(zip(labels, unit.tolist(), strict=True)))
    whole: list[Bond] = []
    loose: list[Bond] = []
    for file in files:
        is_scarce = any(units_of_label[labels[index]] < folds for index in file)
        (loose if is_scarce else whole).append(file)
    return (number_units(bonds + whole, digests) if loose else unit), loose


def _unlearnable_labels(labels: list[str], names: list[str]) -> Iterator[str]:
    for label, found in _values_by_key(labels, names).items():
        if len(found) == 1:
            yield (
                f"All clips of label {label!r} fall in one fold, as they are identical, overlap or "
                "share a group, so it cannot be both learnt and tested. Add other recordings of it."
            )


def _note(finding: str, bonds: list[Bond], clips: Sequence[Clip]) -> str:
    examples = sorted(
        _abridge(sorted(clips[index].locate(clips[index].path) for index in bond), " and ")
        for bond in bonds
    )
    return f"{finding}: {_abridge(examples, '; ')}."


def _abridge(items: list[str], separator: str) -> str:
    rest = [f"{len(items) - _EXAMPLES:,} more"] if len(items) > _EXAMPLES else []
    return separator.join(items[:_EXAMPLES] + rest)
