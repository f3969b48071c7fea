"""The layout of a run's folder."""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.io.folder import PARTIAL, Folder
from pdfproj_dist.storage import replacing
from pdfproj_dist.storage.formats import refuse_later_format
from pdfproj_dist.storage.lock import LOCK, locked

RUN_FORMAT = 1
DEFAULT_PARENT = "runs"

IDENTITY = "run.json"
JOB = "job.toml"
SUMMARY = "summary.json"
REPORT = "report.html"
STATUS = "status.json"
CANCEL = "cancel"
AUDIO = "audio"  # synthetic jobs only
CUBE = "cube.zarr"
FEATURES = "features.zarr"
FIGURES = "figures"
MODEL = "model"
WORK = "work"
# A run replaces these folders whole.
_OWN_FILES = {
    MODEL: r"model\.json|arrays\.npz",
    FIGURES: r"(branches|error_against_l|calibration|confusion)\.svg|confusion\.json",
}
_SEALS = (f"{CUBE}/.zgroup", f"{CUBE}/.zmetadata", f"{MODEL}/model.json", SUMMARY)


@contextmanager
def claimed(folder: Folder) -> Iterator[Callable[[], None]]:
    """Hold the folder for one run, as `locked` does. A run that never starts leaves no folder."""
    _check_usable(folder)
    absent = folder.absent_folders()
    try:
        with locked(folder) as confirm:
            is_new = _identity(folder) is None
            try:
                run_id(folder)
                _settle(folder)
                _remove_torn_files(folder)
                yield confirm
            except BaseException:
                with suppress(Exception):
                    confirm()  # or else these files are another run's
                    if is_new and not folder.exists(STATUS):
                        folder.remove([AUDIO, IDENTITY, *filter(_is_lock, folder.names())])
                raise
            with suppress(Exception):  # the results are stored, and the next run tries again
                confirm()
                _settle(folder)
    finally:
        with suppress(OSError):  # not empty
            for each in absent:
                each.rmdir()


def _settle(folder: Folder) -> None:
    """Deal with what killed tasks had staged. The features' seal may be out of date by now."""
    replacing.settle(folder, _SEALS)
    (folder / FEATURES).remove((folder / FEATURES).staged())


def _remove_torn_files(folder: Folder) -> None:
    """Pieces and chunks are not flushed to a local disk, so a power cut can leave them empty."""
    if folder.is_local:
        for part in (folder / WORK, folder / FEATURES):
            sizes = part.sizes().items()
            part.remove(name for name, size in sizes if not size or name.endswith(PARTIAL))


def _is_lock(name: str) -> bool:
    return re.fullmatch(rf"{re.escape(LOCK)}(-\d+)?", name) is not None


def _check_usable(folder: Folder) -> None:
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
    if foreign := [
        f"{folder.location}/{part}/{name}: would be lost when this run replaces {part}/. Move it."
        for part, own in _OWN_FILES.items()
        for name in (folder / part).names()
        if not (name.startswith(".") or re.fullmatch(own, name))
    ]:
        raise InputError(*foreign)


def run_id(folder: Folder) -> str:
    """What names this folder's runs wherever it is moved. Marks an empty folder as a run's."""
    if (identity := _identity(folder)) is None:
        identity = {"pdfproj_format": RUN_FORMAT, "id": uuid.uuid4().hex}
        folder.write(IDENTITY, json.dumps(identity).encode(), durable=True)
    return identity["id"]


def _identity(folder: Folder) -> dict | None:
    try:
        identity = json.loads(folder.read(IDENTITY))
        found = identity["pdfproj_format"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    refuse_later_format(folder.location, "run", found, RUN_FORMAT)
    return identity


def summary_file(summary: Mapping[str, Any]) -> bytes:
    """Notes may name a file whose name is not UTF-8. Python's escape for that is JSON's too."""
    return json.dumps(summary, indent=1, ensure_ascii=False).encode(errors="backslashreplace")


def read_summary(folder: Folder) -> dict:
    return json.loads(folder.read(SUMMARY))


def publish(folder: Folder, files: Mapping[str, bytes | Path]) -> None:
    """Put a run's results in place of any earlier ones. SUMMARY says that they are all there."""
    replacing.replace(folder, files, _SEALS)


def folder_at(location: str | os.PathLike) -> Folder:
    folder = Folder(locations.absolute(os.fspath(location)))
    try:
        folder.path()
    except (ImportError, ValueError) as error:  # fsspec names the protocol, or the package
        raise InputError(f"{folder.location}: cannot be opened ({error}).") from error
    return folder
