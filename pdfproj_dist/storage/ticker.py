"""Calling a function at intervals, in the background."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def ticking(function: Callable[[], None], seconds: float) -> Iterator[None]:
    """A call that fails is not the last: a full disk or a silent store may recover."""
    ended = threading.Event()

    def tick() -> None:
        while not ended.wait(seconds):
            with suppress(Exception):
                function()

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()  # so that a late call cannot overwrite what the caller writes next
