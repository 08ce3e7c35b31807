"""Inline the model's own functions."""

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
    for position, call in enumerate(calls):
        call.metadata_props[_CALL] = str(position)
    InlinePass(can_inline)(model)
    for node in model.graph.all_nodes():
        if (mark := node.metadata_props.pop(_CALL, None)) is not None:
            set_origins(node, *origins_of(calls[int(mark)]))
