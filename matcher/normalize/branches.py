"""Replace an If whose condition is known by the branch that it takes."""

import onnx_ir as ir

from matcher.graph.builder import add_initializer
from matcher.graph.facts import small_constant
from matcher.graph.origin import origins_of, set_origins


def inline_taken_branch(node: ir.Node) -> bool:
    """The branch's nodes go after `node`, where the sweep meets them next."""
    if node.op_type != "If" or node.domain:
        return False
    condition = small_constant(node.inputs[0])
    if condition is None or condition.size != 1 or any(output.is_graph_output() for output in node.outputs):
        return False
    graph, branch = (
        node.graph,
        node.attributes["then_branch" if condition.item() else "else_branch"].as_graph(),
    )
    if graph is None or len(branch.outputs) != len(node.outputs):
        return False
    copies = [ir.Node("", "Identity", [result]) for result in branch.outputs]
    branch.outputs.clear()
    for value in list(branch.initializers.values()):
        assert value.const_value is not None
        value.replace_all_uses_with(add_initializer(graph, value.const_value, value.name or "constant"))
    moved = list(branch)
    branch.remove(moved)
    graph.insert_after(node, moved + copies)
    for output, copy in zip(node.outputs, copies, strict=True):
        set_origins(copy, *origins_of(node))
        output.replace_all_uses_with(copy.outputs[0])
    return True
