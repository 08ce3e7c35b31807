"""A node's attributes in one form across opsets."""

from functools import cache
from typing import Any

import onnx
import onnx_ir as ir

from matcher.engine.search.operands import Known, Operand, data_of, equals_literal, from_the_end, plain
from matcher.graph.facts import shape_of
from matcher.graph.operands import input_names, schema_of
from patterns import ops

_FLATTENING = {"Softmax", "LogSoftmax", "Hardmax"}  # before opset 13 they span all axes from `axis` on


@cache
def _defaults(op: str, opset: int) -> dict[str, Any]:
    schema = schema_of(op, opset)
    attributes = schema.attributes.items() if schema else ()
    given = {
        name: onnx.helper.get_attribute_value(a.default_value)
        for name, a in attributes
        if a.default_value.type
    }
    return {name: data.decode() if isinstance(data, bytes) else plain(data) for name, data in given.items()}


def _attribute_data(attribute: ir.Attr) -> Any:
    if attribute.type == ir.AttributeType.TENSOR and attribute.value.size == 1:
        return attribute.value.numpy().item()
    return plain(attribute.value)


def settings_of(node: ir.Node, opset: int) -> tuple[dict[str, Operand], set[str]]:
    """All settings, defaults too, and the names of those that differ from the newest opset's default."""
    found: dict[str, Operand] = {name: Known(_attribute_data(a)) for name, a in node.attributes.items()}
    signature = None if node.domain else ops.signature(node.op_type)
    if signature is None or not signature.attributes:
        return found, set(found)
    for name, value in zip(input_names(node.op_type, opset), node.inputs, strict=False):
        if value is not None and name in signature.attributes:
            found[name] = value
    defaults = dict(_defaults(node.op_type, onnx.defs.onnx_opset_version()))
    counted = (
        node.outputs[0] if node.op_type in ops.AXES_OF_RESULT else node.inputs[0] if node.inputs else None
    )
    rank = len((counted and shape_of(counted)) or ())
    if rank and node.op_type == "Transpose":
        defaults["perm"] = tuple(reversed(range(rank)))
    if (
        rank
        and node.op_type in ops.CLASSES["Reduction"]
        and not node.attributes.get_int("noop_with_empty_axes", 0)
    ):
        defaults["axes"] = tuple(range(rank))
    # An old Clip's default bounds are no bounds.
    own_defaults = {} if node.op_type == "Clip" else _defaults(node.op_type, opset)
    settings = {name: Known(data) for name, data in (defaults | own_defaults).items()} | found
    for name in settings.keys() & {"axis", "axes"}:
        if (axes := data_of(settings[name])) is not None:
            axes = (axes,) if name == "axes" and not isinstance(axes, tuple) else axes
            # Slice pairs its axes with starts and ends, so their order matters.
            ordered = node.op_type == "Slice" and len(axes) > 1
            settings[name] = Known(axes) if ordered else Known(from_the_end(axes, rank), rank=rank)
    changed = {
        name
        for name in settings
        if name not in defaults or not equals_literal(settings[name], defaults[name])
    }
    if node.op_type in _FLATTENING and opset < 13 and (axis := data_of(settings["axis"])) != -1:
        settings["axis"] = Known(f"all from {axis} on")
    return settings, changed
