"""See the plans that the library makes."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from matcher.runtime.session import library_path


@contextmanager
def watched_plans() -> Iterator[list[str]]:
    """Collects each plan that is made meanwhile, as its program, a blank line, and the plan's text."""
    plans: list[str] = []
    watcher = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(lambda text: plans.append(text.decode()))
    watch = ctypes.CDLL(str(library_path())).fusematch_watch_plans
    watch(watcher)
    try:
        yield plans
    finally:
        watch(None)
