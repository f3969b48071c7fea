"""A job's last steps, which write the two Zarr stores, the model and the report."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy import xarray as xr

from pdfproj_dist import __version__
from pdfproj_dist.cluster.planning import PlannedJob
from pdfproj_dist.data.table import NOT_TESTED
from pdfproj_dist.errors import taken_over
from pdfproj_dist.heads.metrics import count_errors, group_errors
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.model.design import Design
from pdfproj_dist.model.files import model_files
from pdfproj_dist.projection.branch import Branch
from pdfproj_dist.storage import run
from pdfproj_dist.storage.features import FeatureStore
from pdfproj_dist.storage.pieces import Piece
from pdfproj_dist.storage.replacing import Files
from pdfproj_dist.storage.schema import ZARR_FORMAT, build_dataset, store_files
from pdfproj_dist.storage.status import read_status
from pdfproj_dist.workflow.blocks import BLOCK_SAMPLES, Rows
from pdfproj_dist.workflow.evaluate import Evaluation, Slabs, summarise, tested_rows
from pdfproj_dist.workflow.executor import fingerprint
from pdfproj_dist.workflow.inspection import summarise_inspection
from pdfproj_dist.workflow.plan import Plan
from pdfproj_dist.workflow.train import Trained, Training
lazy from pdfproj_dist.reporting import inspection, report
lazy from pdfproj_dist.reporting.sweep import sweep_files

REJECTED = "(unknown)"  # a one-class model's label for what it does not pass


@dataclass(frozen=True, repr=False)
class Destination:
    """Where a job's results go."""

    job: PlannedJob
    folder: Folder
    ticket: str

    def __repr__(self) -> str:
        return "Destination"  # for a fingerprint, as no piece depends on it

    @cached_property
    def features(self) -> FeatureStore:
        plan = self.job.plan
        conditioner, total = plan.design.conditioner, int(plan.n_samples.sum())
        chunk = -(-min(BLOCK_SAMPLES, total) // conditioner.multiple) * conditioner.multiple
        key = fingerprint((plan.table.digest, conditioner, chunk))
        return FeatureStore(self.folder / run.FEATURES, plan.design.branches, total, chunk, key)

    def confirm(self) -> None:
        """Raise if a later run has the folder, as Dask cannot stop a task that has begun."""
        if (status := read_status(self.folder)) and status.ticket != self.ticket:
            raise taken_over(self.folder.location)


def export_features(
    training: Training, to: Destination
) -> tuple[Piece, dict[tuple[Branch, int], Piece]]:
    """Add the steps that write features.zarr. Returns the last, and each chunk's own."""
    plan, executor, store = training.plan, training.executor, to.features
    chunks: dict[tuple[Branch, int], Piece] = {}
    starts = training.offsets(shift=1)
    for chunk in store.chunks:
        begin = chunk * store.chunk_samples
        first = starts.searchsorted(begin, side="right") - 1
        clips = plan.select(np.arange(first, starts[:-1].searchsorted(begin + store.chunk_samples)))
        pieces = executor.add_each(
            "publishing",
            write_chunks,
            [(branch, training.feature_rows(branch, clips)) for branch in store.branches],
            to=to,
            chunk=chunk,
            skip=int(begin - starts[first]),
        )
        chunks |= {(b, chunk): piece for b, piece in zip(store.branches, pieces, strict=True)}
    every = plan.select(np.arange(len(plan.table)))
    log_j = [every.of(training.features[branch], "log_j") for branch in store.branches]
    return executor.add(
        "publishing", seal_features, to=to, log_j=log_j, after=[*chunks.values()]
    ), chunks


def write_chunks(
    branches: Sequence[tuple[Branch, Rows]], to: Destination, chunk: int, skip: int
) -> Iterator[None]:
    """Write one chunk of each branch. `skip` samples of its first clip lie in the chunk before."""
    store = to.features
    for branch, rows in branches:
        features = rows.load()[skip // branch.shift : (skip + store.chunk_samples) // branch.shift]
        to.confirm()
        store.write_chunk(branch, chunk, features)
        yield None


def seal_features(to: Destination, log_j: Sequence[Rows], after: Sequence[Piece]) -> None:
    plan, branches = to.job.plan, to.job.plan.design.branches
    values = {
        "log_j": np.column_stack([each.load() for each in log_j]),
        "copy": plan.table.copy,
        "n_segments": plan.n_samples[:, None] // [branch.shift for branch in branches],
        **_clip_values(plan, np.arange(len(plan.table))),
        **branch_values([branch.name for branch in branches], branches),
    }
    attributes = {"synthetic": to.job.is_synthetic, "sample_rate": plan.design.sample_rate}
    to.confirm()
    to.features.seal(build_dataset(values, attributes))


def figures_of(planned: PlannedJob, results: Evaluation | Slabs) -> dict[str, Any]:
    """The held-out figures of a classifier, or from slabs alone those of a one-class model."""
    plan = planned.plan
    if isinstance(results, Evaluation):
        return summarise(plan, results, bool(planned.caveats))
    tested = plan.table.take(tested_rows(plan))
    verdicts = results.read("unknown"), tested.fault != "", tested.group
    return (
        summarise_inspection(plan, results)
        | count_errors(*verdicts)
        | {"groups": group_errors(*verdicts)}
    )


def summary_of(planned: PlannedJob, figures: Mapping[str, Any]) -> dict[str, Any]:
    """A job's summary.json, with these figures amid what every kind of job says of itself."""
    return {
        "pdfproj_format": run.RUN_FORMAT,
        "version": __version__,
        "name": planned.job.name,
        "sources": planned.job.sources,
        "preset": planned.job.preset,
        "synthetic": planned.is_synthetic,
        "optimistic": bool(planned.caveats),
        **figures,
        **({"sweep": planned.sweep} if planned.sweep else {}),
        "formats": planned.formats,
        "notes": planned.messages,
    }


def publish(to: Destination, results: Evaluation | Slabs, model: Trained) -> None:
    """Write the cube in the source's order, a slab at a time, and then all else."""
    plan, summary = to.job.plan, summary_of(to.job, figures_of(to.job, results))
    design, rows, labels = plan.design, tested_rows(plan), np.array(plan.labels)
    order = np.argsort(plan.table.position[rows])
    if isinstance(results, Slabs):  # of a one-class model
        tested, report_files = results, inspection.report_files
        values: dict[str, Any] = {
            key: tested.read(key, order) for key in ("familiarity", "unknown")
        }
        values["predicted"] = np.where(values["unknown"], REJECTED, labels[0])
    else:
        tested, report_files = results.tested, report.report_files
        names = [each["name"] for each in summary["comparisons"]]
        found = labels[np.column_stack([tested.read(f"predicted.{n}", order) for n in names])]
        values = {"predicted": found[:, names.index(summary["headline"])]}
        values |= {"predicted_by": found, "classifier": names}
    values |= {
        "log_j": tested.read("log_j", order),
        "label": plan.labels,
        **_clip_values(plan, rows[order]),
        **view_values(design),
    }
    attributes = {key: summary[key] for key in ("name", "synthetic", "sample_rate", "annealing")}
    attributes |= {k: list(v) for k in ("weights", "priors") if (v := getattr(design.rule, k))}
    streamed: dict[str, Any] = {
        name: lambda clips, name=name: tested.read(name, order[clips])
        for name in ["log_likelihood", *["probability"] * design.fused]
    }
    with store_files(build_dataset(values, attributes), streamed=streamed) as stored:
        root = stored[".zgroup"].parent
        with xr.open_zarr(root, chunks=None, zarr_format=ZARR_FORMAT) as cube:
            small = {
                name: cube[name].variable.load() for name in cube.coords if name not in cube.dims
            }
            pages = report_files(cube.assign_coords(small), summary)
        publish_results(to, summary, model_files(model.load(plan)), stored, pages)


def publish_results(
    to: Destination, summary: Mapping[str, Any], model: Files, cube: Files, others: Files
) -> None:
    """Put a job's files in place. Those of `model` and `cube` are named within their folders."""
    files: dict[str, Any] = {
        run.JOB: to.job.job.as_toml().encode(),
        run.SUMMARY: run.summary_file(summary),
        **{f"{run.MODEL}/{name}": content for name, content in model.items()},
        **{f"{run.CUBE}/{name}": content for name, content in cube.items()},
        **others,
    }
    if "sweep" in summary:
        files |= sweep_files(summary)
    to.confirm()
    run.publish(to.folder, files)


def _clip_values(plan: Plan, rows: np.ndarray) -> dict[str, Any]:
    """The coordinates of these clips, for either store."""
    table = plan.table.take(rows)
    return {
        "path": [os.fsdecode(path) for path in table.path.tolist()],
        "start": table.start,
        "end": table.end,
        "truth": np.where(table.fault == "", np.array(plan.labels)[table.label], table.fault),
        "group": table.group,
        "fold": np.where(table.fold == NOT_TESTED, "train", table.fold).tolist(),
        "n_samples": plan.n_samples[rows],
    }


def view_values(design: Design) -> dict[str, Any]:
    """The cube's coordinates along `branch`."""
    names, branches = [view.name for view in design.views], [view.branch for view in design.views]
    return branch_values(names, branches) | {"form": [view.form for view in design.views]}


def branch_values(names: Sequence[str], branches: Sequence[Branch]) -> dict[str, Any]:
    keys = ("kind", "segment", "size")
    return {"branch": names, **{key: [getattr(each, key) for each in branches] for key in keys}}
