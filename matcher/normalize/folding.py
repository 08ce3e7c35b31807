"""Find the constant that a node's result is."""

import math

import numpy as np
import onnx_ir as ir

from matcher.graph.builder import add_initializer, pooled_constant
from matcher.graph.facts import (
    HAS_TRANSPOSE,
    MAX_ARRAY_RANK,
    MAX_READ_ELEMENTS,
    ORDINARY_TYPES,
    RESHAPE_OF,
    TRANSPOSE_OF,
    VIEW_DEPTH,
    Array,
    is_constant,
    known_elements,
    shape_of,
    small_constant,
)
from matcher.normalize.broadcasts import note_spread, spreads
from matcher.normalize.weights import function_of_weights
from matcher.ops import FAILURES, Op, Rounding, attributes_of, evaluate, op_named

_LITERAL_TYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}
_STORAGE_TYPES = {ir.DataType.FLOAT16, ir.DataType.INT8, ir.DataType.UINT8}
_MAX_VIEW_DEPTH = 16


def note_constant(node: ir.Node) -> None:
    """Give the result of a Constant node its value."""
    for name, attribute in node.attributes.data.items():
        if name == "value" and attribute.type == ir.AttributeType.TENSOR:
            node.outputs[0].const_value = attribute.value
        elif name in _LITERAL_TYPES:
            node.outputs[0].const_value = ir.Tensor(np.array(attribute.value, _LITERAL_TYPES[name]))


def literal(graph: ir.Graph, result: ir.Value) -> ir.Value | None:
    """The initializer for the result of a Constant node."""
    if result.const_value is None:
        return None
    if (array := small_constant(result)) is not None and result.dtype in ORDINARY_TYPES:
        return pooled_constant(graph, array)
    return add_initializer(graph, result.const_value, result.name or "weight")


def folded(graph: ir.Graph, node: ir.Node, opset: int, op: Op) -> ir.Value | None:
    """The initializer for a node's one result, if it is known."""
    result = node.outputs[0]
    if (elements := known_elements(result)) is not None and all(type(item) is int for item in elements):
        assert result.dtype is not None
        return pooled_constant(
            graph, np.array(elements if shape_of(result) else elements[0], result.dtype.numpy())
        )
    for value in node.inputs:
        if value is not None and not is_constant(value):
            return None
    shape = _static_shape(result)
    if shape is None or op.quantizes or op.name == "Identity":
        return None
    if op.reference is None or (array := _computed(node, opset, op, shape)) is None:
        as_weight = _view_of_weight if op.views else function_of_weights
        return as_weight(graph, node, opset, shape)
    if array.dtype.kind != "f" or not spreads(node):
        return pooled_constant(graph, array)
    spread = add_initializer(graph, ir.Tensor(array))  # not pooled: an equal constant may be a weight
    note_spread(spread, node)
    return spread


def _static_shape(value: ir.Value) -> tuple[int, ...] | None:
    shape = shape_of(value)
    sizes = tuple(size for size in shape or () if isinstance(size, int))
    return sizes if sizes == shape and len(sizes) <= MAX_ARRAY_RANK else None


def _is_reproducible(op: Op, dtype: ir.DataType) -> bool:
    """Whether the reference gives onnxruntime's very bits, on which a Floor or a comparison may hang."""
    if dtype == ir.DataType.FLOAT16 and not (op.moves or callable(op.dtype)):
        return False  # onnxruntime computes chains of float16 in float32, so a fold would round once more
    # Pow's reference works in float64, and so is rounded once.
    return op.rounding in (Rounding.EXACT, Rounding.NEAREST) or op.name in ("Pow", "ReduceProd")


def _widens_matrix(node: ir.Node, shape: tuple[int, ...]) -> bool:
    """A matrix stays in the format that it is stored in, however small it is."""
    source, target = node.inputs[0] and node.inputs[0].dtype, node.outputs[0].dtype
    is_matrix = sum(size > 1 for size in shape) > 1
    return is_matrix and source in _STORAGE_TYPES and target in (ir.DataType.FLOAT, ir.DataType.DOUBLE)


def _computed(node: ir.Node, opset: int, op: Op, shape: tuple[int, ...]) -> Array | None:
    dtype = node.outputs[0].dtype
    if dtype is None or dtype not in ORDINARY_TYPES or math.prod(shape) > MAX_READ_ELEMENTS:
        return None
    if not _is_reproducible(op, dtype) or _widens_matrix(node, shape):
        return None
    arrays = [small_constant(value) for value in node.inputs]
    for value, array in zip(node.inputs, arrays, strict=True):
        if value is not None and (array is None or value.dtype not in ORDINARY_TYPES):
            return None
    try:
        array = np.array(evaluate(op.name, arrays, attributes_of(node), opset)[0], dtype.numpy(), order="C")
    except FAILURES:
        return None
    return array if array.shape == shape else None


def parts_of_weight(graph: ir.Graph, node: ir.Node, opset: int) -> dict[ir.Value, ir.Value]:
    """The initializers for the results of a Split, as of stacked experts."""
    if not all(value is None or is_constant(value) for value in node.inputs):
        return {}
    shapes = (None if value.is_graph_output() else _static_shape(value) for value in node.outputs)
    views = (
        _view_of_weight(graph, node, opset, each, at) if each else None for at, each in enumerate(shapes)
    )
    return {result: view for result, view in zip(node.outputs, views, strict=True) if view}


def _view_of_weight(
    graph: ir.Graph, node: ir.Node, opset: int, shape: tuple[int, ...], result: int = 0
) -> ir.Value | None:
    """A transposed, reshaped or sliced weight is a weight. It is read only when the model is written."""
    weight = node.inputs[0]
    if weight is None or (source := weight.const_value) is None or source.dtype not in ORDINARY_TYPES:
        return None
    if math.prod(shape) > source.size:
        return None
    name, attributes, depth = node.op_type, attributes_of(node), VIEW_DEPTH.of(weight) + 1
    settings = [small_constant(value) for value in node.inputs[1:]]

    def view_of(array: Array) -> Array:
        return evaluate(name, [array, *settings], attributes, opset, len(node.outputs))[result]

    try:  # on an array that takes no memory. A branch that is never taken may hold a view that cannot be.
        if depth > _MAX_VIEW_DEPTH or view_of(np.broadcast_to(False, source.shape.numpy())).shape != shape:
            return None
    except FAILURES:
        return None
    tensor = ir.LazyTensor(
        lambda: ir.Tensor(np.array(view_of(source.numpy()), order="C")), source.dtype, ir.Shape(shape)
    )
    view = add_initializer(graph, tensor, node.outputs[result].name or "weight")
    VIEW_DEPTH.set(view, depth)
    if name == "Transpose" and len(shape) == 2 and tuple(attributes.get("perm") or (1, 0)) == (1, 0):
        TRANSPOSE_OF.set(view, weight)
        HAS_TRANSPOSE.set(weight, True)
    elif op_named(name).keeps_order:
        RESHAPE_OF.set(view, weight)
    return view
