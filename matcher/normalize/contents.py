"""The contents of the small integer tensors that compute shapes, as symbolic dimensions."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.graph import dims
from matcher.graph.dims import Dim
from matcher.graph.facts import Array, shape_of, small_constant
from matcher.normalize.evaluate import FAILURES, MOVES, reduce_product

_TYPES = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)
_MAX_ELEMENTS = 32


def contents_of(value: ir.Value | None) -> Array | None:
    """An array of objects: a Dim for each element, or None for one that is unknown."""
    if value is None or value.dtype not in _TYPES:
        return None
    if value.const_value is not None:
        array = small_constant(value, _MAX_ELEMENTS)
        return None if array is None else array.astype(np.int64).astype(object)
    contents: Array | None = value.meta.get("contents")
    return contents


def elements_of(value: ir.Value | None) -> list[Dim | None] | None:
    """The elements of a scalar or vector, if at least their number is known."""
    if (contents := _contents_or_blanks(value)) is None:
        return None
    return list(contents.flat)


def _contents_or_blanks(value: ir.Value | None) -> Array | None:
    if value is None or (contents := contents_of(value)) is not None:
        return None if value is None else contents
    shape = shape_of(value)
    if shape == () or (
        shape and len(shape) == 1 and isinstance(shape[0], int) and 0 <= shape[0] <= _MAX_ELEMENTS
    ):
        return np.full(shape, None, object)  # type: ignore[type-var]
    return None


def track_contents(node: ir.Node, opset: int) -> None:
    """Call this when the result's type and shape are known."""
    result = node.outputs[0]
    result.meta.pop("contents", None)
    if result.dtype not in _TYPES or (blanks := _contents_or_blanks(result)) is None:
        return
    try:
        contents = np.array(_compute(node, opset), object)
    except FAILURES:
        return
    if contents.shape == blanks.shape and any(item is not None for item in contents.flat):
        result.meta["contents"] = contents


def _compute(node: ir.Node, opset: int) -> Any:
    op = node.op_type
    if op in ("Shape", "Size"):
        if node.inputs[0] is None or (shape := shape_of(node.inputs[0])) is None:
            return None
        start, end = node.attributes.get_int("start", 0), node.attributes.get_int("end", len(shape))
        return dims.product(shape) if op == "Size" else shape[start:end]
    if all(contents_of(value) is None for value in node.inputs):
        return None
    given = node.inputs if op not in MOVES or op == "Concat" else node.inputs[:1]
    inputs = [contents for value in given if (contents := _contents_or_blanks(value)) is not None]
    if len(inputs) < len(given):
        return None
    if op in MOVES:
        return MOVES[op](node, opset, inputs)
    if op == "ReduceProd":
        return reduce_product(node, opset, inputs)
    if op == "Cast":
        to_bool = node.outputs[0].dtype == ir.DataType.BOOL
        return _each(lambda x: _negate(_equal(x, 0)) if to_bool else _fitting(x, node), inputs)
    if op in _ELEMENTWISE:
        return _each(lambda *items: _fitting(_ELEMENTWISE[op](*items), node), inputs)
    return None


def _each(function: Callable[..., Dim | None], inputs: list[Array]) -> Any:
    def known(*items: Dim | None) -> Dim | None:
        return None if any(item is None for item in items) else function(*items)

    return np.frompyfunc(known, len(inputs), 1)(*inputs)


def _fitting(dim: Dim | None, node: ir.Node) -> Dim | None:
    """Lengths are taken to fit 32 bits. Arithmetic with large factors may wrap, so it stays unknown."""
    bits = 63 if node.outputs[0].dtype == ir.DataType.INT64 else 31
    if dim is None or dims.is_unwieldy(dim):
        return None
    limit = 2**bits if isinstance(dim, int) else 2 ** (bits - 15)
    return dim if all(-limit <= factor < limit for _, factor in dims.terms_of(dim)) else None


def _less(left: Dim, right: Dim) -> int | None:
    return 1 if dims.never_negative(right - left - 1) else 0 if dims.never_negative(left - right) else None


def _equal(left: Dim, right: Dim) -> int | None:
    return 1 if left == right else 0 if _less(left, right) or _less(right, left) else None


def _negate(truth: Dim | None) -> int | None:
    return 1 - truth if isinstance(truth, int) else None


def _of_lengths(function: Callable[[Dim, Dim], Dim]) -> Callable[..., Dim | None]:
    return lambda *items: reduce(function, items) if all(map(dims.never_negative, items)) else None


def _remainder(left: Dim, right: Dim) -> Dim:
    if right == 0:
        raise ZeroDivisionError
    return left - dims.quotient(left, right) * right


_ELEMENTWISE: dict[str, Callable[..., Dim | None]] = {
    "Add": lambda left, right: left + right,
    "Sub": lambda left, right: left - right,
    "Mul": lambda left, right: left * right,
    "Neg": lambda operand: -operand,
    "Abs": lambda operand: operand if dims.never_negative(operand) else None,
    "Div": lambda left, right: None if right == 0 else _of_lengths(dims.quotient)(left, right),
    "Mod": _of_lengths(_remainder),
    "Min": _of_lengths(dims.smaller),
    "Max": _of_lengths(dims.larger),
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda left, right: _less(right, left),
    "LessOrEqual": lambda left, right: _negate(_less(right, left)),
    "GreaterOrEqual": lambda left, right: _negate(_less(left, right)),
    "Not": _negate,
    "Where": lambda truth, left, right: (left if truth else right) if isinstance(truth, int) else None,
}
