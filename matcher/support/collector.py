"""Keep Python's cycle collector out of work that builds large graphs."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """It would scan the growing graph again and again, and find nothing to free."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def collect_rarely() -> None:
    """For a process of our own. Its imports make no garbage, and its exit frees all memory anyway."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
