"""How each op of a quantized file reads in floats. A form returns False if the node is to stay as it is."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from matcher.engine.search.float_view import FloatView
from matcher.engine.search.operands import FLOAT_TYPES, VIEW_OF_CONSTANT, scalar_of
from matcher.graph.facts import is_constant, shape_of
from matcher.graph.products import Kind
from matcher.ops import Conversion, name_of, op_of, product_of, unscaled_product
from patterns import Rule


def sees_floats(rule: Rule) -> bool:
    """A rule that replaces its nodes would drop the file's rounding with them."""
    return not rule.as_written and not rule.replacements


def float_view_of(graph: ir.Graph) -> FloatView | None:
    """None if the graph stores nothing in another format."""
    if not any(op_of(node).quantizes or _casts_a_weight(node) for node in graph):
        return None
    view = FloatView()
    for node in graph:
        op = op_of(node)
        form = _CONVERSIONS.get(op.conversion) or (
            _product if op.product else _FORMS.get(op.name, _moved_weight)
        )
        if not form(node, view):
            view.copy(node)
    return view


def _casts_a_weight(node: ir.Node) -> bool:
    if node.op_type != "Cast" or (source := node.inputs[0]) is None:
        return False
    return is_constant(source) and node.outputs[0].dtype in FLOAT_TYPES


def _made_by(value: ir.Value | None, op: str) -> ir.Node | None:
    node = value and value.producer()
    return node if node and name_of(node) == op else None


def _operands(node: ir.Node) -> list[Any]:
    return [*node.inputs, None, None][:3]


def _quantize(node: ir.Node, view: FloatView) -> bool:
    floats, scale, zero = _operands(node)
    if op_of(node).conversion is Conversion.DYNAMIC:
        scale, zero = node.outputs[1:3]
    view.quantize(node.outputs[0], view.value(floats), (scale, zero))
    view.pass_over(node.outputs[0])
    return True


def _dequantize(node: ir.Node, view: FloatView) -> bool:
    (stored, scale, zero), result = _operands(node), node.outputs[0]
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


def _moved_weight(node: ir.Node, view: FloatView) -> bool:
    """A Cast, Transpose or Reshape of a weight is a weight."""
    if not (name_of(node) == "Cast" or op_of(node).moves) or len(node.outputs) != 1:
        return False
    if not all(view.is_weight(value) for value in node.inputs if value):
        return False
    view.read_as(node.outputs[0], _weight(node.outputs[0], view))
    return True


def _product(node: ir.Node, view: FloatView) -> bool:
    """A bias makes a Gemm, which reads as a product and a sum that no match can part."""
    op = op_of(node)
    product = product_of(node) if op.quantizes and op.dtype is not ir.DataType.INT32 else None
    if product is None or product.kind is not Kind.MATRIX:
        return False
    left, right, bias, result = product.left, product.right, product.bias, product.result
    dtype = (result.scale or result.value).dtype
    x = view.as_float(left.value, dtype) if left.is_codes else view.value(left.value)
    operands = [x, view.as_float(right.value, dtype, right.unpacked)]
    if bias is not None:
        operands.append(view.value(bias) if bias.dtype in FLOAT_TYPES else view.as_float(bias, dtype))
    floats = view.as_float(result.value, dtype) if result.is_codes else view.value(result.value)
    is_gemm = "transB" in op.defaults
    settings = {name: attribute.value for name, attribute in node.attributes.items() if is_gemm}
    view.op("Gemm" if is_gemm or bias else "MatMul", operands, floats, [node], **settings)
    if result.is_codes:
        view.quantize(result.value, floats, (result.scale, result.zero))
    return True


def _scaled_integers(node: ir.Node, view: FloatView) -> bool:
    """MatMulInteger, Cast and a Mul by the product of both scales."""
    inputs, result = _operands(node), node.outputs[0]
    for sums, scales in (inputs[:2], inputs[1::-1]):
        product = unscaled_product(cast := sums.producer())
        if product and product.kind is Kind.MATRIX and product.node.graph is node.graph:
            operands = [view.as_float(side.value, result.dtype) for side in (product.left, product.right)]
            view.pass_over(scales)
            view.op("MatMul", operands, view.value(result), [product.node, cast, node])
            return True
    return False


def _gathered_blocks(node: ir.Node, view: FloatView) -> bool:
    inputs, result, axis = _operands(node), node.outputs[0], node.attributes.get_int("gather_axis", 0)
    stored, given = shape_of(inputs[0]), shape_of(result)
    unpacked = (
        (*stored[:-1], given[-1]) if stored and given and axis % len(stored) < len(stored) - 1 else None
    )
    operands = [view.as_float(inputs[0], result.dtype, unpacked), view.value(inputs[1])]
    view.op("Gather", operands, view.value(result), [node], axis=axis)
    return True


_Form = Callable[[ir.Node, FloatView], bool]
_CONVERSIONS: dict[Conversion | None, _Form] = {
    Conversion.QUANTIZE: _quantize,
    Conversion.DYNAMIC: _quantize,
    Conversion.DEQUANTIZE: _dequantize,
}
_FORMS: dict[str, _Form] = {"Mul": _scaled_integers, "com.microsoft.GatherBlockQuantized": _gathered_blocks}
