"""Remove the nodes and constants that no output depends on."""

import onnx_ir as ir

from matcher.graph.nesting import bodies_of, discard


def remove_dead_code(graph: ir.Graph, live: set[ir.Value | None] | None = None) -> None:
    """`live` gains the values that the graph reads, which may be those of an outer graph."""
    live = set() if live is None else live
    live.update(graph.outputs)
    dead = []
    for node in reversed(graph):
        if live.isdisjoint(node.outputs):
            dead.append(node)
            continue
        live.update(node.inputs)
        for body in bodies_of(node):
            remove_dead_code(body, live)
    discard(*dead)
    for name, value in list(graph.initializers.data.items()):
        if value not in live and not value.is_graph_input():
            del graph.initializers[name]
