"""Compiling the Numba kernels once, before any worker needs them."""


def ensure_compiled() -> None:
    """Quick once the kernels are cached."""
