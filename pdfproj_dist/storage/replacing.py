"""Putting a set of files in place of an earlier set, so that one of the two is always whole.

The new set is first written to a staging folder. `seals` are the files by which readers recognise
something finished: they leave first and arrive last, in their order. The last seal, which lies
directly in the folder, vouches for the whole set, both there and in staging.
"""

import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pdfproj_dist.errors import taken_over
from pdfproj_dist.io.folder import STAGING, Folder, overlapped


def replace(folder: Folder, files: Mapping[str, bytes | Path], seals: Sequence[str]) -> None:
    """Each entry of the folder that `files` reaches into is replaced whole. Others stay."""
    name = _staging_name()
    staging = folder / name

    def stage(file: str) -> None:
        content = files[file]
        content = content if isinstance(content, bytes) else content.read_bytes()
        staging.write(file, content, durable=True)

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
    names = folder.staged()
    staged = [folder / name for name in names if (folder / name).exists(seals[-1])]
    if staged and not folder.exists(seals[-1]):
        # Of several attempts, only the fullest is sure to hold all that the folder lacks.
        _install(max(staged, key=lambda each: len(each.names())), folder, seals)
    for name in names:
        _discard(folder, name, seals)


def _install(staging: Folder, folder: Folder, seals: Sequence[str]) -> None:
    install = _rename_entries if folder.is_local else _copy_files
    install(staging, folder, seals)


def _rename_entries(staging: Folder, folder: Folder, seals: Sequence[str]) -> None:
    """Two renames for each entry, whatever its size. Old and new never stand side by side."""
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
    """An object store cannot rename, so the staged set stays whole until the copy is."""

    def copy(file: str) -> None:
        folder.system.cp_file(staging.path(file), folder.path(file))

    new = staging.files()
    subfolders = {file.partition("/")[0] for file in new if "/" in file}
    old = {f"{name}/{file}" for name in subfolders for file in (folder / name).files()}
    folder.remove(reversed(seals))
    folder.remove(old - new)
    overlapped(copy, new.difference(seals))
    for seal in seals:
        copy(seal)


def _discard(folder: Folder, name: str, seals: Sequence[str]) -> None:
    folder.remove([f"{name}/{seals[-1]}", name])  # so that half a set never passes for whole


def _staging_name() -> str:
    return f"{STAGING}{uuid.uuid4().hex[:8]}"  # two attempts of one task may run at once
