"""Bring a graph into the form that rules are written for, without changing what it computes."""

from collections.abc import Iterable

import onnx_ir as ir

from matcher.graph.facts import known_elements, shape_of
from matcher.graph.nesting import bodies_of
from matcher.graph.operands import opset_of
from matcher.normalize.dce import remove_dead_code
from matcher.normalize.folding import note_constant
from matcher.normalize.functions import inline_functions
from matcher.normalize.inference import declare_inputs, infer
from matcher.normalize.sweep import Sweep
from matcher.normalize.switches import settle_switches
from matcher.ops import op_of

__all__ = ["annotate", "normalize", "opset_of", "renormalize"]


def normalize(model: ir.Model, einsums: bool = True) -> None:
    """With `einsums`, those that an exporter has spelled out are restored."""
    inline_functions(model)
    sweep = Sweep(model.graph, opset_of(model), einsums=einsums)
    sweep.run()
    _finish(sweep)


def renormalize(graph: ir.Graph, added: Iterable[ir.Node], opset: int) -> None:
    """Bring a normalized graph back into form, after nodes were added in order and given their readers.

    Those nodes are normalized, and then each node that reads something changed. The others are only
    compared with them, and removed if they are dead. That takes a walk over the graph, so call this once
    for a round of replacements.
    """
    sweep, fresh = Sweep(graph, opset), set(added)
    settled = set(graph) - fresh
    stale: set[ir.Node] = set()
    for node in graph:
        is_stale = node in stale or any(not stale.isdisjoint(body.all_nodes()) for body in bodies_of(node))
        if node in settled and not is_stale and not sweep.has_twin(node):
            continue
        before = _facts(node) if node in settled else None
        readers = [use.node for output in node.outputs for use in output.uses()]
        sweep.visit(node)
        if _facts(node) != before:
            stale.update(readers)
    _finish(sweep)


def _facts(node: ir.Node) -> list[object]:
    return [(shape_of(value), known_elements(value), bool(value.uses())) for value in node.outputs]


def _finish(sweep: Sweep) -> None:
    sweep.finish()
    remove_dead_code(sweep.graph)
    sweep.note_skipped()


def annotate(graph: ir.Graph, opset: int, is_body: bool = False) -> None:
    """Work out types, shapes and constants, and add or remove no node."""
    declare_inputs(graph, is_body)
    for node in graph:
        for body in bodies_of(node):
            annotate(body, opset, is_body=True)
        if node.op_type == "Constant" and not node.domain:
            note_constant(node)
        settle_switches(node, op_of(node))
        infer(node, opset)
