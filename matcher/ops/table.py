"""The rows of all families as one table, and the ways to look into it."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from matcher.graph.operands import schema_of
from matcher.ops import (
    attention,
    elementwise,
    layout,
    norms,
    products,
    quantized,
    reductions,
    sources,
    windows,
)
from matcher.ops.row import Op

_FAMILIES = (attention, elementwise, layout, norms, products, quantized, reductions, sources, windows)
_NO_ROW = Op()

OPS: dict[str, Op] = {op.name: op for family in _FAMILIES for op in family.ROWS}
CLASSES: dict[str, frozenset[str]] = {
    name: frozenset(op.name for op in OPS.values() if name in op.classes)
    for name in sorted({name for op in OPS.values() for name in op.classes})
}


def name_of(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def op_named(name: str) -> Op:
    """An op without a row gets a blank one, which claims nothing."""
    return OPS.get(name, _NO_ROW)


def op_of(node: ir.Node) -> Op:
    return OPS.get(name_of(node) if node.domain else node.op_type, _NO_ROW)


@cache
def defaults(name: str, opset: int) -> Mapping[str, Any]:
    """What the attributes that a node leaves out mean, at the model's ONNX opset."""
    schema = schema_of(name, opset)
    found = {
        key: float(np.float32(data)) if isinstance(data, float) else data  # as an attribute would hold it
        for key, data in op_named(name).defaults.items()
        if data is not None
    }
    for key, attribute in schema.attributes.items() if schema else ():
        if attribute.default_value.type:
            data = onnx.helper.get_attribute_value(attribute.default_value)
            found[key] = tuple(data) if isinstance(data, list) else data
    return {key: data.decode() if isinstance(data, bytes) else data for key, data in found.items()}
