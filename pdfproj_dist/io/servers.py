"""What fsspec leaves to its caller: servers that send no ranges, and servers that fail."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any

BLOCK_BYTES = 4 << 20  # object stores would otherwise fetch 50 MB to show a header
# What s3fs makes of a 5xx reply. EREMOTEIO is Linux's own.
_SERVER_ERRNOS = (errno.EBUSY, errno.EIO, getattr(errno, "EREMOTEIO", errno.EIO))


@contextmanager
def open_web(system: Any, url: str) -> Iterator[IO[bytes]]:
    """Downloads the file, unless it is large and the server sends parts of it."""
    if (size := system.size(url) or 0) > BLOCK_BYTES:
        with system.open(url, "rb", block_size=BLOCK_BYTES, size=size) as file:
            if _serves_ranges(file):
                yield file
                return
    with SpooledTemporaryFile(BLOCK_BYTES) as copy:
        system.get_file(url, copy)
        copy.seek(0)
        yield copy


def _serves_ranges(file: IO[bytes]) -> bool:
    file.seek(-1, os.SEEK_END)
    try:
        file.read(1)
    except ValueError:
        return False
    file.seek(0)
    return True


def is_outage(error: BaseException) -> bool:
    import aiohttp  # local files do without its import time

    match error:
        case aiohttp.ClientResponseError(status=status):
            return status >= 500 or status in (408, 429)
        case aiohttp.ClientConnectionError() | aiohttp.ClientPayloadError():
            return True
        case ConnectionError() | TimeoutError():
            return True
        case OSError():
            return error.errno in _SERVER_ERRNOS
    # botocore raises its own errors while it handles those of aiohttp.
    return error.__context__ is not None and is_outage(error.__context__)
