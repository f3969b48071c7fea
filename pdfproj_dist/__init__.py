"""Classify short sounds from a few dozen examples each, by PDF projection."""

lazy from pdfproj_dist.cluster.running import run_job, submit_job
lazy from pdfproj_dist.cluster.scanning import run_scan, submit_scan
lazy from pdfproj_dist.errors import InputError, RunError
lazy from pdfproj_dist.estimator import MixtureClassifier, load_model
lazy from pdfproj_dist.event_detector import EventDetector
lazy from pdfproj_dist.projection.branch import Branch
lazy from pdfproj_dist.reporting.accessor import open_cube
lazy from pdfproj_dist.storage.status import cancel_job, job_status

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
