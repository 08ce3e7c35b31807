"""Norms over the last axis, as one op or spelled out. A row comes out no longer than √width."""

from typing import NamedTuple

import onnx_ir as ir

from matcher.graph.operands import setting
from matcher.ops import name_of
from matcher.padding.axes import SKIP_NORMS, dims_of, number_in, operand

_MIN_EPSILON = 1e-30
# The places of what is added up and normalized, of the gain and of the shift.
_PLACES: dict[str, tuple[tuple[int, ...], int, int | None]] = {
    "LayerNormalization": ((0,), 1, 2),
    "RMSNormalization": ((0,), 1, None),
    "SimplifiedLayerNormalization": ((0,), 1, None),
    SKIP_NORMS[0]: ((0, 1, 4), 2, 3),
    SKIP_NORMS[1]: ((0, 1, 3), 2, None),
    "com.microsoft.EmbedLayerNormalization": ((2, 3, 4), 5, 6),
}


class Norm(NamedTuple):
    sources: list[ir.Value | None]
    width: int
    gain: ir.Value | None = None
    shift: ir.Value | None = None


def norm_at(value: ir.Value, opset: int) -> Norm | None:
    node, shape = value.producer(), dims_of(value)
    if node is None or value.index() or not shape or not isinstance(width := shape[-1], int):
        return None
    if places := _PLACES.get(name_of(node)):
        is_last = node.attributes.get_int("axis", -1) in (-1, len(shape) - 1)
        if not is_last or not node.attributes.get_float("epsilon", 1e-12) >= _MIN_EPSILON:
            return None
        sources, gain, shift = places
        given = [operand(node, at) for at in sources]
        return Norm(given, width, operand(node, gain), None if shift is None else operand(node, shift))
    if name_of(node) == "Div":
        pairs = [(node.inputs[0], node.inputs[1])]
    elif name_of(node) == "Mul":
        pairs = [(node.inputs[at], _inverted(node.inputs[1 - at])) for at in (0, 1)]
    else:
        return None
    return next((Norm([x], width) for x, root in pairs if x and _is_rms_of(root, x, opset)), None)


def _made_by(value: ir.Value | None, name: str) -> ir.Node | None:
    node = value and value.producer()
    return node if node and name_of(node) == name else None


def _inverted(value: ir.Value | None) -> ir.Value | None:
    if (node := _made_by(value, "Div")) and number_in(node.inputs[0]) == 1:
        return node.inputs[1]
    return node.inputs[0] if (node := _made_by(value, "Reciprocal")) else None


def _is_rms_of(root: ir.Value | None, x: ir.Value, opset: int) -> bool:
    """`sqrt(mean(x * x) + epsilon)`, with an epsilon that its type can hold."""
    if not (sqrt := _made_by(root, "Sqrt")) or not (total := _made_by(sqrt.inputs[0], "Add")):
        return False
    at = int(number_in(total.inputs[0]) is not None)
    mean, epsilon = _made_by(total.inputs[at], "ReduceMean"), number_in(total.inputs[1 - at])
    if not mean or not epsilon or not epsilon >= _MIN_EPSILON or not setting(mean, "keepdims", opset, 1):
        return False
    if setting(mean, "axes", opset) not in ([-1], [len(dims_of(x)) - 1]):
        return False
    if power := _made_by(mean.inputs[0], "Pow"):
        return power.inputs[0] is x and number_in(power.inputs[1]) == 2
    return bool((square := _made_by(mean.inputs[0], "Mul")) and tuple(square.inputs) == (x, x))
