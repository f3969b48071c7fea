import stat

import pytest
from service.outcomes import messages
from service.processes import NO_DASHBOARD, free_port, is_listening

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
