"""Training in one process, with the steps that the Dask graph spreads over a cluster."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pdfproj_dist.audio.inspection import digest
from pdfproj_dist.classifier.design import Design
from pdfproj_dist.classifier.habits import sample_clips
from pdfproj_dist.classifier.model import Model, Sound
from pdfproj_dist.classifier.stages import Observed, train_labels
from pdfproj_dist.decision.descriptors import describe
from pdfproj_dist.decision.evidence import Evidence
from pdfproj_dist.decision.ridge import Ridge, fit_shard
from pdfproj_dist.decision.validation import Schedule, background_clips, storage_order
from pdfproj_dist.hmm.background import state_statistics, train_background
from pdfproj_dist.projection.branch import project_clips


def fit_model(
    design: Design,
    sounds: Sequence[Sound],
    truth: np.ndarray,
    labels: Sequence[str | int | float | bool],
    groups: np.ndarray | None = None,
) -> Model:
    """`truth` indexes `labels`. Clips of one group stay together in the inner validation."""
    digests = np.array([digest(*sound) for sound in sounds])
    one_fold = np.zeros(len(truth), np.intp)
    order, shard_edges = storage_order(truth, one_fold, digests)
    truth = truth[order]
    unit = np.unique(digests if groups is None else groups, return_inverse=True)[1][order]
    schedule = Schedule.of(truth, one_fold, one_fold > 0, unit, nested=False, seed=design.seed)
    (fit,) = schedule.fits
    waveforms = [design.conditioner(*sounds[index]) for index in order]
    n_samples = np.array([len(waveform) for waveform in waveforms])
    sampled = background_clips(digests[order], n_samples, shard_edges, fit.training[None])
    projections = project_clips(waveforms, design.branches, design.sample_rate)

    rows = [describe(*projections[branch][:2]) for branch in design.described]
    hmms, backgrounds, likelihoods = [], [], []
    for view in design.views:
        observed = Observed.of(view, projections[view.branch])
        recipe = design.recipe_for(view)
        stacks = [
            train_labels(observed.sequences, truth, training, recipe, design.engine)
            for training in schedule.sets
        ]
        hmms.append(stacks[fit.models])
        likelihoods += observed.held_out_likelihoods(
            fit.scorer[None], stacks.__getitem__, design.engine
        )
        if design.fused:
            backgrounds.append(train_background(observed.sequences, sampled))
            rows.append(state_statistics(observed.sequences, backgrounds[-1]))

    ridge = regressions = None
    if design.fused:
        centre = np.concatenate([block[: shard_edges[1]].mean(axis=0) for block in rows])
        shards = [
            fit_shard(
                np.hstack([block[shard] for block in rows]),
                design.layout,
                centre,
                truth[shard],
                len(labels),
                fit.scorer[shard],
            )
            for shard in (slice(*edges) for edges in pairwise(shard_edges))
        ]
        ridge = Ridge.average(centre, (weights for weights, _ in shards))
        regressions = np.vstack([held_out for _, held_out in shards])
    held_out = Evidence.of(np.stack(likelihoods, axis=2), n_samples, regressions)
    sample = (waveforms[index] for index in sample_clips(truth, n_samples))
    return Model.finish(design, labels, hmms, backgrounds, ridge, held_out, truth, sample)
