"""Recordings for the scans' tests, and a small detector of their sounds."""

import struct

import numpy as np
import soundfile
import soxr
from detection.test_detector import RATE, recording


def write_recording(path, numbers, rate=RATE, chunks=()):
    """Some of the demo's recordings end to end, with more WAV chunks after the samples."""
    samples = np.concatenate([recording(number)[0] for number in numbers])
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, soxr.resample(samples, RATE, rate), rate)
    if chunks:
        path.write_bytes(with_chunks(path.read_bytes(), chunks))
    return path


def with_chunks(wav, chunks):
    for name, content in chunks:
        wav += struct.pack("<4sI", name, len(content)) + content + bytes(len(content) % 2)
    return wav[:4] + struct.pack("<I", len(wav) - 8) + wav[8:]
