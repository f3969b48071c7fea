"""A Dask preload that keeps one TLS connection's failure from breaking the process's others.

When a peer has gone, CPython leaves the failure in the thread's OpenSSL error queue (gh-148594).
The next connection that has nothing to read then raises it, so a scheduler drops a healthy worker
or client whenever another one leaves.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import wraps


def _clearing_errors[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    @wraps(method)
    def call(*arguments: P.args, **options: P.kwargs) -> R:
        try:
            return method(*arguments, **options)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                with suppress(ssl.SSLError):  # raising one is Python's only way to empty the queue
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")
            raise

    return call


class _Socket(ssl.SSLSocket):
    do_handshake = _clearing_errors(ssl.SSLSocket.do_handshake)
    read = _clearing_errors(ssl.SSLSocket.read)
    send = _clearing_errors(ssl.SSLSocket.send)


# On import, as Dask calls a preload's `dask_setup` only after it has begun to listen.
ssl.SSLContext.sslsocket_class = _Socket
