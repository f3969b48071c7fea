"""A lock for object stores: a numbered file that its holder keeps rewriting.

The highest number holds the folder, and only one claimant can create the next. A holder is
judged dead by watching its file stand still, so machines' clocks need not agree.
"""

import time
import uuid
from contextlib import suppress

from pdfproj_dist.io.folder import Folder

RENEWAL_SECONDS = 2.0
_RELEASED = b"released"


class Lease:
    def __init__(self, folder: Folder, name: str, expiry_seconds: float = 20.0) -> None:
        self.folder, self.expiry_seconds = folder, expiry_seconds
        self.is_lost = False
        self._prefix, self._number = f"{name}-", 0

    def acquire(self) -> bool:
        latest = self._latest()
        if latest and self._is_renewed(latest):
            return False
        self._number = latest + 1
        try:
            self.folder.create(self._file(self._number), uuid.uuid4().bytes)
        except FileExistsError:
            return False
        self.folder.remove([self._file(latest)])
        return self._latest() == self._number

    def renew(self) -> None:
        self._write(uuid.uuid4().bytes)

    def release(self) -> None:
        with suppress(Exception):  # it expires by itself
            self._write(_RELEASED)

    def _write(self, content: bytes) -> None:
        self.is_lost = self.is_lost or self._latest() != self._number
        if not self.is_lost:
            self.folder.write(self._file(self._number), content)

    def _file(self, number: int) -> str:
        return f"{self._prefix}{number}"

    def _latest(self) -> int:
        leases = (name for name in self.folder.names() if name.startswith(self._prefix))
        return max((int(name.removeprefix(self._prefix)) for name in leases), default=0)

    def _is_renewed(self, number: int) -> bool:
        deadline = time.monotonic() + self.expiry_seconds
        try:
            first = content = self.folder.read(self._file(number))
            while content == first != _RELEASED and time.monotonic() < deadline:
                time.sleep(RENEWAL_SECONDS / 4)
                content = self.folder.read(self._file(number))
        except FileNotFoundError:  # another claimant has taken over
            return True
        return content not in (first, _RELEASED)
