"""Local paths and fsspec URLs, handled alike and never expanded as glob patterns."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any
from urllib.parse import quote, unquote

from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.io import servers

_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
_SECRET = re.compile(
    r"(?<=://)[^/@:]*:(?!:|\d+/)[^@]*(?=@)"  # user:password@, but not a port or a chain
    r"|(?:(?<=http://)|(?<=https://))[^/]+(?=@)"  # token@; elsewhere this names a user or container
    r"|(?<=\?)(?:.*&)?[\w-]*(?:sig|signature|token|credential|key|secret|password|auth)=.*",
    re.IGNORECASE,
)


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def redact(text: str) -> str:
    return _SECRET.sub("***", text)


def refuse_credentials(location: str) -> None:
    """Paths are stored with a run's results, so a secret in one would be published."""
    if is_url(location) and _SECRET.search(location):
        raise InputError(
            f"{redact(location)}: the URL holds credentials, which would be stored "
            "with the results. Remove them, and give them in the environment "
            "(AWS_ACCESS_KEY_ID and the like, or fsspec's FSSPEC_* variables)."
        )


def absolute(location: str) -> str:
    """A form of the location that means the same from any working directory."""
    refuse_credentials(location)
    if is_url(location):
        return location
    path = os.path.expanduser(location)
    if ".." in path.split(os.sep):  # after a symbolic link, ".." is not the folder as typed
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return os.path.abspath(path)


def resolve(typed: str, folder: str) -> str:
    """The absolute location that a file in `folder` means by a path or URL typed in it."""
    if not is_url(typed):
        typed = typed.replace("\\", "/")
        if not (os.path.isabs(typed) or typed.startswith("~/")):
            typed = join(folder, typed)
    return absolute(typed)


def join(folder: str, relative: str) -> str:
    """The location of `relative`, which may start with "..", from a folder."""
    if not is_url(folder):
        return os.path.join(folder, relative)
    protocol, path, suffix = _split_url(folder)
    relative = quote(relative) if _is_web(folder) else relative
    if "::" in relative:
        raise InputError(f'{folder}: fsspec cannot open a name with "::". Rename {relative}.')
    return f"{protocol}{posixpath.normpath(posixpath.join(path, relative))}{suffix}"


def parent(location: str) -> str:
    if not is_url(location):
        return os.path.dirname(location)
    protocol, path, suffix = _split_url(location)
    return f"{protocol}{posixpath.dirname(path)}{suffix}"


def base_name(location: str) -> str:
    if not is_url(location):
        return os.path.basename(location)
    name = posixpath.basename(_split_url(location)[1].rstrip("/"))
    return unquote(name) if _is_web(location) else name


def extension(location: str) -> str:
    """In lower case, with its dot."""
    return os.path.splitext(base_name(location))[1].lower()


def file_system(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    from fsspec import url_to_fs  # local files do without its import time

    refuse_credentials(url)
    system, path = url_to_fs(url)
    system.invalidate_cache()  # it outlives a job, and the files may have changed since
    return system, path


def is_folder(location: str) -> bool:
    if not is_url(location):
        return os.path.isdir(location)
    with reading(location):
        system, path = file_system(location)
        # fsspec takes every web address that answers for a folder.
        return not (_is_web(location) and extension(location)) and system.isdir(path)


@contextmanager
def open_binary(location: str) -> Iterator[IO[bytes]]:
    """A file that can seek. Any failure while it is open is reported as by `reading`."""
    with reading(location):
        if is_url(location):
            system, path = file_system(location)  # held, as an archive closes with its file system
            with (
                servers.open_web(system, path)
                if _is_web(location)
                else system.open(path, "rb", block_size=servers.BLOCK_BYTES)
            ) as file:
                yield file
        else:
            # Unbuffered, as libsndfile moves the same descriptor.
            with open(location, "rb", buffering=0) as file:
                yield file


@contextmanager
def reading(location: str) -> Iterator[None]:
    """Name the location in any failure: a RunError if it may pass, and otherwise an InputError.

    An outage must not count as a bad clip, which `--skip-bad-files` would leave out.
    """
    try:
        yield
    except (InputError, RunError, MemoryError):
        raise
    except Exception as error:  # each remote file system has exceptions of its own
        cause: BaseException = error
        if _is_web(location) and isinstance(error, FileNotFoundError):
            cause = error.__cause__ or error  # fsspec calls any failed request a missing file
        # A server may have redirected to a signed URL.
        reason = redact(str(cause)) or type(cause).__name__
        if is_url(location) and servers.is_outage(cause):
            raise RunError(
                f"{location}: its server failed or cannot be reached ({reason}). "
                "Check the address and the network, and run the same command again."
            ) from error
        if isinstance(cause, FileNotFoundError) or getattr(cause, "status", None) == 404:
            raise InputError(f"{location}: not found. Check the path.") from error
        raise InputError(
            f"{location}: cannot be read ({reason}). Check the path and your access to it."
        ) from error


def _is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _split_url(url: str) -> tuple[str, str, str]:
    """The protocol, the path, and what follows it: a query, or the "::" of a chained URL."""
    protocol, _, rest = url.partition("://")
    path, mark, suffix = rest.partition("?" if _is_web(url) else "::")
    return f"{protocol}://", path, mark + suffix
