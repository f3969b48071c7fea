"""A folder, local or remote, whose files appear whole or not at all."""

import os
import posixpath
import uuid
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from pdfproj_dist.audio import locations

_STAGING = ".staged"
_CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class Folder:
    """Holds only its location, so credentials never travel with it."""

    location: str

    def __truediv__(self, name: str) -> "Folder":
        return Folder(locations.join(self.location, name))

    @property
    def is_local(self) -> bool:
        return "file" in self.system.protocol

    @property
    def system(self) -> Any:
        return self._resolved()[0]

    def path(self, name: str = "") -> str:
        """An entry's path within `system`."""
        root = self._resolved()[1]
        return posixpath.join(root, name) if name else root

    def _resolved(self) -> tuple[Any, str]:
        if locations.is_url(self.location):
            system, root = locations.file_system(self.location)
            system.invalidate_cache()  # other machines write here too
            return system, root
        from fsspec.implementations.local import LocalFileSystem, make_path_posix

        return LocalFileSystem(), make_path_posix(self.location)

    def exists(self, name: str) -> bool:
        return self.system.exists(self.path(name))

    def names(self) -> list[str]:
        """The entries directly inside, without what a file manager or an unfinished write left."""
        try:
            found = self.system.ls(self.path(), detail=False)
        except FileNotFoundError:
            return []
        names = (
            posixpath.basename(path.rstrip("/")) for path in found if path != self.path() + "/"
        )
        return [name for name in names if name not in _CLUTTER and name != _STAGING]

    def files(self) -> set[str]:
        """Every file below, by relative path."""
        skipped = len(self.path()) + 1
        return {path[skipped:] for path in self.system.find(self.path()) if path[skipped:]}

    def open(self, name: str) -> IO[bytes]:
        if self.is_local:
            return open(self.path(name), "rb")
        return self.system.open(self.path(name), "rb", block_size=4 << 20)

    def read(self, name: str) -> bytes:
        return self.system.cat_file(self.path(name))

    def write(self, name: str, content: bytes | memoryview) -> None:
        path = self.path(name)
        if not self.is_local:  # an object store shows no half-written object
            self.system.pipe_file(path, bytes(content))
            return
        os.makedirs(os.path.dirname(path), exist_ok=True)
        partial = f"{path}.{uuid.uuid4().hex[:8]}.partial"
        try:
            with open(partial, "wb") as file:
                file.write(content)
            os.replace(partial, path)
        except BaseException:
            with suppress(FileNotFoundError):
                os.remove(partial)
            raise

    def remove(self, names: Iterable[str]) -> None:
        """Remove these files or folders, where they exist. Names are never patterns."""
        system = self.system
        for name in names:
            path = self.path(name)
            with suppress(FileNotFoundError):
                if self.is_local:
                    system.rm(path, recursive=True)
                else:
                    for file in system.find(path):
                        system.rm_file(file)

    def replace(
        self, files: Mapping[str, bytes], seals: Collection[str], obsolete: Iterable[str] = ()
    ) -> None:
        """Put a set of files in place of an earlier set.

        All are written elsewhere first, so a full disk leaves the earlier set whole. The `seals`,
        by which readers recognise a finished set, go first and come back last, in their order.
        """
        staging = self / _STAGING
        self.remove([_STAGING])
        try:
            for name, content in files.items():
                staging.write(name, content)
            self.remove([*reversed(list(seals)), *obsolete])
            for name in [*(name for name in files if name not in seals), *seals]:
                if self.is_local:
                    os.renames(staging.path(name), self.path(name))
                else:
                    self.system.cp_file(staging.path(name), self.path(name))
        finally:
            self.remove([_STAGING])
