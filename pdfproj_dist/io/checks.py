"""What a clip must satisfy, whether it comes from a file or from memory."""

import numpy as np

from pdfproj_dist import limits
from pdfproj_dist.errors import InputError


def check_format(name: str, sample_rate: int, channels: int) -> None:
    if not limits.MIN_SAMPLE_RATE <= sample_rate <= limits.MAX_SAMPLE_RATE:
        raise InputError(
            f"{name}: a sample rate of {sample_rate:,} Hz is outside {limits.MIN_SAMPLE_RATE:,} "
            f"to {limits.MAX_SAMPLE_RATE:,} Hz. Correct the rate, or resample the audio."
        )
    if channels > limits.MAX_CHANNELS:
        raise InputError(
            f"{name}: {channels:,} channels are more than the limit of {limits.MAX_CHANNELS}. "
            "Keep only the channels that hold the sound."
        )


def check_not_empty(name: str, frames: int) -> None:
    if frames <= 0:
        raise InputError(f"{name}: holds no samples. Replace it or leave it out.")


def longest_clip(sample_rate: int) -> int:
    """In frames."""
    return min(limits.MAX_CLIP_SECONDS * sample_rate, limits.MAX_CLIP_SAMPLES)


def check_length(name: str, sample_rate: int, frames: int, channels: int) -> None:
    check_not_empty(name, frames)
    if frames > longest_clip(sample_rate):
        raise InputError(
            f"{name}: longer than the {longest_clip(sample_rate) / sample_rate:.4g} s that a clip "
            f"may last at {sample_rate:,} Hz. Find the events in a long recording with "
            "`pdfproj detect`, or mark them with `start` and `end` in a manifest."
        )
    if frames * channels > limits.MAX_CLIP_VALUES:
        raise InputError(
            f"{name}: its {channels} channels hold more than the limit of "
            f"{limits.MAX_CLIP_VALUES:,} samples. Keep only the channels that hold the sound."
        )


def check_finite(name: str, samples: np.ndarray) -> None:
    if not np.isfinite(samples).all():
        raise InputError(f"{name}: holds NaN or infinite samples. Repair it or leave it out.")
