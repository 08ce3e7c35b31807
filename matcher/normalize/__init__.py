"""Bring a graph into the form that rules are written for, without changing what it computes."""

import onnx_ir as ir

from matcher.graph.nesting import bodies_of
from matcher.normalize.branches import inline_taken_branch
from matcher.normalize.cse import CommonSubexpressions
from matcher.normalize.dce import remove_dead_code
from matcher.normalize.folding import fold, note_constant
from matcher.normalize.functions import inline_functions
from matcher.normalize.inference import declare_inputs, infer
from matcher.normalize.no_ops import bypass
from matcher.normalize.shape_arithmetic import rebuild_shape_arithmetic

__all__ = ["annotate", "normalize", "opset_of"]


def opset_of(model: ir.Model) -> int:
    return model.opset_imports.get("", 0)


def normalize(model: ir.Model) -> None:
    inline_functions(model)
    _simplify(model.graph, opset_of(model))
    remove_dead_code(model.graph)
    rebuild_shape_arithmetic(model.graph, opset_of(model))
    remove_dead_code(model.graph)


def annotate(graph: ir.Graph, opset: int) -> None:
    """Work out types, shapes and constants, and leave the nodes as they are."""
    declare_inputs(graph)
    for node in graph:
        for body in bodies_of(node):
            annotate(body, opset)
        note_constant(node)
        infer(node, opset)


def _simplify(graph: ir.Graph, opset: int) -> None:
    """One sweep is enough: each step looks only at a node's inputs, which are already final."""
    declare_inputs(graph)
    common = CommonSubexpressions()
    for node in graph:
        if inline_taken_branch(node):
            continue
        for body in bodies_of(node):
            _simplify(body, opset)
        note_constant(node)
        if common.merge(node):
            continue
        infer(node, opset)
        if not fold(node, opset):
            bypass(node, opset)
