"""Long work says what it is doing; a caller may listen."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def announce(stage: str) -> None:
    if listener := _listener.get():
        listener(stage)


@contextmanager
def prefixed(prefix: str) -> Iterator[None]:
    """For the stages of one part of the work."""
    outer = _listener.get()
    with listening(lambda stage: outer(prefix + stage) if outer else None):
        yield


@contextmanager
def listening(listener: Callable[[str], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
