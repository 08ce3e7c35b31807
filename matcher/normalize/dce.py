"""Remove the nodes and constants that no output depends on."""

import onnx_ir as ir

from matcher.graph.nesting import bodies_of, discard


def remove_dead_code(graph: ir.Graph) -> None:
    for node in reversed(graph):
        if any(map(is_read, node.outputs)):
            for body in bodies_of(node):
                remove_dead_code(body)
        else:
            discard(node)
    for name, value in list(graph.initializers.items()):
        if not is_read(value) and not value.is_graph_input():
            del graph.initializers[name]


def is_read(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()
