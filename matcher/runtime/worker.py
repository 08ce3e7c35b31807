"""The child process behind `isolated.py`. It holds one session at a time, and answers pickled requests."""

import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

from matcher.runtime.runner import Outputs, Runner
from matcher.runtime.session import ISA_VARIABLE
from matcher.runtime.ways import Opening
from matcher.support.errors import InputError
from matcher.support.system import crash_quietly, growing_by_at_most, resident_bytes, take_stdin

_IDLE_SECONDS = 10
_MAX_IDLE_BYTES = 80 * 2**20  # beyond those at the start, which differ between systems


class _Worker:
    def __init__(self) -> None:
        self.runner: Runner | None = None
        self._resident = resident_bytes()

    def greet(self) -> None:
        pass

    def open(self, opening: Opening, instruction_set: str) -> dict[str, str]:
        os.environ[ISA_VARIABLE] = instruction_set
        self.runner = Runner(opening.start)
        return {output.name: output.type for output in self.runner.session.get_outputs()}

    def run(self, feeds: Mapping[str, Any], memory: int | None) -> Outputs:
        assert self.runner is not None
        with growing_by_at_most(memory):
            return self.runner(feeds)

    def close(self) -> bool:
        """Whether the process is worth keeping: an allocator may hold on to what a large session freed."""
        self.runner = None
        os.chdir(os.sep)  # Windows deletes no folder that a process works in
        return resident_bytes() - self._resident < _MAX_IDLE_BYTES


def _answer(worker: _Worker, method: str, arguments: Sequence[Any]) -> Any:
    try:
        return getattr(worker, method)(*arguments)
    except InputError as error:
        return InputError(str(error))


def _listen(pipe: BinaryIO, requests: queue.SimpleQueue[Any]) -> None:
    """When the parent's end of the pipe closes, this process ends, even in the midst of a run."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


def _serve(mark: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    crash_quietly()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # native code may print
    replies.write(f"{mark}\n".encode())
    worker, requests = _Worker(), queue.SimpleQueue[Any]()
    threading.Thread(target=_listen, args=[take_stdin(), requests], daemon=True).start()
    while True:
        replies.flush()
        request = requests.get(timeout=None if worker.runner else _IDLE_SECONDS)
        pickle.dump(_answer(worker, *request), replies, pickle.HIGHEST_PROTOCOL)
        del request  # which may hold a model


if __name__ == "__main__":
    try:
        _serve(sys.argv[1])
    finally:  # Python's own exit would wait for the listener's lock on stdin
        os._exit(1)
