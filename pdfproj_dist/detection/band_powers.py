"""Band powers of overlapping segments, with consecutive segments in the lanes.

The window, the transform, the squares and the bands' sums all happen while a tile is in cache.
A segment's powers do not depend on the segments beside it, even in their rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from pdfproj_dist.projection.segmentation import OVERLAP, window
from pdfproj_dist.simd import FLOAT_LANES as LANES
from pdfproj_dist.simd import inlined, kernel, load, packs, splat, store, transpose


class Analysis(NamedTuple):
    """The tables for segments of one even size, which a complex FFT of half that size takes."""

    window: np.ndarray
    radices: np.ndarray
    roots: np.ndarray  # (size,): of unity
    places: np.ndarray  # (size / 2 + 1,): where that FFT leaves each frequency
    offsets: np.ndarray  # the basis by bands, as in CSR
    bins: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, size: int, basis: np.ndarray) -> Analysis:
        """For a basis (bins, bands)."""
        radices, left = [], size // 2
        frequencies, places = np.arange(left + 1) % left, np.zeros(left + 1, np.int64)
        while left > 1:
            radices.append(radix := next(each for each in range(2, size) if left % each == 0))
            left //= radix
            frequencies, digits = np.divmod(frequencies, radix)
            places += digits * left
        roots = np.exp(-2j * np.pi * np.arange(size) / size).astype(np.complex64)
        bands, bins = np.nonzero(basis.T)
        offsets = bands.searchsorted(np.arange(basis.shape[1] + 1))
        taper, weights = (each.astype(np.float32) for each in (window(size), basis[bins, bands]))
        return cls(taper, np.array(radices), roots, places, offsets, bins.copy(), weights)


@kernel
def band_powers(samples: np.ndarray, count: int, analysis: Analysis) -> np.ndarray:
    """(count, bands) for the first segments of samples (frames, channels), summed over channels."""
    size, bands = len(analysis.window), len(analysis.offsets) - 1
    hop, half = size // OVERLAP, size // 2
    powers = np.empty((count, bands), np.float32)
    stretch = np.zeros(LANES * hop + size + LANES, np.float32)
    values = packs((size + LANES,), np.float32)  # each complex number is two
    scratch = packs((2 * analysis.radices.max(),), np.float32)
    spectrum, sums = packs((half + 1,), np.float32), packs((bands,), np.float32)
    for first in range(0, count, LANES):
        spectrum[:] = 0
        some = samples[first * hop : (first + LANES) * hop + size]
        for channel in range(samples.shape[1]):
            _copy_channel(some, channel, stretch)
            for start in range(0, size, LANES):
                for lane in range(LANES):
                    store(values, start + lane, load(stretch, lane * hop + start))
                transpose(values[start : start + LANES])
                for i in range(start, min(start + LANES, size)):
                    store(values, i, load(values, i) * analysis.window[i])
            _transform(values, analysis.radices, analysis.roots, scratch)
            _add_powers(values, analysis.places, analysis.roots, spectrum)
        for band in range(bands):
            total = splat(sums, 0)
            for entry in range(analysis.offsets[band], analysis.offsets[band + 1]):
                total += load(spectrum, analysis.bins[entry]) * analysis.weights[entry]
            store(sums, band, total)
        for lane in range(min(LANES, count - first)):
            for band in range(bands):
                powers[first + lane, band] = sums[band, lane]
    return powers


@inlined
def _copy_channel(samples: np.ndarray, channel: int, out: np.ndarray) -> None:
    if samples.shape[1] == 1:  # a constant stride lets the compiler vectorise
        for i in range(len(samples)):
            out[i] = samples[i, 0]
    else:
        for i in range(len(samples)):
            out[i] = samples[i, channel]


@inlined
def _transform(
    values: np.ndarray, radices: np.ndarray, roots: np.ndarray, scratch: np.ndarray
) -> None:
    """A mixed-radix FFT in place, by decimation in frequency."""
    size = length = len(roots)  # in real numbers
    for radix in radices:
        span, stride = length // radix, size // length
        for block in range(0, size, length):
            for i in range(0, span, 2):
                if radix == 2:
                    a, b = block + i, block + i + span
                    re, im = load(values, a), load(values, a + 1)
                    other_re, other_im = load(values, b), load(values, b + 1)
                    store(values, a, re + other_re)
                    store(values, a + 1, im + other_im)
                    _store_product(values, b, re - other_re, im - other_im, roots[i * stride])
                else:
                    _butterfly(values, block + i, span, radix, roots, i * stride, scratch)
        length = span


@inlined
def _butterfly(
    values: np.ndarray,
    first: int,
    span: int,
    radix: int,
    roots: np.ndarray,
    twiddle: int,
    scratch: np.ndarray,
) -> None:
    """The DFT of an odd number of points. Opposite points and frequencies share their products."""
    lone_re, lone_im = re, im = load(values, first), load(values, first + 1)
    for j in range(1, radix // 2 + 1):
        a, b = first + j * span, first + (radix - j) * span
        for part in range(2):
            store(scratch, 2 * j + part, load(values, a + part) + load(values, b + part))
            store(scratch, 2 * (radix - j) + part, load(values, a + part) - load(values, b + part))
        re, im = re + load(scratch, 2 * j), im + load(scratch, 2 * j + 1)
    store(values, first, re)
    store(values, first + 1, im)
    unit = len(roots) // radix
    for k in range(1, radix // 2 + 1):
        re, im, turn = lone_re, lone_im, 0
        odd_re = odd_im = splat(values, 0)
        for j in range(1, radix // 2 + 1):
            turn += k - radix * (turn + k >= radix)
            root = roots[turn * unit]
            re += load(scratch, 2 * j) * root.real
            im += load(scratch, 2 * j + 1) * root.real
            odd_re -= load(scratch, 2 * (radix - j) + 1) * root.imag
            odd_im += load(scratch, 2 * (radix - j)) * root.imag
        _store_product(values, first + k * span, re + odd_re, im + odd_im, roots[k * twiddle])
        far = radix - k
        _store_product(values, first + far * span, re - odd_re, im - odd_im, roots[far * twiddle])


@inlined
def _store_product(values: np.ndarray, index: int, re: Any, im: Any, root: complex) -> None:
    store(values, index, re * root.real - im * root.imag)
    store(values, index + 1, re * root.imag + im * root.real)


@inlined
def _add_powers(
    values: np.ndarray, places: np.ndarray, roots: np.ndarray, spectrum: np.ndarray
) -> None:
    """Separate the spectra of the even and the odd samples, and join them as the segment's."""
    half = len(spectrum) - 1
    for k in range(half + 1):
        a, b, root = 2 * places[k], 2 * places[half - k], roots[k]
        odd_re = load(values, a + 1) + load(values, b + 1)
        odd_im = load(values, b) - load(values, a)
        re = load(values, a) + load(values, b) + odd_re * root.real - odd_im * root.imag
        im = load(values, a + 1) - load(values, b + 1) + odd_re * root.imag + odd_im * root.real
        store(spectrum, k, load(spectrum, k) + 0.25 * (re * re + im * im))
