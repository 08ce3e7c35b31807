"""Ask about a value's readers without going through them all: a shared weight may have very many."""

from collections.abc import Collection

import onnx_ir as ir


def uses_of(value: ir.Value) -> Collection[tuple[ir.Node, int]]:
    """`value.uses()` makes a copy. This does not, so leave the graph alone while you go through it."""
    return value._uses


def is_read(value: ir.Value) -> bool:
    return bool(uses_of(value)) or value.is_graph_output()
