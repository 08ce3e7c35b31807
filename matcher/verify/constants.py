"""The constants of a graph as it is written, computed by onnx's evaluator and not by our own folding."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from matcher.graph.facts import Array, contents_of, is_constant
from matcher.graph.nesting import bodies_of
from matcher.ops import op_of


class UnknownConstantError(Exception):
    """The evaluator lacks an op."""


class Constants:
    """A value counts if only constants lead to it, or if inference has found it to be fixed sizes."""

    def __init__(self, model: ir.Model) -> None:
        self._opsets = dict(model.opset_imports)
        self._tensors: dict[ir.Value, frozenset[ir.Value]] = {}
        for node in model.graph.all_nodes():
            operands = [value for value in node.inputs if value]
            if all(map(self.__contains__, operands)) and not (op_of(node).random or list(bodies_of(node))):
                tensors = frozenset[ir.Value]().union(*map(self.tensors_behind, operands))
                self._tensors |= dict.fromkeys(node.outputs, tensors if operands else frozenset(node.outputs))

    def __contains__(self, value: object) -> bool:
        return isinstance(value, ir.Value) and (
            value in self._tensors or is_constant(value) or _sizes(value) is not None
        )

    def tensors_behind(self, value: ir.Value) -> frozenset[ir.Value]:
        """The initializers and Constants that it is made of."""
        return self._tensors.get(value, frozenset([value] if is_constant(value) else []))

    def array(self, wanted: ir.Value) -> Array:
        arrays: dict[ir.Value, Array] = {}
        pending = [wanted]
        while pending:
            value = pending[-1]
            if value.const_value is not None:
                arrays[value] = value.const_value.numpy()
            elif (sizes := _sizes(value)) is not None:
                arrays[value] = sizes
            elif value not in arrays:
                node = value.producer()
                assert node is not None
                if missing := [operand for operand in node.inputs if operand and operand not in arrays]:
                    pending += missing
                    continue
                arrays |= self._results(node, arrays)
            pending.pop()
        return arrays[wanted]

    def _results(self, node: ir.Node, arrays: dict[ir.Value, Array]) -> dict[ir.Value, Array]:
        feeds = {value.name or "": arrays[value] for value in node.inputs if value}
        try:
            with np.errstate(all="ignore"):
                results: Any = ReferenceEvaluator(ir.serde.serialize_node(node), self._opsets).run(
                    None, feeds
                )
        except Exception as error:  # its ops raise whatever numpy does
            raise UnknownConstantError(node.op_type) from error
        return dict(zip(node.outputs, results, strict=False))


def _sizes(value: ir.Value) -> Array | None:
    contents = None if value.const_value is not None else contents_of(value)
    if contents is None or value.dtype is None or any(type(item) is not int for item in contents.flat):
        return None
    return contents.astype(value.dtype.numpy())
