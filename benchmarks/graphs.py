"""The Dask graph alone: what its tasks cost, and what that means for a large cluster."""

import pickle
import tempfile
import time
from collections import Counter
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from distributed import get_task_stream

from pdfproj_dist.cluster.graph import DaskExecutor, store_plan
from pdfproj_dist.cluster.local_cluster import local_cluster
from pdfproj_dist.cluster.planning import prepare
from pdfproj_dist.cluster.progress import Monitor
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage.status import Status
from pdfproj_dist.workflow.job import load_job
from pdfproj_dist.workflow.warmup import use_every_kernel


class Timing(NamedTuple):
    seconds: float
    stages: Counter  # task seconds
    chain: Counter  # task seconds along the longest chain of dependencies
    tasks: int
    megabytes: float  # stored
    sent_megabytes: float  # the graph, pickled
    samples: int
    labels: int

    def expected(self, other: Timing) -> float:
        """The task seconds of `other`, were they in proportion to this job's arithmetic."""
        by_label = {"scoring": other.labels / self.labels}
        scaled = (seconds * by_label.get(stage, 1) for stage, seconds in self.stages.items())
        return sum(scaled) * other.samples / self.samples


def _load_what_tasks_need() -> None:
    use_every_kernel()
    for module in ("xarray", "sklearn.svm", "pdfproj_dist.reporting.report"):
        import_module(module)


def time_graph(audio: Path, preset: str, workers: int, planned_for: int | None = None) -> Timing:
    """`planned_for` groups pieces into tasks as a cluster of that many workers would."""
    with local_cluster(workers) as client, tempfile.TemporaryDirectory() as out:
        client.run(_load_what_tasks_need)
        folder, monitor = Folder(f"{out}/run"), Monitor(Status("timed", "timed"))
        planned, cache = prepare(load_job(audio, preset=preset), folder, client, monitor)
        executor, plan = (
            DaskExecutor(planned, store_plan(planned, cache, folder, "timed")),
            planned.plan,
        )
        tasks, _ = executor.graph(executor.resume(), planned_for or workers)
        began = time.perf_counter()
        with get_task_stream(client) as stream:
            client.get(tasks, list(tasks))
        seconds = time.perf_counter() - began
        stored = sum(path.stat().st_size for path in Path(out).rglob("*"))

    spans = {
        record["key"]: Counter({record["key"].partition("-")[0]: span["stop"] - span["start"]})
        for record in stream.data
        for span in record["startstops"]
        if span["action"] == "compute" and record["key"] in tasks
    }
    chains: dict[str, Counter] = {}
    for key in TopologicalSorter(
        {k: task.dependencies for k, task in tasks.items()}
    ).static_order():
        before = (chains[each] for each in tasks[key].dependencies)
        chains[key] = max(before, key=Counter.total, default=Counter()) + spans[key]
    return Timing(
        seconds,
        sum(spans.values(), Counter()),
        max(chains.values(), key=Counter.total),
        len(tasks),
        stored / 1e6,
        len(pickle.dumps(tasks)) / 1e6,
        int(plan.n_samples.sum()),
        len(plan.labels),
    )
