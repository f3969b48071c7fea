"""Measurements behind every figure in the docs. Each module runs with `python -m`."""
