import uuid

import fsspec
import pytest
from service.processes import Processes, free_port, is_listening
from service.stack import tool

from pdfproj_dist.io.folder import Folder

AWKWARD = "take [1]*? #2 %20 é"  # a pattern to fsspec, and a URL to Zarr


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The options that lead to a SeaweedFS on loopback, with a bucket named `runs`."""
    weed, port, folder = tool("weed"), free_port(), tmp_path_factory.mktemp("s3")
    key, secret = "tests", uuid.uuid4().hex
    variables = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
    parts = ("master", "volume", "filer")
    ports = [*(f"{each}.port" for each in parts), *(f"{each}.port.grpc" for each in (*parts, "s3"))]
    options = [
        *("-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"),
        *("-s3", "-s3.ip.bind=127.0.0.1", f"-s3.port={port}", "-s3.port.iceberg=0"),
        *("-s3.iam=false", "-volume.max=0", *(f"-{name}={free_port()}" for name in ports)),
    ]
    with Processes(folder) as processes:
        server = processes.start(weed, "server", f"-dir={folder}", *options, env=variables)
        server.until(lambda: is_listening(port))
        access = {"key": key, "secret": secret, "endpoint_url": f"http://127.0.0.1:{port}"}
        fsspec.filesystem("s3", **access).mkdir("runs")
        yield access


@pytest.fixture
def s3_folder(s3_server, monkeypatch):
    # Not the AWS variables: fsspec would hand this server's client to later tests.
    monkeypatch.setitem(fsspec.config.conf, "s3", s3_server)
    return Folder(f"s3://runs/{uuid.uuid4().hex}/{AWKWARD}")


@pytest.fixture(params=["", "file://", "memory://", pytest.param("s3", marks=pytest.mark.slow)])
def folder(request, tmp_path):
    """An empty folder with an awkward name, on each kind of file system."""
    if request.param == "s3":
        return request.getfixturevalue("s3_folder")
    return Folder(f"{request.param}{tmp_path}/{AWKWARD}")
