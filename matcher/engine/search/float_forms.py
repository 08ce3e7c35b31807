"""How each op of a quantized file reads in floats. A form returns False if the node is to stay as it is."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from matcher.engine.search.float_view import FloatView
from matcher.engine.search.operands import FLOAT_TYPES, VIEW_OF_CONSTANT, scalar_of
from matcher.graph.facts import Shape, is_constant, shape_of
from matcher.ops import name_of, op_of
from patterns import Rule


def sees_floats(rule: Rule) -> bool:
    """A rule that replaces its nodes would drop the file's rounding with them."""
    return not rule.as_written and not rule.replacements


def float_view_of(graph: ir.Graph) -> FloatView | None:
    """None if the graph stores nothing in another format."""
    if not any(
        node.op_type in _STORING and (node.op_type != "Cast" or _casts_a_weight(node)) for node in graph
    ):
        return None
    view = FloatView()
    for node in graph:
        form = _FORMS.get(name_of(node), _moved_weight)
        if not form(node, [*node.inputs, *[None] * _MOST_INPUTS], view):
            view.copy(node)
    return view


def _casts_a_weight(node: ir.Node) -> bool:
    return node.inputs[0] is not None and is_constant(node.inputs[0]) and node.outputs[0].dtype in FLOAT_TYPES


def _made_by(value: ir.Value | None, op: str) -> ir.Node | None:
    node = value and value.producer()
    return node if node and name_of(node) == op else None


def _quantize(node: ir.Node, inputs: list[Any], view: FloatView) -> bool:
    rounding = node.outputs[1:3] if node.op_type == "DynamicQuantizeLinear" else inputs[1:3]
    view.quantize(node.outputs[0], view.value(inputs[0]), (rounding[0], rounding[1]))
    view.pass_over(node.outputs[0])
    return True


def _dequantize(node: ir.Node, inputs: list[Any], view: FloatView) -> bool:
    (stored, scale, zero), result = inputs[:3], node.outputs[0]
    if (floats := view.floats_of(stored, (scale, zero))) is not None:
        view.read_as(result, floats)
    elif not view.is_weight(scale) or not (zero is None or view.is_weight(zero)):
        return False
    elif view.is_weight(stored):
        numbers: list[Any] = [scalar_of(stored), scalar_of(scale), 0 if zero is None else scalar_of(zero)]
        if None in numbers or result.dtype is None:
            view.read_as(result, _weight(result, view))
        else:
            view.read_as(result, view.number(result, (numbers[0] - numbers[2]) * numbers[1]))
    elif (
        (gather := _made_by(stored, "Gather"))
        and gather.graph is node.graph
        and view.is_weight(gather.inputs[0])
    ):
        table, indices = (value for value in gather.inputs if value)
        operands = [view.as_float(table, result.dtype), view.value(indices)]
        view.op(
            "Gather", operands, view.value(result), [gather, node], axis=gather.attributes.get_int("axis", 0)
        )
    else:
        return False
    return True


def _weight(value: ir.Value, view: FloatView) -> ir.Value:
    floats = view.value(value)
    VIEW_OF_CONSTANT.set(floats, True)
    return floats


def _moved_weight(node: ir.Node, inputs: list[Any], view: FloatView) -> bool:
    """A Cast, Transpose or Reshape of a weight is a weight."""
    if not (name_of(node) == "Cast" or op_of(node).moves) or len(node.outputs) != 1:
        return False
    if not all(view.is_weight(value) for value in node.inputs if value):
        return False
    view.read_as(node.outputs[0], _weight(node.outputs[0], view))
    return True


def _product(
    nodes: Sequence[ir.Node],
    x: ir.Value,
    w: ir.Value,
    bias: ir.Value | None,
    result: ir.Value,
    view: FloatView,
) -> bool:
    if bias is None:
        view.op("MatMul", [x, w], result, nodes)
    else:  # a Gemm reads as a product and a sum that no match can part
        view.op("Gemm", [x, w, view.value(bias)], result, nodes)
    return True


def _scaled_integers(node: ir.Node, inputs: list[Any], view: FloatView) -> bool:
    """MatMulInteger, Cast and a Mul by the product of both scales."""
    for sums, scales in (inputs[:2], inputs[1::-1]):
        cast = _made_by(sums, "Cast")
        if cast and (product := _made_by(cast.inputs[0], "MatMulInteger")) and product.graph is node.graph:
            result = node.outputs[0]
            x, w = (view.as_float(value, result.dtype) for value in product.inputs[:2] if value)
            view.pass_over(scales)
            return _product([product, cast, node], x, w, None, view.value(result), view)
    return False


def _to_float(node: ir.Node, inputs: list[Any], view: FloatView) -> bool:
    result, dynamic = node.outputs[0], node.op_type == "DynamicQuantizeMatMul"
    x = view.value(inputs[0]) if dynamic else view.as_float(inputs[0], result.dtype)
    w = view.as_float(inputs[1], result.dtype)
    return _product([node], x, w, inputs[4 if dynamic else 6], view.value(result), view)


def _blocks(node: ir.Node, inputs: list[Any], view: FloatView) -> bool:
    shape: Shape = (node.attributes.get_int("K", 0), node.attributes.get_int("N", 0))
    w = view.as_float(inputs[1], inputs[0].dtype, shape)
    return _product([node], view.value(inputs[0]), w, inputs[5], view.value(node.outputs[0]), view)


def _quantized_product(node: ir.Node, inputs: list[Any], view: FloatView) -> bool:
    """QLinearMatMul and QGemm, whose result is quantized again if it is given a scale."""
    is_gemm, dtype, result = node.op_type == "QGemm", inputs[1].dtype, node.outputs[0]
    operands = [
        view.as_float(value, dtype)
        for value in (inputs[0], inputs[3], inputs[6] if is_gemm else None)
        if value
    ]
    scale, zero = inputs[7:9] if is_gemm else inputs[6:8]
    floats = view.value(result) if scale is None else view.as_float(result, dtype)
    settings = {name: attribute.value for name, attribute in node.attributes.items()}
    view.op("Gemm" if is_gemm else "MatMul", operands, floats, [node], **settings)
    if scale is not None:
        view.quantize(result, floats, (scale, zero))
    return True


def _gathered_blocks(node: ir.Node, inputs: list[Any], view: FloatView) -> bool:
    result, axis = node.outputs[0], node.attributes.get_int("gather_axis", 0)
    stored, given = shape_of(inputs[0]), shape_of(result)
    unpacked = (
        (*stored[:-1], given[-1]) if stored and given and axis % len(stored) < len(stored) - 1 else None
    )
    operands = [view.as_float(inputs[0], result.dtype, unpacked), view.value(inputs[1])]
    view.op("Gather", operands, view.value(result), [node], axis=axis)
    return True


_MOST_INPUTS = 9  # of these ops, so that a form can name the optional ones
_FORMS: dict[str, Callable[[ir.Node, list[Any], FloatView], bool]] = {
    "QuantizeLinear": _quantize,
    "DynamicQuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "Mul": _scaled_integers,
    "QLinearMatMul": _quantized_product,
    "com.microsoft.QuantizeLinear": _quantize,
    "com.microsoft.DequantizeLinear": _dequantize,
    "com.microsoft.DynamicQuantizeMatMul": _to_float,
    "com.microsoft.MatMulIntegerToFloat": _to_float,
    "com.microsoft.MatMulNBits": _blocks,
    "com.microsoft.QGemm": _quantized_product,
    "com.microsoft.GatherBlockQuantized": _gathered_blocks,
}
_STORING = {name.rpartition(".")[2] for name in _FORMS} - {"Mul"} | {"MatMulInteger", "Cast"}
