"""Let a request to terminate clean up, as Ctrl-C does."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_REQUESTS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]


class _Terminated(BaseException):
    pass


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """Run the `finally` blocks inside, then die of the signal. A handler of the caller's is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in _REQUESTS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    owner, received = os.getpid(), list[int]()

    def unwind(number: int, _: FrameType | None) -> None:
        if os.getpid() != owner:  # a forked child must not remove its parent's files
            _die_of(number)
        if not received:  # `timeout` sends it twice, and the second must not cut the cleaning short
            received.append(number)
            raise _Terminated

    try:
        for number in taken:
            signal.signal(number, unwind)
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            _die_of(received[0])


def _die_of(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # process 1 of a container is immune to signals that it does not handle
