"""`run_scan` and `submit_scan`: a model over an archive, as a job that resumes."""

import csv
import hashlib
import json
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple, get_args

from distributed import Client

from pdfproj_dist import __version__
from pdfproj_dist.cluster import preflight
from pdfproj_dist.cluster.driver import Log
from pdfproj_dist.cluster.progress import Monitor
from pdfproj_dist.cluster.running import Driver, run_in, submit_in
from pdfproj_dist.data import event_tables
from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.model.detection import event_labels, threshold_of
from pdfproj_dist.model.files import model_files, read_model
from pdfproj_dist.model.scanning import Found, Part, Task, detect_in_part, divide, predict_parts
from pdfproj_dist.provenance import BUILD
from pdfproj_dist.storage import run
from pdfproj_dist.storage.scans import Work, digest_of
from pdfproj_dist.storage.status import Progress, time_left
from pdfproj_dist.tracking.scans import ScanTracker
from pdfproj_dist.workflow.scans import Tally, list_clips
lazy from pdfproj_dist.reporting.scan import scan_pages

logger = logging.getLogger("pdfproj")
Location = str | os.PathLike
_TABLES = {"detect": run.EVENTS, "predict": run.PREDICTIONS}
_PLAN = "plan.json"
_CLIPS_A_TASK = 128  # fixed, as a verdict's last digits depend on the clips beside it
_TASK_SECONDS, _TASKS_A_THREAD = 1800, 16
_MOST_TASKS = 50_000  # which the scheduler holds all at once; a larger archive has longer ones
_FILE_SECONDS = 2  # of audio, that cost as much as opening a file
_PIECES_HELD = 16


def run_scan(
    model: Location,
    sources: Location | Sequence[Location],
    out: Location,
    *,
    task: Task = "detect",
    threshold: float | None = None,
    columns: str | None = None,
    audio: str | None = None,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    tracking_uri: str | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> dict[str, Any]:
    """Scan what is not yet scanned, and return the summary with `out` and `mlflow` added.

    A bad file raises nothing: it is counted in `bad_files`, and listed in files.csv.

    Parameters
    ----------
    model
        A model's folder, or its run's.
    sources
        Audio files, folders of them, and manifests, at paths or URLs.
    out
        The scan's folder or URL.
    task
        "detect" for the events in recordings, or "predict" for one label for each clip.
    threshold
        The least probability of an event; the model's own by default.
    columns, audio
        A manifest's own names for its columns, and the folder that holds its audio.
    client, scheduler, workers, tracking_uri, on_progress
        As for `run_job`.
    """
    request = _Request.of(model, sources, out, task, threshold, columns, audio)
    cluster: dict[str, Any] = {"client": client, "scheduler": scheduler, "workers": workers}
    return run_in(request, tracking_uri, on_progress, **cluster)


def submit_scan(
    model: Location,
    sources: Location | Sequence[Location],
    out: Location,
    *,
    task: Task = "detect",
    threshold: float | None = None,
    columns: str | None = None,
    audio: str | None = None,
    client: Client | None = None,
    scheduler: str | None = None,
    tracking_uri: str | None = None,
) -> str:
    """Start a scan on a cluster, and return its folder. The client is then free to go.

    Parameters
    ----------
    model, sources, out, task, threshold, columns, audio
        As for `run_scan`.
    client, scheduler, tracking_uri
        As for `submit_job`.
    """
    request = _Request.of(model, sources, out, task, threshold, columns, audio)
    return submit_in(request, tracking_uri, client=client, scheduler=scheduler)


@dataclass(frozen=True)
class _Request:
    """A scan that has passed the checks which need no cluster."""

    name: str
    folder: Folder
    settings: dict[str, Any]  # which the summary and MLflow show
    model: dict[str, bytes]
    clips: list[Part]
    problems: list[tuple[str, str]]  # the sources that could not be listed, and why
    kind: run.Kind = "scan"

    @property
    def task(self) -> str:
        return self.settings["scan"]

    @classmethod
    def of(
        cls,
        model: Location,
        sources: Location | Sequence[Location],
        out: Location,
        task: Task,
        threshold: float | None,
        columns: str | None,
        audio: str | None,
    ) -> _Request:
        if task not in get_args(Task):
            raise InputError(f"A scan's task is `detect` or `predict`, not {task!r}.")
        if task == "predict" and threshold is not None:
            raise InputError("A threshold is for the task `detect`.")
        given = [sources] if isinstance(sources, str | os.PathLike) else sources
        paths = [locations.absolute(os.fspath(each)) for each in given]
        folder, trained = run.folder_at(out), read_model(os.fspath(model))
        files = model_files(trained)
        name = locations.base_name(folder.location)
        settings = {
            "name": name,
            "scan": task,
            "model": locations.absolute(os.fspath(model)),
            "model_sha256": hashlib.sha256(b"".join(files.values())).hexdigest(),
            "threshold": threshold_of(trained, threshold) if task == "detect" else None,
            "sources": paths,
        }
        clips, problems = list_clips(task, paths, columns, audio)
        parts = dict.fromkeys(clips)
        if not any(locations.is_url(path) or os.path.lexists(path) for path, *_ in parts):
            missing = (f"{part.path}: not found. Check the path." for part in parts)
            raise InputError(*[*(why for _, why in problems), *missing] or ["Give some audio."])
        order = {path: place for place, path in enumerate(dict.fromkeys(p.path for p in parts))}
        return cls(
            name, folder, settings, files, sorted(parts, key=lambda p: order[p.path]), problems
        )

    def prepare(self, client: Client, monitor: Monitor) -> Driver:
        preflight.check_output(client, self.folder)
        preflight.check_audio(client, self.clips[0].path)
        work = Work.of(self.folder, self.settings["scan"], self.settings["model_sha256"])
        for name, content in self.model.items():
            work.model.write(name, content)
        work.folder.write(_PLAN, json.dumps([self.settings, self.clips, self.problems]).encode())
        return partial(_drive, self.folder.location, work.folder.location)


class _Address(NamedTuple):
    build: str
    work: str
    task: Task


_model_at = lru_cache(maxsize=2)(read_model)  # whose location names its content


def _versions(paths: Sequence[str]) -> list[str | None]:
    return [locations.version(path) for path in paths]


def _divide(address: _Address, paths: Sequence[str]) -> list[list[tuple[Part, float]]]:
    model = _model_at(Work(Folder(address.work)).model.location)
    return [divide(model, path) for path in paths]


def _scan(address: _Address, parts: dict[str, Part]) -> None:
    """Scan some parts, and store their results under their keys."""
    preflight.check_build(address.build)
    work = Work(Folder(address.work))
    model = _model_at(work.model.location)
    if address.task == "detect":
        found = [detect_in_part(model, part) for part in parts.values()]
    else:
        found = predict_parts(model, list(parts.values()))
        for row in (row for each in found for row in each.rows):
            del row["probabilities"]  # which no table has
    results = dict(zip(parts, found, strict=True))
    work.save(results, (key for key, each in results.items() if not each.problem))


def _drive(
    location: str,
    work_location: str,
    client: Client,
    tracking_uri: str,
    monitor: Monitor,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    experiment: str | None = None,
) -> dict[str, Any]:
    """Scan the unfinished parts, and publish them all. The caller has claimed the folder."""
    folder, work, status = Folder(location), Work(Folder(work_location)), monitor.status
    settings, clips, problems = json.loads(work.folder.read(_PLAN))
    address = _Address(BUILD, work_location, settings["scan"])
    piece_of: dict[str, str] = {}
    status.stage = "planning"
    for name, keys in work.finished():
        monitor.checkpoint()
        piece_of |= dict.fromkeys(keys, name)
    parts, seconds = _lay_out(address, [Part(*c) for c in clips], piece_of, client, monitor)
    key = digest_of([settings, list(parts), problems])
    with Log(ScanTracker(tracking_uri, folder, settings, key, experiment), status) as log:
        pending = {key: part for key, part in parts.items() if key not in piece_of}
        new, every = ({part.path for part in some.values()} for some in (pending, parts))
        logger.info(f"Files to scan: {len(new):,} of {len(every):,}.")
        batches = list(_batches(pending, seconds, sum(client.nthreads().values())))
        _compute(address, batches, client, monitor, on_progress)
        piece_of |= {key: work.name_of(list(batch)) for batch in batches for key in batch}
        status.stage, status.remaining = "publishing", None
        load = lru_cache(_PIECES_HELD)(work.load)

        def results() -> Iterator[tuple[Part, Found]]:
            for key, part in parts.items():
                monitor.checkpoint()
                yield part, Found(*load(piece_of[key])[key])
            yield from ((Part(path), Found([], problem=why)) for path, why in problems)

        _publish(folder, settings, _labels(work, address.task), results(), monitor)
        status.stage = "logging"
        log.finish()
    with suppress(OSError):  # the results stand
        work.remove_others(folder)
    return run.read_summary(folder) | {"out": location, "mlflow": status.mlflow}


def _labels(work: Work, task: Task) -> list[str]:
    model = _model_at(work.model.location)
    return [str(each) for each in (event_labels(model) if task == "detect" else model.labels)]


def _lay_out(
    address: _Address, clips: list[Part], piece_of: dict[str, str], client: Client, monitor: Monitor
) -> tuple[dict[str, Part], dict[Part, float]]:
    """Every part by its key, in order; and the seconds in the parts of recordings."""
    paths = list(dict.fromkeys(clip.path for clip in clips))
    version = dict(zip(paths, monitor.map(client, _versions, paths), strict=True))

    def key_of(part: Part) -> str:
        return digest_of([version[part.path], *part])

    # A recording that was scanned whole is not opened again.
    unread = [c.path for c in clips if address.task == "detect" and key_of(c) not in piece_of]
    divided = dict(zip(unread, monitor.map(client, partial(_divide, address), unread), strict=True))
    parts = (part for clip in clips for part, _ in divided.get(clip.path, [(clip, 0)]))
    seconds = {part: length for own in divided.values() for part, length in own}
    return {key_of(part): part for part in parts}, seconds


def _batches(
    parts: dict[str, Part], seconds: dict[Part, float], threads: int
) -> Iterator[dict[str, Part]]:
    """Consecutive parts for each task: so many clips, or a share of the recordings' time."""
    costs = [seconds[part] + _FILE_SECONDS if seconds else 1 for part in parts.values()]
    share = min(_TASK_SECONDS, sum(costs) / (_TASKS_A_THREAD * max(1, threads)))
    share = max(share, sum(costs) / _MOST_TASKS)
    batch, total = {}, 0.0
    for (key, part), cost in zip(parts.items(), costs, strict=True):
        batch[key], total = part, total + cost
        if total >= (share if seconds else _CLIPS_A_TASK):
            yield batch
            batch, total = {}, 0.0
    if batch:
        yield batch


def _compute(
    address: _Address,
    batches: Sequence[dict[str, Part]],
    client: Client,
    monitor: Monitor,
    on_progress: Callable[[Progress], None],
) -> None:
    status, began = monitor.status, time.monotonic()

    def report(done: int) -> None:
        status.stage, status.progress = "scanning", {"scanning": (done, len(batches))}
        status.remaining = time_left(began, done, len(batches))
        on_progress(status.progress)

    if batches:
        report(0)
        # One at a time, so that no message to the scheduler grows with the archive.
        futures = [
            client.submit(partial(_scan, address, batch), key=f"scanning-{status.ticket}{n:08x}")
            for n, batch in enumerate(batches)
        ]
        with closing(monitor.completed(futures)) as completed:
            for done, future in enumerate(completed, 1):
                future.release()
                report(done)


def _publish(
    folder: Folder,
    settings: dict[str, Any],
    labels: list[str],
    results: Iterator[tuple[Part, Found]],
    monitor: Monitor,
) -> None:
    task = settings["scan"]
    with tempfile.TemporaryDirectory() as scratch:
        table, files = Path(scratch, _TABLES[task]), Path(scratch, run.FILES)
        with _text(table, "w") as rows, _text(files, "w") as listing:
            tally = Tally(labels, listing)
            records = tally.records(results, settings["threshold"] or 0)
            event_tables.write_manifest(rows, records, columns=event_tables.SCAN_COLUMNS[task])
        summary = {"pdfproj_format": run.RUN_FORMAT, "version": __version__, "task": "scan"}
        summary |= settings | tally.summary()
        summary["sha256"] = {each.name: _sha256(each.open("rb")) for each in (table, files)}
        with _text(table, "r") as rows:
            pages = scan_pages(summary, event_tables.read_records(rows))
        monitor.checkpoint()
        published: dict[str, Any] = {
            table.name: table,
            files.name: files,
            run.SUMMARY: run.summary_file(summary),
        }
        run.publish_scan(folder, published | pages, _loses_nothing(folder, summary, files))


def _loses_nothing(folder: Folder, summary: dict[str, Any], files: Path) -> bool:
    """Whether the folder's results are as we wrote them, and the new ones only add to them."""
    try:
        earlier = run.read_summary(folder)
        if any(earlier[key] != summary[key] for key in ("scan", "model_sha256", "threshold")):
            return False
        if any(_sha256(folder.open(name)) != own for name, own in earlier["sha256"].items()):
            return False
        with _text(files, "r") as listing:
            present = {row["path"]: int(row["found"]) for row in csv.DictReader(listing)}
        with event_tables.as_text(folder.open(run.FILES)) as listing:
            rows = csv.DictReader(listing)
            return all(present.get(row["path"], 0) >= int(row["found"]) for row in rows)
    except FileNotFoundError, ValueError, KeyError, csv.Error:
        return False


def _text(path: Path, mode: str) -> Any:
    return event_tables.as_text(path.open(f"{mode}b"))


def _sha256(file: IO[bytes]) -> str:
    with file:
        content = hashlib.sha256()
        for block in iter(partial(file.read, 1 << 20), b""):
            content.update(block)
        return content.hexdigest()
