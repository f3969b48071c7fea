"""Whatever ends a run, as one line that gives the cause and the remedy."""

import errno
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from distributed import KilledWorker
from distributed.comm import CommClosedError

from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.io.folder import Folder

RESUME = "Run the same command again to resume."


class JobCancelledError(RunError):
    """Someone asked for the job to stop."""


def explain(error: Exception, folder: Folder) -> str:
    """Describe an error in one line, with its remedy."""
    text = " ".join(str(error).split())
    match error:
        case RunError() | InputError():
            return text
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return f"The disk is full at {folder.location}. Make room. {RESUME}"
        case MemoryError() | KilledWorker():
            return (
                "A task ran out of memory, or its workers kept dying. Use fewer workers on each "
                f"machine, or give them more memory. {RESUME}"
            )
        case CancelledError() | CommClosedError():
            return f"The Dask scheduler was lost, or dropped the job. {RESUME}"
    cause = f"{type(error).__name__}: {text}"
    return f"The run at {folder.location} failed ({cause}). {RESUME}"


@contextmanager
def explained(folder: Folder) -> Iterator[None]:
    """Turn any unexpected error into a RunError that `explain` words."""
    try:
        yield
    except InputError, RunError:
        raise
    except Exception as error:
        raise RunError(explain(error, folder)) from error
