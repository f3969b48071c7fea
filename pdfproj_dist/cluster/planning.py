"""From a job to its stored plan: the audio is surveyed on the cluster, and refused or laid out."""

import json
import logging
import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import dask
import numpy as np
from distributed import Client
from pydantic import TypeAdapter
from rich.filesize import decimal

from pdfproj_dist.cluster import preflight
from pdfproj_dist.cluster.clusters import large_graphs
from pdfproj_dist.cluster.progress import Monitor
from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.fairness import assign_folds, label_problems, telling_traits, trained_labels
from pdfproj_dist.data.splits import UNSCORED, CrossValidation
from pdfproj_dist.data.survey import Facts, header_problems, inspect_clips, problems_found_quickly
from pdfproj_dist.data.synthetic import demo_files, demo_recording_files, demo_recordings
from pdfproj_dist.data.table import ClipTable
from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.heads.baselines import MOST_BINS
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.io.locations import is_folder
from pdfproj_dist.model.design import Design
from pdfproj_dist.model.settings import Settings
from pdfproj_dist.projection.branch import ENTRY_POINTS, build_of
from pdfproj_dist.projection.conditioning import Conditioner
from pdfproj_dist.provenance import BUILD
from pdfproj_dist.storage import run
from pdfproj_dist.storage.cache import Cache, bound
from pdfproj_dist.storage.pieces import Arrays, LostPieceError, Piece
from pdfproj_dist.workflow.blocks import Blocks
from pdfproj_dist.workflow.detection_plan import (
    DetectionPlan,
    Surveyor,
    plan_detection,
)
from pdfproj_dist.workflow.executor import fingerprint
from pdfproj_dist.workflow.job import Job, Synthetic
from pdfproj_dist.workflow.plan import Plan, make_plan, typical_seconds

logger = logging.getLogger("pdfproj")
URGENT = 10  # a Dask priority: someone is waiting, and other jobs' tasks may be queued for hours
_MOST_DECODED = 10_000
_MADE_FROM = ".synthetic.json"
_GENERATED = re.compile(
    r"([a-z-]+\d+mm-[a-z]+/|recording-)\d+\.(wav|txt)(\.\w+\.partial)?"
    r"|(.*/)?\.(synthetic\.json.*|DS_Store)"
)
_DETECTION, _SETTING = "detection.", "setting{}."
_DESCRIBED = ("formats", "notes", "caveats", "is_synthetic")
_DESIGN = TypeAdapter(Design)


@dataclass(frozen=True)
class PlannedJob:
    job: Job  # with every default filled in
    plan: Plan
    formats: dict[str, int]  # clips of each rate and channel count
    notes: list[str]
    caveats: list[str]  # the reasons why the headline is optimistic
    is_synthetic: bool
    detection: DetectionPlan | None = None  # `plan` then holds the marked events
    # A sweep's own planned jobs, in its grid's order. The fields above are then the first's.
    settings: list[PlannedJob] = field(default_factory=list)
    sweep: list[dict[str, Any]] | None = None  # their results, once this one is chosen among them

    @property
    def messages(self) -> list[str]:
        headline = "F1" if self.detection else "The error"
        return [*(f"{headline} is optimistic. {each}" for each in self.caveats), *self.notes]

    def to_arrays(self) -> Arrays:
        plan = self.plan
        about = {name: getattr(self, name) for name in _DESCRIBED} | {
            "kinds": {branch.kind: build_of(branch.kind) for branch in plan.design.branches},
            "job": self.job.model_dump(),
            "settings": plan.settings.model_dump(),
            "design": _DESIGN.dump_python(plan.design, mode="json"),
            "labels": plan.labels,
        }
        arrays = {"edges": plan.edges, "roles": plan.folds.roles}
        if self.detection:
            arrays |= {_DETECTION + k: v for k, v in self.detection.to_arrays().items()}
        for number, setting in enumerate(self.settings):
            arrays |= {_SETTING.format(number) + k: v for k, v in setting.to_arrays().items()}
        return plan.table.columns | arrays | {"about": np.array(json.dumps(about).encode())}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> PlannedJob:
        columns: dict[str, Any] = dict(arrays)
        about = json.loads(columns.pop("about").item())
        _require_kinds(about.pop("kinds"))

        def taken(prefix: str) -> Arrays:
            own = [key for key in columns if key.startswith(prefix)]
            return {key.removeprefix(prefix): columns.pop(key) for key in own}

        if stored := taken(_DETECTION):
            about["detection"] = DetectionPlan.from_arrays(stored)
        swept: list[PlannedJob] = []
        while stored := taken(_SETTING.format(len(swept))):
            swept.append(cls.from_arrays(stored))
        edges, folds = columns.pop("edges"), CrossValidation(columns.pop("roles"))
        settings, design = (
            Settings(**about.pop("settings")),
            _DESIGN.validate_python(about.pop("design")),
        )
        plan = Plan(
            settings, design, tuple(about.pop("labels")), ClipTable(**columns), edges, folds
        )
        return cls(Job(**about.pop("job")), plan, settings=swept, **about)

    def piece(self, cache: Cache) -> Piece:
        """Where the plan is stored. Its name begins as do those whose features it can use."""
        return Piece(cache, _prefix(self.plan.design.conditioner) + fingerprint(self.to_arrays()))


def _require_kinds(builds: Mapping[str, str]) -> None:
    """Raise unless this process has the job's own code for each of its kinds of branch."""
    for kind, build in builds.items():
        with suppress(InputError):
            if build_of(kind) == build:
                continue
        raise RunError(
            f"A worker lacks the kind of branch {kind!r}, or has another version of it. Install "
            f"everywhere one package that gives it as an entry point of `{ENTRY_POINTS}`, restart "
            "the workers, and run the same command again."
        )


def _prefix(conditioner: Conditioner) -> str:
    return f"plan-{fingerprint(conditioner)[:12]}"


def prepare(job: Job, folder: Folder, client: Client, monitor: Monitor) -> tuple[PlannedJob, Cache]:
    """Plan a job in a folder that the caller has claimed, and choose its cache."""
    bound()  # so that a bad value is refused before any work
    preflight.check_output(client, folder)
    source = job.source or (folder / run.AUDIO).location
    caches, detects = Cache.choices_for(folder), job.task == "detect"
    with dask.annotate(priority=URGENT), large_graphs():
        if job.synthetic:
            _make_synthetic_audio(job.synthetic, detects, folder / run.AUDIO, client, monitor)
        given = job.model_copy(update={"source": source})
        clips = given.rows() if detects else given.clips()
        preflight.check_audio(client, clips[0].path)
        is_synthetic = is_folder(source) and Folder(source).exists(_MADE_FROM)
        jobs, plans = [each.job for each in job.grid()], list[PlannedJob]()
        if detects:
            once = cache(partial(monitor.map, client))  # settings survey the same audio
            for each in jobs:
                plans.append(
                    _plan_detection(each, clips, is_synthetic, lambda f, x: once(f, (*x,)))
                )
        else:
            surveyed = _survey(max(jobs, key=lambda each: each.folds), clips, client, monitor)
            earlier = partial(_earlier_blocks, caches, plans)
            for each in jobs:
                plans.append(_plan(each, *surveyed, is_synthetic, earlier))
    planned = replace(plans[0], job=job, settings=plans) if job.sweep else plans[0]
    for message in dict.fromkeys(message for each in plans for message in each.messages):
        logger.warning(message)
    sizes = [_storage_bytes(each.plan) for each in plans]
    features, rest = max(size[0] for size in sizes), sum(size[1] for size in sizes)
    logger.info(
        f"Storage: about {decimal(features + rest)} in the cache"
        + (
            f", and {decimal(features)} of features in the run's folder."
            if job.keep_features and not job.sweep
            else "."
        )
    )
    usable = (each for each in caches if _is_shared(each.folder, client))
    return PlannedJob.from_arrays(planned.to_arrays()), next(usable, caches[-1])


def _is_shared(folder: Folder, client: Client) -> bool:
    """Whether this machine can write to a folder, and every worker sees it and can too."""
    probe = f"probe-{uuid.uuid4().hex}"
    with suppress(OSError, RunError):
        try:
            preflight.check_output(client, folder / probe)
            return True
        finally:
            folder.remove([probe])
    return False


def _survey(
    job: Job, clips: Sequence[Clip], client: Client, monitor: Monitor
) -> tuple[list[Clip], list[Facts], list[str]]:
    """The good clips, their facts, and the problems of those that the job skips.

    Headers come first, so that most bad input is refused before anything is decoded.
    """
    for_each = partial(monitor.map, client, items=clips)
    headers, refusals = for_each(header_problems), label_problems(clips, job.folds)
    if not job.skip_bad_files and (refusals or any(headers)):
        look = partial(problems_found_quickly, clips[:_MOST_DECODED], headers)
        refusals += client.submit(look, pure=False).result()
    if refusals:
        raise InputError(*refusals)
    inspected = for_each(inspect_clips)
    problems = [each for each in inspected if isinstance(each, str)]
    good = [clip for clip, each in zip(clips, inspected, strict=True) if not isinstance(each, str)]
    if refusals := problems and (
        label_problems(good, job.folds) if job.skip_bad_files else problems
    ):
        raise InputError(*refusals)
    return good, [each for each in inspected if not isinstance(each, str)], problems


def _plan(
    job: Job,
    clips: Sequence[Clip],
    facts: Sequence[Facts],
    skipped: Sequence[str],
    is_synthetic: bool,
    earlier: Callable[[Conditioner], Iterator[Blocks]],
) -> PlannedJob:
    labels = trained_labels(clips)
    table, notes, caveats = assign_folds(clips, facts, labels, job.folds, job.seed)
    settings = Settings(**{key: getattr(job, key) for key in Settings.model_fields})
    most = job.clips_per_label
    plan = make_plan(settings, table, facts, labels, job.sample_rate, earlier, clips_per_label=most)
    if most and (fewest := int(training_counts(plan).min())) < most:
        notes.append(f"`clips_per_label` is {most:,}, but a label has only {fewest:,} to train on.")
    rate, filled_rate = plan.design.sample_rate, plan.design.conditioner.filled_rate
    traits: dict[str, Any] = {
        "Lossy compression": [each.lossy for each in facts],
        "The files' sample rate": np.minimum(table.sample_rate, filled_rate),
        "Padding with digital silence": [each.padded for each in facts],
    }
    if plan.design.conditioner.trims:
        del traits["Padding with digital silence"]
    names, truth = np.unique([clip.label for clip in clips], return_inverse=True)
    counted = {
        f"of {len(clips):,} clips are resampled to {rate} Hz.": table.sample_rate != rate,
        f"clips are under {filled_rate} Hz, so they lack a band.": table.sample_rate < filled_rate,
        "clips have several channels, of which one is used.": [f.channels > 1 for f in facts],
    }
    formats = Counter(map(_format, facts))
    return PlannedJob(
        job.filled_in(rate, typical_seconds(plan.table)).model_copy(update={"sample_rate": rate}),
        plan,
        dict(sorted(formats.items())),
        [
            *(f"Skipped: {problem}" for problem in skipped),
            *(f"{np.sum(marked):,} {text}" for text, marked in counted.items() if np.any(marked)),
            *notes,
        ],
        [*caveats, *telling_traits(traits, truth, names.tolist())],
        is_synthetic,
    )


def _plan_detection(
    job: Job, rows: Sequence[Clip], is_synthetic: bool, on_cluster: Callable[..., list]
) -> PlannedJob:
    settings = Settings(**{key: getattr(job, key) for key in Settings.model_fields})
    options = job.folds, job.collar, job.sample_rate, job.skip_bad_files
    excerpts, plan, facts, notes, caveats = plan_detection(
        settings, rows, Surveyor(on_cluster), *options
    )
    rate, table = excerpts.design.sample_rate, excerpts.table
    kinds = dict(zip(plan.stretches.path.tolist(), map(_format, facts), strict=True))
    return PlannedJob(
        job.filled_in(
            rate, float(np.median((table.frames / table.sample_rate)[table.trains]))
        ).model_copy(update={"sample_rate": rate, "collar": plan.settings.collar}),
        excerpts,
        dict(sorted(Counter(kinds.values()).items())),
        notes,
        caveats,
        is_synthetic,
        plan,
    )


def _format(facts: Facts) -> str:
    return f"{facts.sample_rate} Hz, {facts.channels} ch{', lossy' * facts.lossy}"


def training_counts(plan: Plan) -> np.ndarray:
    """(test folds, labels): the clips that are trained on, copies apart."""
    trained = (plan.originals(plan.folds.training(fit)) for fit in plan.folds.test_fits)
    return np.array([np.bincount(plan.table.label[t], minlength=len(plan.labels)) for t in trained])


def _earlier_blocks(
    caches: Sequence[Cache], settings: Sequence[PlannedJob], conditioner: Conditioner
) -> Iterator[Blocks]:
    """The blocks whose features a sweep's earlier settings make, or else a cache holds."""
    if plans := [each.plan for each in settings if each.plan.design.conditioner == conditioner]:
        yield from ((plan.table.digest, plan.edges) for plan in plans)
        return
    for store in caches:
        with suppress(OSError):  # one that cannot be read will not be used
            for name in store.names(_prefix(conditioner)):
                with suppress(LostPieceError):
                    arrays = store.load(name, ["digest", "edges"])
                    yield arrays["digest"], arrays["edges"]


def _storage_bytes(plan: Plan) -> tuple[int, int]:
    """About how much the features take, and how much everything else does."""
    design, clips, labels = plan.design, len(plan.table), len(plan.labels)
    scorers, layout = plan.folds.scorers, design.layout
    values = sum(branch.dimension / branch.shift for branch in design.branches)
    entries = sum(view.whitener_entries for view in design.views)
    hmms = 8 * entries * design.recipe.states * labels * (int(scorers.max()) + 2)
    scores = 8 * ((scorers != UNSCORED).sum() + clips) * labels * len(design.views)
    spectra = 2 * clips * min(np.median(plan.n_samples) / 2, MOST_BINS)
    statistics = 2 * clips * (sum(layout.descriptors) + len(scorers) * sum(layout.states))
    return int(4 * values * plan.n_samples.sum()), int(hmms + scores + spectra + statistics)


def _make_synthetic_audio(
    synthetic: Synthetic, recordings: bool, folder: Folder, client: Client, monitor: Monitor
) -> None:
    """Fill `folder` with the synthetic set, unless it holds just that already."""
    recipe = synthetic.model_dump() | {"build": BUILD, "recordings": recordings}
    earlier = json.loads(folder.read(_MADE_FROM)) if folder.exists(_MADE_FROM) else {}
    if earlier == recipe:
        return
    if mine := sorted(file for file in folder.files() if not _GENERATED.fullmatch(file)):
        raise InputError(
            f"{folder.location}/{mine[0]}: is not one of the generated sounds. Move it."
        )
    folder.remove([_MADE_FROM, *folder.names()])
    labels, clips, seed = synthetic.labels, synthetic.clips, synthetic.seed
    count, files = labels, partial(demo_files, clips=clips, seed=seed)
    if recordings:
        count = demo_recordings(labels, clips)
        files = partial(demo_recording_files, labels=labels, seed=seed)
    monitor.gather(client.map(partial(_write, files, folder), range(count), pure=False))
    folder.write(_MADE_FROM, json.dumps(recipe).encode())


def _write(files: Callable[[int], Iterator[tuple[str, bytes]]], folder: Folder, index: int) -> None:
    for name, content in files(index):
        folder.write(name, content)
