"""A client of an existing Dask scheduler."""

import ipaddress
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import dask
from distributed import Client, Security
from distributed.comm import parse_address, parse_host_port
from distributed.utils import silence_logging_cmgr

from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.io.locations import redact

_CONNECT_SECONDS = 10
_CLOSE_SECONDS = 2
_DEFAULT_PORT = 8786


def silence_dask() -> AbstractContextManager[None]:
    """Mute Dask's log for a while. What matters in it reaches the user as an error of ours."""
    return silence_logging_cmgr(logging.CRITICAL + 1)


def silence_loop(client: Client) -> None:
    """Mute the event loop of a client that we made, which prints tracebacks after Ctrl-C."""
    loop: Any = client.loop
    loop.asyncio_loop.set_exception_handler(lambda *_: None)


def large_graphs() -> AbstractContextManager:
    """Suspend Dask's warning about large graphs, on which a user cannot act."""
    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})


def checked_address(address: str) -> str:
    """Complete an address. Only loopback may be plain TCP, as a scheduler runs what it is sent."""
    tls = Security().get_tls_config_for_role("client")
    has_certificate = bool(tls["ca_file"] and tls["cert"])
    if "://" not in address:
        address = f"{'tls' if has_certificate else 'tcp'}://{address}"
    try:
        scheme, rest = parse_address(address)
        host, port = parse_host_port(rest, _DEFAULT_PORT)
    except ValueError, RuntimeError:
        scheme = host = ""
    if scheme not in ("tcp", "tls") or not host or redact(address) != address:
        raise InputError(f"{redact(address)}: is not a scheduler's address. Give tls://HOST:PORT.")
    if scheme == "tcp" and not _is_loopback(host):
        raise InputError(
            f"{address}: a scheduler on another machine needs TLS. Make certificates with "
            "`pdfproj certificates DIR`, start the cluster with them, and give a tls:// address."
        )
    if scheme == "tls" and not has_certificate:
        raise InputError(
            f"{address}: no client certificate is set. Load the variables in DIR/client.env, "
            "which `pdfproj certificates DIR` writes."
        )
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _ImpatientClient(Client):
    """A client whose timeout covers the handshake, which another kind of server never answers."""

    def start(self, **options: Any) -> None:
        super().start(callback_timeout=1.5 * _CONNECT_SECONDS, **options)


@contextmanager
def connect(address: str) -> Iterator[Client]:
    """Yield a client of the scheduler at `address`, which is not made Dask's default."""
    address = checked_address(address)
    with silence_dask():
        try:
            client = _ImpatientClient(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, RuntimeError) as error:
            cause = str(error.__cause__ or error) or "what listens there does not answer as Dask"
            raise RunError(
                f"Cannot connect to the scheduler at {address} ({cause}). Check its port, "
                "that it is running, and that any certificates are this cluster's."
            ) from error
        try:
            silence_loop(client)
            yield client
        finally:
            with suppress(OSError):  # the scheduler has gone
                client.close(timeout=_CLOSE_SECONDS)
