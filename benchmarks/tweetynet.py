"""TweetyNet (Cohen and others, eLife 11:e63853), written from its description, on one core.

It runs in an environment of its own, with `tweetynet-requirements.txt`, and imports nothing of
pdfproj. For each of three checkpoints it prints a line of JSON: the CPU time that it has trained
for, its speed, and the events that it finds in the manifest's test recordings.

    python tweetynet.py MANIFEST FFT_SIZE HOP STEPS

Given a recording and no steps, it labels that with untrained weights, which take the same time.
"""

import csv
import json
import sys
import time
from collections import defaultdict
from itertools import groupby
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import nn

WINDOW, BATCH, HIDDEN, TOP_HERTZ = 176, 8, 256, 12_000


class TweetyNet(nn.Module):
    """Two convolutions that pool over frequency alone, then a two-way LSTM that labels frames."""

    def __init__(self, bins: int, classes: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            *(nn.Conv2d(1, 32, 5, padding="same"), nn.ReLU(), nn.MaxPool2d((8, 1))),
            *(nn.Conv2d(32, 64, 5, padding="same"), nn.ReLU(), nn.MaxPool2d((8, 1))),
        )
        self.lstm = nn.LSTM(64 * (bins // 64), HIDDEN, batch_first=True, bidirectional=True)
        self.output = nn.Linear(2 * HIDDEN, classes)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        """From (batch, frames, bins) to (batch, frames, classes)."""
        maps = self.convolutions(windows.mT[:, None])
        return self.output(self.lstm(maps.flatten(1, 2).mT)[0])


def spectrogram(path: Path, size: int, hop: int) -> tuple[torch.Tensor, float]:
    """Log magnitudes (frames, bins), and frames a second."""
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    window = torch.hann_window(size)
    spectra = torch.stft(torch.tensor(samples[:, 0]), size, hop, window=window, return_complex=True)
    return (spectra[: 1 + TOP_HERTZ * size // rate].abs() + 1e-6).log().T, rate / hop


def runs(classes: np.ndarray, shortest: float) -> list[tuple[int, int, int]]:
    """Each run of frames that are not background, under its commonest class."""
    found, start = [], 0
    for is_event, members in groupby(classes, key=bool):
        own = list(members)
        if is_event and len(own) >= shortest:
            found.append((start, start + len(own), int(np.bincount(own).argmax())))
        start += len(own)
    return found


def frame_classes(network: TweetyNet, frames: torch.Tensor) -> np.ndarray:
    padded = nn.functional.pad(frames, (0, 0, 0, -len(frames) % WINDOW))
    batches = padded.unflatten(0, (-1, WINDOW)).split(BATCH)
    classes = torch.cat([network(each).argmax(dim=2).ravel() for each in batches])
    return classes[: len(frames)].numpy()


def label_recording(recording: Path, size: int, hop: int) -> None:
    frames, _ = spectrogram(recording, size, hop)
    with torch.inference_mode():
        classes = frame_classes(
            TweetyNet(frames.shape[1], 12), (frames - frames.mean()) / frames.std()
        )
    print(len(runs(classes, 1)))


def main(manifest: Path, size: int, hop: int, steps: int) -> None:
    torch.manual_seed(0)
    marks: dict[str, dict[str, list]] = {"train": defaultdict(list), "test": defaultdict(list)}
    for row in csv.DictReader(manifest.read_text(encoding="utf-8").splitlines()):
        own = marks[row["split"]][row["path"]]
        if row["label"] != "(checked)":
            own.append((float(row["start"]), float(row["end"]), row["label"]))
    events = [mark for own in marks["train"].values() for mark in own]
    labels = ["", *sorted({label for *_, label in events})]
    shortest = np.quantile([end - start for start, end, _ in events], 0.01) / 2

    began, spectrograms, truths = time.process_time(), [], []
    for path, own in marks["train"].items():
        frames, rate = spectrogram(manifest.parent / path, size, hop)
        spectrograms.append(frames)
        truths.append(torch.zeros(len(frames), dtype=torch.long))
        for start, end, label in own:
            truths[-1][round(start * rate) : round(end * rate)] = labels.index(label)
    inputs, truth = torch.cat(spectrograms), torch.cat(truths)
    mean, spread = inputs.mean(dim=0), inputs.std(dim=0)
    network = TweetyNet(inputs.shape[1], len(labels))
    optimiser = torch.optim.Adam(network.parameters(), 0.001)

    def detect(path: str) -> tuple[list[tuple], float]:
        frames, rate = spectrogram(manifest.parent / path, size, hop)
        found = runs(frame_classes(network, (frames - mean) / spread), shortest * rate)
        return [(path, a / rate, b / rate, labels[c]) for a, b, c in found], len(frames) / rate

    for step in range(1, steps + 1):
        rows = torch.randint(len(inputs) - WINDOW, (BATCH, 1)) + torch.arange(WINDOW)
        optimiser.zero_grad()
        nn.functional.cross_entropy(
            network((inputs[rows] - mean) / spread).mT, truth[rows]
        ).backward()
        optimiser.step()
        if step % (steps // 3) == 0:
            paused = time.process_time()
            with torch.inference_mode():
                found, seconds = zip(*map(detect, marks["test"]), strict=True)
            spent = time.process_time() - paused
            result = {"steps": step, "training": paused - began, "speed": sum(seconds) / spent}
            print(json.dumps(result | {"events": [e for own in found for e in own]}), flush=True)
            began += spent


if __name__ == "__main__":
    torch.set_num_threads(1)
    (main if len(sys.argv) > 4 else label_recording)(Path(sys.argv[1]), *map(int, sys.argv[2:]))
