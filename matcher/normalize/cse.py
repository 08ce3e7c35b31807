"""Merge nodes that compute the same thing."""

from collections.abc import Hashable

import onnx_ir as ir

from matcher.graph.facts import identity_of
from matcher.graph.origin import origins_of, set_origins
from matcher.ops import op_of

_PLAIN_ATTRIBUTES = {"INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS"}


class CommonSubexpressions:
    def __init__(self) -> None:
        self._seen: dict[Hashable, ir.Node] = {}

    def merge(self, node: ir.Node) -> bool:
        """Remove `node` if an earlier one is its twin."""
        if (key := _key(node)) is None:
            return False
        twin = self._seen.get(key)
        if twin is None or twin.graph is None:  # it may have been folded since
            self._seen[key] = node
            return False
        if any(output.is_graph_output() for output in node.outputs):
            return False
        for output, kept in zip(node.outputs, twin.outputs, strict=True):
            output.replace_all_uses_with(kept)
        set_origins(twin, *origins_of(twin), *origins_of(node))
        twin.graph.remove(node, safe=True)
        return True


def _key(node: ir.Node) -> Hashable | None:
    """None for a node that may be random or have effects, which any unknown op may."""
    if node.domain or op_of(node).random or node.op_type == "Constant":
        return None
    attributes = []
    for name, attribute in node.attributes.items():
        if attribute.type.name in _PLAIN_ATTRIBUTES:
            attributes.append((name, repr(attribute.value)))
        elif attribute.type == ir.AttributeType.TENSOR and attribute.value.size == 1:
            attributes.append((name, repr(attribute.value.numpy().tobytes()) + attribute.value.dtype.name))
        else:
            return None
    inputs = tuple(None if value is None else identity_of(value) for value in node.inputs)
    # Sums and products of two do not depend on the order, not even in their rounding.
    operands = frozenset(inputs) if node.op_type in ("Add", "Mul") else inputs
    return node.op_type, operands, frozenset(attributes), tuple(bool(output.name) for output in node.outputs)
