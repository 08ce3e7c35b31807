"""Quiet sessions, with onnxruntime's failures as short InputErrors."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import onnxruntime as ort

from matcher.runtime.session import session, with_threads
from matcher.support.errors import InputError

Outputs: TypeAlias = dict[str, Any]

_FATAL = 4  # onnxruntime logs each error before it raises it
_MAX_MESSAGE = 400
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|Non-zero status code returned while "
    r"|\S+\.(?:cc|h|cpp):\d+ (?:.*?\)(?: const)?(?: \[with .*?\])? )?"
)


def quiet_options(optimized: bool = True, threads: int | None = None) -> ort.SessionOptions:
    """Stock options, without the library."""
    options = with_threads(ort.SessionOptions(), threads)
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL
    return options


def cpu_session(model: Path | bytes, options: ort.SessionOptions) -> ort.InferenceSession:
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


def library_session(path: Path, threads: int | None = None) -> ort.InferenceSession:
    return session(path, threads, quiet_options())


def optimized_session(path: Path, threads: int | None = None) -> ort.InferenceSession:
    """Stock onnxruntime with all its optimizations."""
    return cpu_session(path, quiet_options(threads=threads))


def reference_session(path: Path) -> ort.InferenceSession:
    """The model as it is written: onnxruntime's own rewrites get some models wrong."""
    options = quiet_options(optimized=False)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return cpu_session(path, options)


class Runner:
    """A quiet session. Its errors do not name the model, which the caller knows better."""

    def __init__(self, start: Callable[[], ort.InferenceSession]) -> None:
        with _shortened("load"):
            self.session = start()
        self._names = [output.name for output in self.session.get_outputs()]
        self._options = ort.RunOptions()
        self._options.log_severity_level = _FATAL

    def __call__(self, feeds: Mapping[str, Any]) -> Outputs:
        with _shortened("run"):
            return dict(zip(self._names, self.session.run(None, feeds, self._options), strict=True))


@contextmanager
def _shortened(verb: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # onnxruntime's exceptions share no base class
        message = _NOISE.sub("", " ".join(str(error).split()))
        cut = message if len(message) <= _MAX_MESSAGE else message[:_MAX_MESSAGE] + "..."
        raise InputError(f"onnxruntime cannot {verb} it: {cut.strip().rstrip('.')}") from None
