"""Graphs inside nodes: the bodies of If, Loop and Scan."""

from collections.abc import Iterator

import onnx_ir as ir

from matcher.graph.fields import Field

# Of a body within a SequenceMap. onnxruntime writes that op out as a Loop, and drops the declared types.
LOSES_TYPES = Field("loses_types", False)
_NESTING = frozenset({ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS})


def bodies_of(node: ir.Node) -> list[ir.Graph]:
    bodies: list[ir.Graph] = []
    for attribute in node.attributes.data.values():
        if (kind := attribute.type) in _NESTING:
            bodies += [attribute.value] if kind == ir.AttributeType.GRAPH else attribute.value
    return bodies


def graphs_in(graph: ir.Graph) -> Iterator[ir.Graph]:
    """`graph`, then every body inside it."""
    yield graph
    for node in graph:
        for body in bodies_of(node):
            yield from graphs_in(body)


def discard(*nodes: ir.Node) -> None:
    """Remove nodes of one graph that nothing else reads, and with them what their bodies read.

    Each call takes time for each of the graph's outputs, so hand over many nodes at once.
    """
    for node in nodes:
        for reader in (node, *(inner for body in bodies_of(node) for inner in body.all_nodes())):
            for position in range(len(reader.inputs)):
                reader.replace_input_with(position, None)
    if nodes:
        assert nodes[0].graph is not None
        nodes[0].graph.remove(nodes)
