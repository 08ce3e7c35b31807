"""The initializers that fusing makes of the file's constants."""

from functools import partial

import onnx_ir as ir

from matcher.graph.builder import add_initializer
from matcher.lower.context import Derived


class Weights:
    """Each is stored once, in the main graph, where every body can see it."""

    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._stored: dict[Derived | ir.Value, ir.Value] = {}

    def packed(self, source: Derived) -> ir.Value:
        """Packed only while it is written, so that a large model is never in memory twice."""
        if source not in self._stored:
            tensor = ir.LazyTensor(partial(_tensor_of, source), source.dtype, ir.Shape(source.shape))
            self._stored[source] = add_initializer(self._graph, tensor, source.name)
        return self._stored[source]

    def adopted(self, constant: ir.Value) -> ir.Value:
        """For one that `~` made in a body."""
        if constant not in self._stored:
            assert constant.const_value is not None
            self._stored[constant] = add_initializer(self._graph, constant.const_value)
        return self._stored[constant]


def _tensor_of(source: Derived) -> ir.TensorProtocol:
    return ir.Tensor(source.array(), source.dtype)
