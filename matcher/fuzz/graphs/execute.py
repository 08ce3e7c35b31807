"""Run small models on onnxruntime."""

from collections.abc import Mapping

import onnx
import onnxruntime as ort

from matcher.fuzz.graphs.canary import crashes
from matcher.graph.facts import Array
from matcher.ops import op_named
from matcher.runtime.runner import quiet_options
from matcher.runtime.session import session
from matcher.support.errors import InputError


class CannotRunError(Exception):
    @property
    def lacks_kernel(self) -> bool:
        """The model is valid, but onnxruntime has the op only for other types."""
        return "NOT_IMPLEMENTED" in str(self)

    @property
    def lacks_op(self) -> bool:
        return "not a registered" in str(self)


class Session:
    """Starts when it is first needed, and with the kernel library only if `fused`."""

    def __init__(self, model: onnx.ModelProto, fused: bool = False) -> None:
        self.model, self._fused = model, fused
        self._has_run = False
        self._started: ort.InferenceSession | None = None

    def start(self) -> ort.InferenceSession:
        """Raises CannotRunError."""
        if self._started is None:
            options = quiet_options(optimized=False, threads=1)
            try:
                self._started = (
                    session(self.model, options=options)
                    if self._fused
                    else ort.InferenceSession(
                        self.model.SerializeToString(), options, ["CPUExecutionProvider"]
                    )
                )
            except InputError:
                raise
            except Exception as error:  # onnxruntime's errors share no base class
                raise _refusal(error) from None
        return self._started

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        """Raises CannotRunError."""
        started = self.start()
        if not self._has_run and self._may_crash(feeds) and crashes(self.model.SerializeToString(), feeds):
            raise CannotRunError("onnxruntime crashes on it")
        self._has_run = True
        try:
            return list(started.run(None, dict(feeds)))
        except Exception as error:
            raise _refusal(error) from None

    def _may_crash(self, feeds: Mapping[str, Array]) -> bool:
        graph = self.model.graph
        shapes = [*(array.shape for array in feeds.values()), *(tensor.dims for tensor in graph.initializer)]
        is_odd = any(0 in shape for shape in shapes) or any(node.domain for node in graph.node)
        ops = (op_named(f"{node.domain}.{node.op_type}".lstrip(".")) for node in graph.node)
        return is_odd and not self._fused and not all(op.elementwise for op in ops)


def _refusal(error: Exception) -> CannotRunError:
    return CannotRunError(" ".join(str(error).split())[:400])
