"""Training in one process, with the steps that the Dask graph spreads over a cluster."""

from collections import ChainMap
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from pdfproj_dist.data.inspection import digest
from pdfproj_dist.heads.evidence import Evidence
from pdfproj_dist.heads.ridge import Ridge, fit_shard
from pdfproj_dist.heads.validation import Schedule, background_clips, storage_order
from pdfproj_dist.hmm.background import state_statistics, train_background
from pdfproj_dist.hmm.model import Hmm
from pdfproj_dist.model.design import Design, View
from pdfproj_dist.model.habits import sample_clips
from pdfproj_dist.model.model import Label, Model, Sound
from pdfproj_dist.model.stages import Observed, train_labels
from pdfproj_dist.projection.branch import Branch, Projection, by_segment, project_clips
from pdfproj_dist.projection.descriptors import describe


class _Trained(NamedTuple):
    hmms: Hmm
    held_out: np.ndarray  # (clips, labels)
    backgrounds: tuple[Hmm, ...] = ()  # one in the fusion, and otherwise none
    statistics: tuple[np.ndarray, ...] = ()


def fit_model(
    design: Design,
    sounds: Sequence[Sound],
    truth: np.ndarray,
    labels: Sequence[Label],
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

    def project(branches: list[Branch]) -> dict[Branch, Projection]:
        return project_clips(waveforms, branches, design.sample_rate)

    def train(view: View) -> _Trained:
        observed, recipe = Observed.of(view, projections[view.branch]), design.recipe_for(view)
        stacks = [
            train_labels(observed.sequences, truth, training, recipe, design.engine)
            for training in schedule.sets
        ]
        (held_out,) = observed.held_out_likelihoods(
            fit.scorer[None], stacks.__getitem__, design.engine
        )
        if not design.fused:
            return _Trained(stacks[fit.models], held_out)
        background = train_background(observed.sequences, sampled)
        statistics = state_statistics(observed.sequences, background)
        return _Trained(stacks[fit.models], held_out, (background,), (statistics,))

    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        projections = ChainMap(*pool.map(project, by_segment(design.branches).values()))
        rows = list(pool.map(lambda branch: describe(*projections[branch][:2]), design.described))
        hmms, likelihoods, backgrounds, statistics = zip(
            *pool.map(train, design.views), strict=True
        )
    rows += chain(*statistics)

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
    return Model.finish(design, labels, hmms, chain(*backgrounds), ridge, held_out, truth, sample)
