"""The graph's last tasks, which write what users open."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.errors import taken_over
from pdfproj_dist.heads.ridge import Ridge
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.model.design import Design
from pdfproj_dist.model.files import model_files
from pdfproj_dist.model.model import Model
from pdfproj_dist.storage import features, run
from pdfproj_dist.storage.pieces import Piece, Series
from pdfproj_dist.storage.schema import build_dataset, store_files
from pdfproj_dist.storage.status import read_status
from pdfproj_dist.workflow.extraction import decode_unchanged
from pdfproj_dist.workflow.likelihoods import Likelihoods
from pdfproj_dist.workflow.modelling import Arrays, load_hmm
from pdfproj_dist.workflow.plan import Plan
from pdfproj_dist.workflow.results import Findings, branch_values, clip_values, log_j_of


@dataclass(frozen=True)
class Audio:
    """Some clips, known by their content alone."""

    clips: tuple[Clip, ...] = field(compare=False)
    digests: np.ndarray


def final_model(
    design: Design,
    labels: Sequence[str],
    stacks: Sequence[Piece],
    backgrounds: Sequence[Piece],
    ridge: Piece | None,
    likelihoods: Likelihoods,
    outputs: Sequence[tuple[np.ndarray, Piece]],
    truth: np.ndarray,
    sample: Audio,
) -> Arrays:
    """The model's files, as bytes."""
    model = Model.finish(
        design,
        labels,
        map(load_hmm, stacks),
        map(load_hmm, backgrounds),
        Ridge(**ridge.load()) if ridge else None,
        likelihoods.evidence(outputs),
        truth,
        (design.conditioner(*each) for each in map(decode_unchanged, sample.clips, sample.digests)),
    )
    return {name: np.frombuffer(content, np.uint8) for name, content in model_files(model).items()}


@dataclass(frozen=True)
class Destination:
    """Where results go. No piece depends on it."""

    folder: Folder = field(compare=False)
    plan: Plan = field(compare=False)
    ticket: str = field(compare=False)

    def confirm(self) -> None:
        """Dask cannot stop a task that has started, so one may outlive its run."""
        if (status := read_status(self.folder)) and status.ticket != self.ticket:
            raise taken_over(self.folder.location)


def seal_features(
    to: Destination, arrays: Sequence[features.FeatureArray], series: Sequence[Series]
) -> None:
    plan, branches = to.plan, to.plan.design.branches
    values = {
        "log_j": log_j_of(series, plan),
        "n_segments": plan.n_samples[:, None] // [branch.shift for branch in branches],
        **clip_values(plan, np.arange(len(plan.clips))),
        **branch_values([branch.name for branch in branches], branches),
    }
    attributes = {"synthetic": plan.is_synthetic, "sample_rate": plan.design.sample_rate}
    to.confirm()
    features.seal(to.folder / run.FEATURES, arrays, build_dataset(values, attributes))


def publish(to: Destination, findings: Findings, model: Piece) -> None:
    from pdfproj_dist.reporting.report import report_files  # only this worker needs to plot

    cube, summary = findings.assemble(to.plan)
    files = {
        **report_files(cube, summary),
        run.JOB: to.plan.job.as_toml().encode(),
        run.SUMMARY: run.summary_file(summary),
        **{f"{run.MODEL}/{name}": array.tobytes() for name, array in model.load().items()},
    }
    with store_files(cube) as stored:
        to.confirm()
        run.publish(to.folder, {**files, **{f"{run.CUBE}/{k}": v for k, v in stored.items()}})
