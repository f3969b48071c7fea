"""Deal clips into stratified parts, keeping units whole.

scikit-learn's splitters refuse labels with few units, and the grouped one is slow on many.
"""

import heapq

import numpy as np
from scipy.sparse import csr_array


def partition(labels: np.ndarray, units: np.ndarray, parts: int, seed: int) -> np.ndarray:
    """Each clip's part, from 0 up. With fewer units than `parts`, each unit is a part.

    The result depends on the order of the label and unit numbers, but not on that of the clips.
    """
    if len(labels) == 0:
        return np.zeros(0, dtype=np.int64)
    labels = np.unique(labels, return_inverse=True)[1]
    units = np.unique(units, return_inverse=True)[1]
    contents = csr_array((np.ones(len(units), dtype=np.int64), (units, labels)))  # (unit, label)
    sizes = np.bincount(units)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    held = np.zeros((contents.shape[1], min(parts, len(sizes))), dtype=np.int64)  # (label, part)
    part = np.empty(len(sizes), dtype=np.int64)

    large = shuffled[sizes[shuffled] > 1]
    if len(large):
        part[large] = _place_large_units(contents[large], held)
    single = shuffled[sizes[shuffled] == 1]
    part[single] = _place_single_clips(contents.indices[contents.indptr[single]], held)
    return part[units]


def _place_large_units(contents: csr_array, held: np.ndarray) -> np.ndarray:
    """Put each unit where its labels are scarcest, and count its clips into `held`."""
    units_of_label = np.bincount(contents.indices)
    clips_of_label = contents.sum(axis=0)
    sizes = contents.sum(axis=1)
    # A label with few units has few chances to reach every part, so its units choose first.
    chances = np.minimum.reduceat(units_of_label[contents.indices], contents.indptr[:-1])
    load = held.sum(axis=0)
    part = np.empty(len(sizes), dtype=np.int64)
    for unit in np.lexsort((-sizes, np.minimum(chances, held.shape[1] + 1))):
        row = slice(contents.indptr[unit], contents.indptr[unit + 1])
        labels, counts = contents.indices[row], contents.data[row]
        present = held[labels]
        repeats = units_of_label[labels] ** -2.0 @ (present > 0)
        crowding = (counts / clips_of_label[labels] ** 2) @ present
        best = part[unit] = np.lexsort((load, crowding, repeats))[0]
        held[labels, best] += counts
        load[best] += sizes[unit]
    return part


def _place_single_clips(labels: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Put each clip in the part with fewest of its label; among those, in the smallest."""
    load = held.sum(axis=0).tolist()
    part = np.empty(len(labels), dtype=np.int64)
    for label in np.unique(labels):
        queue = sorted(zip(held[label].tolist(), load, range(len(load)), strict=True))
        for clip in np.flatnonzero(labels == label):
            count, _, best = queue[0]
            part[clip] = best
            load[best] += 1
            heapq.heapreplace(queue, (count + 1, load[best], best))
    return part
