"""Compiling the Numba kernels once, before any worker needs them."""

import hashlib
import logging
import sys
from pathlib import Path
from subprocess import DEVNULL, Popen

import numba
import numpy as np

from pdfproj_dist import simd
from pdfproj_dist.data.table import Sound
from pdfproj_dist.detection import cues
from pdfproj_dist.detection.scoring import Events, score
from pdfproj_dist.heads.search import search_subset
from pdfproj_dist.hmm import scoring, training
from pdfproj_dist.hmm.background import FisherScores
from pdfproj_dist.hmm.forms import FORMS
from pdfproj_dist.hmm.forward import forward
from pdfproj_dist.hmm.model import Hmm
from pdfproj_dist.hmm.viterbi import align
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.model.detection import detect
from pdfproj_dist.model.evidence import extract
from pdfproj_dist.model.settings import Settings
from pdfproj_dist.provenance import BUILD
from pdfproj_dist.storage.lock import locked
from pdfproj_dist.workflow.train import train_in_memory

logger = logging.getLogger("pdfproj")
_RATE = 8000


def ensure_compiled(detection: bool = True) -> None:
    """Compile the kernels unless they are cached. Processes that arrive together take turns.

    Parameters
    ----------
    detection
        Whether the kernels that only find events are wanted too.
    """
    every = _marker()
    for_clips = every.with_suffix(".clips")
    marker = every if detection else for_clips
    if every.exists() or marker.exists():
        return
    logger.info("Compiling the numerical kernels for this machine. This happens only once.")
    with locked(Folder(str(every.parent)), f"{every.name}.lock", wait=True):
        if every.exists() or marker.exists():
            return
        if not for_clips.exists():
            # The compiler holds the GIL, so a second process takes half of the work.
            command = sys.executable, "-P", "-m", __name__
            with Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL):
                _use_hmm_kernels()
        use_every_kernel(detection)
        marker.touch()


def _marker() -> Path:
    """A file in Numba's cache, which is in the user's home where the install is read-only."""
    stamp = repr((sys.version, numba.__version__, simd.PROCESSOR, BUILD))
    digest = hashlib.sha256(stamp.encode()).hexdigest()[:16]
    return Path(forward.stats.cache_path) / f"compiled-{digest}"


def use_every_kernel(detection: bool = True) -> None:
    """Compile, or load from the cache, all that this process may need."""
    sounds, labels = _noises(), ["a", "b"]
    truth = np.arange(len(sounds)) % len(labels)
    model = train_in_memory(Settings(copies=0), sounds, truth, labels)
    search_subset(model.log_likelihood(sounds), np.ones(len(sounds)), truth, 0.0)
    if detection:
        detect(model, [sounds[0][0]], _RATE)
        frames, indices = np.zeros((1, 2), np.float32), np.zeros(1, np.int64)
        cues.loudest_band_cues(frames, 1, 1, indices, indices)
        cues.weigh(frames, np.float32(1), frames, 1, frames[0], indices, frames[0])
        align(np.zeros((1, 1), np.float32))
        events = Events.of([(0, 0, 1, 0, 1)])
        score(events, events, labels, collar=1, seconds=1)


def _noises() -> list[Sound]:
    random = np.random.default_rng(0)
    return [(random.standard_normal((2400, 1), np.float32), _RATE) for _ in range(6)]


def _use_hmm_kernels() -> None:
    for dimension in (2, 32):  # narrow and wide frames take different kernels
        features = np.random.default_rng(0).standard_normal((40, dimension), np.float32)
        sequences, _ = FORMS["lagged"].observe(features, np.array([20, 20]))
        hmm = training.train(sequences, training.Recipe(steps=1))
    scoring.score(sequences, Hmm.stack([hmm]))
    FisherScores().of(sequences, hmm)


def _use_feature_kernels() -> None:
    design = Settings().design(_RATE, 0.3, ["a", "b"])
    list(extract(design, design.branches, [design.conditioner(*_noises()[0])]))


if __name__ == "__main__":
    _use_feature_kernels()
