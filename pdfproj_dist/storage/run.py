"""The layout of a run's folder."""

import json
import uuid
from collections.abc import Mapping

from pdfproj_dist.errors import InputError
from pdfproj_dist.storage.folder import Folder

RUN_FORMAT = 1

IDENTITY = "run.json"
JOB = "job.toml"
SUMMARY = "summary.json"
REPORT = "report.html"
STATUS = "status.json"
LOCK = ".lock"
AUDIO = "audio"  # synthetic jobs only
CUBE = "cube.zarr"
FEATURES = "features.zarr"
FIGURES = "figures"
MODEL = "model"
WORK = "work"


def check_usable(folder: Folder) -> None:
    """Refuse a folder that holds anything but a run which this release can continue."""
    names = {name for name in folder.names() if not name.startswith((LOCK, IDENTITY + "."))}
    if names and _identity(folder) is None:
        raise InputError(
            f"{folder.location}: holds something other than a run ({min(names)}), and is left "
            "as it is. Give a new or empty folder with --out."
        )


def run_id(folder: Folder) -> str:
    """What names this folder's runs wherever it is moved. Marks an empty folder as a run's."""
    if (identity := _identity(folder)) is None:
        identity = {"pdfproj_format": RUN_FORMAT, "id": uuid.uuid4().hex}
        folder.write(IDENTITY, json.dumps(identity).encode())
    return identity["id"]


def _identity(folder: Folder) -> dict | None:
    try:
        identity = json.loads(folder.read(IDENTITY))
        found = identity["pdfproj_format"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    if found > RUN_FORMAT:
        raise InputError(
            f"{folder.location}: the run has format {found}, and this release reads up to "
            f"{RUN_FORMAT}. Upgrade pdfproj."
        )
    return identity


def read_summary(folder: Folder) -> dict:
    return json.loads(folder.read(SUMMARY))


def publish(folder: Folder, files: Mapping[str, bytes]) -> None:
    """Put a run's results in place of any earlier ones. SUMMARY says that they are all there."""
    seals = [f"{CUBE}/.zgroup", f"{CUBE}/.zmetadata", f"{MODEL}/model.json", SUMMARY]
    folder.replace(files, seals, obsolete=[CUBE, FIGURES])
