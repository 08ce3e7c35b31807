"""Read an op's settings the same way at every opset."""

from functools import cache
from typing import Any

import onnx
import onnx_ir as ir

from matcher.graph.facts import small_constant

TO_THE_END = 2**31 - 1  # a Slice whose end is this or more runs to the end of its axis
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


def opset_of(model: ir.Model) -> int:
    return model.opset_imports.get("", 0)


@cache
def schema_of(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None


@cache
def input_names(op_type: str, opset: int) -> tuple[str, ...]:
    schema = schema_of(op_type, opset)
    return tuple(formal.name for formal in schema.inputs) if schema else ()


def named_input(node: ir.Node, name: str, opset: int) -> ir.Value | None:
    names = input_names(node.op_type, opset)
    position = names.index(name) if name in names else len(node.inputs)
    return node.inputs[position] if position < len(node.inputs) else None


class NotConstantError(LookupError):
    """The setting is an input that is computed at run time."""


def setting(node: ir.Node, name: str, opset: int, default: Any = None) -> Any:
    """An attribute, or the constant input that took its place (`axes`, `split`), as Python data."""
    if (attribute := node.attributes.data.get(name)) is not None:
        return list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value
    if (value := named_input(node, name, opset)) is None:
        return default
    if (array := small_constant(value)) is None:
        raise NotConstantError(name)
    return array.tolist()


def axes_of(node: ir.Node, opset: int) -> tuple[int, ...] | None:
    axes = setting(node, "axes", opset)
    return (axes,) if isinstance(axes, int) else tuple(axes) if axes else None


def index_range(length: int, start: int, end: int, step: int) -> range:
    """The indices that a Slice takes on onnxruntime.

    Unlike in Python, a start before the axis moves onto it, also when going backwards. Unlike in ONNX's
    text, the largest int32 or int64 as the end runs off the axis in either direction.
    """
    return range(length)[max(start, -length) : None if end in _OPEN_ENDS else end : step]
