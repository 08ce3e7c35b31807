"""Read past an Expand or a Tile that only does what its reader's broadcasting would do."""

from functools import reduce

import onnx_ir as ir

from matcher.graph.facts import shape_of
from matcher.graph.fields import Field
from matcher.graph.spelling import note_implied
from matcher.ops import FAILURES, Op, op_of
from matcher.ops.shapes import broadcast, broadcast_inputs


def spreads(node: ir.Node) -> bool:
    """Whether the node repeats its input along axes of length 1, and along no others."""
    if not op_of(node).repeats or not node.inputs or node.inputs[0] is None:
        return False
    before, after = shape_of(node.inputs[0]), shape_of(node.outputs[0])
    if before is None or after is None:
        return False
    return node.op_type == "Expand" or all(a in (1, b) for a, b in zip(before, after, strict=False))


_SPREAD_FROM = Field[ir.Value | None]("spread_from", None)


def note_spread(constant: ir.Value, node: ir.Node) -> None:
    """`constant` is the folded result of a node that spreads."""
    _SPREAD_FROM.set(constant, node.inputs[0])


def _before_spreading(value: ir.Value) -> ir.Value | None:
    if (producer := value.producer()) is not None:
        return producer.inputs[0] if spreads(producer) else None
    source = _SPREAD_FROM.of(value)
    return source if source is not None and source.is_initializer() else None


def leave_to_broadcasting(node: ir.Node, opset: int, op: Op) -> list[ir.Node]:
    """Returns the nodes that `node` now reads past."""
    skipped: list[ir.Node] = []
    # At opset 7 the ops of any number of inputs broadcast nothing.
    if op.shape is not broadcast_inputs or opset < 8:
        return skipped
    for position in range(len(node.inputs)):
        while (value := node.inputs[position]) and (source := _before_spreading(value)):
            if not _gives_the_same_shape(node, position, source):
                break
            node.replace_input_with(position, source)
            if (spreading := value.producer()) is not None:
                note_implied(node, spreading, position, shape_of(value))
                skipped.append(spreading)
    return skipped


def _gives_the_same_shape(node: ir.Node, position: int, source: ir.Value) -> bool:
    shapes = [None if value is None else shape_of(value) for value in node.inputs]
    without = [*shapes[:position], shape_of(source), *shapes[position + 1 :]]
    try:
        return tuple(reduce(broadcast, shapes)) == tuple(reduce(broadcast, without))  # type: ignore[arg-type]
    except FAILURES:  # a rank is unknown
        return False
