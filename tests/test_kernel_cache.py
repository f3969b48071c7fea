"""Numba's cache on disk, as processes with other sources or processors share it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pdfproj_dist import simd

pytestmark = pytest.mark.slow
FILES = {
    "__init__.py": "",
    "constants.py": "STEP = 1\n",
    "inner.py": """
from pdfproj_dist.constants import STEP
from pdfproj_dist.simd import inlined
@inlined
def advance(x):
    return x + STEP
""",
    "outer.py": """
from pdfproj_dist import (
    inner,
    simd,
)
@simd.kernel
def twice(x):
    return inner.advance(inner.advance(x))
print(twice(0), sum(twice.stats.cache_hits.values()))
""",
}


@pytest.fixture
def package(tmp_path):
    (folder := tmp_path / "pdfproj_dist").mkdir()
    shutil.copy(simd.__file__, folder)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


def answer_and_hits(package, **variables):
    command = [sys.executable, "-B", "-c", "import pdfproj_dist.outer"]
    variables = os.environ | {"NUMBA_CACHE_DIR": str(package / "cache")} | variables
    return subprocess.check_output(command, cwd=package.parent, env=variables, text=True).split()


def test_a_change_to_an_inlined_file_alone_is_compiled(package):
    assert answer_and_hits(package) == ["2", "0"]
    (package / "unrelated.py").touch()
    assert answer_and_hits(package) == ["2", "1"]
    (package / "constants.py").write_text("STEP = 5\n")
    assert answer_and_hits(package) == ["10", "0"]


def test_unlike_processors_share_no_index(package):
    """In one index, two that compile at once both take number 1, and the later's code stays."""
    answer_and_hits(package)
    answer_and_hits(package, NUMBA_CPU_NAME="generic")
    assert len(list(Path(package, "cache").rglob("*.nbi"))) == 2
