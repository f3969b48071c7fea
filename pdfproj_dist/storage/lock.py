"""One run at a time in a folder. A dead run's lock never blocks the next."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from pdfproj_dist.errors import InputError, taken_over
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage.lease import RENEWAL_SECONDS, Lease
from pdfproj_dist.storage.ticker import ticking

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
