"""The job file and the training recipe, which any executor can run."""
