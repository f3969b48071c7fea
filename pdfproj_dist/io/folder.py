"""A folder, local or remote, whose files appear whole or not at all."""

import os
import posixpath
import shutil
import uuid
from collections.abc import Callable, Iterable, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from pdfproj_dist.io import locations

SYSTEM_OPTIONS = locations.SYSTEM_OPTIONS
STAGING = ".staged-"
PARTIAL = ".partial"  # ends the name of a file that is being written, by Zarr too
_REQUESTS_AT_ONCE = 8
_CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class Folder:
    """Holds only its location, so credentials never travel with it."""

    location: str

    def __truediv__(self, name: str) -> Folder:
        return Folder(locations.join(self.location, name))

    @property
    def is_local(self) -> bool:
        return not locations.is_url(self.location) or self.system.protocol == ("file", "local")

    @property
    def system(self) -> Any:
        return locations.file_system(self.location)[0]

    def path(self, name: str = "") -> str:
        """An entry's path within `system`."""
        return posixpath.join(self._root, name) if name else self._root

    @cached_property
    def _root(self) -> str:
        return locations.file_system(self.location)[1].rstrip("/")

    def exists(self, name: str) -> bool:
        try:
            self.system.info(self.path(name))  # fsspec's `exists` takes any failure for absence
        except FileNotFoundError, NotADirectoryError:
            return False
        return True

    def absent_folders(self) -> list[Path]:
        """The local folders that a write would create, innermost first."""
        path = Path(self.path())
        return [each for each in (path, *path.parents) if self.is_local and not each.exists()]

    def file_in_the_way(self) -> str | None:
        """A file that stands where this folder, or a local one above it, would be."""
        if not self.is_local:
            return self.location if self.system.isfile(self.path()) else None
        path = Path(self.path())
        return next((str(each) for each in (path, *path.parents) if each.is_file()), None)

    def names(self) -> list[str]:
        """The entries directly inside, without what a file manager or an unfinished write left."""
        entries = self._entries()
        return [name for name in entries if name not in _CLUTTER and not name.startswith(STAGING)]

    def staged(self) -> list[str]:
        """The subfolders that hold files on their way in."""
        return [name for name in self._entries() if name.startswith(STAGING)]

    def _entries(self) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return list(locations.entries(self.location))
        return []

    def files(self) -> set[str]:
        """Every file below, by relative path."""
        return set(self.sizes())

    def sizes(self) -> dict[str, int]:
        """The bytes in every file below, by relative path."""
        root = self.path()
        found = self.system.find(root, detail=True).items()
        return {name: info["size"] for path, info in found if (name := path[len(root) + 1 :])}

    def open(self, name: str) -> IO[bytes]:
        if self.is_local:
            return open(self.path(name), "rb")
        return self.system.open(self.path(name), "rb", block_size=locations.BLOCK_BYTES)

    def read(self, name: str) -> bytes:
        return self.system.cat_file(self.path(name))

    def write(self, name: str, content: bytes | memoryview | Path, durable: bool = False) -> None:
        """A `durable` file outlasts a power cut, for the price of a wait. A Path is copied."""
        path = self.path(name)
        if not self.is_local:  # an object store shows no half-written object
            if isinstance(content, Path):
                self.system.put_file(str(content), path)
            else:
                self.system.pipe_file(path, bytes(content))
            return
        os.makedirs(os.path.dirname(path), exist_ok=True)
        partial = f"{path}.{uuid.uuid4().hex[:8]}{PARTIAL}"
        try:
            with open(partial, "wb") as file:
                if isinstance(content, Path):
                    with content.open("rb") as source:
                        shutil.copyfileobj(source, file)
                else:
                    file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(partial, path)
        except BaseException:
            with suppress(FileNotFoundError):
                os.remove(partial)
            raise

    def create(self, name: str, content: bytes) -> None:
        """Write a new file. Raises FileExistsError if one with other content is there."""
        try:
            self.system.pipe_file(self.path(name), content, mode="create")
        except OSError as error:
            if not self.exists(name):  # s3fs may report a failed condition as an invalid argument
                raise
            if self.read(name) != content:  # or else a retry met this write's own first attempt
                raise FileExistsError(self.path(name)) from error

    def remove(self, names: Iterable[str]) -> None:
        """Remove these files or folders, where they exist: in order, unless they are a set.

        Names are never patterns.
        """

        def remove_one(name: str) -> None:
            with suppress(FileNotFoundError):
                if self.is_local:
                    self.system.rm(self.path(name), recursive=True)
                else:  # `rm` would expand patterns, and pass over the keys that S3 refuses
                    overlapped(self.system.rm_file, self.system.find(self.path(name)))

        if isinstance(names, Set) and not self.is_local:
            overlapped(remove_one, names)
        else:
            for name in names:
                remove_one(name)


def overlapped(action: Callable[[str], object], names: Iterable[str]) -> None:
    """For actions that mostly wait, and have no order to keep."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        list(pool.map(action, names))
