"""Folds and inner folds: which clips train which models, so that none scores a clip that it saw.

scikit-learn's splitters refuse labels with few groups, and deal every label again when one changes.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash

from pdfproj_dist.data.table import NO_PARENT, NOT_TESTED, ClipTable

# A clip's role in a fit. From 0 up, it trains and is held out in that inner fold.
TRAINS = -1  # and is not scored
IN_SAMPLE = -2  # trains, and is scored all the same, as no clip of the fit can be held out
TESTED = -3
UNUSED = -4
UNSCORED = -1  # in place of a training set

_INNER_FOLDS = 3
# With k folds as inner folds, the models that leave out folds i and j serve both; past this
# many folds that is still more models than fresh inner folds for each.
_MOST_SHARED_FOLDS = 6


def partition(labels: np.ndarray, units: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each clip's fold, stratified by label, with each unit whole.

    Clips' order does not matter. A label whose units are its own is dealt whatever the others do.
    """
    labels = np.unique(labels, return_inverse=True)[1]
    keys, units, sizes = np.unique(units, return_inverse=True, return_counts=True)
    shuffled = _scramble(keys, seed)
    pair_labels, pair_units = np.unique([labels, units], axis=1)
    is_mixed = np.bincount(pair_units, minlength=len(keys)) > 1
    fold = np.zeros(len(keys), np.intp)
    if is_mixed.any():
        mixed = is_mixed[pair_units]
        chances = np.bincount(pair_labels)
        fold[is_mixed] = _deal_mixed_units(
            pair_labels[mixed],
            pair_units[mixed],
            chances,
            sizes[is_mixed],
            shuffled[is_mixed],
            folds,
        )
    held = np.zeros((labels.max(initial=0) + 1, folds), np.intp)
    np.add.at(held, (labels, fold[units]), is_mixed[units])
    for label, own in enumerate(np.split(pair_units, np.flatnonzero(np.diff(pair_labels)) + 1)):
        own = own[~is_mixed[own]]
        own = own[np.lexsort((shuffled[own], -sizes[own]))]
        turn = (np.arange(folds) + int(shuffled[own].sum()) % folds) % folds
        queue = sorted(zip(held[label].tolist(), turn.tolist(), range(folds), strict=True))
        for unit, size in zip(own.tolist(), sizes[own].tolist(), strict=True):
            count, place, fold[unit] = queue[0]
            heapq.heapreplace(queue, (count + size, place, queue[0][2]))
    return fold[units]


def _scramble(keys: np.ndarray, seed: int) -> np.ndarray:
    """A seeded order of 64-bit keys in which each one's place does not depend on the others."""
    factor, mask = np.random.RandomState(seed).randint(2**64, size=2, dtype=np.uint64)
    return ((keys.astype(np.uint64) ^ mask) * (factor | np.uint64(1))) >> np.uint64(8)


def _deal_mixed_units(
    labels: np.ndarray,
    units: np.ndarray,
    chances: np.ndarray,
    sizes: np.ndarray,
    shuffled: np.ndarray,
    folds: int,
) -> np.ndarray:
    """Put each unit of several labels where fewest units have those labels.

    Sizes count only roughly, so that a few more clips move no unit.
    """
    order = np.argsort(units, kind="stable")
    members = np.split(labels[order], np.flatnonzero(np.diff(units[order])) + 1)
    # A label with few units has few chances to reach every fold, so its units choose first.
    urgency = np.array([min(chances[each].min(), folds + 1) for each in members])
    bulk = 4 ** np.round(np.log(sizes / np.median(sizes)) / np.log(4))
    present, load = np.zeros((len(chances), folds)), np.zeros(folds)
    fold = np.empty(len(members), np.intp)
    for unit in np.lexsort((shuffled, -bulk, urgency)):
        own = members[unit]
        weights = chances[own] ** -2.0
        crowding = [weights @ each for each in (present[own], present[own] > 0)]
        fold[unit] = best = np.lexsort((load, *np.round(crowding / weights.sum(), 9)))[0]
        present[own, best] += bulk[unit]
        load[best] += bulk[unit]
    return fold


def confined(labels: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Marks the clips whose label lies wholly in one unit or fold."""
    first = np.zeros(labels.max(initial=0) + 1, units.dtype)
    first[labels] = units
    return np.bincount(labels, units != first[labels])[labels] == 0


def spread(
    labels: np.ndarray, units: np.ndarray, fold: np.ndarray, folds: int, seed: int
) -> np.ndarray:
    """Complete `fold`, in which -1 marks clips without one, so that each label is in two or more.

    A label that lies in one fold is dealt again, by the coarsest of `units` (clips, levels) that
    divides it. One that none divides gets -1.
    """
    dealt = (fold < 0) | confined(labels, fold)
    names = np.unique(fold[~dealt]) if not dealt.all() else np.arange(folds)
    unit = units[:, 0]
    for finer in units.T[1:]:
        unit = np.where(confined(labels, unit), finer, unit)
    fold = fold.copy()
    if dealt.any():
        fold[dealt] = names[partition(labels[dealt], unit[dealt], len(names), seed)]
    return np.where(confined(labels, fold), -1, fold)


def deal(labels: np.ndarray, units: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Folds of whole units, and -1 for the clips of a label that lies in one."""
    fold, free = np.full(len(labels), -1), ~confined(labels, units)
    if free.any():
        fold[free] = partition(labels[free], units[free], folds, seed)
    return np.where(confined(labels, fold), -1, fold)


@dataclass(frozen=True)
class CrossValidation:
    """The classifiers to fit: one for each test fold, and last the one to keep.

    With a split they are one and the same.
    """

    roles: np.ndarray  # (fits, clips)

    @classmethod
    def of(
        cls, table: ClipTable, nested: bool, seed: int, clips_per_label: int | None = None
    ) -> CrossValidation:
        """`nested` gives inner folds to every fit, and not only to the last.

        With `clips_per_label`, each fit trains on no more, and tests the same clips as without.
        """
        own = table.parent == NO_PARENT
        tested = table.fold != NOT_TESTED
        names, fold = np.unique(table.fold, return_inverse=True)
        fold = np.where(tested, fold - (names[0] == NOT_TESTED), -1)

        def fit(held_out: np.ndarray, validated: bool, shared: bool) -> np.ndarray:
            role, training = np.where(held_out, TESTED, TRAINS), own & ~held_out
            if clips_per_label:
                spare = _beyond(table, training, clips_per_label)
                role[spare], training[spare] = UNUSED, False
            if validated:
                inner = _inner_folds(table.take(training), fold[training], shared, seed)
                role[training] = inner if inner.max() >= 0 else IN_SAMPLE
            role = role[table.original]
            return np.where(~own & (role == TESTED), UNUSED, role).astype(np.int8)

        if not table.trains.all():
            return cls(fit(~table.trains, True, True)[None])
        shared = int(fold.max()) < _MOST_SHARED_FOLDS
        fits = [fit(fold == each, nested, shared) for each in range(fold.max() + 1)]
        return cls(np.array([*fits, fit(np.zeros(len(table), bool), True, True)]))

    @property
    def final(self) -> int:
        return len(self.roles) - 1

    @cached_property
    def test_fits(self) -> list[int]:
        return np.flatnonzero((self.roles == TESTED).any(axis=1)).tolist()

    def training(self, fit: int, without: int | None = None) -> np.ndarray:
        """Marks a fit's training clips, or those outside one of its inner folds."""
        return (self.roles[fit] >= IN_SAMPLE) & (self.roles[fit] != without)

    @cached_property
    def trained(self) -> np.ndarray:
        """Marks the clips that any fit trains on."""
        return self.roles.max(axis=0) >= IN_SAMPLE

    def validation(self, fit: int) -> np.ndarray:
        """Marks the training clips that a fit scores, to make its choices on."""
        return self.training(fit, without=TRAINS)

    def holds_out(self, fit: int) -> bool:
        return bool((self.roles[fit] >= 0).any())

    def training_sets(self) -> Iterator[np.ndarray]:
        """Each distinct set of clips that HMMs are trained on, as a mask."""
        first = {index: key for key, index in reversed(self._set_of.items())}
        return (self.training(*first[index]) for index in sorted(first))

    def set_of(self, fit: int) -> int:
        """The training set of a fit's own HMMs."""
        return self._set_of[fit, None]

    @cached_property
    def scorers(self) -> np.ndarray:
        """(fits, clips): the training set whose HMMs score each clip, or UNSCORED."""
        scorers = np.full(self.roles.shape, UNSCORED, np.int16)
        for (fit, inner), index in self._set_of.items():
            scorers[
                fit, np.isin(self.roles[fit], (TESTED, IN_SAMPLE) if inner is None else inner)
            ] = index
        return scorers

    @cached_property
    def _set_of(self) -> dict[tuple[int, int | None], int]:
        sets: dict[bytes, int] = {}
        return {
            (fit, inner): sets.setdefault(
                np.packbits(self.training(fit, inner)).tobytes(), len(sets)
            )
            for fit, role in enumerate(self.roles)
            for inner in (None, *np.unique(role[role >= 0]).tolist())
        }


def _beyond(table: ClipTable, marked: np.ndarray, count: int) -> np.ndarray:
    """The marked rows after each label's first `count`, in an order that their audio fixes."""
    # Not by `draw`, or the rows that stay would all fall in the first shard.
    keys = [xxhash.xxh64_intdigest(each) for each in table.digest.tolist()]
    rows = np.lexsort((table.fold, np.array(keys, np.uint64), table.label))
    rows = rows[marked[rows]]
    labels = table.label[rows]
    return rows[np.arange(len(rows)) - labels.searchsorted(labels) >= count]


def _inner_folds(table: ClipTable, fold: np.ndarray, shared: bool, seed: int) -> np.ndarray:
    labels, tested = table.label, fold >= 0
    if len(np.unique(fold[tested])) < 2:
        fold = deal(labels, table.units[:, 0], _INNER_FOLDS, seed)
    elif not shared:
        fold = fold.copy()
        fold[tested] = deal(labels[tested], fold[tested], _INNER_FOLDS, seed)
    return spread(labels, table.units, fold, _INNER_FOLDS, seed)
