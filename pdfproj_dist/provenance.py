"""Which code this process runs. Installs from git share a version number, so that cannot tell."""

import hashlib
from pathlib import Path

from pdfproj_dist import __version__

PACKAGE = Path(__file__).parent


def _source_digest() -> str:
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py")):
        # Git may check the same file out with either line ending.
        digest.update(name.encode() + (PACKAGE / name).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]


# Read at import, as the files may be upgraded under a worker that goes on running the old ones.
BUILD = f"{__version__}+{_source_digest()}"
