"""Sizes that a replacement names and that vary, computed at run time from the values that have them."""

from typing import Any

import onnx_ir as ir

from matcher.graph import dims
from matcher.graph.builder import Builder, BuildError
from matcher.normalize.inference import infer
from matcher.normalize.shape_arithmetic import vector_of


def lengths_as_value(builder: Builder, lengths: Any) -> ir.Value:
    """A vector for a list, and a scalar for one size."""
    sizes = lengths if isinstance(lengths, tuple) else (lengths,)
    if not all(isinstance(size, int | dims.Symbolic) and _is_at_hand(size) for size in sizes):
        raise BuildError(f"the sizes {list(sizes)} cannot be computed here")
    first = len(builder.nodes)
    value = vector_of(builder, sizes)
    if not isinstance(lengths, tuple):
        value = builder.op("Squeeze", [value], {"axes": (0,)})
    for node in builder.nodes[first:]:
        infer(node, builder.opset)
    return value


def _is_at_hand(size: dims.Dim) -> bool:
    """The value that a size was read from may have been rewritten away."""
    return all(
        atom.axis_of[0].graph is not None
        if atom.axis_of
        else atom.operands and all(map(_is_at_hand, atom.operands))
        for atom in dims.atoms_of(size)
    )
