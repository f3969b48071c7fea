"""The loader of a logged classifier, copied into the model beside an archive of this package.

An installed pdfproj_dist comes first: it opens every earlier model, and its kernels are compiled.
"""

import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

if not find_spec("pdfproj_dist"):
    _unpacked = tempfile.TemporaryDirectory()  # Numba needs files, and somewhere to write
    shutil.unpack_archive(Path(__file__).with_name("pdfproj_dist.zip"), _unpacked.name)
    sys.path.append(_unpacked.name)

from pdfproj_dist.reporting.serving import _load_pyfunc  # noqa: F401
