"""Running a job on Dask: the executor, its cache, and submit, status and cancel."""
