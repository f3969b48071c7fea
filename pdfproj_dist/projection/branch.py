"""Branches: a kind of feature, a segment size and a feature size."""

import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import xxhash

from pdfproj_dist import limits
from pdfproj_dist.errors import InputError
from pdfproj_dist.projection.autoregressive import Autoregression
from pdfproj_dist.projection.cepstral import Cepstrum, linear_centres, mel_centres
from pdfproj_dist.projection.saddle import normalising_offset
from pdfproj_dist.projection.segmentation import OVERLAP, Spectra, bin_weights, cut_segments


class Extractor(Protocol):
    """One kind of feature, set up for a segment size, a feature size and a sample rate.

    A gain on the waveform must only shift the first feature.
    """

    @property
    def basis(self) -> np.ndarray:
        """B, (bins, features): the linear stage z = Bᵀu."""

    def project(self, spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
        """Features, and first-order log J of the segments as scaled to unit power."""

    def spectrum(self, features: np.ndarray) -> np.ndarray:
        """The mean power spectrum μ of the segments that have these features."""


class Kind(NamedTuple):
    """A kind of branch. A package adds one as an entry point of the group `pdfproj.kinds`.

    Parameters
    ----------
    extractor
        Makes the `Extractor` for a segment size, a feature size and a sample rate.
    extra_features
        The features beyond the feature size.
    cepstral
        Whether the features are the DCT of log band powers.
    """

    extractor: Callable[[int, int, int], Extractor]
    extra_features: int = 0
    cepstral: bool = False


KINDS = {
    "lfcc": Kind(partial(Cepstrum, linear_centres), cepstral=True),
    "mfcc": Kind(partial(Cepstrum, mel_centres), cepstral=True),
    "ar": Kind(Autoregression, extra_features=1),
}
_BUILT_IN = dict(KINDS)
ENTRY_POINTS = "pdfproj.kinds"

# Samples whose segments and spectra fit in a core's cache together.
_SAMPLES_AT_ONCE = 1 << 15


class UnknownKindError(InputError):
    """No installed package gives a kind of branch that can be used."""


def kind_named(name: str) -> Kind:
    """A kind in KINDS, or else the one that an installed package gives under this name."""
    return KINDS[name] if name in KINDS else _installed(name)[0]


@cache
def _installed(name: str) -> tuple[Kind, str]:
    """The kind at an entry point, and the name of its module."""
    entries = metadata.entry_points(group=ENTRY_POINTS)
    found = {entry.value: entry for entry in entries if entry.name == name}
    if not found:
        known = ", ".join(dict.fromkeys([*KINDS, *sorted(entries.names)]))
        raise UnknownKindError(
            f"kind {name!r} is not one of {known}; install a package that gives it as an entry "
            f"point of `{ENTRY_POINTS}`"
        )
    (value, entry), *others = found.items()
    if others:
        raise UnknownKindError(f"kind {name!r} is both {' and '.join(found)}; uninstall one")
    if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):  # it names files
        raise UnknownKindError(f"kind {name!r} may hold only letters, digits, - and _; rename it")
    try:
        kind = entry.load()
    except Exception as error:  # whatever its module raises
        raise UnknownKindError(f"kind {name!r} cannot be loaded from {value}: {error!r}") from error
    if not isinstance(kind, Kind):
        raise UnknownKindError(f"kind {name!r} is {value}, which must be a `{__name__}.Kind`")
    _source_digest(entry.module)  # now, as the files may be edited under a running worker
    return kind, entry.module


def build_of(name: str) -> str:
    """A hash of the source of a kind that is not built in, and "" for one that is."""
    if (kind := kind_named(name)) is _BUILT_IN.get(name):
        return ""
    modules = _modules_of(kind.extractor) if name in KINDS else [_installed(name)[1]]
    return xxhash.xxh3_64_hexdigest("".join(map(_source_digest, modules)).encode())


def _modules_of(function: Any) -> Iterator[str]:
    if isinstance(function, partial):
        for part in (function.func, *function.args, *function.keywords.values()):
            yield from _modules_of(part)
    elif callable(function):
        yield function.__module__ or ""


@cache
def _source_digest(module: str) -> str:
    """A hash of the Python files of a module's top-level package, or of the module alone."""
    top = sys.modules.get(module.partition(".")[0])
    files = sorted(
        file for root in getattr(top, "__path__", ()) for file in Path(root).rglob("*.py")
    )
    files = files or [Path(getattr(top, "__file__", None) or "")]
    # Git may check the same file out with either line ending.
    texts = (file.read_bytes().replace(b"\r\n", b"\n") for file in files if file.is_file())
    return xxhash.xxh3_64_hexdigest(b"\0".join(texts))


@dataclass(frozen=True, repr=False)
class Branch:
    """One way to turn a clip's segments into features, with their J-function.

    Parameters
    ----------
    kind
        "lfcc", "mfcc", "ar", or the name of an installed `Kind`.
    segment
        K, the samples in a segment: a multiple of 6.
    size
        The bands, or the AR order: at most a quarter of `segment`.
    """

    kind: str
    segment: int
    size: int

    def __post_init__(self) -> None:
        smallest = 2 - kind_named(self.kind).extra_features
        if not (isinstance(self.segment, Integral) and isinstance(self.size, Integral)):
            raise InputError(f"segment {self.segment!r} and size {self.size!r} must be integers")
        if self.segment % (2 * OVERLAP) or not 12 <= self.segment <= limits.MAX_SEGMENT:
            raise InputError(
                f"segment {self.segment} must be a multiple of 6 from 12 to {limits.MAX_SEGMENT}"
            )
        largest = min(self.segment // 4, limits.MAX_BRANCH_SIZE)
        if not smallest <= self.size <= largest:
            raise InputError(
                f"size {self.size} must be from {smallest} to {largest} for segment {self.segment}"
            )

    def __repr__(self) -> str:
        # The cache's keys hash this, so they change with the code of a user's kind.
        build = f", build={found!r}" if (found := build_of(self.kind)) else ""
        return f"Branch(kind={self.kind!r}, segment={self.segment}, size={self.size}{build})"

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.segment}_{self.size}"

    @property
    def shift(self) -> int:
        return self.segment // OVERLAP

    @property
    def dimension(self) -> int:
        return self.size + kind_named(self.kind).extra_features

    @property
    def cepstral(self) -> bool:
        return kind_named(self.kind).cepstral

    def extractor(self, sample_rate: int) -> Extractor:
        return _set_up(self, sample_rate)[0]

    def project(self, segments: np.ndarray, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
        """Features (T, D) and log J (T,) of some segments.

        Parameters
        ----------
        segments
            (T, K), already windowed.
        sample_rate
            Their rate, in Hz.
        """
        segments = np.asarray(segments, np.float64)
        if segments.ndim != 2 or segments.shape[1] != self.segment:
            raise InputError(f"segments must have shape (T, {self.segment}), not {segments.shape}")
        if not sample_rate > 0:
            raise InputError(f"sample_rate must be positive, not {sample_rate}")
        if not np.isfinite(segments).all():
            raise InputError("segments hold NaN or infinite samples")
        return self._project(Spectra.of(segments), sample_rate)

    def _project(self, spectra: Spectra, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
        extractor, offset = _set_up(self, sample_rate)
        features, log_j = extractor.project(spectra)
        return features, log_j - offset - self.segment / 2 * spectra.log_level


@cache
def _set_up(branch: Branch, sample_rate: int) -> tuple[Extractor, float]:
    extractor = kind_named(branch.kind).extractor(branch.segment, branch.size, sample_rate)
    return extractor, normalising_offset(extractor.basis, bin_weights(branch.segment))


def common_shift(branches: Iterable[Branch]) -> int:
    """The number of samples that a clip's length must be a multiple of."""
    return math.lcm(*(branch.shift for branch in branches))


def by_segment(branches: Iterable[Branch]) -> dict[int, list[Branch]]:
    """The branches of each segment size, which can share one FFT."""
    groups: dict[int, list[Branch]] = {}
    for branch in branches:
        groups.setdefault(branch.segment, []).append(branch)
    return groups


class Projection(NamedTuple):
    """One branch's view of some clips."""

    features: np.ndarray  # (segments of all clips, dimension), float32
    counts: np.ndarray  # (clips,): segments in each
    log_j: np.ndarray  # (clips,)


def project_clips(
    waveforms: Sequence[np.ndarray], branches: Iterable[Branch], sample_rate: int
) -> dict[Branch, Projection]:
    """Project conditioned waveforms, with one FFT for the branches that share a segment size."""
    lengths = np.array([len(waveform) for waveform in waveforms])
    batches = np.split(
        np.arange(len(lengths)), np.flatnonzero(np.diff(lengths.cumsum() // _SAMPLES_AT_ONCE)) + 1
    )
    projections = {}
    for size, members in by_segment(branches).items():
        counts = lengths * OVERLAP // size
        starts = np.concatenate([[0], counts.cumsum()])
        outputs = {
            branch: (np.empty((starts[-1], branch.dimension), np.float32), np.empty(starts[-1]))
            for branch in members
        }
        rows_at_once = max(64, 2 * OVERLAP * _SAMPLES_AT_ONCE // size)
        for batch in batches:
            first = starts[batch[0]]
            segments = np.empty((counts[batch].sum(), size), np.float32)
            for i in batch.tolist():
                cut_segments(
                    waveforms[i], size, segments[starts[i] - first : starts[i + 1] - first]
                )
            for row in range(0, len(segments), rows_at_once):
                spectra = Spectra.of(segments[row : row + rows_at_once])
                rows = slice(first + row, first + row + len(spectra.log_level))
                for branch, (features, log_j) in outputs.items():
                    features[rows], log_j[rows] = branch._project(spectra, sample_rate)
        for branch, (features, log_j) in outputs.items():
            projections[branch] = Projection(features, counts, np.add.reduceat(log_j, starts[:-1]))
    return projections
