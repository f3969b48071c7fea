"""Local paths and fsspec URLs, handled alike and never expanded as glob patterns."""

import errno
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from urllib.parse import quote, unquote

lazy import fsspec

from pdfproj_dist.errors import InputError, RunError

BLOCK_BYTES = 4 << 20  # object stores would otherwise fetch 50 MB to show a header
SYSTEM_OPTIONS = {"use_listings_cache": False}  # other machines write there too
_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
# A user part, whose password may hold a slash; or a query.
_PRIVATE = re.compile(r"(?<=://)(?:[^/]*|[^/@:]*:(?!:|\d+/).*)(?=@)|(?<=\?).+", re.DOTALL)
# What only looks like those: an archive's member, the bucket in Azure's and Oracle's
# bucket@account, and a file's or object's name with a question mark.
_NAMES = re.compile(
    r"^(?:zip|tar)://[^=]*?::|\b(?:abfss?|az|oci)://[\w.-]+@"
    r"|\b(?:file|memory|s3|gs)://[^/@:]*/(?!.*://)[^=]*$"
)
# What each kind of file system calls a size, a checksum or a time of change.
_VERSION_KEYS = (
    *("size", "ETag", "etag", "Content-MD5", "CRC", "mtime", "created"),
    *("LastModified", "Last-Modified", "last_modified", "modify"),
)
_PATH_FAULTS = (errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def redact(text: str) -> str:
    """The text without any URL's user part or query."""
    return _PRIVATE.sub("***", text)


def refuse_credentials(location: str) -> None:
    """Refuse a URL with a user part or a query, since locations are stored with the results."""
    if is_url(location) and _PRIVATE.search(_NAMES.sub("", location)):
        raise InputError(
            f"{redact(location)}: a URL's user part or query may hold credentials, which would be "
            "stored with the results. Remove it, and give it in the environment: "
            "AWS_ACCESS_KEY_ID and the like, FSSPEC_SFTP_USERNAME=NAME, or for a web query "
            """FSSPEC_HTTP='{"params": {"KEY": "VALUE"}}'."""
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


def file_system(location: str) -> tuple[Any, str]:
    """The fsspec file system of a location, and the path within it."""
    if not is_url(location):  # in which "::" is no chain
        return fsspec.filesystem("file"), os.path.abspath(os.path.expanduser(location))
    refuse_credentials(location)
    try:
        fsspec.get_filesystem_class(re.split("://|::", location)[0])
    except ValueError as error:
        raise InputError(f"{location}: cannot be opened ({error}). Check its spelling.") from None
    return fsspec.url_to_fs(location, **SYSTEM_OPTIONS)


def is_folder(location: str) -> bool:
    if not is_url(location):
        return os.path.isdir(location)
    with reading(location):
        system, path = file_system(location)
        # fsspec takes every web address that answers for a folder.
        return not (_is_web(location) and extension(location)) and system.isdir(path)


def version(location: str) -> str | None:
    """What changes when a file does, found without reading it. None if it cannot be opened."""
    with suppress(InputError, RunError), reading(location):
        if not is_url(location):
            found = os.stat(location)
            return f"{found.st_size} {found.st_mtime_ns}" if os.access(location, os.R_OK) else None
        system, path = file_system(location)
        info = system.info(path)
        return " ".join(str(info[key]) for key in _VERSION_KEYS if key in info)
    return None


def entries(folder: str) -> dict[str, bool]:
    """The names directly inside a folder, each with whether it is a folder or a link to one."""
    system, path = file_system(folder)
    if not is_url(folder):  # fsspec would pass over broken links
        with os.scandir(path) as found:
            return {each.name: os.path.isdir(each) for each in found}
    path = path.rstrip("/")
    return {
        base_name(name): each["type"] == "directory" or (each.get("islink") and system.isdir(name))
        for each in system.ls(f"{path}/", detail=True)
        # A store may list the folder's own marker, and a web page has links that sort it.
        if (name := each["name"].rstrip("/")) != path and base_name(name)
    }


@contextmanager
def open_binary(location: str) -> Iterator[IO[bytes]]:
    """A file that can seek. Any failure while it is open is reported as by `reading`."""
    with reading(location):
        if not is_url(location):
            # Unbuffered, as libsndfile moves the same descriptor.
            with open(location, "rb", buffering=0) as local:
                yield local
            return
        system, path = file_system(location)  # held, as an archive closes with its file system
        is_web = _is_web(location)
        with (
            _open_web(system, path) if is_web else system.open(path, block_size=BLOCK_BYTES) as file
        ):
            yield file


@contextmanager
def _open_web(system: Any, url: str) -> Iterator[IO[bytes]]:
    """Downloads the file, unless it is large and its server sends parts of it."""
    if (size := system.size(url) or 0) > BLOCK_BYTES:
        with system.open(url, block_size=BLOCK_BYTES, size=size) as file:
            file.seek(size - 1)
            with suppress(ValueError):  # the answer to a range was the whole file
                file.read(1)
            if file.tell() == size:
                file.seek(0)
                yield file
                return
    with SpooledTemporaryFile(BLOCK_BYTES) as copy:
        system.get_file(url, copy)
        copy.seek(0)
        yield copy


@contextmanager
def reading(location: str) -> Iterator[None]:
    """Name the location in any failure: an InputError if it is the file's own, or else a RunError.

    `--skip-bad-files` leaves out a clip for an InputError, so any doubt makes it a RunError.
    """
    try:
        yield
    except InputError, RunError, MemoryError:
        raise
    except Exception as error:  # each remote file system has exceptions of its own
        # fsspec's web and FTP clients call any failed request a missing file.
        cause = (error.__cause__ if isinstance(error, FileNotFoundError) else None) or error
        # Not chained, as the cause may quote a signed URL that a server redirected to.
        reason = redact(str(cause)) or type(cause).__name__
        if _is_missing(error, cause):
            raise InputError(f"{location}: not found. Check the path.") from None
        if not is_url(location) and getattr(error, "errno", None) in _PATH_FAULTS:
            raise InputError(
                f"{location}: cannot be read ({reason}). Check the path and your access to it."
            ) from None
        raise RunError(
            f"{location}: its server or disk failed, refused, or cannot be reached ({reason}). "
            "Check the address, the network and your credentials, and run the same command again."
        ) from None


def _is_missing(error: Exception, cause: Any) -> bool:
    status = getattr(cause, "status", None) or getattr(cause, "status_code", None)  # web, Azure
    if isinstance(response := getattr(cause, "response", None), dict):  # S3
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    is_lookup = isinstance(error, FileNotFoundError) and isinstance(cause, LookupError)  # archives
    return is_lookup or isinstance(cause, FileNotFoundError) or status in (404, 410)


def _is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _split_url(url: str) -> tuple[str, str, str]:
    """The protocol, the path, and what follows it: a query, or the "::" of a chained URL."""
    protocol, _, rest = url.partition("://")
    path, mark, suffix = rest.partition("?" if _is_web(url) else "::")
    return f"{protocol}://", path, mark + suffix
