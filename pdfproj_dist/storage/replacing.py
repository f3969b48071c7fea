"""Putting a set of files in place of an earlier set, so that one of the two is always whole.

The new set is first written to a staging folder. `seals` are the files by which readers recognise
something finished: they leave first and arrive last, in their order. The last seal, which lies
directly in the folder, vouches for the whole set, both there and in staging.
"""

import os
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

lazy from fsspec.registry import known_implementations

from pdfproj_dist.errors import InputError, taken_over
from pdfproj_dist.io.folder import STAGING, Folder, overlapped

Content = bytes | Path | Callable[[], bytes]  # the last two spare memory
Files = Mapping[str, Content]


def read(content: Content) -> bytes:
    if isinstance(content, Path):
        return content.read_bytes()
    return content() if callable(content) else content


def refuse_unsupported(location: str) -> None:
    """Refuse FTP, SFTP, SMB and fsspec's other built-in file systems, without connecting.

    They lack the atomic writes of a disk or an object store, whose drivers are separate packages.
    """
    scheme, is_url, _ = location.partition("://")
    if not is_url or scheme in ("file", "local", "memory"):
        return
    if known_implementations.get(scheme, {}).get("class", "").startswith("fsspec."):
        raise InputError(
            f"{location}: results cannot be stored over {scheme}. Give a folder on a local or "
            "mounted disk, or on an object store such as s3://."
        )


def replace(folder: Folder, files: Files, seals: Sequence[str]) -> None:
    """Write `files`, replacing whole each subfolder that they reach into.

    The folder's other entries stay, and so do hidden ones in those subfolders, such as `.git`.
    """
    name = _staging_name()
    staging = folder / name

    def stage(file: str) -> None:
        content = files[file]
        staging.write(file, content() if callable(content) else content, durable=True)

    try:
        overlapped(stage, files.keys() - {seals[-1]})
        stage(seals[-1])
        if files.keys() - staging.files():  # a task that outlived its run, and was tidied away
            raise taken_over(folder.location)
    except BaseException:
        _discard(folder, name, seals)
        raise
    _install(staging, folder, seals)
    _discard(folder, name, seals)


def settle(folder: Folder, seals: Sequence[str]) -> None:
    """Finish a replacement that was cut short, and remove all that is staged."""
    refuse_unsupported(folder.location)
    names = folder.staged()
    staged = [folder / name for name in names if (folder / name).exists(seals[-1])]
    if staged and not folder.exists(seals[-1]):
        # Of several attempts, only the fullest is sure to hold all that the folder lacks.
        _install(max(staged, key=lambda each: len(each.names())), folder, seals)
    for name in names:
        _discard(folder, name, seals)


def is_under_way(folder: Folder) -> bool:
    """Whether any file is staged. Some object stores go on listing a folder that is empty."""
    return any((folder / name).files() for name in folder.staged())


def _install(staging: Folder, folder: Folder, seals: Sequence[str]) -> None:
    install = _rename_entries if folder.is_local else _copy_files
    install(staging, folder, seals)


def _rename_entries(staging: Folder, folder: Folder, seals: Sequence[str]) -> None:
    """Move all old entries out, then the new ones in, so that the two never mix."""
    entries = set(staging.names())
    names = [*sorted(entries.difference(seals)), *(seal for seal in seals if seal in entries)]
    earlier = staging / _staging_name()
    os.mkdir(earlier.path())
    for name in reversed(names):
        with suppress(FileNotFoundError):
            os.rename(folder.path(name), earlier.path(name))
    for name in names:
        os.rename(staging.path(name), folder.path(name))


def _copy_files(staging: Folder, folder: Folder, seals: Sequence[str]) -> None:
    """Copy the staged set in, as an object store cannot rename. It stays whole meanwhile."""

    def copy(file: str) -> None:
        folder.write(file, staging.read(file))  # Azure's own copy may return while still pending

    new = staging.files()
    subfolders = {file.partition("/")[0] for file in new if "/" in file}
    old = {f"{name}/{file}" for name in subfolders for file in (folder / name).files()}
    folder.remove(reversed(seals))
    folder.remove({file for file in old - new if not is_hidden(file)})
    overlapped(copy, new.difference(seals))
    for seal in filter(new.__contains__, seals):
        copy(seal)


def is_hidden(file: str) -> bool:
    """Whether a path is another tool's hidden entry in a subfolder, as `model/.git/HEAD` is."""
    return re.match(r"[^/]+/\.(?!z(group|array|attrs|metadata)$)", file) is not None


def _discard(folder: Folder, name: str, seals: Sequence[str]) -> None:
    """Remove a staging folder, after returning the hidden entries that left with the old set."""
    if folder.is_local:
        for moved in list(Path(folder.path(name)).glob(f"{STAGING}*/*/.*")):
            if is_hidden(entry := f"{moved.parent.name}/{moved.name}"):
                Path(folder.path(moved.parent.name)).mkdir(exist_ok=True)
                os.rename(moved, folder.path(entry))
    folder.remove([f"{name}/{seals[-1]}", name])  # so that half a set never passes for whole


def _staging_name() -> str:
    return f"{STAGING}{uuid.uuid4().hex[:8]}"  # two attempts of one task may run at once
