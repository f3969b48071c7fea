"""`pdfproj ui`."""

import signal
import sys
from contextlib import suppress

from pdfproj_dist.errors import InputError, RunError
lazy from pdfproj_dist.tracking import store
lazy from pdfproj_dist.tracking.ui import serve_ui


def ui(*, port: int | None = None, tracking_uri: str | None = None) -> None:
    """Browse the runs made here in MLflow's UI.

    Parameters
    ----------
    port
        On 127.0.0.1. By default 5000, or any free one if that is taken.
    tracking_uri
        A SQLite store. By default MLFLOW_TRACKING_URI, or sqlite:///runs/mlflow.db.
    """
    uri = store.resolve_tracking_uri(tracking_uri)
    if (database := store.database_of(uri)) is None:
        raise InputError(
            f"{store.without_credentials(uri)} is a server, with a UI of its own: open it in "
            "a browser. For the runs logged here, give --tracking-uri sqlite:///runs/mlflow.db."
        )
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serve_ui(store.LocalStore(database), port) as (link, server):
        print(link, flush=True)
        print("Open this link in a browser. Ctrl-C stops the server.", file=sys.stderr)
        raise RunError(f"MLflow's server stopped with status {server.wait()}.")
