"""Locks on a folder, of which none outlasts a holder that died."""

import errno
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock, Timeout

from pdfproj_dist.errors import InputError, taken_over
from pdfproj_dist.io.folder import Folder

LOCK = ".lock"
_PROBE_SECONDS = 0.5  # `is_free` holds the lock for a moment, which must not turn a run away
_RENEWAL_SECONDS = 2.0
_RELEASED = b"released"
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class FolderBusyError(InputError):
    """Another run holds the folder."""

    @classmethod
    def at(cls, folder: Folder) -> FolderBusyError:
        return cls(
            f"{folder.location}: another run is using this folder. Wait for it, stop it with "
            "`pdfproj cancel`, or give another folder with --out."
        )


@contextmanager
def locked(folder: Folder, name: str = LOCK, wait: bool = False) -> Iterator[Callable[[], None]]:
    """Hold the lock `name`: the system's where it has one, and otherwise a lease.

    Yields a function that raises once the lock has passed to another holder. A lock that is
    taken raises FolderBusyError, unless `wait` is true.
    """
    lease = Lease(folder, name)
    with ExitStack() as stack:
        if flock := _flock(folder, name, -1 if wait else _PROBE_SECONDS):
            stack.callback(flock.release)
        else:
            while not lease.acquire():
                if not wait:
                    raise FolderBusyError.at(folder)
            stack.callback(lease.release)
            stack.enter_context(ticking(lease.renew, _RENEWAL_SECONDS))
        yield lease.confirm


def is_free(folder: Folder) -> bool:
    """Whether the system says at once that no run holds the folder. A lease cannot tell."""
    with suppress(FolderBusyError, OSError):
        if flock := _flock(folder, LOCK, 0):
            flock.release()
            return True
    return False


def _flock(folder: Folder, name: str, seconds: float) -> FileLock | None:
    """Take the system's lock, or return None on a file system that has none."""
    if not folder.is_local:
        return None
    # filelock's own fallback is a marker, which no other machine can tell from a live one.
    flock = FileLock(folder.path(name), fallback_to_soft=False)
    try:
        flock.acquire(timeout=seconds)
    except Timeout:
        raise FolderBusyError.at(folder) from None
    except OSError as error:
        if error.errno in _NO_FLOCK:
            return None
        raise
    return flock


class Lease:
    """A lock made of a numbered file that its holder keeps rewriting.

    The highest number holds the folder, and only one claimant can create the next. A holder is
    judged dead by watching its file stand still, so machines' clocks need not agree.
    """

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

    def confirm(self) -> None:
        if self.is_lost:
            raise taken_over(self.folder.location)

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
        leases = map(re.compile(rf"{re.escape(self._prefix)}(\d+)").fullmatch, self.folder.names())
        return max((int(lease[1]) for lease in leases if lease), default=0)

    def _is_renewed(self, number: int) -> bool:
        deadline = time.monotonic() + self.expiry_seconds
        try:
            first = content = self.folder.read(self._file(number))
            while content == first != _RELEASED and time.monotonic() < deadline:
                time.sleep(_RENEWAL_SECONDS / 4)
                content = self.folder.read(self._file(number))
        except FileNotFoundError:  # another claimant has taken over
            return True
        return content not in (first, _RELEASED)


@contextmanager
def ticking(function: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `function` at intervals on a thread, even after it fails: a full disk may recover."""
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
