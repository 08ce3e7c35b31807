"""Run small models on onnxruntime."""

from collections.abc import Callable, Mapping, Sequence

import onnx
import onnxruntime as ort

from matcher.graph.facts import Array
from matcher.runtime.runner import quiet_options
from matcher.runtime.session import session
from matcher.support.errors import InputError


class CannotRunError(Exception):
    pass


def run_plain(model: onnx.ModelProto, feeds: Sequence[Mapping[str, Array]]) -> list[list[Array]]:
    """The outputs for each set of inputs, without the kernel library."""
    data = model.SerializeToString()
    return _run(lambda options: ort.InferenceSession(data, options, ["CPUExecutionProvider"]), feeds)


def run_fused(model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Array]:
    return _run(lambda options: session(model, options=options), [feeds])[0]


def _run(
    start: Callable[[ort.SessionOptions], ort.InferenceSession], feeds: Sequence[Mapping[str, Array]]
) -> list[list[Array]]:
    options = quiet_options(optimized=False, threads=1)
    try:
        started = start(options)
        return [started.run(None, dict(given)) for given in feeds]
    except InputError:
        raise
    except Exception as error:  # onnxruntime's errors share no base class
        raise CannotRunError(" ".join(str(error).split())[:400]) from None
