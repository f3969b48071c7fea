"""Carrying out a plan: send the graph, follow it, and keep MLflow informed."""

import queue
from collections import Counter
from collections.abc import Callable
from typing import Any

from distributed import Client, Future

from pdfproj_dist.pipeline.graph import STAGES, JobGraph
from pdfproj_dist.pipeline.plan import Plan
from pdfproj_dist.storage import run
from pdfproj_dist.storage.folder import Folder

Progress = dict[str, tuple[int, int]]  # by stage: tasks done, and in all


def drive(
    plan: Plan, folder: Folder, client: Client, on_progress: Callable[[Progress], None]
) -> dict[str, Any]:
    """Run what is unfinished, and return the summary. The caller holds the folder's lock."""
    graph = JobGraph(plan, folder, sum(client.nthreads().values()))
    tasks, _ = graph.tasks()
    futures = client.get(tasks, list(tasks), sync=False)
    ended: queue.SimpleQueue[Future] = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(ended.put)
    totals, done = Counter(map(_stage, tasks)), Counter[str]()
    try:
        for _ in futures:
            on_progress({stage: (done[stage], totals[stage]) for stage in STAGES if totals[stage]})
            future = ended.get()
            if future.status != "finished":
                future.result()
            done[_stage(str(future.key))] += 1
    finally:
        client.cancel(futures)
    graph.tidy()
    return run.read_summary(folder)


def _stage(key: str) -> str:
    return key.partition("-")[0]
