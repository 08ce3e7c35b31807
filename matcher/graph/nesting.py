"""Graphs inside nodes: the bodies of If, Loop and Scan."""

from collections.abc import Iterator

import onnx_ir as ir


def bodies_of(node: ir.Node) -> list[ir.Graph]:
    bodies: list[ir.Graph] = []
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            bodies.append(attribute.value)
        elif attribute.type == ir.AttributeType.GRAPHS:
            bodies += attribute.value
    return bodies


def graphs_in(graph: ir.Graph) -> Iterator[ir.Graph]:
    """`graph`, then every body inside it."""
    yield graph
    for node in graph:
        for body in bodies_of(node):
            yield from graphs_in(body)


def discard(node: ir.Node) -> None:
    """Remove a node that nothing reads, and with it what its bodies read."""
    for body in bodies_of(node):
        for inner in body.all_nodes():
            for position in range(len(inner.inputs)):
                inner.replace_input_with(position, None)
    assert node.graph is not None
    node.graph.remove(node, safe=True)
