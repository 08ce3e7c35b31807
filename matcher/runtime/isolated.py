"""Sessions in a child process, since onnxruntime crashes on some models and exhausts memory on others.

Starting a child costs more than checking a small model, so an idle one waits a few seconds for more work.
"""

import atexit
import os
import pickle
import secrets
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

from matcher.runtime.runner import Outputs
from matcher.runtime.session import active_instruction_set
from matcher.runtime.ways import Opening
from matcher.support.errors import InputError
from matcher.support.system import cause_of_death, start_python, with_lean_allocator

__all__ = ["IsolatedSession", "Limits", "OnnxruntimeError"]


class OnnxruntimeError(InputError):
    """onnxruntime cannot load or run a model. The message leaves naming the model to the caller."""


@dataclass(frozen=True)
class Limits:
    """On one run."""

    seconds: float
    memory: int  # in bytes, beyond what the loaded model takes


class _GoneError(Exception):
    """How the child came to its end."""


class _Child:
    def __init__(self) -> None:
        mark = secrets.token_hex(16)
        # A module of our own, where multiprocessing would run the user's __main__ again.
        self._process = start_python(
            "-m", "matcher.runtime.worker", mark, variables=with_lean_allocator(), stderr=subprocess.DEVNULL
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._requests, self._replies = self._process.stdin, self._process.stdout
        try:
            with self._watched():  # Python's start-up may print, so the replies begin after the mark
                if not any(mark.encode() in line for line in self._replies):
                    raise EOFError
        except _GoneError as error:
            raise OSError(f"{sys.executable} cannot be started to run onnxruntime: {error}") from None

    def ask(self, method: str, *arguments: Any, seconds: float | None = None) -> Any:
        with self._watched(seconds):
            if self._process.poll() is not None:  # a write would end a caller that has not ignored SIGPIPE
                raise EOFError
            pickle.dump((method, arguments), self._requests, pickle.HIGHEST_PROTOCOL)
            self._requests.flush()
            return pickle.load(self._replies)

    @contextmanager
    def _watched(self, seconds: float | None = None) -> Iterator[None]:
        late = threading.Event()

        def stop() -> None:
            late.set()
            self._process.kill()

        timer = threading.Timer(seconds or 0, stop)
        try:
            if seconds:
                timer.start()
            yield
        except (OSError, EOFError, pickle.UnpicklingError):
            cause = cause_of_death(self.kill())
            raise _GoneError(
                f"it takes more than {seconds:.0f} s" if late.is_set() else f"the process dies ({cause})"
            ) from None
        except BaseException:  # such as Ctrl-C
            self.kill()
            raise
        finally:
            timer.cancel()

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    def kill(self) -> int:
        self._process.kill()
        self.let_go()
        return self._process.wait()

    def let_go(self) -> None:
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()


_idle: list[_Child] = []


def _idle_or_new_child() -> _Child:
    while True:
        try:
            child = _idle.pop()
        except IndexError:
            return _Child()
        with suppress(_GoneError):  # it has stopped waiting
            child.ask("greet")
            return child


@atexit.register
def _kill_idle_children() -> None:
    while _idle:
        _idle.pop().kill()


def _disown_idle_children() -> None:
    while _idle:
        _idle.pop().let_go()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_idle_children)


class IsolatedSession:
    """A context manager. After a run that has ended the child, the next loads the model in a new one."""

    def __init__(self, opening: Opening, limits: Limits | None = None) -> None:
        self._opening, self._limits = opening, limits
        self.output_types = self._open()  # as onnxruntime writes them: "tensor(float)"

    def __call__(self, feeds: Mapping[str, Any]) -> Outputs:
        if not self._child.is_alive:
            self._open()
        seconds, memory = (self._limits.seconds, self._limits.memory) if self._limits else (None, None)
        outputs: Outputs = self._ask("run", "run", dict(feeds), memory, seconds=seconds)
        return outputs

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None = None, *_: object) -> None:
        interrupted = kind is not None and not issubclass(kind, Exception)
        with suppress(_GoneError):
            if self._child.is_alive and not interrupted and self._child.ask("close"):
                _idle.append(self._child)
            else:
                self._child.kill()

    def _open(self) -> dict[str, str]:
        instruction_set = active_instruction_set()
        self._child = _idle_or_new_child()
        try:
            types: dict[str, str] = self._ask("load", "open", self._opening, instruction_set)
        except OnnxruntimeError:
            self.__exit__()
            raise
        return types

    def _ask(self, verb: str, method: str, *arguments: Any, seconds: float | None = None) -> Any:
        try:
            answer = self._child.ask(method, *arguments, seconds=seconds)
        except _GoneError as error:
            raise OnnxruntimeError(f"onnxruntime cannot {verb} it: {error}") from None
        if isinstance(answer, InputError):
            raise OnnxruntimeError(str(answer))
        return answer
