"""Leave a rewritten model valid: its names, versions and unused weights."""

import itertools
from collections.abc import Sequence

import onnx_ir as ir

from matcher.graph.nesting import bodies_of, graphs_in
from matcher.graph.region import DOMAIN

_FIRST_IR_WITH_FUNCTIONS = 8
_FIRST_IR_WITH_HIDDEN_INITIALIZERS = 4


def tidy(model: ir.Model) -> None:
    for graph in graphs_in(model.graph):
        for name, value in list(graph.initializers.items()):
            if not (value.uses() or value.is_graph_input() or value.is_graph_output()):
                del graph.initializers[name]
            elif not value.is_graph_input():
                model.ir_version = max(model.ir_version, _FIRST_IR_WITH_HIDDEN_INITIALIZERS)
    if model.functions:
        model.ir_version = max(model.ir_version, _FIRST_IR_WITH_FUNCTIONS)
    elif not any(node.domain == DOMAIN for node in model.graph.all_nodes()):
        model.opset_imports.pop(DOMAIN, None)
    _make_names_unique(model.graph)


def _make_names_unique(main: ir.Graph) -> None:
    """Sorting can put a value before a body that uses its name. Sibling bodies may share names.

    Search ops know a body's inputs and outputs by name, so these are renamed only if they must be.
    """
    taken = {value.name for graph in graphs_in(main) for value in _values_of(graph)}

    def visit(graph: ir.Graph, outer: set[str | None]) -> None:
        shadowing = {value.name for value in graph.inputs} & outer
        seen = outer - (shadowing and shadowing - _captured_names(graph))
        _rename_repeats(_values_of(graph), seen, taken)
        for node in graph:
            for body in bodies_of(node):
                visit(body, seen - {value.name for value in node.outputs})

    visit(main, set())
    nodes = [node for node in main.all_nodes() if node.name]
    _rename_repeats(nodes, set(), {node.name for node in nodes})


def _captured_names(body: ir.Graph) -> set[str | None]:
    own = {value for graph in graphs_in(body) for value in _values_of(graph)}
    return {value.name for node in body.all_nodes() for value in node.inputs if value and value not in own}


def _values_of(graph: ir.Graph) -> list[ir.Value]:
    """Inputs and outputs come first, so that they keep their names."""
    made = [value for node in graph for value in node.outputs if value.name != "" or value.uses()]
    own = dict.fromkeys([*graph.inputs, *graph.initializers.values(), *made])
    return list(dict.fromkeys([*graph.inputs, *(value for value in graph.outputs if value in own), *own]))


def _rename_repeats(
    items: Sequence[ir.Value | ir.Node], seen: set[str | None], taken: set[str | None]
) -> None:
    serials = itertools.count(1)
    for item in items:
        if not item.name or item.name in seen:
            names = (f"{item.name or 'value'}_{serial}" for serial in serials)
            item.name = next(name for name in names if name not in taken)
            taken.add(item.name)
        seen.add(item.name)
