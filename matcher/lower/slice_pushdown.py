"""Compute only the first or last row, where nothing else is read: a classifier's token, say."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import onnx_ir as ir

from matcher.graph.builder import Builder
from matcher.graph.facts import shape_of, small_constant
from matcher.graph.nesting import graphs_in
from matcher.graph.operands import TO_THE_END, setting
from matcher.normalize import opset_of
from matcher.ops import FAILURES, is_float_product, op_of
from matcher.ops.axes import broadcast


class Row(NamedTuple):
    """Only the ends qualify: they are also right for an operand that broadcasts at run time."""

    axis: int  # negative, so that it survives broadcasting
    last: bool


Needs = dict[int, Row]  # by position; a node needs all of its other inputs


def find_slices(model: ir.Model, barriers: Collection[ir.Node] = ()) -> dict[ir.Node, Needs]:
    """The nodes that can compute one row, in order, each with the operands to slice for it.

    Slicing starts at a product whose result is cut later, and leaves `barriers` alone.
    """
    opset, slices = opset_of(model), dict[ir.Node, Needs]()
    for graph in graphs_in(model.graph):
        for node, needs in reversed(_narrowable(graph, opset, barriers).items()):
            producers = {
                at: value.producer() for at, value in enumerate(node.inputs) if value and at in needs
            }
            whole = {at: needs[at] for at, producer in producers.items() if producer not in slices}
            if len(whole) < len(producers) or (is_float_product(node) and not _dequantized(node)):
                slices[node] = whole
    return slices


def slice_operands(node: ir.Node, needs: Needs, builder: Builder) -> None:
    for at, row in needs.items():
        value = node.inputs[at]
        assert value is not None
        node.replace_input_with(at, _sliced(builder, value, row))


def _dequantized(product: ir.Node) -> bool:
    """A Slice between the two would keep onnxruntime from multiplying in integers."""
    producer = product.inputs[0] and product.inputs[0].producer()
    return isinstance(producer, ir.Node) and op_of(producer).quantizes


def _sliced(builder: Builder, value: ir.Value, row: Row) -> ir.Value:
    start, end = (-1, TO_THE_END) if row.last else (0, 1)
    axis = len(shape_of(value) or ()) + row.axis
    return builder.op("Slice", [value], {"starts": [start], "ends": [end], "axes": [axis]})


def _narrowable(graph: ir.Graph, opset: int, barriers: Collection[ir.Node]) -> dict[ir.Node, Needs]:
    """The nodes of which one row is read, last first."""
    readers: dict[ir.Node, Needs] = {}
    found, cut = {}, set[ir.Value | None]()
    for node in reversed(graph):
        is_pick = op_of(node).picks
        if (not is_pick and cut.isdisjoint(node.outputs)) or node.domain or node in barriers:
            continue
        try:
            if is_pick:
                needs = picked(node, opset)
            elif needs := _needs(node, row, opset) if (row := _row_read(node, readers)) else {}:
                found[node] = needs
        except FAILURES:  # a setting is computed, or is malformed in a body that never runs
            continue
        readers[node] = needs
        cut.update(node.inputs[at] for at in needs)
    return found


def _row_read(node: ir.Node, readers: Mapping[ir.Node, Needs]) -> Row | None:
    result, *others = node.outputs
    if result.is_graph_output() or any(other.uses() or other.is_graph_output() for other in others):
        return None
    rows = {readers.get(use.node, {}).get(use.idx) for use in result.uses()}
    return rows.pop() if len(rows) == 1 else None


def picked(node: ir.Node, opset: int) -> Needs:
    """These ops give the same when their axis holds only that row."""
    data = node.inputs[0]
    if data is None or not (shape := shape_of(data)):
        return {}
    if node.op_type == "Gather":
        index = small_constant(node.inputs[1], at_most=1)
        picks = [(setting(node, "axis", opset, 0), index.item())] if index is not None and index.size else []
    else:
        starts, ends = setting(node, "starts", opset, ()), setting(node, "ends", opset, ())
        axes = setting(node, "axes", opset, range(len(starts)))
        steps = setting(node, "steps", opset, [1] * len(starts))
        picks = [
            (axis, start)
            for axis, start, end, step in zip(axes, starts, ends, steps, strict=False)
            if step == 1 and ((start, end) == (0, 1) or (start == -1 and end >= TO_THE_END))
        ]
    rows = (Row(axis % len(shape) - len(shape), index == -1) for axis, index in picks if index in (0, -1))
    return next(({0: row} for row in rows if shape[row.axis] != 1), {})


def _needs(node: ir.Node, row: Row, opset: int) -> Needs:
    """Empty if the op mixes rows."""
    op = op_of(node)
    rule = broadcast if op.elementwise else op.kept_apart
    if (
        not rule
        or not shape_of(node.outputs[0])
        or any(shape_of(value) is None for value in node.inputs if value)
    ):
        return {}
    return {at: Row(axis, row.last) for at, axis in rule(node, row.axis, opset).items()}
