"""Classify short sounds from a few dozen examples each, by PDF projection."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pdfproj_dist.cluster.running import run_job, submit_job
    from pdfproj_dist.cluster.scanning import run_scan, submit_scan
    from pdfproj_dist.errors import InputError, RunError
    from pdfproj_dist.estimator import MixtureClassifier, load_model
    from pdfproj_dist.event_detector import EventDetector
    from pdfproj_dist.projection.branch import Branch
    from pdfproj_dist.reporting.accessor import open_cube
    from pdfproj_dist.storage.status import cancel_job, job_status

__version__ = "0.1.0"
__all__ = [
    "Branch",
    "EventDetector",
    "InputError",
    "MixtureClassifier",
    "RunError",
    "cancel_job",
    "job_status",
    "load_model",
    "open_cube",
    "run_job",
    "run_scan",
    "submit_job",
    "submit_scan",
]

# Imported on first use, so that a command pays only for the libraries that it needs.
_HOMES = {
    "Branch": "projection.branch",
    "EventDetector": "event_detector",
    "InputError": "errors",
    "MixtureClassifier": "estimator",
    "RunError": "errors",
    "cancel_job": "storage.status",
    "job_status": "storage.status",
    "load_model": "estimator",
    "open_cube": "reporting.accessor",
    "run_job": "cluster.running",
    "run_scan": "cluster.scanning",
    "submit_job": "cluster.running",
    "submit_scan": "cluster.scanning",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
