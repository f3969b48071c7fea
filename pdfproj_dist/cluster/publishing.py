"""A job's last steps, which write the two Zarr stores, the model and the report."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pdfproj_dist import __version__
from pdfproj_dist.cluster.planning import PlannedJob
from pdfproj_dist.data.table import NOT_TESTED
from pdfproj_dist.errors import taken_over
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.model.files import model_files
from pdfproj_dist.projection.branch import Branch
from pdfproj_dist.storage import run
from pdfproj_dist.storage.features import FeatureStore
from pdfproj_dist.storage.pieces import Piece
from pdfproj_dist.storage.schema import ZARR_FORMAT, build_dataset, store_files
from pdfproj_dist.storage.status import read_status
from pdfproj_dist.workflow.blocks import BLOCK_SAMPLES, Rows
from pdfproj_dist.workflow.evaluate import Evaluation, Slabs, summarise, tested_rows
from pdfproj_dist.workflow.executor import fingerprint
from pdfproj_dist.workflow.inspection import summarise_inspection
from pdfproj_dist.workflow.plan import Plan
from pdfproj_dist.workflow.train import Trained, Training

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


def publish(to: Destination, results: Evaluation | Slabs, model: Trained) -> None:
    """Write the cube in the source's order, a slab at a time, and then all else."""
    import xarray as xr

    from pdfproj_dist.reporting import inspection, report  # only this worker needs to plot

    planned, plan = to.job, to.job.plan
    design, rows = plan.design, tested_rows(plan)
    order = np.argsort(plan.table.position[rows])
    labels, tested = (
        np.array(plan.labels),
        results if isinstance(results, Slabs) else results.tested,
    )
    if isinstance(results, Slabs):  # of a one-class model
        figures, report_files = summarise_inspection(plan, tested), inspection.report_files
        values: dict[str, Any] = {
            key: tested.read(key, order) for key in ("familiarity", "unknown")
        }
        values["predicted"] = np.where(values["unknown"], REJECTED, labels[0])
    else:
        figures, report_files = summarise(plan, results, bool(planned.caveats)), report.report_files
        values = {"predicted": labels[tested.read(f"predicted.{figures['headline']}", order)]}
    summary = {
        "pdfproj_format": run.RUN_FORMAT,
        "version": __version__,
        "name": planned.job.name,
        "preset": planned.job.preset,
        "synthetic": planned.is_synthetic,
        "optimistic": bool(planned.caveats),
        **figures,
        "formats": planned.formats,
        "notes": planned.messages,
    }
    values |= {
        "log_j": tested.read("log_j", order),
        "label": plan.labels,
        **_clip_values(plan, rows[order]),
        **branch_values([view.name for view in design.views], [v.branch for v in design.views]),
        "form": [view.form for view in design.views],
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
        files: dict[str, Any] = {
            **pages,
            run.JOB: planned.job.as_toml().encode(),
            run.SUMMARY: run.summary_file(summary),
            **{f"{run.MODEL}/{k}": v for k, v in model_files(model.load(plan)).items()},
            **{f"{run.CUBE}/{k}": v for k, v in stored.items()},
        }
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
        "fold": np.where(table.fold == NOT_TESTED, "train", table.fold).tolist(),
        "n_samples": plan.n_samples[rows],
    }


def branch_values(names: Sequence[str], branches: Sequence[Branch]) -> dict[str, Any]:
    keys = ("kind", "segment", "size")
    return {"branch": names, **{key: [getattr(each, key) for each in branches] for key in keys}}
