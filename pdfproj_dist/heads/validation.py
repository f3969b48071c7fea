"""Which clips train which models, so that no clip is scored by a model that has seen it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdfproj_dist.heads.folds import partition
from pdfproj_dist.heads.ridge import SHARD_CLIPS

UNSCORED = -1
_INNER_PARTS = 3
# With k folds as inner parts, the models that leave out folds i and j serve both; past this
# many folds that is still more models than a fresh partition for each.
_MOST_SHARED_FOLDS = 6
_BACKGROUND_SAMPLES = 1 << 26
_FEWEST_BACKGROUND_CLIPS = 16


class Fit(NamedTuple):
    """One classifier to make: for a test fold, or the final one."""

    training: np.ndarray  # (clips,) bool
    tested: np.ndarray  # (clips,) bool
    models: int  # its training set
    # (clips,): the training set whose models score each clip. Tested clips get `models`, and
    # training clips get a set that leaves out their own inner part.
    scorer: np.ndarray


@dataclass(frozen=True)
class Schedule:
    sets: np.ndarray  # (training sets, clips) bool
    fits: tuple[Fit, ...]  # one for each test fold, and then the final one

    @classmethod
    def of(
        cls,
        truth: np.ndarray,
        fold: np.ndarray,
        tested: np.ndarray,
        unit: np.ndarray,
        nested: bool,
        seed: int,
    ) -> "Schedule":
        """Where only some clips are tested, the final classifier trains on the others alone."""
        sets: dict[bytes, int] = {}

        def index(training: np.ndarray) -> int:
            return sets.setdefault(training.tobytes(), len(sets))

        def fit(training: np.ndarray, test: np.ndarray, validated: bool) -> Fit:
            models = index(training)
            scorer = np.where(test, models, UNSCORED)
            if validated:
                share = not test.any() or len(np.unique(fold)) <= _MOST_SHARED_FOLDS
                parts = _inner_parts(truth[training], fold[training], unit[training], share, seed)
                for part in np.unique(parts):
                    left_out = np.zeros_like(training)
                    left_out[training] = parts == part
                    kept = training & ~left_out
                    # A label that lies wholly in this part still needs a model.
                    scorer[left_out] = index(kept | (training & ~np.isin(truth, truth[kept])))
            return Fit(training, test, models, scorer)

        fits = [fit(fold != each, fold == each, nested) for each in np.unique(fold[tested])]
        fits.append(fit(tested if tested.all() else ~tested, np.zeros_like(tested), True))
        return cls(np.array([np.frombuffer(key, bool) for key in sets]), tuple(fits))


def _inner_parts(
    truth: np.ndarray, fold: np.ndarray, unit: np.ndarray, share: bool, seed: int
) -> np.ndarray:
    folds = np.unique(fold, return_inverse=True)[1]
    if folds.any():
        return folds if share else partition(truth, folds, _INNER_PARTS, seed)
    parts = partition(truth, unit, _INNER_PARTS, seed)
    # A single group cannot be kept whole and also validated on.
    return parts if np.ptp(parts) else partition(truth, np.arange(len(truth)), _INNER_PARTS, seed)


def background_clips(
    digests: np.ndarray, n_samples: np.ndarray, shard_edges: np.ndarray, sets: np.ndarray
) -> np.ndarray:
    """A sample of bounded size, picked by content, that has clips of every training set."""
    first_shard = np.arange(shard_edges[1])
    share = _BACKGROUND_SAMPLES * (len(shard_edges) - 1) / n_samples.sum()
    draws = np.array([int(each[:8], 16) / 16**8 for each in digests[first_shard]])
    enough = (np.sort(draws[each[first_shard]])[:_FEWEST_BACKGROUND_CLIPS][-1] for each in sets)
    return first_shard[draws <= max(share, *enough)]


def storage_order(
    truth: np.ndarray, fold: np.ndarray, digests: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An order of clips that depends on their content alone, and where each shard begins in it.

    Each shard is an even sample of every fold and label, sorted by label. Clips are dealt within
    their own fold, so one fold's labels cannot move another fold's clips.
    """
    shards = -(-len(truth) // SHARD_CLIPS)
    dealing = np.lexsort((digests, truth, fold))
    shard = np.empty(len(truth), np.intp)
    shard[dealing] = np.arange(len(truth)) % shards
    order = np.lexsort((fold, digests, truth, shard))
    return order, np.searchsorted(shard[order], np.arange(shards + 1))
