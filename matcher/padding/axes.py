"""Where an op's operands have the tokens of its result.

The batch is always first. A value's token axis is a later one, or `FLAT` if the first holds the tokens too.
"""

import math
from collections.abc import Iterator

import onnx
import onnx_ir as ir

from matcher.graph.dims import Dim, as_atom, as_declared
from matcher.graph.facts import Array, Shape, is_constant, shape_of, small_constant
from matcher.graph.operands import NotConstantError, setting
from matcher.graph.products import Kind, Quantizer, size_of
from matcher.ops import FAILURES, Conversion, attributes_of, evaluate, name_of, op_of, product_of
from matcher.ops.axes import before_axis, broadcast

_MAX_UNFOLDED = 6
FLAT = 0
FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")
ROTATIONS = ("RotaryEmbedding", "com.microsoft.RotaryEmbedding")
SKIP_NORMS = ("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
BIASED_GELUS = ("com.microsoft.BiasGelu", "com.microsoft.FastGelu")


def dims_of(value: ir.Value | None) -> Shape:
    """Empty if the rank is unknown."""
    return (value and shape_of(value)) or ()


def operand(node: ir.Node, position: int) -> ir.Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def constant_in(value: ir.Value | None) -> Array | None:
    if value is None or value.const_value is None or not is_constant(value):
        return None
    return None if value.dtype == ir.DataType.STRING else value.const_value.numpy()


def number_in(value: ir.Value | None) -> float | None:
    array = _single(value, _MAX_UNFOLDED)
    return float(array.item()) if array is not None and array.size else None


def _single(value: ir.Value | None, depth: int) -> Array | None:
    """Normalization leaves some arithmetic on float16 constants to onnxruntime."""
    node = value and value.producer()
    if not node or not depth or not op_of(node).elementwise:
        return small_constant(value, at_most=1)
    operands = []
    for each in node.inputs:
        if (array := _single(each, depth - 1)) is None:
            return None
        operands.append(array)
    try:
        return evaluate(name_of(node), operands, attributes_of(node), onnx.defs.onnx_opset_version())[0]
    except FAILURES:
        return None


def agree(one: Dim, other: Dim) -> bool:
    """Whether two lengths are meant to be equal. The kernels skip rows only where they really are."""
    return not set(_sources(one)).isdisjoint(_sources(other))


def _sources(dim: Dim) -> Iterator[Dim]:
    yield (dim := as_declared(dim))
    if (atom := as_atom(dim)) and atom.function == "broadcast":
        yield from atom.operands


def token_axes(node: ir.Node, axis: int, opset: int) -> dict[int, int]:
    """By position, for the operands of which a token of the result reads only the same token."""
    result = dims_of(node.outputs[0])
    if len(result) < 2 or any(shape_of(value) is None for value in node.inputs if value):
        return {}
    if name_of(node) in RESHAPES:
        found = _before_reshape(dims_of(node.inputs[0]), result, axis)
        return {} if found is None else {0: found}
    try:
        tokens, batches = (_kept_apart(node, each - len(result), opset) for each in (axis, 0))
    except NotConstantError:
        return {}
    return {
        at: own + len(result)
        for at, own in tokens.items()
        if len(shape := dims_of(node.inputs[at])) == len(result)
        and (batches.get(at) == -len(result) or shape[0] == result[0] == 1)
        and (own + len(result) == FLAT) == (axis == FLAT)
    }


def grows_a_cache(node: ir.Node) -> bool:
    past = operand(node, 0)
    is_pair = name_of(node) == "Concat" and len(node.inputs) == 2 and len(dims_of(past)) == 4
    return bool(is_pair and past and past.is_graph_input() and node.attributes.get_int("axis") in (2, -2))


def related_axes(node: ir.Node, axis: int, opset: int) -> dict[int, int]:
    """Like `token_axes`, and also through ops whose result has the same tokens but depends on the others."""
    product = product_of(node)
    is_quantized = product and product.kind is Kind.MATRIX and op_of(node).quantizes
    if is_quantized or op_of(node).conversion is Conversion.DYNAMIC:
        return {0: axis} if axis < len(dims_of(node.outputs[0])) - 1 else {}
    return {1: axis} if axis == 2 and grows_a_cache(node) else token_axes(node, axis, opset)


def _before_reshape(source: Shape, result: Shape, axis: int) -> int | None:
    """The token axis is the one that as many elements follow."""

    def after(shape: Shape, at: int) -> int | None:
        count = as_declared(math.prod(shape[at + 1 :]))
        return count if isinstance(count, int) else None

    if len(source) < 2 or not (width := after(result, axis)):
        return None
    if len(source) == 2 and axis <= 1 and source[1] == width and not (axis and agree(source[1], result[1])):
        return FLAT
    if axis == FLAT:
        return 1 if after(source, 1) == width else None
    fitting = (at for at in range(1, len(source)) if after(source, at) == width)
    return next((at for at in fitting if agree(source[at], result[axis])), None)


def _kept_apart(node: ir.Node, axis: int, opset: int) -> dict[int, int]:
    """As in matcher/ops/axes.py, and also for the ops that slice pushdown does not pass."""
    op, name, rank = op_of(node), name_of(node), len(dims_of(node.outputs[0]))
    if product := product_of(node):
        if product.left.is_codes or product.quantizer is Quantizer.TENSOR:
            return {}  # a scale for the whole tensor depends on its padding
        if op.kept_apart:
            return op.kept_apart(node, axis, opset)
        is_plain = product.kind is Kind.MATRIX and product.weight and not product.transposes_left
        return {0: axis} if is_plain and axis != -1 and not node.attributes.get_int("transBatchA") else {}
    if op.kept_apart:
        return op.kept_apart(node, axis, opset)
    if op.elementwise or name in ("Identity", *BIASED_GELUS) or (name in SKIP_NORMS and axis != -1):
        return broadcast(node, axis, opset)
    if name == "SimplifiedLayerNormalization":
        return before_axis(node, axis, max(opset, 13))
    if name == "Expand":
        return {0: axis} if 0 in broadcast(node, axis, opset) else {}
    if op.conversion in (Conversion.QUANTIZE, Conversion.DEQUANTIZE):
        return {0: axis} if size_of(node.inputs[1]) == 1 else {}
    if name in ROTATIONS:
        return {0: axis} if axis in (-rank, -2) else {}
    if name == "Slice" and (cut := setting(node, "axes", opset)):
        return {0: axis} if axis % rank not in [each % rank for each in cut] else {}
    if name in ("Split", "Concat") and setting(node, "axis", opset, 0) % rank != axis % rank:
        return dict.fromkeys(range(len(node.inputs)) if name == "Concat" else [0], axis)
    return {}
