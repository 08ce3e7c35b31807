"""The contents of the small integer tensors that compute shapes, as symbolic dimensions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.graph import dims
from matcher.graph.dims import Dim
from matcher.graph.facts import (
    Elements,
    contents_of,
    elements_of,
    known_elements,
    set_elements,
    shape_of,
    small_constant,
)
from matcher.graph.fields import Field
from matcher.ops import FAILURES, Op, attributes_of, evaluate, lengths, op_named

# Of a vector that was built to hold one length. The Where that chooses it could not be followed.
BUILT_FOR = Field[Dim | None]("built_for", None)


def track_elements(node: ir.Node, opset: int, op: Op) -> None:
    """Call this when the results' types and shapes are known."""
    counts = []
    for result in node.outputs:
        set_elements(result, None)
        if (blanks := elements_of(result)) is None:
            return
        counts.append(len(blanks))
    try:
        found = _compute(node, opset, op, counts[0])
    except FAILURES:
        return
    for result, count, elements in zip(node.outputs, counts, found, strict=False):
        if len(elements) == count and elements.count(None) < count:
            set_elements(result, elements)


def _compute(node: ir.Node, opset: int, op: Op, count: int) -> list[Elements]:
    first = node.inputs[0]
    if (length := BUILT_FOR.of(node.outputs[0])) is not None:
        return [(length,)]
    if op.reads_shape:
        if first is None or (shape := shape_of(first)) is None:
            return []
        start, end = node.attributes.get_int("start", 0), node.attributes.get_int("end", len(shape))
        return [(dims.product(shape),) if op.name == "Size" else shape[start:end]]
    if op.elementwise:
        return _pointwise(node, op, count)
    if op.name == "Concat":
        return [tuple(item for part in _operands(node) for item in part)]
    if (elements := known_elements(first)) is None:
        return []
    if op.keeps_order and len(elements) == count:
        return [elements]
    if op.name == "Gather" and (indices := known_elements(node.inputs[1])):  # too common to ask numpy
        return [tuple(elements[at] if isinstance(at, int) else None for at in indices)]
    settings = [small_constant(value) for value in node.inputs[1:]]
    if any(value and array is None for value, array in zip(node.inputs[1:], settings, strict=True)):
        return []
    if op.moves or op.name == "ReduceProd":
        parts = evaluate(
            op.name, [contents_of(first), *settings], attributes_of(node), opset, len(node.outputs)
        )
        return [tuple(np.ravel(part).tolist()) for part in parts]
    return []


def _operands(node: ir.Node) -> list[Elements]:
    operands = [elements for value in node.inputs if (elements := elements_of(value)) is not None]
    if len(operands) < len(node.inputs):
        raise LookupError("the number of elements is unknown")
    return operands


def _pointwise(node: ir.Node, op: Op, count: int) -> list[Elements]:
    dtype, operands = node.outputs[0].dtype, _operands(node)
    function: Callable[..., Any] | None = op.on_lengths
    if op.casts and len(operands) == 1:
        function = lengths.is_not_zero if dtype == ir.DataType.BOOL else lambda item: item
    elif function is None:
        function, operands = op_named(op.mirror).on_lengths, operands[::-1]
    if function is None:
        return []
    columns = zip(*(part * count if len(part) == 1 else part for part in operands), strict=True)
    return [tuple(None if None in items else _fitting(function(*items), dtype) for items in columns)]


def _fitting(dim: Dim | None, dtype: ir.DataType | None) -> Dim | None:
    """Lengths are taken to fit 32 bits. Arithmetic with large factors may wrap, so it stays unknown."""
    bits = 63 if dtype == ir.DataType.INT64 else 31
    if isinstance(dim, int):
        return dim if -(2**bits) <= dim < 2**bits else None
    if dim is None or dims.is_unwieldy(dim):
        return None
    limit = 2 ** (bits - 15)
    return dim if all(-limit <= factor < limit for _, factor in dim.terms) else None
