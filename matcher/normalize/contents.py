"""The contents of the small integer tensors that compute shapes, as symbolic dimensions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.graph import dims
from matcher.graph.dims import Dim
from matcher.graph.facts import (
    TRACKED_TYPES,
    Array,
    contents_of,
    contents_or_blanks,
    shape_of,
    small_constant,
)
from matcher.ops import FAILURES, attributes_of, evaluate, lengths, op_named, op_of


def track_contents(node: ir.Node, opset: int) -> None:
    """Call this when the result's type and shape are known."""
    result = node.outputs[0]
    result.meta.pop("contents", None)
    if result.dtype not in TRACKED_TYPES or (blanks := contents_or_blanks(result)) is None:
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
    row = op_of(node)
    given = node.inputs if row.elementwise or op == "Concat" else node.inputs[:1]
    inputs = [contents for value in given if (contents := contents_or_blanks(value)) is not None]
    if len(inputs) < len(given):
        return None
    if row.moves or op == "ReduceProd":
        settings = node.inputs[len(given) :]
        if any(value is not None and small_constant(value) is None for value in settings):
            return None
        return evaluate(op, [*inputs, *map(small_constant, settings)], attributes_of(node), opset)[0]
    if op == "Cast":
        to_bool = node.outputs[0].dtype == ir.DataType.BOOL
        return _each(lambda x: lengths.negate(lengths.equal(x, 0)) if to_bool else _fitting(x, node), inputs)
    if not row.on_lengths:
        row, inputs = op_named(row.mirror), inputs[::-1]
    if function := row.on_lengths:
        return _each(lambda *items: _fitting(function(*items), node), inputs)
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
