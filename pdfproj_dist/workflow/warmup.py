"""Compiling the Numba kernels once, before any worker needs them."""

import hashlib
import logging
import sys
from pathlib import Path

import numba
import numpy as np

from pdfproj_dist import simd
from pdfproj_dist.detection.scoring import Events, score
from pdfproj_dist.heads.search import search_subset
from pdfproj_dist.hmm.forward import forward
from pdfproj_dist.hmm.viterbi import align
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.model.detection import detect
from pdfproj_dist.model.settings import Settings
from pdfproj_dist.projection.branch import Branch
from pdfproj_dist.provenance import BUILD
from pdfproj_dist.storage.lock import locked
from pdfproj_dist.workflow.train import train_in_memory

logger = logging.getLogger("pdfproj")


def ensure_compiled() -> None:
    """Compile the kernels unless they are cached. Processes that arrive together take turns."""
    marker = _marker()
    if marker.exists():
        return
    logger.info("Compiling the numerical kernels for this machine. This happens only once.")
    with locked(Folder(str(marker.parent)), f"{marker.name}.lock", wait=True):
        if not marker.exists():
            use_every_kernel()
            marker.touch()


def _marker() -> Path:
    """A file in Numba's cache, which is in the user's home where the install is read-only."""
    stamp = repr((sys.version, numba.__version__, simd.PROCESSOR, BUILD))
    digest = hashlib.sha256(stamp.encode()).hexdigest()[:16]
    return Path(forward.stats.cache_path) / f"compiled-{digest}"


def use_every_kernel() -> None:
    random, rate, labels = np.random.default_rng(0), 8000, ["a", "b"]
    sounds = [(random.standard_normal((2400, 1), np.float32), rate) for _ in range(6)]
    truth = np.arange(len(sounds)) % len(labels)
    model = train_in_memory(Settings(), sounds, truth, labels)
    search_subset(model.log_likelihood(sounds), np.ones(len(sounds)), truth, 0.0)
    detect(model, [sounds[0][0]], rate)
    align(np.zeros((1, 1), np.float32))
    events = Events.of([(0, 0, 1, 0, 1)])
    score(events, events, labels, collar=1, seconds=1)
    Branch("lfcc", 12, 2).project(np.ones((1, 12)), rate)  # the one caller with float64 segments
