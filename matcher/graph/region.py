"""A set of nodes that can become one node."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

import onnx_ir as ir

from matcher.graph.readers import uses_of

DOMAIN = "fusematch"  # of the nodes that regions become


@dataclass(frozen=True)
class Region:
    """Nodes of one graph, in topological order. No path leaves them and comes back."""

    nodes: tuple[ir.Node, ...]
    inputs: tuple[ir.Value, ...]  # read inside and made outside, constants included
    outputs: tuple[ir.Value, ...]  # made inside and read by another node, a body or the graph's caller
    label: str = ""  # for naming only

    @classmethod
    def of(cls, nodes: Sequence[ir.Node], label: str = "") -> "Region":
        inside = set(nodes)
        made = dict.fromkeys([value for node in nodes for value in node.outputs])
        inputs = {value: None for node in nodes for value in node.inputs if value and value not in made}
        outputs = [value for value in made if escapes(value, inside)]
        return cls(tuple(nodes), tuple(inputs), tuple(outputs), label)


def escapes(value: ir.Value, inside: set[ir.Node]) -> bool:
    return value.is_graph_output() or not inside.issuperset(map(itemgetter(0), uses_of(value)))
