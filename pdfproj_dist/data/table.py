"""The clip table: one row for each clip that a model is trained or tested on."""

import math
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash
lazy from scipy.sparse import coo_array, csgraph
lazy from scipy.spatial import KDTree

from pdfproj_dist.data.augmentation import Copy
from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.survey import Facts, digest
from pdfproj_dist.errors import RunError
from pdfproj_dist.io.decoding import decode

Sound = tuple[np.ndarray, int]  # samples and their rate
NO_PARENT = -1
COPIED_CLIPS = 16  # a label of more clips has as many copies as this many would
NOT_TESTED = ""  # as a fold
# A copy is this many times nearer than a clip's neighbour of this rank, or else very near.
_STANDS_OUT, _AROUND, _SURELY_A_COPY = 3, 6, 0.02


class Links(NamedTuple):
    """Each reason to keep clips together, as lists of the indices of two or more."""

    identical: list[list[int]]
    copies: list[list[int]]  # at any gain, in any channels and format
    overlaps: list[list[int]]
    groups: list[list[int]]
    files: list[list[int]]

    @classmethod
    def of(cls, clips: Sequence[Clip], facts: Sequence[Facts]) -> Links:
        identical, files = sharing(each.digest for each in facts), sharing(c.path for c in clips)
        copies = sharing(_components([*identical, *_near_copies(facts)], len(clips)).tolist())
        groups = sharing(clip.group for clip in clips)
        return cls(identical, copies, _overlapping(clips, files), groups, files)


@dataclass(frozen=True)
class ClipTable:
    """Columns of equal length.

    A derived row, a training copy or a stretch of background, has a `parent`. It is held out
    whenever its parent is, and is never tested.
    """

    path: np.ndarray  # bytes, as `os.fsencode` gives them
    start: np.ndarray  # seconds; NaN for the file's own
    end: np.ndarray
    label: np.ndarray  # indexes the sorted labels
    fault: np.ndarray  # the label of a test clip that a one-class model has not learnt, or ""
    group: np.ndarray  # the source's name for it, or ""
    fold: np.ndarray  # the name of the fold that tests the clip, or NOT_TESTED
    trains: np.ndarray  # False for the `test` clips of a split
    # (rows, levels): clips with one key stay together, from whole files and groups to less.
    units: np.ndarray
    digest: np.ndarray  # of the audio, and for a copy then its number
    sample_rate: np.ndarray
    frames: np.ndarray
    position: np.ndarray  # the row's place in the source
    parent: np.ndarray  # a position, or NO_PARENT
    copy: np.ndarray  # from 1 up, which training copy of its parent the row is
    sounds: Sequence[Sound] | None = None  # by position, for clips that are in memory

    @classmethod
    def of(
        cls, clips: Sequence[Clip], facts: Sequence[Facts], label: np.ndarray, links: Links
    ) -> ClipTable:
        """The table of a source, with no clip tested yet."""
        digests = np.array([each.digest for each in facts])
        return cls(
            np.array([os.fsencode(clip.path) for clip in clips]),
            np.array([clip.start for clip in clips], float),
            np.array([clip.end for clip in clips], float),
            label,
            np.full(len(clips), ""),
            np.array([clip.group or "" for clip in clips]),
            np.full(len(clips), NOT_TESTED),
            np.array([clip.split != "test" for clip in clips]),
            _unit_keys(clips, digests, links),
            digests,
            np.array([each.sample_rate for each in facts]),
            np.array([each.frames for each in facts]),
            np.arange(len(clips)),
            np.full(len(clips), NO_PARENT),
            np.zeros(len(clips), np.int8),
        )

    def __len__(self) -> int:
        return len(self.label)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "sounds"}

    @cached_property
    def original(self) -> np.ndarray:
        """Each row's parent's row, or its own. The table must hold every parent."""
        rows = np.argsort(self.position)
        return rows[np.where(self.parent == NO_PARENT, self.position, self.parent)]

    @cached_property
    def draw(self) -> np.ndarray:
        """A number in [0, 1) for each row, as if drawn at random, but fixed by its audio."""
        return np.array([int(each[:8], 16) for each in self.digest.tolist()]) / 16**8

    def take(self, rows: np.ndarray | slice) -> ClipTable:
        return ClipTable(
            **{k: column[rows] for k, column in self.columns.items()}, sounds=self.sounds
        )

    def with_derived(self, parents: np.ndarray, changes: Mapping[str, np.ndarray]) -> ClipTable:
        """The table with one more row for each of these rows, alike but for some columns."""
        derived = self.take(parents).columns | dict(changes)
        derived["fold"] = np.full(len(parents), NOT_TESTED)
        derived["parent"] = self.position[parents]
        derived["position"] = len(self) + np.arange(len(parents))
        columns = {key: np.concatenate([own, derived[key]]) for key, own in self.columns.items()}
        return ClipTable(**columns, sounds=self.sounds)

    def with_copies(self, copies: int, unpadded: np.ndarray, trained: np.ndarray) -> ClipTable:
        """The table with training copies: so many of each clip, up to a bound for each label.

        `unpadded` is each row's frames without its padding. `trained` marks the rows to copy.
        """
        rows, parents, numbers = np.lexsort((self.digest, self.label)), [], []
        rows = rows[trained[rows]]
        for own in np.split(rows, np.flatnonzero(np.diff(self.label[rows])) + 1):
            for number in range(1, copies + 1):
                # Drawn by their audio, so that one more clip changes at most one of them.
                draws = [xxhash.xxh32_intdigest(key, number) for key in self.digest[own].tolist()]
                parents += (chosen := own[np.argsort(draws, kind="stable")[:COPIED_CLIPS]].tolist())
                numbers += [number] * len(chosen)
        if not parents:
            return self
        sources = list(zip(self.digest[parents].tolist(), numbers, unpadded[parents], strict=True))
        changes = {
            "digest": np.array([b"%b-%d" % source[:2] for source in sources]),
            "copy": np.array(numbers, np.int8),
            "frames": unpadded[parents] + [Copy(*s[:2]).margins(s[2]).sum() for s in sources],
        }
        return self.with_derived(np.array(parents), changes)

    def read(self) -> Iterator[Sound]:
        """Each row's audio. A file that has changed since it was surveyed is a RunError."""
        for row, (key, number) in enumerate(zip(self.digest.tolist(), self.copy, strict=True)):
            key = key.partition(b"-")[0]
            if self.sounds is None:
                path, span = os.fsdecode(self.path[row]), (self.start[row], self.end[row])
                samples, rate = decode(path, *(None if np.isnan(at) else at for at in span))
                if digest(samples, rate) != key:
                    raise RunError(f"{path} changed while the job ran. Run the same command again.")
            else:
                samples, rate = self.sounds[(self.parent if number else self.position)[row]]
            if number:
                samples = Copy(key, int(number))(samples, rate)
            yield samples, rate


def sharing(keys: Iterable[Hashable]) -> list[list[int]]:
    """The indices that share each key other than None, where two or more do."""
    members = defaultdict(list)
    for index, key in enumerate(keys):
        if key is not None:
            members[key].append(index)
    return [indices for indices in members.values() if len(indices) > 1]


def _near_copies(facts: Sequence[Facts]) -> list[list[int]]:
    """Pairs of clips whose sketches differ by no more than rounding or a codec explains.

    Dull thumps are all about that alike, so a pair must also stand out from the clips around it.
    """
    sketches = np.array([each.sketch for each in facts])
    tolerance = np.array([each.tolerance for each in facts])
    sounding = np.flatnonzero(sketches.any(axis=1))
    owners = np.tile(sounding, 2)
    tree = KDTree(np.vstack([sketches[sounding], -sketches[sounding]]))
    pairs = []
    octave = np.ceil(np.log2(tolerance[sounding]))
    for each in np.unique(octave):  # a search takes one bound, and is far quicker for a small one
        clips = sounding[octave == each]
        distances, found = tree.query(sketches[clips], 4, eps=1, distance_upper_bound=2**each)
        is_near = (distances <= tolerance[clips, None]) & (
            owners[found % len(owners)] != clips[:, None]
        )
        doubtful = (is_near & (distances > _SURELY_A_COPY)).any(axis=1)
        around = tree.query(sketches[clips[doubtful]], [_AROUND], eps=0.2)[0] / _STANDS_OUT
        is_near[doubtful] &= distances[doubtful] <= np.maximum(around, _SURELY_A_COPY)
        rows, columns = np.nonzero(is_near)
        pairs += np.column_stack([clips[rows], owners[found[rows, columns]]]).tolist()
    return pairs


def _overlapping(clips: Sequence[Clip], files: Iterable[list[int]]) -> list[list[int]]:
    """The runs of overlapping spans within each file."""
    runs: list[list[int]] = []
    for file in files:
        reach = 0.0
        for index in sorted(file, key=lambda index: clips[index].start or 0):
            if (clips[index].start or 0) >= reach:
                runs.append([])
            runs[-1].append(index)
            reach = max(reach, clips[index].end or math.inf)
    return [run for run in runs if len(run) > 1]


def _components(linked: Iterable[list[int]], clips: int) -> np.ndarray:
    pairs = np.array([pair for each in linked for pair in pairwise(each)], int).reshape(-1, 2)
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(clips, clips))
    return csgraph.connected_components(graph, directed=False)[1]


def _unit_keys(clips: Sequence[Clip], digests: np.ndarray, links: Links) -> np.ndarray:
    """Keys from group names and audio, so that no key depends on file names or on other units."""
    by_audio = np.array([int(each[16:], 16) for each in digests.tolist()], np.uint64)
    named = (xxhash.xxh64_intdigest(os.fsencode(clip.group or "")) for clip in clips)
    by_group = np.where([bool(c.group) for c in clips], np.fromiter(named, np.uint64), by_audio)
    exact = [*links.identical, *links.overlaps]
    columns = []
    for linked, keys in (
        ([*exact, *links.copies, *links.groups, *links.files], by_group),
        ([*exact, *links.copies, *links.groups], by_group),
        ([*exact, *links.copies], by_audio),
        (exact, by_audio),
    ):
        component = _components(linked, len(clips))
        least = np.full(len(clips), np.iinfo(np.uint64).max)
        np.minimum.at(least, component, keys)
        columns.append(least[component])
    return np.column_stack(columns)
