"""Imported by the fork server, so that every local worker starts with a job's libraries loaded."""

import gc
from importlib import import_module

gc.disable()  # imports make many objects and almost no garbage
for name in ("distributed.nanny", "xarray", "pdfproj_dist.cluster.running"):
    import_module(name)
# Numba's own imports, which each worker would otherwise make at its first kernel.
import_module("numba.core.registry").cpu_target.target_context.refresh()
gc.freeze()
gc.enable()
