"""A node's attributes in one form across opsets."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import onnx
import onnx_ir as ir

from matcher.engine.search.equations import Equation
from matcher.engine.search.operands import Known, Operand, Rest, data_of, equals_literal, from_the_end
from matcher.graph.facts import Shape, shape_of
from matcher.graph.operands import input_names
from matcher.ops import defaults, name_of, op_of
from patterns import ops
from patterns.data import plain

NEWEST_OPSET = onnx.defs.onnx_opset_version()


Settings = dict[str, Operand]


@cache
def fixed_defaults(op: str, opset: int) -> dict[str, Any]:
    """Those that do not depend on the node. An old Clip's default bounds are no bounds."""
    given = {} if op == "Clip" else defaults(op, opset)
    renamed = {ops.RENAMED.get((op, name), name): plain(data) for name, data in given.items()}
    return renamed | ({"constant_value": 0} if op == "Pad" else {})


def _attribute(attribute: ir.Attr) -> Known:
    if attribute.type == ir.AttributeType.TENSOR and attribute.value.size == 1:
        return Known(attribute.value.numpy().item(), attribute.value.dtype)
    return Known(Equation(attribute.value) if attribute.name == "equation" else plain(attribute.value))


def settings_of(node: ir.Node, opset: int) -> tuple[Settings, set[str]]:
    """All settings, defaults too, and the names of those that differ from the newest opset's default."""
    op, row = name_of(node), op_of(node)
    found: Settings = {
        ops.RENAMED.get((op, name), name): _attribute(a) for name, a in node.attributes.items()
    }
    signature = ops.signature(op)
    if not (signature.attributes if signature else row.defaults):
        return found, set(found)
    for name, value in zip(input_names(op, opset), node.inputs, strict=False):
        if value is not None and signature and name in signature.attributes:
            found[name] = value
    if row.reduces or op == "Squeeze":
        _drop_moot_axes(found)
    if op == "Reshape" and "allowzero" in found and _has_no_zero(node.inputs[-1]):
        del found["allowzero"]
    counted = node.outputs[0] if row.axes_of_result else node.inputs[0] if node.inputs else None
    shape = (counted and shape_of(counted)) or ()
    usual = fixed_defaults(op, NEWEST_OPSET) | _implied(node, found, shape)
    settings = {name: Known(data) for name, data in (usual | fixed_defaults(op, opset)).items()} | found
    for name in settings.keys() & {"axis", "axes"}:
        if (axes := data_of(settings[name])) is not None:
            axes = (axes,) if name == "axes" and not isinstance(axes, tuple) else axes
            # Slice and Pad pair their axes with other lists, so the order matters.
            ordered = op in ("Slice", "Pad")
            settings[name] = Known(from_the_end(axes, len(shape), ordered), None, len(shape), ordered)
    changed = {
        name for name in settings if name not in usual or not equals_literal(settings[name], usual[name])
    }
    if opset < row.flattens_before and (axis := data_of(settings["axis"])) != -1:
        settings["axis"] = Known(f"all from {axis} on")
    return settings, changed


def _has_no_zero(sizes: ir.Value | None) -> bool:
    data = sizes and data_of(sizes)
    return isinstance(data, tuple) and 0 not in data


def _drop_moot_axes(found: Settings) -> None:
    """An empty list of axes is no list, and beside axes `noop_with_empty_axes` says nothing."""
    axes = data_of(found["axes"]) if "axes" in found else None
    if axes == ():
        del found["axes"]
    elif axes is not None:
        found.pop("noop_with_empty_axes", None)


def _implied(node: ir.Node, found: Settings, shape: Shape) -> dict[str, Any]:
    """The defaults that follow from the node's shapes and its other settings."""
    op, rank = name_of(node), len(shape)
    given = {name: data_of(value) for name, value in found.items()}
    if op == "Slice" and isinstance(starts := given.get("starts"), tuple):
        return {"axes": tuple(range(len(starts))), "steps": (1,) * len(starts)}
    if op_of(node).windowed:
        return _window_defaults(node, given)
    if op == "Split":
        return _equal_parts(node, given, shape)
    if not rank:
        return {}
    if op == "Transpose":
        return {"perm": tuple(reversed(range(rank)))}
    if op == "Squeeze" and all(isinstance(size, int) for size in shape) and 1 in shape:
        return {"axes": tuple(axis for axis, size in enumerate(shape) if size == 1)}
    if op == "Pad" or (op_of(node).reduces and not given.get("noop_with_empty_axes")):
        return {"axes": tuple(range(rank))}
    return {}


def _window_defaults(node: ir.Node, given: Mapping[str, Any]) -> dict[str, Any]:
    weight = node.inputs[1] if len(node.inputs) > 1 else None
    window = ((weight and shape_of(weight)) or ())[2:]
    if not (count := len(window or given.get("kernel_shape") or ())):
        return {}
    usual: dict[str, Any] = {"strides": (1,) * count, "dilations": (1,) * count}
    if window and all(isinstance(size, int) for size in window):
        usual["kernel_shape"] = window
    if given.get("auto_pad", "NOTSET") in ("NOTSET", "VALID") and "output_shape" not in given:
        usual["pads"] = (0,) * 2 * count
    if node.op_type == "ConvTranspose":
        usual["output_padding"] = (0,) * count
    return usual


def _equal_parts(node: ir.Node, given: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
    count, axis = len(node.outputs), given.get("axis", 0)
    length = shape[axis] if -len(shape) <= axis < len(shape) else None
    usual: dict[str, Any] = {"num_outputs": count}
    if isinstance(length, int):
        part = -(-length // count)
        usual["split"] = (*(part,) * (count - 1), length - part * (count - 1))
    return usual if "split" not in given or given["split"] == usual.get("split", ()) else {}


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
