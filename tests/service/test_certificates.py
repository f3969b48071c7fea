import socket
import ssl
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from distributed import Security
from service.outcomes import messages
from service.processes import NO_DASHBOARD, free_port, is_listening, tls_client

from pdfproj_dist.cli import main
from pdfproj_dist.cluster.certificates import ROLES, tls_variables, write_certificates


def test_keys_are_private_and_never_overwritten(tmp_path):
    assert main(["certificates", str(tmp_path)]) == 0
    keys = {path: path.read_bytes() for path in tmp_path.glob("*.key")}
    assert {path.stem for path in keys} == set(ROLES)
    assert {stat.S_IMODE(path.stat().st_mode) for path in keys} == {0o600}
    assert main(["certificates", str(tmp_path)]) == 2
    assert {path: path.read_bytes() for path in keys} == keys


@pytest.mark.slow
def test_only_the_clusters_own_certificates_are_admitted(processes, tmp_path):
    own, other = (write_certificates(tmp_path / name) for name in ("own", "other"))
    port = free_port()
    scheduler = processes.start(
        *("dask", "scheduler", "--host", "127.0.0.1", "--port", port, *NO_DASHBOARD),
        env=tls_variables(own, "scheduler"),
    )
    scheduler.until(lambda: is_listening(port))

    def error_with(variables):
        options = ("--scheduler", f"127.0.0.1:{port}")
        return messages(processes.pdfproj("demo", *options, env=variables).ends_with(1))

    (admitted,) = error_with(tls_variables(own, "client"))
    assert "no workers" in admitted
    trusting = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(own / "ca.pem")}
    for variables in (tls_variables(other, "client") | trusting, {}):
        (refused,) = error_with(variables)
        assert "Cannot connect" in refused


@pytest.mark.slow
def test_a_peer_that_leaves_breaks_no_other_connection(processes, tmp_path):
    def error_of_an_idle_connection():
        security = Security.temporary()
        server = security.get_listen_args("worker")["ssl_context"]
        client = security.get_connection_args("client")["ssl_context"]

        def connect():
            with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
                peer = pool.submit(
                    client.wrap_socket, socket.create_connection(listener.getsockname())
                )
                return server.wrap_socket(listener.accept()[0], server_side=True), peer.result()

        (broken, gone), (idle, waiting) = connect(), connect()
        gone.close()
        with broken, suppress(BrokenPipeError):
            while True:
                with suppress(ConnectionResetError, ssl.SSLEOFError):
                    broken.send(b"x")
        idle.setblocking(False)
        with idle, waiting, pytest.raises((ssl.SSLError, ConnectionError)) as raised:
            idle.recv(1)
        return raised.type

    keys, port = write_certificates(tmp_path / "keys"), free_port()
    address, local = f"tls://127.0.0.1:{port}", ("--host", "127.0.0.1", *NO_DASHBOARD)
    scheduler = ("dask", "scheduler", "--port", port, *local)
    processes.start(*scheduler, env=tls_variables(keys, "scheduler"))
    processes.start("dask", "worker", address, *local, env=tls_variables(keys, "worker"))
    with tls_client(address, keys) as client:
        client.wait_for_workers(1)
        errors = [
            client.run_on_scheduler(error_of_an_idle_connection),
            *client.run(error_of_an_idle_connection).values(),
        ]
    assert errors == [ssl.SSLWantReadError] * 2
