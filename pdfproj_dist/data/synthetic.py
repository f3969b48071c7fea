"""A seeded set of synthetic sounds, from modal models of struck and dropped objects.

Each family of objects comes in sizes a few percent apart, and each clip varies about as much, so
labels within a family overlap and a classifier makes some errors.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import soundfile
lazy from scipy.signal import lfilter

from pdfproj_dist.data.event_tables import audacity_lines

Mark = tuple[float, float, str]  # an event's start, end and label

SAMPLE_RATE = 32_000
CLIP_SAMPLES = 16_128

_SIZE_STEP = 0.04  # between neighbouring labels of a family
_PITCH_SPREAD = 0.018  # between clips of a label; pitch goes as 1 / size²
_BLOCK = 128  # divides CLIP_SAMPLES
_CLICK_SAMPLES = 256
_MAX_IMPACTS = 12
_EVENTS_OF_A_RECORDING = 16
_NOISE_LEVEL = 0.002

# Mode frequencies over the fundamental.
_BAR = (np.arange(1, 13) + 0.5) ** 2 / 1.5**2  # free Euler-Bernoulli beam
_PLATE = np.sort([(m**2 + 1.9 * n**2) / 2.9 for m in range(1, 6) for n in range(1, 5)])
_SHELL = np.array([n * (n**2 - 1) / np.sqrt(n**2 + 1) for n in range(2, 12)]) * np.sqrt(5) / 6


@dataclass(frozen=True)
class _Family:
    name: str
    millimetres: int  # of the smallest size
    modes: np.ndarray
    fundamental: float  # Hz, of the smallest size
    loss: float  # the material's loss factor
    contact: float  # seconds, at full speed
    action: Literal["struck", "dropped", "rattled"]
    restitution: float = 0.0


_FAMILIES = (
    _Family("wood-block", 150, _BAR, 820, 0.022, 1.6e-4, "struck"),
    _Family("steel-rod", 200, _BAR, 640, 0.003, 0.7e-4, "dropped", 0.62),
    _Family("glass-bowl", 120, _SHELL, 1150, 0.002, 0.9e-4, "struck"),
    _Family("plastic-lid", 100, _PLATE, 480, 0.035, 1.8e-4, "dropped", 0.55),
    _Family("tin-box", 130, _PLATE, 560, 0.009, 0.8e-4, "rattled"),
    _Family("ceramic-tile", 110, _PLATE, 1300, 0.008, 0.6e-4, "struck"),
    _Family("pencil", 170, _BAR, 690, 0.028, 1.2e-4, "dropped", 0.68),
    _Family("plastic-jar", 90, _SHELL, 740, 0.030, 1.3e-4, "rattled"),
)


def write_demo_set(folder: Path, *, labels: int = 24, clips: int = 102, seed: int = 0) -> None:
    """Write `folder/<label>/<n>.wav`. A smaller set is a subset of a larger one of the same seed.

    The first eight labels are of different families, and so are easy to tell apart.
    """
    for label in range(labels):
        for name, content in demo_files(label, clips, seed):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def demo_files(label: int, clips: int, seed: int) -> Iterator[tuple[str, bytes]]:
    """One label's WAV files, by relative path."""
    home, family, frequencies = _object(label, seed)
    for clip in range(clips):
        rng = np.random.default_rng([seed, label, clip + 1])
        yield f"{home}/{clip:03d}.wav", _wav(_record(_sound(family, frequencies, rng), rng))


def _object(label: int, seed: int) -> tuple[str, _Family, np.ndarray]:
    """A label's name, its family, and the frequencies of its modes."""
    step, kind = divmod(label, len(_FAMILIES))
    family, size = _FAMILIES[kind], 1 + _SIZE_STEP * step
    name = f"{family.name}-{round(family.millimetres * size)}mm-{family.action}"
    # No object is an exact scale model of another.
    flaws = np.random.default_rng([seed, label]).lognormal(0, 0.008, len(family.modes))
    return name, family, family.fundamental / size**2 * family.modes * flaws


def _impacts(family: _Family, rng: np.random.Generator) -> Iterator[tuple[float, float]]:
    """The time and relative speed of each impact."""
    time, speed = rng.uniform(0.01, 0.05), 1.0
    flight = rng.uniform(0.09, 0.2)
    for _ in range(1 if family.action == "struck" else _MAX_IMPACTS):
        yield time, speed
        if family.action == "dropped":
            speed *= family.restitution * rng.uniform(0.85, 1.15)
            time += flight * speed
        else:
            speed = rng.uniform(0.15, 1.0)
            time += rng.exponential(0.03)


def _sound(family: _Family, frequencies: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One event: at each impact the modes ring, and the contact itself clicks."""
    frequencies = frequencies * rng.lognormal(0, _PITCH_SPREAD)
    frequencies = frequencies[frequencies < 0.48 * SAMPLE_RATE]
    order = np.arange(1, len(frequencies) + 1)
    decay = (np.pi * family.loss * frequencies + 6) * rng.lognormal(0, 0.2)
    poles = (2j * np.pi * frequencies - decay) / SAMPLE_RATE
    # exp(p(a + b)) = exp(pa) exp(pb) turns the sum over modes into one small matrix product.
    across_blocks = np.exp(np.outer(np.arange(0, CLIP_SAMPLES, _BLOCK), poles))
    within_block = np.exp(np.outer(poles, np.arange(_BLOCK)))
    click_envelope = np.exp(-8 * np.arange(_CLICK_SAMPLES) / _CLICK_SAMPLES)
    hardness = rng.lognormal(0, 0.25)

    sound = np.zeros(CLIP_SAMPLES)
    for time, speed in _impacts(family, rng):
        onset = round(time * SAMPLE_RATE)
        if onset >= CLIP_SAMPLES:
            break
        contact = family.contact / hardness * speed**-0.2  # Hertz's law
        mode_shapes = np.cos(np.pi * (order + 0.5) * rng.uniform(0.02, 0.5))
        gains = mode_shapes / (1 + (frequencies * contact) ** 2)
        ring = ((across_blocks * gains) @ within_block).imag.ravel()
        ring[:_CLICK_SAMPLES] += 0.3 * click_envelope * rng.standard_normal(_CLICK_SAMPLES)
        sound[onset:] += speed * ring[: CLIP_SAMPLES - onset]
    return sound


def _record(sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The event as a microphone hears it: with early reflections and room noise, at some level."""
    heard = sound.copy()
    for delay in rng.integers(60, 900, size=4):
        heard[delay:] += rng.uniform(-0.25, 0.25) * sound[:-delay]
    noise = _room_noise(CLIP_SAMPLES, rng)
    heard += noise * heard.std() / noise.std() * 10 ** (-rng.uniform(15, 30) / 20)
    return heard * rng.uniform(0.3, 0.8) / np.abs(heard).max()


def _room_noise(samples: int, rng: np.random.Generator) -> np.ndarray:
    return lfilter([1], [1, -rng.uniform(0.7, 0.95)], rng.standard_normal(samples))


def demo_recordings(labels: int, events: int) -> int:
    """How many recordings hold about this many events of each label."""
    return max(3, -(-labels * events // _EVENTS_OF_A_RECORDING))


def demo_recording(number: int, labels: int, seed: int) -> tuple[np.ndarray, list[Mark]]:
    """A recording and its events. Its noise drifts, and other objects sound in it unmarked."""
    rng = np.random.default_rng([seed, labels, number])
    marked = (number * _EVENTS_OF_A_RECORDING + np.arange(_EVENTS_OF_A_RECORDING)) % labels
    others = labels + rng.integers(2, size=_EVENTS_OF_A_RECORDING // 4)
    kinds = rng.permutation(np.concatenate([marked, others]))
    onsets = (rng.uniform(0.1, 0.6, len(kinds)) * SAMPLE_RATE + CLIP_SAMPLES).astype(int).cumsum()
    noise = _room_noise(onsets[-1] + SAMPLE_RATE, rng)
    drift = np.sin(np.arange(len(noise)) / SAMPLE_RATE / 3 + rng.uniform(0, 7))
    samples, marks = _NOISE_LEVEL * noise / noise.std() * 2**drift, []
    for onset, kind in zip(onsets, kinds.tolist(), strict=True):
        name, family, frequencies = _object(kind, seed)
        sound = _sound(family, frequencies, rng)
        sound *= 10 ** (-rng.uniform(6, 26) / 20) / np.abs(sound).max()
        samples[onset : onset + CLIP_SAMPLES] += sound
        audible = (onset + np.flatnonzero(np.abs(sound) > _NOISE_LEVEL)) / SAMPLE_RATE
        if kind < labels:
            marks.append((float(audible[0]), float(audible[-1]), name))
    return samples, marks


def demo_recording_files(number: int, labels: int, seed: int) -> Iterator[tuple[str, bytes]]:
    """A recording's WAV file, and its label track for Audacity."""
    samples, marks = demo_recording(number, labels, seed)
    yield f"recording-{number:03d}.wav", _wav(samples)
    events = (dict(zip(("start", "end", "label"), mark, strict=True)) for mark in marks)
    yield f"recording-{number:03d}.txt", "\n".join([*audacity_lines(events), ""]).encode()


def _wav(samples: np.ndarray) -> bytes:
    soundfile.write(file := io.BytesIO(), samples, SAMPLE_RATE, subtype="PCM_16", format="WAV")
    return file.getvalue()
