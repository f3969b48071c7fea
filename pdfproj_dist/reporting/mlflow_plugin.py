"""MLflow's repository for `file:` artifacts, so that any client can read a moved `runs/` folder.

Registered as an entry point. It changes only paths inside a store that this package made.
"""

from typing import Any

from pdfproj_dist.reporting.addresses import database_of
from pdfproj_dist.reporting.local_store import ARTIFACTS, LocalStore


def local_artifacts(
    artifact_uri: str, tracking_uri: str | None = None, registry_uri: str | None = None
) -> Any:
    import mlflow  # which is itself being imported when it loads this module
    from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

    if ARTIFACTS in artifact_uri and (
        database := database_of(tracking_uri or mlflow.get_tracking_uri())
    ):
        artifact_uri = LocalStore(database).relocated(artifact_uri)
    return LocalArtifactRepository(artifact_uri, tracking_uri, registry_uri)
