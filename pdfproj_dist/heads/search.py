"""Choosing branches for the mixture: a subset by search, or weights by gradient descent."""

import math
from itertools import combinations

import numpy as np

from pdfproj_dist.heads.calibration import cross_entropy, minimise
from pdfproj_dist.heads.mixture import annealed, clip_blocks
from pdfproj_dist.simd import (
    DOUBLE_LANES,
    exceeds,
    kernel,
    load,
    maximum,
    packs,
    splat,
    store,
    total,
)

EXHAUSTIVE_SIZE = 4
# Tables longer than the paper's are searched exhaustively only as far as the same work goes.
_MOST_SUBSETS = math.comb(23, EXHAUSTIVE_SIZE)
_WEIGHT_PENALTY = 0.5  # a standard normal prior on each log α


def _terms(cube: np.ndarray, n_samples: np.ndarray, annealing: float) -> np.ndarray:
    """The terms of eq. 6's sum, scaled for each clip so that no branch underflows.

    A branch far behind the next better one is brought up to a gap at which it still adds nothing
    to that one, so subsets rank labels as they would have.
    """
    terms = annealed(cube, n_samples, annealing)
    peaks = terms.max(axis=1)
    order = np.argsort(-peaks, axis=1)
    ranked = np.take_along_axis(peaks, order, axis=1)
    gaps = np.maximum(np.diff(ranked, axis=1, prepend=ranked[:, :1]), -650 / cube.shape[2])
    np.put_along_axis(peaks, order, ranked - gaps.cumsum(axis=1), axis=1)
    terms -= peaks[:, None]
    return np.exp(np.maximum(terms, -700, out=terms), out=terms)


def search_subset(
    cube: np.ndarray, n_samples: np.ndarray, truth: np.ndarray, annealing: float
) -> tuple[int, ...]:
    """The branches whose flat mixture errs least: exhaustive up to four, and greedy beyond."""
    branches = range(cube.shape[2])
    best: tuple[int, ...] = ()
    fewest = math.inf
    for size in range(1, len(branches) + 1):
        exhaustive = size <= EXHAUSTIVE_SIZE and all(
            math.comb(len(branches), each + 1) <= _MOST_SUBSETS for each in range(size)
        )
        if exhaustive:
            subsets = list(combinations(branches, size))
            leader: tuple[int, ...] = ()
        else:
            subsets = [tuple(sorted((*leader, added))) for added in branches if added not in leader]
        members, tallies = np.array(subsets), np.zeros((2, len(subsets)))
        for clips in clip_blocks(cube):  # keeping the terms for every size would double the cube
            terms = np.ascontiguousarray(_terms(cube[clips], n_samples[clips], annealing))
            tallies += _count_errors(terms, truth[clips].astype(np.int64), members)
        errors, soft_errors = tallies
        index = np.lexsort((soft_errors, errors))[0]
        leader = subsets[index]
        if errors[index] < fewest:
            best, fewest = leader, errors[index]
        elif not exhaustive:
            break
    return best


@kernel
def _count_errors(
    terms: np.ndarray, truth: np.ndarray, subsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each subset, its errors and a soft count of them that breaks ties."""
    clips, labels, branches = terms.shape
    errors, soft_errors = np.zeros(len(subsets)), np.zeros(len(subsets))
    packed = packs((labels, branches), np.float64)  # the true label first
    present = packs((1,), np.float64)
    for first in range(0, clips, DOUBLE_LANES):
        store(present, 0, 0)
        for lane in range(DOUBLE_LANES):
            clip = min(first + lane, clips - 1)
            present[0, lane] = first + lane < clips
            for place in range(labels):
                label = (truth[clip] + place) % labels
                for branch in range(branches):
                    packed[place, branch, lane] = terms[clip, label, branch]
        for index in range(len(subsets)):
            own = runner_up = splat(packed, 0)
            for place in range(labels):
                mixed = splat(packed, 0)
                for member in range(subsets.shape[1]):
                    mixed += load(packed, (place, subsets[index, member]))
                if place == 0:
                    own = mixed
                else:
                    runner_up = maximum(runner_up, mixed)
            errors[index] += total(load(present, 0) * (1 - exceeds(own, runner_up)))
            soft_errors[index] += total(load(present, 0) * runner_up / (own + runner_up))
    return errors, soft_errors


def learn_weights(
    cube: np.ndarray, n_samples: np.ndarray, truth: np.ndarray, annealing: float
) -> np.ndarray:
    """The α of eq. 6, one for each branch, under which the true labels are most probable.

    They are held towards flat weights. How far a branch's likelihoods lie behind the others' says
    little about new clips: a model of few clips improves greatly with a few more.
    """
    terms = annealed(cube, n_samples, annealing)
    terms -= terms.max(axis=(1, 2), keepdims=True)
    largest, peaks = terms.max(axis=2), terms.max(axis=1).mean(axis=0)
    terms = np.exp(terms - largest[..., None]).reshape(-1, cube.shape[2])
    spread = largest.std(axis=1).mean() + 1e-9
    penalty = np.append(0.05, np.full(cube.shape[2], _WEIGHT_PENALTY))

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        alpha, sharpness = np.exp(parameters[1:]), np.exp(parameters[0]) / spread
        mixed = terms @ alpha
        logits = sharpness * (largest + np.log(mixed).reshape(largest.shape))
        loss, slope = cross_entropy(logits, truth)
        by_alpha = sharpness * alpha * ((slope.ravel() / mixed) @ terms)
        gradient = np.append((slope * logits).sum(), by_alpha)
        return loss + penalty @ parameters**2, gradient + 2 * penalty * parameters

    # A branch far ahead of the others hides their gradients, so one start quietens it.
    starts = np.zeros(len(penalty)), np.append(0, np.minimum(np.median(peaks) - peaks, 0))
    found = (minimise(objective, start, -15, 15) for start in starts)
    alpha = np.exp(min(found, key=lambda parameters: objective(parameters)[0])[1:])
    return alpha / alpha.sum()
