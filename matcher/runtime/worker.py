"""The child process behind `isolated.py`. It holds one session at a time, and answers pickled requests."""

import fcntl
import os
import pickle
import resource
import select
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matcher.runtime.runner import Outputs, Runner
from matcher.runtime.session import ISA_VARIABLE
from matcher.runtime.ways import Opening
from matcher.support.errors import InputError

_IDLE_SECONDS = 10
_MAX_IDLE_BYTES = 2**27
_RESIDENT, _DATA = 1, 5  # fields of /proc/self/statm


class _Worker:
    def __init__(self) -> None:
        self.runner: Runner | None = None

    def greet(self) -> None:
        pass

    def open(self, opening: Opening, instruction_set: str) -> dict[str, str]:
        os.environ[ISA_VARIABLE] = instruction_set
        self.runner = Runner(opening.start)
        return {output.name: output.type for output in self.runner.session.get_outputs()}

    def run(self, feeds: Mapping[str, Any], memory: int | None) -> Outputs:
        assert self.runner is not None
        with _growing_by_at_most(memory):
            return self.runner(feeds)

    def close(self) -> bool:
        """Whether the process is worth keeping: an allocator may hold on to what a large session freed."""
        self.runner = None
        return _memory(_RESIDENT) < _MAX_IDLE_BYTES


def _memory(field: int) -> int:
    if sys.platform != "linux":
        return 0
    return int(Path("/proc/self/statm").read_text().split()[field]) * resource.getpagesize()


@contextmanager
def _growing_by_at_most(size: int | None) -> Iterator[None]:
    before = soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if size is not None and (used := _memory(_DATA)):
        limit = used + size if soft == resource.RLIM_INFINITY else min(soft, used + size)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def _die_with_parent(lifeline: int) -> None:
    """When the parent's end closes, SIGIO ends this process, even in the midst of native code."""
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _answer(worker: _Worker, method: str, arguments: Sequence[Any]) -> Any:
    try:
        return getattr(worker, method)(*arguments)
    except InputError as error:
        return InputError(str(error))


def _serve(lifeline: int) -> None:
    _die_with_parent(lifeline)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # native code may print
    worker = _Worker()
    while select.select([requests], [], [], None if worker.runner else _IDLE_SECONDS)[0] and requests.peek(1):
        pickle.dump(_answer(worker, *pickle.load(requests)), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
