"""Norms over the last axis, as one op or spelled out. A row comes out no longer than √width."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.graph.operands import NotConstantError, setting
from matcher.ops import name_of
from matcher.padding.axes import SKIP_NORMS, constant_in, dims_of, number_in, operand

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


def ellipsoid_of(
    x: ir.Value, width: int, peak: Callable[[ir.Value], float], opset: int
) -> tuple[Array, Array]:
    """Each row of `x` is `gain * u + shift`, for some `u` no longer than √width."""

    def vector(value: ir.Value | None, absent: float) -> Array | None:
        array = constant_in(value) if value else np.array(absent)
        fits = array is not None and array.size in (1, width) and array.shape[-1:] in ((), (array.size,))
        return array.astype(np.float64).ravel() if fits and array is not None else None

    loose, node = (np.array(peak(x)), np.zeros(1)), x.producer()
    try:
        norm = norm_at(x, opset)
    except NotConstantError:
        return loose
    if norm and (gain := vector(norm.gain, 1)) is not None and (shift := vector(norm.shift, 0)) is not None:
        return gain, shift
    inner = [each for each in node.inputs if each and each.const_value is None] if node else []
    if not node or not inner or dims_of(inner[0])[-1:] != (width,):
        return loose
    if name_of(node) in ("Cast", "Reshape"):
        return ellipsoid_of(inner[0], width, peak, opset) if inner[0] is node.inputs[0] else loose
    if name_of(node) not in ("Add", "Mul") or len(inner) != 1:
        return loose
    if (given := vector(node.inputs[node.inputs[0] is inner[0]], 0)) is None:
        return loose
    gain, shift = ellipsoid_of(inner[0], width, peak, opset)
    return (gain, shift + given) if name_of(node) == "Add" else (gain * given, shift * given)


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
