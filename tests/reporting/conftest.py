import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from pdfproj_dist.io.folder import Folder
from pdfproj_dist.reporting.accessor import open_cube
from pdfproj_dist.storage import run
from pdfproj_dist.tracking.process import ENVIRONMENT

os.environ.update(ENVIRONMENT)  # tests also call MLflow themselves


@pytest.fixture(scope="session")
def summary(finished_run):
    return run.read_summary(Folder(str(finished_run)))


@pytest.fixture
def cube(finished_run):
    return open_cube(finished_run).load()


@pytest.fixture(scope="session")
def copy_results(finished_run):
    def copy(target):
        ignored = shutil.ignore_patterns(run.FEATURES)
        return shutil.copytree(finished_run, target, ignore=ignored)

    return copy


@pytest.fixture(scope="session")
def examples():
    """The Python blocks of a page of the docs, as one script."""

    def script(page):
        text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
        return "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))

    return script


@pytest.fixture(scope="session")
def ui():
    """Runs `pdfproj ui` in a folder, and gives its link. Its HTTP proxy is down."""

    @contextmanager
    def serving(folder):
        command = [sys.executable, "-m", "pdfproj_dist", "ui", "--port", "0"]
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            proxy = {"http_proxy": f"http://127.0.0.1:{closed.getsockname()[1]}", "no_proxy": ""}
            options = {"cwd": folder, "env": os.environ | proxy, "text": True}
            with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
                try:
                    yield process.stdout.readline().strip()
                finally:
                    process.send_signal(signal.SIGTERM)
        assert process.returncode == 0

    return serving


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        yield context.new_page()


@pytest.fixture
def offline_page(page):
    """A page that must ask the network for nothing, and raise no error or complaint."""
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    yield page
    assert [url for url in requests if not url.startswith(("data:", "file:", "blob:"))] == []
    assert complaints == []
