"""The nodes that normalization took into a neighbour. A rule may still spell them out."""

from typing import NamedTuple

import onnx_ir as ir

from matcher.graph.facts import Elements, Shape, elements_of
from matcher.graph.fields import Field


class Implied(NamedTuple):
    """An Expand or a Tile on an input, or a Reshape after a reduction."""

    op: str
    position: int | None  # of the input that it gave; None if it gave the result
    setting: Elements  # what its second input held
    between: Shape | None  # of the value that lay between the two nodes


_IMPLIED = Field[tuple[Implied, ...]]("implied", ())
implied_by = _IMPLIED.of


def note_implied(node: ir.Node, gone: ir.Node, position: int | None, between: Shape | None) -> None:
    setting = elements_of(gone.inputs[1]) or ()
    _IMPLIED.set(node, (*implied_by(node), Implied(gone.op_type, position, setting, between)))
