"""Fitting a classifier to a new microphone or room, from unlabelled clips recorded there."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.table import Sound
from pdfproj_dist.detection.detector import Detector
from pdfproj_dist.errors import InputError
from pdfproj_dist.heads.head import Evidence
from pdfproj_dist.model.batch import read_all
from pdfproj_dist.model.evidence import with_regressions
from pdfproj_dist.model.model import Model

FEWEST_CLIPS, MOST_CLIPS = 10, 1000
_ROUNDS = 3


def sample_for_adapting(model: Model, clips: Sequence) -> Sequence:
    """At most MOST_CLIPS of the clips, if the model can be adapted and they are enough."""
    if isinstance(model.detector, Detector):
        raise InputError(
            "A detector cannot be adapted. Annotate a few of the new recordings, and train on "
            "them together with the earlier ones."
        )
    if not model.head.ridge:
        raise InputError(
            "Only a fusion of two or more labels can be adapted, and this model is a mixture or "
            "has one label. Train it again on clips from the new microphone."
        )
    if len(clips) < FEWEST_CLIPS:
        raise InputError(f"Adapting needs {FEWEST_CLIPS} clips or more, not {len(clips)}.")
    return clips[:: -(-len(clips) // MOST_CLIPS)]


def adapt_to_files(model: Model, clips: Sequence[Clip]) -> Model:
    """Adapt to a sample of these clips. Every bad one among them is named."""
    return adapt(model, read_all(model, sample_for_adapting(model, clips)))


def adapt(model: Model, sounds: Iterable[Sound]) -> Model:
    """Centre the ridge's inputs on these clips, and set the threshold of `unknown` by them.

    Each label's clips count alike, however many it seems to have. The old centre keeps the share
    of any label that seems absent, so clips that are all of one label move it little.
    """
    design, (ridge, calibration, novelty, _) = model.design, model.head
    assert ridge is not None
    batches = (model.bank.observe(design, batch) for batch, _ in model.batches(sounds))
    parts, blocks = zip(*batches, strict=True)
    evidence = Evidence(*map(np.concatenate, zip(*parts, strict=True)))
    rows, centre = np.vstack([np.hstack(each) for each in blocks]), ridge.centre
    for _ in range(_ROUNDS):
        evidence = with_regressions(design, ridge, evidence, [rows])
        probability = calibration.probabilities(design.rule, evidence)
        weights = probability @ (1 / (probability.sum(axis=0) + 1)) / len(model.labels)
        shift = weights.astype(np.float32) @ (rows - centre)
        ridge = ridge._replace(centre=centre + shift)

    _, scores = model.head.weigh(design, with_regressions(design, ridge, evidence, [rows]))
    head = model.head._replace(ridge=ridge, novelty=novelty.calibrated_on(scores))
    return replace(model, head=head)
