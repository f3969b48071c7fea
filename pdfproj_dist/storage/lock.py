"""One run at a time in a folder. A dead run's lock never blocks the next."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from pdfproj_dist.errors import InputError, taken_over
from pdfproj_dist.io.folder import Folder

LOCK = ".lock"
_PROBE_SECONDS = 0.5  # `is_free` holds the lock for a moment, which must not turn a run away


class FolderBusyError(InputError):
    """Another run holds the folder."""


@contextmanager
def locked(folder: Folder) -> Iterator[Callable[[], None]]:
    """Yields a function that raises once the lock has passed to another run."""
    busy = FolderBusyError(
        f"{folder.location}: another run is using this folder. Wait for it, stop it with "
        "`pdfproj cancel`, or give another folder with --out."
    )
    if folder.is_local:
        try:
            held = FileLock(folder.path(LOCK)).acquire(timeout=_PROBE_SECONDS)
        except Timeout:
            raise busy from None
        with held:
            yield lambda: None
        return

    lease = Lease(folder, LOCK)

    def confirm() -> None:
        if lease.is_lost:
            raise taken_over(folder.location)

    if not lease.acquire():
        raise busy
    try:
        with ticking(lease.renew, RENEWAL_SECONDS):
            yield confirm
    finally:
        lease.release()


def is_free(folder: Folder) -> bool:
    """True only where that is certain at once: in a local folder that can be written."""
    if not folder.is_local:
        return False
    try:
        with FileLock(folder.path(LOCK), blocking=False):
            return True
    except OSError:  # includes Timeout
        return False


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


@contextmanager
def ticking(function: Callable[[], None], seconds: float) -> Iterator[None]:
    """A call that fails is not the last: a full disk or a silent store may recover."""
    ended = threading.Event()

    def tick() -> None:
        while not ended.wait(seconds):
            with suppress(Exception):
                function()

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()  # so that a late call cannot overwrite what the caller writes next
