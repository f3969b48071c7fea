"""Compiling the Numba kernels once, before any worker needs them."""

import hashlib
import logging
import os
import sys
from pathlib import Path

import numba
import numpy as np
from filelock import FileLock

from pdfproj_dist import simd
from pdfproj_dist.heads.search import search_subset
from pdfproj_dist.hmm.forward import forward
from pdfproj_dist.model.fitting import fit_model
from pdfproj_dist.model.settings import Settings
from pdfproj_dist.projection.branch import Branch

logger = logging.getLogger("pdfproj")
_MODULES = sorted(simd.KERNEL_MODULES)


def ensure_compiled() -> None:
    """Quick once the kernels are cached. Processes that arrive together wait for the first."""
    marker = _marker()
    if marker.exists():
        return
    logger.info("Compiling the numerical kernels for this machine. This happens only once.")
    with FileLock(marker.with_name("compiling.lock")):
        if not marker.exists():
            use_every_kernel()
            marker.touch()


def _marker() -> Path:
    """A file in Numba's cache, which is in the user's home where the install is read-only."""
    sources = [os.stat(str(sys.modules[name].__file__)).st_mtime for name in _MODULES]
    stamp = repr((sys.version, numba.__version__, simd.PROCESSOR, sources))
    digest = hashlib.sha256(stamp.encode()).hexdigest()[:16]
    return Path(forward.stats.cache_path) / f"compiled-{digest}"


def use_every_kernel() -> None:
    random, rate, labels = np.random.default_rng(0), 8000, ["a", "b"]
    sounds = [(random.standard_normal((2400, 1), np.float32), rate) for _ in range(6)]
    truth = np.arange(len(sounds)) % len(labels)
    model = fit_model(Settings().design(rate, 0.3, labels), sounds, truth, labels)
    search_subset(model.log_likelihood(sounds), np.ones(len(sounds)), truth, 0.0)
    Branch("lfcc", 12, 2).project(np.ones((1, 12)), rate)  # the one caller with float64 segments
