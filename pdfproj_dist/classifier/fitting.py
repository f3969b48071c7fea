"""Training in one process, with the steps that the Dask graph spreads over a cluster."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from pdfproj_dist.audio.inspection import digest
from pdfproj_dist.classifier.design import Design, View
from pdfproj_dist.classifier.habits import sample_clips
from pdfproj_dist.classifier.model import Model, Sound
from pdfproj_dist.classifier.stages import Observed, train_labels
from pdfproj_dist.decision.descriptors import describe
from pdfproj_dist.decision.evidence import Evidence
from pdfproj_dist.decision.ridge import Ridge, fit_shard
from pdfproj_dist.decision.validation import Schedule, background_clips, storage_order
from pdfproj_dist.hmm.background import state_statistics, train_background
from pdfproj_dist.hmm.model import Hmm
from pdfproj_dist.projection.branch import Branch, Projection, project_clips


def fit_model(
    design: Design,
    sounds: Sequence[Sound],
    truth: np.ndarray,
    labels: Sequence[str | int | float | bool],
    groups: np.ndarray | None = None,
    threads: int = 1,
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

    def project(branch: Branch) -> Projection:
        return project_clips(waveforms, [branch], design.sample_rate)[branch]

    def train(view: View) -> tuple[Hmm, np.ndarray]:
        observed, recipe = Observed.of(view, projections[view.branch]), design.recipe_for(view)
        stacks = [
            train_labels(observed.sequences, truth, training, recipe, design.engine)
            for training in schedule.sets
        ]
        held_out = observed.held_out_likelihoods(
            fit.scorer[None], stacks.__getitem__, design.engine
        )
        return stacks[fit.models], held_out[0]

    def summarise(view: View) -> tuple[Hmm, np.ndarray]:
        sequences = Observed.of(view, projections[view.branch]).sequences
        background = train_background(sequences, sampled)
        return background, state_statistics(sequences, background)

    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        projections = dict(zip(design.branches, pool.map(project, design.branches), strict=True))
        rows = list(pool.map(lambda branch: describe(*projections[branch][:2]), design.described))
        hmms, likelihoods = zip(*pool.map(train, design.views), strict=True)
        summaries = list(pool.map(summarise, design.backgrounds))
    backgrounds = [background for background, _ in summaries]
    rows += [statistics for _, statistics in summaries]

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
