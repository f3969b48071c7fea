"""Users' arrays, checked and scaled as a file's samples would be."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from pdfproj_dist.errors import InputError
from pdfproj_dist.io import checks
from pdfproj_dist.limits import MAX_CHANNELS

_WANTED = "Give each waveform as real numbers of shape (frames,) or (frames, channels)."


def check_waveform(samples: ArrayLike, sample_rate: int, name: str) -> np.ndarray:
    """An array or list as `decode` would give it from a file, under the same limits."""
    waveform = _frames_by_channels(samples, name)
    checks.check_format(name, sample_rate, waveform.shape[1])
    checks.check_length(name, sample_rate, *waveform.shape)
    return _as_float32(waveform, name)


def check_recording(samples: ArrayLike, sample_rate: int, name: str) -> np.ndarray:
    """As `check_waveform`, but of any length."""
    waveform = _frames_by_channels(samples, name)
    checks.check_format(name, sample_rate, waveform.shape[1])
    return _as_float32(waveform, name)


def stream_waveform(samples: ArrayLike, sample_rate: int, name: str) -> Iterator[np.ndarray]:
    """An array of any length as `stream` would give it from a file, a second at a time."""
    waveform = _frames_by_channels(samples, name)
    checks.check_format(name, sample_rate, waveform.shape[1])
    for first in range(0, len(waveform), sample_rate):
        yield _as_float32(waveform[first : first + sample_rate], name)


def check_block(samples: ArrayLike, name: str) -> np.ndarray:
    """A stream's next block, which may be empty or have fewer frames than channels."""
    block = np.asarray(samples)
    if block.dtype.kind not in "iuf" or block.ndim not in (1, 2) or 0 in block.shape[1:]:
        raise InputError(f"{name}: has type {block.dtype} and shape {block.shape}. {_WANTED}")
    block = block[:, None] if block.ndim == 1 else block
    return _as_float32(block, name) if len(block) else block.astype(np.float32)


def _as_float32(waveform: np.ndarray, name: str) -> np.ndarray:
    if waveform.dtype.kind in "iu":
        waveform = _scale_pcm(waveform, name)
    with np.errstate(over="ignore"):  # the infinities are refused just below
        waveform = np.ascontiguousarray(waveform, dtype=np.float32)
    checks.check_finite(name, waveform)
    return waveform


def _frames_by_channels(samples: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(samples)
    except ValueError as error:
        raise InputError(f"{name}: its rows differ in length. {_WANTED}") from error
    if array.dtype.kind not in "iuf" or array.ndim not in (1, 2):
        raise InputError(f"{name}: has type {array.dtype} and shape {array.shape}. {_WANTED}")
    checks.check_not_empty(name, array.size)
    array = array.reshape(len(array), -1)
    rows, columns = array.shape
    if rows <= MAX_CHANNELS < columns:  # can only be (channels, frames), as librosa gives it
        return array.T
    if rows < columns:
        raise InputError(f"{name}: shape {array.shape} has more channels than frames. {_WANTED}")
    return array


def _scale_pcm(samples: np.ndarray, name: str) -> np.ndarray:
    pcm = np.iinfo(samples.dtype)
    if pcm.bits == 64:  # Python's integers, which have lost their width
        pcm = np.iinfo(np.int16)
        if samples.min() < pcm.min or samples.max() > pcm.max:
            raise InputError(
                f"{name}: integers past 16 bits have no known full scale. "
                "Give an int32 array, or floats between -1 and 1."
            )
    full_scale = 2.0 ** (pcm.bits - 1)
    return (samples - (pcm.min + full_scale)) / full_scale
