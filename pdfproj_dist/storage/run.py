"""A run's folder: its layout, claiming it, and publishing results in it."""

import json
import logging
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal

from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.io.folder import PARTIAL, Folder
from pdfproj_dist.storage import replacing
from pdfproj_dist.storage.formats import refuse_later_format
from pdfproj_dist.storage.lock import LOCK, locked

logger = logging.getLogger("pdfproj")

Kind = Literal["run", "scan"]
RUN_FORMAT = 1
DEFAULT_PARENT = "runs"

IDENTITY = "run.json"
JOB = "job.toml"
SUMMARY = "summary.json"
REPORT = "report.html"
REVIEW = "review.html"
EVENTS = "events.csv"  # detection jobs and scans only
PREDICTIONS, FILES, WORK = "predictions.csv", "files.csv", "work"  # scans only
SWEEP, SWEEP_TABLE = "sweep.html", "sweep.csv"  # sweeps only
STATUS = "status.json"
CANCEL = "cancel"
AUDIO = "audio"  # synthetic jobs only
CUBE = "cube.zarr"
FEATURES = "features.zarr"
FIGURES = "figures"
MODEL = "model"
REPLACED = "replaced"  # earlier results, in subfolders numbered from 1
# The subfolders that a run replaces whole, and the entries that it writes in each.
_OWN_FILES = {
    CUBE: r"\w+",
    MODEL: r"model\.json|arrays\.npz",
    FIGURES: r"(branches|error_against_l|calibration|confusion|precision_recall|roc|sweep)\.svg"
    r"|confusion\.json",
}
_RESULTS = (JOB, SUMMARY, REPORT, REVIEW, EVENTS, SWEEP, SWEEP_TABLE, *_OWN_FILES)
_SCAN_TABLES = {EVENTS, PREDICTIONS, FILES}
_SEALS = (f"{CUBE}/.zgroup", f"{CUBE}/.zmetadata", f"{MODEL}/model.json", SUMMARY)


@contextmanager
def claimed(folder: Folder, kind: Kind = "run") -> Iterator[Callable[[], None]]:
    """Lock the folder for one run, and finish any replacement that was cut short.

    Yields as `locked` does. A run that never starts leaves no folder behind.
    """
    _check_usable(folder, kind)
    absent = folder.absent_folders()
    try:
        with locked(folder) as confirm:
            is_new = _identity(folder) is None
            try:
                run_id(folder, kind)
                _settle(folder)
                earlier = replaced_results(folder)
                yield confirm
            except BaseException:
                with suppress(Exception):
                    confirm()  # or else these files are another run's
                    if is_new and not folder.exists(STATUS):
                        folder.remove([AUDIO, WORK, IDENTITY, *filter(_is_lock, folder.names())])
                raise
            with suppress(Exception):  # the results are stored, and the next run tries again
                confirm()
                _settle(folder)
                if (kept := replaced_results(folder)) != earlier:
                    logger.warning(f"The earlier results are kept in {kept[-1]}.")
    finally:
        with suppress(OSError):  # not empty
            for each in absent:
                each.rmdir()


def _settle(folder: Folder) -> None:
    """Install the results that killed tasks had staged, but not the features' stale metadata."""
    replacing.settle(folder, _SEALS)
    (folder / FEATURES).remove((folder / FEATURES).staged())


def _is_lock(name: str) -> bool:
    return re.fullmatch(rf"{re.escape(LOCK)}(-\d+.*)?", name) is not None


def _check_usable(folder: Folder, kind: Kind) -> None:
    """Refuse a folder that holds anything but a run which this release can continue."""
    if "::" in folder.location:  # a cache would hide other machines' writes, and the lock
        raise InputError(
            f"{folder.location}: xarray takes `::` for a chain of file systems, which cannot hold "
            "a run. Give a folder without it with --out."
        )
    if file := folder.file_in_the_way():
        raise InputError(f"{file}: is a file. Give a new or empty folder with --out.")
    names = {name for name in folder.names() if not _is_lock(name)}
    names -= {name for name in names if name.startswith(IDENTITY) and name.endswith(PARTIAL)}
    if names and _identity(folder) is None:
        raise InputError(
            f"{folder.location}: holds something other than a run ({min(names)}), and is left "
            "as it is. Give a new or empty folder with --out."
        )
    if (identity := _identity(folder)) and (held := identity.get("kind", "run")) != kind:
        raise InputError(
            f"{folder.location}: holds a {held}, which a {kind} may not replace. Give a new or "
            "empty folder with --out."
        )
    own_parts = (WORK, *_SCAN_TABLES) if kind == "scan" else (FEATURES, AUDIO)
    written = (*_RESULTS, *own_parts, REPLACED, STATUS, *folder.staged())
    if links := [name for name in written if folder.is_local and os.path.islink(folder.path(name))]:
        raise InputError(
            f"{folder.location}/{links[0]}: is a symbolic link, and a run would overwrite what it "
            "leads to. Remove the link. To use another disk, give --out a folder there."
        )
    if foreign := [
        f"{folder.location}/{part}/{name}: would be lost when this run replaces {part}/. Move it."
        for part, own in _OWN_FILES.items()
        for name in (folder / part).names()
        if not (name.startswith(".") or re.fullmatch(own, name))
    ]:
        raise InputError(*foreign)


def run_id(folder: Folder, kind: Kind = "run") -> str:
    """Return the id that stays with the folder when it is moved, creating it if need be."""
    if (identity := _identity(folder)) is None:
        identity = {"pdfproj_format": RUN_FORMAT, "id": uuid.uuid4().hex, "kind": kind}
        folder.write(IDENTITY, json.dumps(identity).encode(), durable=True)
    return identity["id"]


def _identity(folder: Folder) -> dict | None:
    try:
        identity = json.loads(folder.read(IDENTITY))
        found = identity["pdfproj_format"]
    except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
        return None
    refuse_later_format(folder.location, "run", found, RUN_FORMAT)
    return identity


def summary_file(summary: Mapping[str, Any]) -> bytes:
    """Encode a summary. A file name that is not UTF-8 gets Python's escape, which is JSON's too."""
    return json.dumps(summary, indent=1, ensure_ascii=False).encode(errors="backslashreplace")


def read_summary(folder: Folder) -> dict:
    return json.loads(folder.read(SUMMARY))


def publish(folder: Folder, files: replacing.Files) -> None:
    """Put a run's results in place, after copying any that differ to a subfolder of REPLACED."""
    # Without a summary but with a staged set, an earlier attempt has already made that copy.
    if folder.exists(SUMMARY) or not replacing.is_under_way(folder):
        _keep_earlier(folder, files)
    if EVENTS not in files and folder.exists(f"{FIGURES}/precision_recall.svg"):
        folder.remove([EVENTS])  # a detector's, and now in the copy
    if SWEEP not in files and folder.exists(f"{FIGURES}/sweep.svg"):
        folder.remove([SWEEP, SWEEP_TABLE])  # an earlier sweep's, and now in the copy
    replacing.replace(folder, files, _SEALS)


def publish_scan(folder: Folder, files: replacing.Files, only_adds: bool) -> None:
    """Put a scan's results in place. Unless they only add to the earlier ones, those are kept."""
    tables = _SCAN_TABLES.intersection(folder.names())
    old = _result_files(folder) | {name: partial(folder.read, name) for name in tables}
    if old and not only_adds:
        _copy_aside(folder, old)
    folder.remove(tables - files.keys())
    replacing.replace(folder, files, _SEALS)


def replaced_results(folder: Folder) -> list[str]:
    """The locations of the results that later runs replaced, oldest first."""
    return [each.location for each in _copies(folder)]


def _copies(folder: Folder) -> list[Folder]:
    numbers = sorted(filter(str.isdecimal, (folder / REPLACED).names()), key=int)
    copies = (folder / REPLACED / number for number in numbers)
    return [each for each in copies if each.names() and not replacing.is_under_way(each)]


def _keep_earlier(folder: Folder, new: replacing.Files) -> None:
    old, last = _result_files(folder), _copies(folder)[-1:]
    if not old or any(_are_same(old, each) for each in (new, *map(_result_files, last))):
        return
    _copy_aside(folder, old)


def _copy_aside(folder: Folder, old: replacing.Files) -> None:
    last = _copies(folder)[-1:]
    number = int(locations.base_name(last[0].location)) + 1 if last else 1
    copy = folder / REPLACED / str(number)
    seals = [seal for seal in _SEALS if seal in old] or [min(old)]
    replacing.replace(copy, old, seals)
    replacing.settle(copy, seals)  # removes what a killed attempt had staged


def _result_files(folder: Folder) -> dict[str, replacing.Content]:
    files = set(folder.names()) & {JOB, SUMMARY, REPORT, REVIEW, SWEEP, SWEEP_TABLE}
    files |= {f"{part}/{file}" for part in _OWN_FILES for file in (folder / part).files()}
    return {file: partial(folder.read, file) for file in files if not replacing.is_hidden(file)}


def _are_same(old: replacing.Files, new: replacing.Files) -> bool:
    """Whether `new` has every file of `old`, with the same job, summary and model."""
    compared = (name for name in old if name.partition("/")[0] in (JOB, SUMMARY, MODEL))
    return old.keys() <= new.keys() and all(
        replacing.read(old[name]) == replacing.read(new[name]) for name in compared
    )


def folder_at(location: str | os.PathLike, *, writable: bool = True) -> Folder:
    """The folder at a path or URL. One that is to be `writable` must be able to hold a run."""
    folder = Folder(locations.absolute(os.fspath(location)))
    if writable:
        replacing.refuse_unsupported(folder.location)
    try:
        folder.path()
    except (ImportError, OSError, ValueError) as error:  # fsspec names the protocol or the package
        raise InputError(f"{folder.location}: cannot be opened ({error}).") from error
    return folder
