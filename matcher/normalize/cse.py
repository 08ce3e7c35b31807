"""Merge nodes that compute the same thing."""

from collections.abc import Hashable

import onnx_ir as ir

from matcher.graph.facts import identity_of
from matcher.graph.origin import Origin, origins_of, set_origins
from matcher.ops import Op, Rounding

_Kind = ir.AttributeType
_HASHABLE = frozenset({_Kind.INT, _Kind.STRING})
_LISTS = frozenset({_Kind.INTS, _Kind.STRINGS})
_FLOATS = frozenset({_Kind.FLOAT, _Kind.FLOATS})  # compared as text, since 0.0 == -0.0


def key_of(node: ir.Node, op: Op) -> Hashable | None:
    """Equal for twins. None for a node that may be random or have effects, which any unknown op may."""
    if op.random or (node.domain and not op.name):
        return None
    inputs: Hashable = tuple(map(identity_of, node.inputs))
    # Sums and products of two do not depend on the order, not even in their rounding.
    if op.commutative and op.rounding is Rounding.NEAREST and len(node.inputs) == 2:
        inputs = frozenset(inputs)  # type: ignore[call-overload]
    settings: list[Hashable] = []
    for name, attribute in node.attributes.data.items():
        kind, data = attribute.type, attribute.value
        if kind in _HASHABLE:
            settings.append((name, data))
        elif kind in _LISTS:
            settings.append((name, tuple(data)))
        elif kind in _FLOATS:
            settings.append((name, repr(data)))
        elif kind == _Kind.TENSOR and data.size == 1:
            settings.append((name, data.dtype, data.numpy().tobytes()))
        else:
            return None
    if len(node.outputs) != 1:
        settings.append(tuple(output.name != "" for output in node.outputs))
    return op.name or node.op_type, inputs, frozenset(settings) if settings else None


class Twins:
    """The first node of each key, and the origins of those that were merged into it."""

    def __init__(self) -> None:
        self.first: dict[Hashable, ir.Node] = {}
        self._merged: dict[ir.Node, list[Origin]] = {}

    def merge(self, node: ir.Node, key: Hashable) -> bool:
        """Have the readers of `node` read an earlier twin, if there is one."""
        twin = self.first.get(key)
        if twin is None or any(output.is_graph_output() for output in node.outputs):
            return False
        for output, kept in zip(node.outputs, twin.outputs, strict=True):
            output.replace_all_uses_with(kept)
        self._merged.setdefault(twin, []).extend(origins_of(node))
        return True

    def hand_over_origins(self) -> None:
        for twin, origins in self._merged.items():
            set_origins(twin, *origins_of(twin), *origins)
