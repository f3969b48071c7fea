"""Imported by the fork server, so that every local worker is born with these loaded."""

import gc
from importlib import import_module

gc.disable()  # imports make many objects and almost no garbage
for name in (
    "distributed.nanny",
    "xarray",
    "pdfproj_dist.workflow.graph",
    "pdfproj_dist.workflow.survey",
):
    import_module(name)
gc.freeze()
gc.enable()
