"""Run any model that can be loaded, with onnxruntime's failures as short InputErrors."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import onnxruntime as ort
from onnx_ir.passes.common import RemoveUnusedNodesPass

from matcher.export.save import temporary_model
from matcher.load import LoadOptions, Model, load
from matcher.runtime.session import session
from matcher.support.errors import InputError
from matcher.verify.arrays import Feeds, Inputs, read_inputs
from matcher.verify.input_roles import InputSpec, describe_inputs
from matcher.verify.rounding import Rounding, roundings_of

__all__ = ["LoadOptions", "Model", "run_model"]

Outputs: TypeAlias = dict[str, Any]

_FATAL = 4  # onnxruntime logs each error before it raises it
_MAX_MESSAGE = 400
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|Non-zero status code returned while "
    r"|\S+\.(?:cc|h|cpp):\d+ (?:.*?\)(?: const)?(?: \[with .*?\])? )?"
)


@dataclass(frozen=True)
class Runnable:
    """An ONNX file, and what is worth knowing about it once its weights have left memory."""

    path: Path
    label: str
    inputs: tuple[InputSpec, ...]
    roundings: Mapping[str, Rounding]  # by output name
    metadata: Mapping[str, str]


@contextmanager
def runnable(model: Model, **options: Unpack[LoadOptions]) -> Iterator[Runnable]:
    """An ONNX file is run as it is. Anything else is run as imported, without normalization."""
    source = load(model, **options)
    if source.missing:
        raise InputError(f"{source.label}: cannot be run without {', '.join(source.missing)}")
    with ExitStack() as stack:
        if (path := source.model.meta.get("file")) is None:
            RemoveUnusedNodesPass()(source.model)
            path = stack.enter_context(temporary_model(source.model))
        inputs, roundings = describe_inputs(source.model), roundings_of(source.model)
        result = Runnable(path, source.label, inputs, roundings, dict(source.model.metadata_props))
        del source
        yield result


def run_model(
    model: Model, inputs: Inputs, threads: int | None = None, label: str = "", **options: Unpack[LoadOptions]
) -> Outputs:
    """The outputs by name, computed with the kernel library. `label` names a temporary model in errors."""
    with runnable(model, **options) as ready:
        feeds = read_inputs(inputs, ready.inputs)
        try:
            return Runner(lambda: library_session(ready.path, threads))(feeds)
        except InputError as error:
            raise InputError(f"{label or ready.label}: {error}") from None


def quiet_options(optimized: bool = True) -> ort.SessionOptions:
    options = ort.SessionOptions()
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL
    return options


def library_session(path: Path, threads: int | None = None) -> ort.InferenceSession:
    return session(path, threads, quiet_options())


def reference_session(path: Path) -> ort.InferenceSession:
    """The model as it is written: onnxruntime's own rewrites get some models wrong."""
    options = quiet_options(optimized=False)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return ort.InferenceSession(str(path), options, ["CPUExecutionProvider"], enable_fallback=False)


class Runner:
    """A quiet session. Its errors do not name the model, which the caller knows better."""

    def __init__(self, start: Callable[[], ort.InferenceSession]) -> None:
        with _shortened("load"):
            self.session = start()
        self._names = [output.name for output in self.session.get_outputs()]
        self._options = ort.RunOptions()
        self._options.log_severity_level = _FATAL

    def __call__(self, feeds: Feeds) -> Outputs:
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
