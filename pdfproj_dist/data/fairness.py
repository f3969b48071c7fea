"""Whether a source can be tested fairly: its test folds, refusals, and what would flatter them."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.special import betainc

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.splits import confined, deal, spread
from pdfproj_dist.data.survey import Facts
from pdfproj_dist.data.table import NOT_TESTED, ClipTable, Links, sharing
from pdfproj_dist.errors import InputError
from pdfproj_dist.limits import MAX_CLIPS, MAX_FOLDS, MAX_LABELS

_EXAMPLES = 3  # in one note
# A trait gives two labels away if a rule on it alone tells them apart this often.
_TELLING_ACCURACY = 0.9
_SIGNIFICANCE = 0.05


class Folded(NamedTuple):
    table: ClipTable
    notes: list[str]
    caveats: list[str]  # the reasons why the error is optimistic


def assign_folds(
    clips: Sequence[Clip], facts: Sequence[Facts], labels: Sequence[str], folds: int, seed: int
) -> Folded:
    """The clips' table, with the manifest's own folds or split, or else with stratified folds."""
    index_of = {label: index for index, label in enumerate(labels)}
    truth = np.array([index_of.get(clip.label, 0) for clip in clips])
    links, given = Links.of(clips, facts), _given_folds(clips)
    # Files stay whole in inner folds only if the manifest keeps them so.
    kept = links._replace(files=[]) if given and _divided(links.files, given) else links
    table = ClipTable.of(clips, facts, truth, kept)
    table = replace(table, fault=np.array([c.label * (c.label not in index_of) for c in clips]))
    if not table.trains.all():
        names = np.where(table.trains, NOT_TESTED, "test")
    elif given:
        names = np.where(confined(truth, np.array(given)), NOT_TESTED, given)
    else:
        fold = deal(truth, table.units[:, 0], folds, seed)
        if 2 * len(np.unique(truth[fold < 0])) >= len(labels):  # too many to leave untested
            fold = spread(truth, table.units, fold, folds, seed)
        numbers = np.searchsorted(np.unique(fold[fold >= 0]), fold)
        names = np.where(fold < 0, NOT_TESTED, numbers.astype(str))
    untested = [repr(labels[each]) for each in np.setdiff1d(truth, truth[names != NOT_TESTED])]
    if table.trains.all() and len(labels) - len(untested) < min(2, len(labels)):
        raise InputError(
            f"The clips of {_abridge(untested, ', ')} cannot be both learnt and tested, as each "
            f"label's {'are in one fold' if given else 'are identical or overlap'}. "
            f"{'Remove the `fold` column' if given else 'Add other recordings'}."
        )

    sides = given or names.tolist()
    copies, files = _divided(links.copies, sides), _divided(links.files, sides)
    one_place = "as a label has no other, so the error says nothing of a new one"
    caveats = {
        "Copies of one sound in different folds": copies,
        "Overlapping spans in different folds": _divided(links.overlaps, sides),
        f"A group is divided between folds, {one_place}": _divided(links.groups, sides, NOT_TESTED),
        f"A file is divided between folds, {one_place}": []
        if given
        else _divided(files, sides, NOT_TESTED),
    }
    findings = {
        "Copies of one sound, kept in one fold": [
            c for c in links.copies if not _divided([c], sides)
        ],
        "Copies of one sound under different labels": _divided(links.copies, truth.tolist()),
        "Clips of one file put in different folds by the manifest": files if given else [],
    }
    notes = _describe(findings, clips)
    if untested:
        cause = (
            "no `test` clips" if not table.trains.all() else "clips in one group, file or fold only"
        )
        notes.append(f"Trained but not tested, for having {cause}: {_abridge(untested, ', ')}.")
    if not given and (found := len(set(sides) - {NOT_TESTED})) < folds:
        notes.append(f"Only {found} of {folds} folds: too many clips must stay together.")
    return Folded(replace(table, fold=names), notes, _describe(caveats, clips))


def telling_traits(
    traits: dict[str, Sequence[Hashable]], truth: np.ndarray, labels: Sequence[str]
) -> Iterator[str]:
    """A caveat for each trait of the files, rather than of their sound, that gives a label away."""
    for trait, values in traits.items():
        kinds = np.unique(np.array(values), return_inverse=True)[1]
        counts = np.zeros((len(labels), kinds.max() + 1))
        np.add.at(counts, (truth, kinds), 1)
        clips = counts.sum(axis=1)
        shares = counts / clips[:, None]
        accuracy = np.array([np.maximum(each, shares).sum(axis=1) / 2 for each in shares])
        trials = 2 * np.minimum.outer(clips, clips)
        by_chance = betainc(accuracy * trials, (1 - accuracy).clip(0) * trials + 1, 0.5)
        telling = (accuracy >= _TELLING_ACCURACY) & (by_chance * len(labels) < _SIGNIFICANCE)
        if telling.any():
            first, second = np.unravel_index((accuracy * telling).argmax(), accuracy.shape)
            yield (
                f"{trait} alone tells {labels[first]!r} from {labels[second]!r}, so the classifier "
                "may have learnt that and not the sound. Record and save all labels alike."
            )


def label_problems(clips: Sequence[Clip], folds: int) -> list[str]:
    """The reasons to refuse these clips that can be seen without decoding them."""
    counts = Counter(clip.label for clip in clips)
    labels, given = sorted(counts), _given_folds(clips)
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
    if not labels:
        problems.append("The source has no clips that can be read. Give some.")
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
    if given:
        return [*problems, *_given_fold_problems(clips, given)]
    return problems + [
        f"Label {label!r} has {counts[label]} clip{'s' * (counts[label] > 1)}, fewer than the "
        f"{folds} folds. Add clips, leave the label out, or ask for fewer folds."
        for label in labels
        if counts[label] < folds
    ]


def trained_labels(clips: Sequence[Clip]) -> list[str]:
    """The labels to learn. If there is only one, any other label of a `test` clip is a fault."""
    return sorted({clip.label for clip in clips if clip.split != "test"})


def _given_folds(clips: Sequence[Clip]) -> list[str]:
    """Each clip's fold or side of the split; empty if the manifest gives none."""
    names = [clip.split or clip.fold or "" for clip in clips]
    return names if any(names) else []


def _given_fold_problems(clips: Sequence[Clip], names: list[str]) -> Iterator[str]:
    is_split = any(clip.split for clip in clips)
    column = "split" if is_split else "fold"
    if len(set(names)) < 2:
        wanted = "both `train` and `test` clips" if is_split else "at least two folds"
        yield f"Every clip's `{column}` is {names[0]!r}. Give {wanted}, or remove the column."
        return
    folds_of = defaultdict(set)
    for clip, name in zip(clips, names, strict=True):
        folds_of[clip.group or ""].add(name)
    for group, found in sorted(folds_of.items()):
        if group and len(found) > 1:
            yield (
                f"Group {group!r} is divided by `{column}` between {', '.join(sorted(found))}. "
                f"Give all its clips one `{column}`, or remove the `group` column."
            )
    trained = trained_labels(clips)
    for label in sorted({clip.label for clip in clips}.difference(trained)) if trained[1:] else ():
        yield f"Label {label!r} has no `train` clips. Add some, or leave the label out."


def _divided(linked: list[list[int]], values: Sequence, ignored: object = None) -> list[list[int]]:
    return [each for each in linked if len({values[index] for index in each} - {ignored}) > 1]


def _describe(findings: dict[str, list[list[int]]], clips: Sequence[Clip]) -> list[str]:
    def example(linked: list[int]) -> str:
        return _abridge(sorted(clips[i].locate(clips[i].path) for i in linked), " and ")

    return [
        f"{finding}: {_abridge(sorted(map(example, found)), '; ')}."
        for finding, found in findings.items()
        if found
    ]


def _abridge(items: list[str], separator: str) -> str:
    rest = [f"{len(items) - _EXAMPLES:,} more"] if len(items) > _EXAMPLES else []
    return separator.join(items[:_EXAMPLES] + rest)
