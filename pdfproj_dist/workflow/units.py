"""Units: the sets of clips that must not be parted between training and testing."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pdfproj_dist.data.clips import Clip

Bond = list[int]  # the indices of two or more clips that belong together


def sharing(keys: Iterable[Hashable]) -> list[Bond]:
    """The clips that share each key other than None."""
    members = defaultdict(list)
    for index, key in enumerate(keys):
        if key is not None:
            members[key].append(index)
    return [bond for bond in members.values() if len(bond) > 1]


def overlapping(clips: Sequence[Clip], files: Iterable[Bond]) -> list[Bond]:
    """The runs of overlapping spans within each file."""
    runs: list[Bond] = []
    for file in files:
        reach = 0.0
        for index in sorted(file, key=lambda index: clips[index].start or 0):
            if (clips[index].start or 0) >= reach:
                runs.append([])
            runs[-1].append(index)
            reach = max(reach, clips[index].end or math.inf)
    return [run for run in runs if len(run) > 1]


def number_units(bonds: Iterable[Bond], digests: Sequence[str]) -> np.ndarray:
    """Each clip's unit, numbered by content so that clip order and file names do not matter."""
    links = np.array([link for bond in bonds for link in pairwise(bond)], dtype=int).reshape(-1, 2)
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(len(digests), len(digests)))
    _, component = connected_components(graph, directed=False)
    _, first_seen = np.unique(component[np.argsort(np.array(digests))], return_index=True)
    return np.argsort(np.argsort(first_seen))[component]
