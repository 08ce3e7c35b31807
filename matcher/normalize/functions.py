"""Inline the model's own functions."""

from itertools import count

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from matcher.graph.origin import origins_of, set_origins
from matcher.graph.region import DOMAIN

_CALL = "fusematch.call"  # the inliner hands a call's metadata, but not its origin, down to the body


def inline_functions(model: ir.Model) -> None:
    if not model.functions:
        return

    def can_inline(function: ir.Function) -> bool:
        same_opsets = all(
            model.opset_imports.get(key, at) == at for key, at in function.opset_imports.items()
        )
        return same_opsets and function.domain != DOMAIN and function.identifier() not in given_bodies

    calls = [node for node in model.graph.all_nodes() if node.op_identifier() in model.functions]
    given_bodies = {
        node.op_identifier()
        for holder in (model.graph, *(function.graph for function in model.functions.values()))
        for node in holder.all_nodes()
        if any(attribute.type.name.startswith("GRAPH") for attribute in node.attributes.values())
    }
    _name_every_result(model)
    for position, call in enumerate(calls):
        call.metadata_props[_CALL] = str(position)
    InlinePass(can_inline)(model)
    for node in model.graph.all_nodes():
        if (mark := node.metadata_props.pop(_CALL, None)) is not None:
            set_origins(node, *origins_of(calls[int(mark)]))


def _name_every_result(model: ir.Model) -> None:
    """A call may leave results out. The inliner hands their names to values that the body may still read."""
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    nodes = [node for graph in graphs for node in graph.all_nodes()]
    taken = {value.name for node in nodes for value in (*node.inputs, *node.outputs) if value}
    taken.update(value.name for value in model.graph.inputs)
    names = (name for serial in count() if (name := f"unread_{serial}") not in taken)
    for node in nodes:
        if (function := model.functions.get(node.op_identifier())) and function.domain != DOMAIN:
            node.resize_outputs(max(len(node.outputs), len(function.outputs)))
            for output in node.outputs:
                output.name = output.name or next(names)
