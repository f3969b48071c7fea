"""From a job and what its audio turns out to be, to everything that the graph needs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdfproj_dist import limits
from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.inspection import ClipFacts
from pdfproj_dist.errors import InputError
from pdfproj_dist.heads.baseline import MOST_BINS
from pdfproj_dist.heads.validation import UNSCORED, Schedule, storage_order
from pdfproj_dist.model.design import Design
from pdfproj_dist.model.presets import PRESETS
from pdfproj_dist.projection.conditioning import working_rate
from pdfproj_dist.workflow.folds import assign_folds
from pdfproj_dist.workflow.job import Job


@dataclass(frozen=True)
class Plan:
    """Arrays over clips are in storage order."""

    job: Job  # with every default filled in
    design: Design
    labels: tuple[str, ...]
    clips: tuple[Clip, ...]
    digests: np.ndarray
    truth: np.ndarray
    fold: np.ndarray
    n_samples: np.ndarray
    position: np.ndarray  # each clip's place in the source
    shard_edges: np.ndarray
    schedule: Schedule
    formats: dict[str, int]  # clips of each rate and channel count
    notes: tuple[str, ...]
    is_synthetic: bool

    @cached_property
    def starts(self) -> np.ndarray:
        """Each clip's first sample, were all clips end to end."""
        return self.n_samples.cumsum() - self.n_samples

    @cached_property
    def tested(self) -> np.ndarray:
        return np.any([fit.tested for fit in self.schedule.fits], axis=0)

    def storage_bytes(self) -> tuple[int, int]:
        """About how much the features take, and how much everything else does."""
        design, clips, labels = self.design, len(self.clips), len(self.labels)
        values = sum(branch.dimension / branch.shift for branch in design.branches)
        entries = sum(view.whitener_entries for view in design.views)
        models = 4 * entries * design.recipe.states * labels * (2 * len(self.schedule.sets) + 2)
        scored = sum((fit.scorer != UNSCORED).sum() for fit in self.schedule.fits)
        scores = 8 * (scored + clips) * labels * len(design.views)
        spectra = 2 * clips * min(np.median(self.n_samples) / 2, MOST_BINS)
        layout, fits = design.layout, len(self.schedule.fits)
        statistics = 2 * clips * (sum(layout.descriptors) + fits * sum(layout.states))
        rest = models + scores + spectra + design.fused * statistics
        return int(4 * values * self.n_samples.sum()), int(rest)


def make_plan(
    job: Job,
    clips: Sequence[Clip],
    facts: Sequence[ClipFacts],
    notes: Sequence[str],
    is_synthetic: bool,
) -> Plan:
    digests = np.array([each.digest for each in facts])
    folds = assign_folds(clips, digests.tolist(), job.folds, job.seed)
    labels = sorted({clip.label for clip in clips})
    index_of = {label: index for index, label in enumerate(labels)}
    truth = np.array([index_of[clip.label] for clip in clips])
    rate = _sample_rate(job, clips, facts)
    typical_seconds = float(np.median([each.frames / each.sample_rate for each in facts]))
    design = job.design(rate, typical_seconds, labels, (each.sample_rate for each in facts))
    _refuse_idle_preset(job, design, typical_seconds)
    if (cells := len(clips) * len(labels) * len(design.views)) > limits.MAX_CUBE_VALUES:
        raise InputError(
            f"Clips × labels × branches is {cells:,}, over the limit of "
            f"{limits.MAX_CUBE_VALUES:,}. Use fewer of one of them."
        )
    order, shard_edges = storage_order(truth, folds.fold, digests)
    n_samples = [design.conditioner.length(each.frames, each.sample_rate) for each in facts]
    formats = Counter(
        f"{each.sample_rate} Hz, {each.channels} ch{', lossy' * each.lossy}" for each in facts
    )
    if resampled := sum(each.sample_rate != rate for each in facts):
        notes = [*notes, f"{resampled:,} of {len(clips):,} clips are resampled to {rate} Hz."]
    if several := sum(each.channels > 1 for each in facts):
        notes = [*notes, f"{several:,} clips have several channels; each one's loudest is used."]
    return Plan(
        job.filled_in(design).model_copy(update={"sample_rate": rate}),
        design,
        tuple(labels),
        tuple(clips[index] for index in order),
        digests[order],
        truth[order],
        folds.fold[order],
        np.array(n_samples)[order],
        order,
        shard_edges,
        Schedule.of(
            truth[order],
            folds.fold[order],
            folds.tested[order],
            folds.unit[order],
            nested=design.fused,
            seed=job.seed,
        ),
        dict(sorted(formats.items())),
        (*notes, *folds.notes),
        is_synthetic,
    )


def _refuse_idle_preset(job: Job, design: Design, typical_seconds: float) -> None:
    """A stored job has its preset's defaults written out, and they would outrank a new one."""
    chosen = design.views, design.recipe, design.rule.method
    for name, other in PRESETS.items():
        views = other.table(design.sample_rate, typical_seconds).views
        if name != job.preset and (views, other.recipe, other.method) == chosen:
            raise InputError(
                f"preset = {job.preset!r} would change nothing, as the job spells out the {name!r} "
                "preset. Remove its [hmm], [[branches]] and decision.method, or name that preset."
            )


def _sample_rate(job: Job, clips: Sequence[Clip], facts: Sequence[ClipFacts]) -> int:
    rates = [each.sample_rate for each in facts]
    if job.sample_rate is None:
        return working_rate(rates, any(each.lossy for each in facts))
    if job.sample_rate > min(rates) and len(set(rates)) > 1:
        raise InputError(
            f"sample_rate = {job.sample_rate} is above the {min(rates)} Hz of "
            f"{clips[int(np.argmin(rates))].path}, whose empty top band would give its label "
            "away. Lower it, or remove the key."
        )
    return job.sample_rate
