"""Turn nodes whose results are known into initializers."""

import math

import numpy as np
import onnx_ir as ir

from matcher.graph.builder import add_initializer, pooled_constant
from matcher.graph.facts import (
    MAX_READ_ELEMENTS,
    ORDINARY_TYPES,
    Array,
    contents_of,
    is_constant,
    shape_of,
    small_constant,
)
from matcher.graph.origin import stand_in_for
from matcher.ops import FAILURES, Rounding, attributes_of, evaluate, op_of

_LITERAL_TYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}
_WEIGHT_VIEWS = {"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice"}
_MAX_VIEW_DEPTH = 16


def note_constant(node: ir.Node) -> None:
    """Give the result of a Constant node its value."""
    if node.op_type != "Constant" or node.domain:
        return
    for name, attribute in node.attributes.items():
        if name == "value":
            node.outputs[0].const_value = attribute.as_tensor()
        elif name in _LITERAL_TYPES:
            node.outputs[0].const_value = ir.Tensor(np.array(attribute.value, _LITERAL_TYPES[name]))


def fold(node: ir.Node, opset: int) -> bool:
    graph = node.graph
    if graph is None or node.domain or len(node.outputs) != 1 or node.outputs[0].is_graph_output():
        return False
    result = node.outputs[0]
    if (array := _small_result(node, opset)) is not None:
        folded = pooled_constant(graph, array)
    elif (tensor := result.const_value or _view_of_weight(node, opset)) is not None:
        folded = add_initializer(graph, tensor, result.name or "weight")
        folded.meta["views"] = 1 + max(
            (value.meta.get("views", 0) for value in filter(None, node.inputs)), default=0
        )
    else:
        return False
    stand_in_for(folded, result)
    result.replace_all_uses_with(folded)
    graph.remove(node, safe=True)
    return True


def _static_shape(value: ir.Value) -> tuple[int, ...] | None:
    shape = shape_of(value)
    sizes = tuple(size for size in shape or () if isinstance(size, int))
    return sizes if sizes == shape else None


def _small_result(node: ir.Node, opset: int) -> Array | None:
    result = node.outputs[0]
    shape = _static_shape(result)
    if shape is None or math.prod(shape) > MAX_READ_ELEMENTS or result.dtype not in ORDINARY_TYPES:
        return None
    assert result.dtype is not None
    if result.const_value is not None:
        return small_constant(result)
    if (contents := contents_of(result)) is not None and all(isinstance(item, int) for item in contents.flat):
        return contents.astype(np.int64).astype(result.dtype.numpy())
    operands = [value for value in node.inputs if value is not None]
    op = op_of(node)
    exact = op.rounding in (Rounding.EXACT, Rounding.NEAREST) or op.name in ("Pow", "ReduceProd")
    if not exact or not op.reference or not all(map(is_constant, operands)) or node.op_type == "Identity":
        return None
    # onnxruntime computes chains of float16 arithmetic in float32, so a fold would round once more.
    if result.dtype == ir.DataType.FLOAT16 and not op.moves and not callable(op.dtype):
        return None
    if any(small_constant(value) is None or value.dtype not in ORDINARY_TYPES for value in operands):
        return None
    try:
        [found] = evaluate(op.name, [*map(small_constant, node.inputs)], attributes_of(node), opset)
        array = np.array(found, result.dtype.numpy(), order="C")
    except FAILURES:
        return None
    return array if array.shape == shape else None


def _view_of_weight(node: ir.Node, opset: int) -> ir.TensorProtocol | None:
    """A transposed or reshaped weight is a weight. It is read only when the model is written."""
    if node.op_type not in _WEIGHT_VIEWS or not all(map(is_constant, filter(None, node.inputs))):
        return None
    weight, shape = node.inputs[0], _static_shape(node.outputs[0])
    if weight is None or shape is None or weight.meta.get("views", 0) >= _MAX_VIEW_DEPTH:
        return None
    source = weight.const_value
    if source is None or source.dtype not in ORDINARY_TYPES:
        return None
    name, attributes = node.op_type, attributes_of(node)
    settings = [small_constant(value) for value in node.inputs[1:]]

    def read() -> ir.TensorProtocol:
        array = np.array(evaluate(name, [source.numpy(), *settings], attributes, opset)[0], order="C")
        return ir.Tensor(array)

    return ir.LazyTensor(read, source.dtype, ir.Shape(shape), cache=False)
