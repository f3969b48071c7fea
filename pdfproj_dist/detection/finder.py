"""The finder that annotated recordings teach: it proposes events, for the fusion to confirm.

Each label has a left-to-right HMM, in a loop with background states. A small network adds the
odds that any event is sounding, or starting: faint calls vary too much for their HMMs alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from sklearn.neural_network import MLPClassifier

from pdfproj_dist.detection.cues import weigh
from pdfproj_dist.detection.frames import FrontEnd, Grid, Levels, Windowed
from pdfproj_dist.detection.loop import BACKGROUND, Decoder, Loop
from pdfproj_dist.errors import InputError
from pdfproj_dist.hmm.background import cluster_frames
from pdfproj_dist.hmm.viterbi import Arcs, align, frame_scores, pack_gaussians
from pdfproj_dist.limits import Count, Frames, Positive

NO_BACKGROUND = (
    "The recordings have too little unmarked time to learn the background from. Add some, or train "
    "on the events as clips, without --task detect."
)
_BACKGROUND_STATES = 24
_MOST_STATES = 20  # of a label
_FRAMES_A_STATE = 1.5  # in a label's shortest events
_ROUNDS = 2
_SHRINKAGE = 3  # the pooled covariance's weight, in frames for each dimension
_PSEUDOCOUNT = 0.1
_ONSET_FRAMES = 2  # on each side of a start
_HIDDEN_UNITS = 32
_NETWORK_FRAMES, _NETWORK_STEPS, _MOST_EPOCHS, _BATCH = 80_000, 1200, 40, 512


@dataclass(frozen=True)
class Weights:
    """How much the network counts beside the Gaussians."""

    activity: Positive
    onset: Positive
    entry: Positive  # nats, for each event
    gaussians: Positive = 0.1  # frames overlap, and are far from independent
    lean: Positive = 1.5  # added to the activity's log odds: only the fusion's misses can be mended


# In order of preference. The last are for sounds that only the network finds.
WEIGHTINGS = (
    Weights(0.12, 1, 6),
    Weights(0.06, 1, 4),
    Weights(0.25, 1, 4),
    Weights(1, 2, 6),
    Weights(3, 3, 8),
)


@dataclass(frozen=True)
class FinderSettings:
    """Lengths are in frames."""

    front: FrontEnd
    longest: Frames
    weights: Weights = WEIGHTINGS[0]
    least_margin: float | None = None  # of a proposal
    beam: Positive = 60.0
    lag: Count = 22
    stride: Count = 4
    surest: Positive = 9.0  # the network's log odds are clipped here


class FinderArrays(NamedTuple):
    sizes: np.ndarray  # (labels,): states. A label with no event to learn from has none.
    whiteners: np.ndarray  # (states, entries): the background's, and then each label's
    stay: np.ndarray  # (states,): the chance of a label's state lasting another frame
    links: np.ndarray  # from the background's and last states, to the background's and first ones
    hidden: np.ndarray  # (cues + 1, units), with the bias last
    output: np.ndarray  # (units + 1, 2)


class Example(NamedTuple):
    """Frames to learn from. Those in no event are background."""

    features: np.ndarray  # (frames, values)
    events: np.ndarray  # (events, 3): first frame, end, label

    @classmethod
    def join(cls, parts: Sequence[Example]) -> Example:
        firsts = np.cumsum([0, *(len(each.features) for each in parts)])
        events = [each.events + np.array([n, n, 0]) for each, n in zip(parts, firsts, strict=False)]
        return cls(np.concatenate([each.features for each in parts]), np.concatenate(events))


class _States(NamedTuple):
    label: np.ndarray
    entries: np.ndarray  # the states that may follow any exit: the background's, and each first
    exits: np.ndarray

    @classmethod
    def of(cls, sizes: np.ndarray, backgrounds: int) -> _States:
        label = np.repeat(np.arange(BACKGROUND, len(sizes)), [backgrounds, *sizes])
        ends, free = backgrounds + sizes.cumsum(), np.arange(backgrounds)
        return cls(label, *(np.append(free, each[sizes > 0]) for each in (ends - sizes, ends - 1)))


@dataclass(frozen=True)
class Finder:
    settings: FinderSettings
    arrays: FinderArrays

    @cached_property
    def loop(self) -> Loop:
        sizes, whiteners, stay, links, *_ = self.arrays
        label, entries, exits = _States.of(sizes, len(whiteners) - sizes.sum())
        states = np.flatnonzero(label != BACKGROUND)
        inner = np.setdiff1d(states, exits)
        arcs = Arcs.of(
            len(label),
            (states, states, stay[states]),
            (inner, inner + 1, 1 - stay[inner]),
            (exits[:, None], entries, (1 - stay[exits, None]) * links),
        )
        entry = np.isin(np.arange(len(label)), entries) & (label != BACKGROUND)
        s = self.settings
        return Loop(arcs, label, entry, float(s.beam), s.lag, s.stride, s.longest, 0)

    def evidence(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Log densities (frames, states), and log odds (frames, 2) of activity and of an onset."""
        dimension, arrays = self.settings.front.dimension, self.arrays
        hidden = np.maximum(features[:, dimension:] @ arrays.hidden[:-1] + arrays.hidden[-1], 0)
        odds = hidden @ arrays.output[:-1] + arrays.output[-1]
        densities = frame_scores(np.ascontiguousarray(features[:, :dimension]), arrays.whiteners)
        return densities, odds.clip(-self.settings.surest, self.settings.surest)

    def scores(self, evidence: tuple[np.ndarray, np.ndarray], weights: Weights) -> np.ndarray:
        """(frames, states + 2), as a `Decoder` takes them."""
        (densities, odds), loop = evidence, self.loop
        activity = -weights.activity * (odds[:, 0] + weights.lean)
        onset = weights.onset * odds[:, 1] + weights.entry
        backgrounds, entries = np.sum(loop.label == BACKGROUND), np.flatnonzero(loop.entry)
        scale = np.float32(weights.gaussians)
        return weigh(densities, scale, odds, backgrounds, activity, entries, onset)

    def decoder(self) -> Decoder:
        return Decoder(self.loop, self.settings.front.frame_rate)

    def check(self, labels: int) -> None:
        """Raise a ValueError for arrays that the kernels would read past."""
        sizes, whiteners, stay, links, *_ = self.arrays
        backgrounds, dimension = len(whiteners) - sizes.sum(), self.settings.front.dimension
        if (
            backgrounds < 1
            or (sizes.shape, sizes.dtype.kind) != ((labels,), "i")
            or sizes.min() < 0
            or not 0 <= min(stay.min(), links.min()) <= max(stay.max(), links.max()) <= 1
            or whiteners.shape != (len(stay), dimension * (dimension + 3) // 2)
            or links.shape != (backgrounds + np.count_nonzero(sizes),) * 2
        ):
            raise ValueError("the finder's settings and arrays disagree")


class Search:
    """A finder at work on a stream of samples (count, channels)."""

    def __init__(self, finder: Finder, rate: int) -> None:
        front = finder.settings.front
        self._finder, self._levels = finder, Levels(front, rate)
        self._features, self.decoder = Windowed(*front.reach), finder.decoder()
        # What `Listener` needs in order to begin in the middle of a stream.
        self.grid = Grid(front.sample_rate, front.hop, front.floor_step)
        back = front.floor_step * max(front.floor_steps + 1, front.first_steps) + front.reach[0]
        self.lead = back / front.frame_rate + self.decoder.lead

    def push(self, samples: np.ndarray, last: bool) -> np.ndarray:
        finder, settings = self._finder, self._finder.settings
        rows = self._features.push(settings.front.features, self._levels.push(samples, last), last)
        scores = None if rows is None else finder.scores(finder.evidence(rows), settings.weights)
        found = self.decoder.push(scores, last)
        least = settings.least_margin
        return found if least is None else found[found["margin"] > least]


def fit_finder(example: Example, dimension: int, labels: int, seed: int) -> FinderArrays:
    """Viterbi training inside the marked spans, of which there must be some."""
    features, events = example
    inside, starting = np.zeros((2, len(features)), bool)
    for start, end, _ in events:
        inside[start:end] = True
        starting[max(0, start - _ONSET_FRAMES) : start + _ONSET_FRAMES + 1] = True
    if inside.all():
        raise InputError(NO_BACKGROUND)
    loop = _fit_loop(np.ascontiguousarray(features[:, :dimension]), events, ~inside, labels)
    network = _fit_network(features[:, dimension:], np.column_stack([inside, starting]), seed)
    return FinderArrays(*loop, *network)


def _fit_loop(
    frames: np.ndarray, events: np.ndarray, unmarked: np.ndarray, labels: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    lengths, sizes = events[:, 1] - events[:, 0], np.zeros(labels, np.int64)
    for label in np.unique(events[:, 2]):
        shortest = np.quantile(lengths[events[:, 2] == label], 0.05)
        sizes[label] = np.clip(shortest // _FRAMES_A_STATE, 2, _MOST_STATES)
    background, path = frames[unmarked], np.zeros(len(frames), np.int64)
    # Digital silence makes no more than one cluster.
    clusters = min(_BACKGROUND_STATES, len(np.unique(background[:, 0])))
    path[unmarked] = np.unique(cluster_frames(background, clusters), return_inverse=True)[1]
    backgrounds = int(path.max()) + 1
    states, firsts = _States.of(sizes, backgrounds), backgrounds + sizes.cumsum() - sizes
    for start, end, label in events:
        path[start:end] = firsts[label] + np.arange(end - start) * sizes[label] // (end - start)
    for _ in range(_ROUNDS):
        whiteners = _fit_gaussians(frames, path, len(states.label))
        path[unmarked] = frame_scores(background, whiteners[:backgrounds]).argmax(axis=1)
        for start, end, label in events[lengths >= sizes[events[:, 2]]]:
            own = whiteners[firsts[label] :][: sizes[label]]
            path[start:end] = firsts[label] + align(frame_scores(frames[start:end], own))
    return sizes, _fit_gaussians(frames, path, len(states.label)), *_count_moves(path, states)


def _fit_gaussians(frames: np.ndarray, path: np.ndarray, states: int) -> np.ndarray:
    counts, dimension = np.bincount(path, minlength=states), frames.shape[1]
    members = np.split(frames[path.argsort(kind="stable")], counts.cumsum()[:-1])
    means = np.array([(each if len(each) else frames).mean(axis=0) for each in members])
    offsets = (each - mean for each, mean in zip(members, means, strict=True))
    scatters = np.array([each.T @ each for each in offsets], np.float64)
    pooled, weight = (
        scatters.sum(axis=0) / len(frames) + 1e-3 * np.eye(dimension),
        _SHRINKAGE * dimension,
    )
    return pack_gaussians(means, (scatters + weight * pooled) / (counts + weight)[:, None, None])


def _count_moves(path: np.ndarray, states: _States) -> tuple[np.ndarray, np.ndarray]:
    """`stay` and `links`. The links learn the order of labels that follow closely."""
    sources, targets, count = path[:-1], path[1:], len(states.label)
    stays = np.bincount(sources[sources == targets], minlength=count) + _PSEUDOCOUNT
    stay = stays / (np.bincount(sources, minlength=count) + 2 * _PSEUDOCOUNT)
    stay[states.entries] = 0
    linked = np.isin(sources, states.exits) & np.isin(targets, states.entries)
    links = np.full((len(states.exits),) * 2, _PSEUDOCOUNT)
    cells = states.exits.searchsorted(sources[linked]), states.entries.searchsorted(targets[linked])
    np.add.at(links, cells, 1)
    return stay, links / links.sum(axis=1, keepdims=True)


def _fit_network(cues: np.ndarray, targets: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.random.default_rng(seed).permutation(len(cues))[:_NETWORK_FRAMES]
    cues, batch = cues[rows], min(_BATCH, len(rows))
    mean, spread = cues.mean(axis=0), cues.std(axis=0) + 1e-3
    network = MLPClassifier(
        (_HIDDEN_UNITS,),
        alpha=0.05,
        batch_size=batch,
        learning_rate_init=0.005,
        random_state=np.random.RandomState(seed),
    )
    cues, targets = (cues - mean) / spread, targets[rows]
    # `fit` would warn that it has not converged, which is meant: stopping early regularises.
    for _ in range(min(round(_NETWORK_STEPS * batch / len(rows)), _MOST_EPOCHS)):
        network.partial_fit(cues, targets, classes=[0, 1])
    (first, second), (first_bias, second_bias) = network.coefs_, network.intercepts_
    hidden = np.vstack([first / spread[:, None], first_bias - mean / spread @ first])
    return hidden, np.vstack([second, second_bias])
