"""A node's attributes in one form across opsets."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import onnx
import onnx_ir as ir

from matcher.engine.search.equations import Equation
from matcher.engine.search.operands import Known, Operand, Rest, data_of, equals_literal, from_the_end
from matcher.graph.facts import Shape, shape_of
from matcher.graph.operands import input_names, schema_of
from patterns import ops
from patterns.data import plain

FLATTENING = {"Softmax", "LogSoftmax", "Hardmax"}  # before opset 13 they span all axes from `axis` on
NEWEST_OPSET = onnx.defs.onnx_opset_version()
_WINDOWED = {"Conv", "ConvInteger", "ConvTranspose", "AveragePool", "LpPool", "MaxPool"}

Settings = dict[str, Operand]


@cache
def fixed_defaults(op: str, opset: int) -> dict[str, Any]:
    """Those that do not depend on the node. An old Clip's default bounds are no bounds."""
    schema = schema_of(op, opset)
    attributes = schema.attributes.items() if schema and op != "Clip" else ()
    given = {
        ops.RENAMED.get((op, name), name): onnx.helper.get_attribute_value(attribute.default_value)
        for name, attribute in attributes
        if attribute.default_value.type
    }
    given |= {"constant_value": 0} if op == "Pad" else {}
    return {name: data.decode() if isinstance(data, bytes) else plain(data) for name, data in given.items()}


def _attribute(attribute: ir.Attr) -> Known:
    if attribute.type == ir.AttributeType.TENSOR and attribute.value.size == 1:
        return Known(attribute.value.numpy().item(), attribute.value.dtype)
    return Known(Equation(attribute.value) if attribute.name == "equation" else plain(attribute.value))


def settings_of(node: ir.Node, opset: int) -> tuple[Settings, set[str]]:
    """All settings, defaults too, and the names of those that differ from the newest opset's default."""
    op = node.op_type
    found: Settings = {
        ops.RENAMED.get((op, name), name): _attribute(a) for name, a in node.attributes.items()
    }
    signature = None if node.domain else ops.signature(op)
    if signature is None or not signature.attributes:
        return found, set(found)
    for name, value in zip(input_names(op, opset), node.inputs, strict=False):
        if value is not None and name in signature.attributes:
            found[name] = value
    if op in ops.CLASSES["Reduction"] or op == "Squeeze":
        _drop_moot_axes(found)
    counted = node.outputs[0] if op in ops.AXES_OF_RESULT else node.inputs[0] if node.inputs else None
    shape = (counted and shape_of(counted)) or ()
    defaults = fixed_defaults(op, NEWEST_OPSET) | _implied(node, found, shape)
    settings = {name: Known(data) for name, data in (defaults | fixed_defaults(op, opset)).items()} | found
    for name in settings.keys() & {"axis", "axes"}:
        if (axes := data_of(settings[name])) is not None:
            axes = (axes,) if name == "axes" and not isinstance(axes, tuple) else axes
            # Slice and Pad pair their axes with other lists, so the order matters.
            ordered = op in ("Slice", "Pad")
            settings[name] = Known(from_the_end(axes, len(shape), ordered), None, len(shape), ordered)
    changed = {
        name
        for name in settings
        if name not in defaults or not equals_literal(settings[name], defaults[name])
    }
    if op in FLATTENING and opset < 13 and (axis := data_of(settings["axis"])) != -1:
        settings["axis"] = Known(f"all from {axis} on")
    return settings, changed


def _drop_moot_axes(found: Settings) -> None:
    """An empty list of axes is no list, and beside axes `noop_with_empty_axes` says nothing."""
    axes = data_of(found["axes"]) if "axes" in found else None
    if axes == ():
        del found["axes"]
    elif axes is not None:
        found.pop("noop_with_empty_axes", None)


def _implied(node: ir.Node, found: Settings, shape: Shape) -> dict[str, Any]:
    """The defaults that follow from the node's shapes and its other settings."""
    op, rank = node.op_type, len(shape)
    given = {name: data_of(value) for name, value in found.items()}
    if op == "Slice" and isinstance(starts := given.get("starts"), tuple):
        return {"axes": tuple(range(len(starts))), "steps": (1,) * len(starts)}
    if op in _WINDOWED:
        return _window_defaults(node, given)
    if op == "Split":
        return _equal_parts(node, given, shape)
    if not rank:
        return {}
    if op == "Transpose":
        return {"perm": tuple(reversed(range(rank)))}
    if op == "Squeeze" and all(isinstance(size, int) for size in shape) and 1 in shape:
        return {"axes": tuple(axis for axis, size in enumerate(shape) if size == 1)}
    if op == "Pad" or (op in ops.CLASSES["Reduction"] and not given.get("noop_with_empty_axes")):
        return {"axes": tuple(range(rank))}
    return {}


def _window_defaults(node: ir.Node, given: Mapping[str, Any]) -> dict[str, Any]:
    weight = node.inputs[1] if len(node.inputs) > 1 else None
    window = ((weight and shape_of(weight)) or ())[2:]
    if not (count := len(window or given.get("kernel_shape") or ())):
        return {}
    defaults: dict[str, Any] = {"strides": (1,) * count, "dilations": (1,) * count}
    if window and all(isinstance(size, int) for size in window):
        defaults["kernel_shape"] = window
    if given.get("auto_pad", "NOTSET") == "NOTSET" and "output_shape" not in given:
        defaults["pads"] = (0,) * 2 * count
    if node.op_type == "ConvTranspose":
        defaults["output_padding"] = (0,) * count
    return defaults


def _equal_parts(node: ir.Node, given: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
    count, axis = len(node.outputs), given.get("axis", 0)
    length = shape[axis] if -len(shape) <= axis < len(shape) else None
    defaults: dict[str, Any] = {"num_outputs": count}
    if isinstance(length, int):
        part = -(-length // count)
        defaults["split"] = (*(part,) * (count - 1), length - part * (count - 1))
    return defaults if "split" not in given or given["split"] == defaults.get("split", ()) else {}


def over_all_axes(pad: ir.Node, opset: int) -> Settings | None:
    """The settings of a Pad that names its axes, as they would be without."""
    settings, changed = settings_of(pad, opset)
    axes, pads = settings.get("axes"), data_of(settings["pads"]) if "pads" in settings else None
    if "axes" not in changed or not isinstance(axes, Known) or not axes.rank or not isinstance(pads, tuple):
        return None
    ends = [dict(zip(axes.data, half, strict=False)) for half in (pads, pads[len(axes.data) :])]
    every = tuple(range(-axes.rank, 0))
    return settings | {
        "pads": Known(tuple(end.get(axis, 0) for end in ends for axis in every)),
        "axes": Known(every, None, axes.rank, ordered=True),
    }


def rest_of(settings: Settings, changed: Collection[str], mentioned: Collection[str]) -> Rest:
    return Rest.of({name: settings[name] for name in sorted(changed) if name not in mentioned})
