"""`emit ... with body`: the node that stands for a group whose own ops go into a function."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.graph.builder import Builder, BuildError
from matcher.graph.facts import small_constant
from matcher.graph.origin import name_in_file
from matcher.rewrite.replacement import abandon, instantiator_of


def write_head(match: Match, builder: Builder) -> ir.Node:
    """The op with the inputs and attributes that the rule names, last in `builder`. Raises BuildError."""
    assert match.rule.emit is not None
    instantiator_of(match, builder, (), True).value(replace(match.rule.emit, open_ended=False))
    return builder.nodes[-1]


def why_no_call(match: Match, nodes: Collection[ir.Node], opset: int) -> str | None:
    assert match.rule.emit is not None
    builder = Builder(ir.Graph([], [], nodes=[]), opset)
    try:
        named = write_head(match, builder).inputs
        read = (value for node in builder.nodes for value in node.inputs if value is not None)
        if inner := next((value for value in read if value.producer() in nodes), None):
            return f"its input '{name_in_file(inner)}' is computed inside the group"
    except BuildError as error:
        return str(error)
    finally:
        abandon(builder)
    return None if match.rule.emit.open_ended else _why_incomplete(named, nodes)


def _why_incomplete(named: Sequence[ir.Value | None], nodes: Collection[ir.Node]) -> str | None:
    """Small constants can go into the function."""
    read = (value for node in nodes for value in node.inputs if value and value.producer() not in nodes)
    lacking = [name_in_file(value) for value in read if value not in named and small_constant(value) is None]
    return f"the group also reads '{min(lacking)}'; end the inputs with '...'" if lacking else None


def attributes_of(match: Match, opset: int) -> Hashable:
    """Of the emitted op, which can be built."""
    builder = Builder(ir.Graph([], [], nodes=[]), opset)
    attributes = repr([(name, held.value) for name, held in write_head(match, builder).attributes.items()])
    abandon(builder)
    return attributes
