"""Running a job: clusters, the driver, and submit, status and cancel."""
