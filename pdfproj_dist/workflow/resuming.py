"""A job's graph against its folder: what is left to do, and what can go afterwards."""

from dask.task_spec import Task

from pdfproj_dist.storage import features, run
from pdfproj_dist.storage.pieces import Piece
from pdfproj_dist.workflow import extraction, modelling, publishing
from pdfproj_dist.workflow.graph import JobGraph
from pdfproj_dist.workflow.steps import Goal


def unfinished_tasks(graph: JobGraph, ticket: str) -> tuple[dict[str, Task], dict[Piece, str]]:
    """Ready the folder; return the tasks to run, and the key that makes each piece."""
    steps, store = graph.steps, graph.folder / run.FEATURES
    files, chunks = steps.folder.files(), store.files()
    finished = {piece for piece in steps.made_by() if piece.file in files}
    stale = [array for array in graph.arrays.values() if not array.is_current()]
    for branch, array in graph.arrays.items():
        for index, piece in enumerate(graph.features[branch].pieces):
            if array in stale or array.chunk_file(index) not in chunks:
                finished.discard(piece)
    tasks, key_of = steps.tasks(_goals(graph, ticket), finished)
    steps.folder.remove(files & {piece.file for piece in key_of})  # their chunks are gone
    if steps.made_by([extraction.extract]) & key_of.keys():
        features.unseal(store)
        for array in stale:
            array.create()
    return tasks, key_of


def _goals(graph: JobGraph, ticket: str) -> dict[str, Goal]:
    """The tasks that every run repeats, by stage."""
    to, findings = publishing.Destination(graph.folder, graph.plan, ticket), graph.findings
    results = {"to": to, "findings": findings, "model": graph.model}
    goals: dict[str, Goal] = {"publishing": (publishing.publish, results)}
    if graph.plan.job.keep_features:
        arrays = [graph.arrays[branch] for branch in graph.design.branches]
        arguments = {"to": to, "arrays": arrays, "series": findings.features}
        goals["features"] = (publishing.seal_features, arguments)
    return goals


def tidy(graph: JobGraph) -> None:
    """After a finished run, remove what no rerun of this job would read."""
    if not graph.plan.job.keep_features:
        features.unseal(graph.folder / run.FEATURES)
        graph.folder.remove([run.FEATURES])
    steps = graph.steps
    kept = {piece.file for piece in steps.made_by() - steps.made_by([modelling.train])}
    steps.folder.remove(steps.folder.files() - kept)
