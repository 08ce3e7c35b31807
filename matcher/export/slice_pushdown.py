"""Compute only the first or last row, where nothing else is read: a classifier's token, say."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from matcher.graph.builder import Builder
from matcher.graph.facts import shape_of, small_constant
from matcher.graph.nesting import graphs_in
from matcher.graph.operands import TO_THE_END, NotConstantError, setting
from matcher.normalize import opset_of
from matcher.normalize.inference import infer
from patterns.ops import CLASSES

_PRODUCTS = frozenset({"MatMul", "Gemm"})
_ALONG_TRAILING_AXES = frozenset({"Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"})


class Row(NamedTuple):
    """Only the ends qualify: they are also right for an operand that broadcasts at run time."""

    axis: int  # negative, so that it survives broadcasting
    last: bool


Needs = dict[int, Row]  # by position; a node needs all of its other inputs


def narrow(model: ir.Model, groups: Sequence[list[ir.Node]]) -> None:
    """Slice the operands of products whose results are cut later. A Slice joins the group that reads it."""
    group_of = {node: group for group in groups for node in group}
    opset = opset_of(model)
    for graph in list(graphs_in(model.graph)):
        narrowed = set[ir.Node]()
        for node, needs in reversed(_narrowable(graph, opset).items()):
            sources = {at: value for at, value in enumerate(node.inputs) if value and at in needs}
            done = {at for at, value in sources.items() if value.producer() in narrowed}
            if not done and node.op_type not in _PRODUCTS:
                continue
            builder = Builder(graph, opset)
            for at in sorted(sources.keys() - done):
                node.replace_input_with(at, _sliced(builder, sources[at], needs[at]))
            graph.insert_before(node, builder.nodes)
            if group := group_of.get(node):
                group[group.index(node) : group.index(node)] = builder.nodes
            node.outputs[0].shape = None
            for changed in (*builder.nodes, node):
                infer(changed, opset)
            narrowed.add(node)


def _sliced(builder: Builder, value: ir.Value, row: Row) -> ir.Value:
    start, end = (-1, TO_THE_END) if row.last else (0, 1)
    axis = len(shape_of(value) or ()) + row.axis
    return builder.op("Slice", [value], {"starts": [start], "ends": [end], "axes": [axis]})


def _narrowable(graph: ir.Graph, opset: int) -> dict[ir.Node, Needs]:
    """The nodes of which one row is read, last first."""
    readers: dict[ir.Node, Needs] = {}
    found = {}
    for node in reversed(graph):
        if node.domain or not node.outputs:
            continue
        try:
            if node.op_type in ("Gather", "Slice"):
                readers[node] = _picked(node, opset)
            elif readers and (row := _row_read(node, readers)) and (needs := _needs(node, row, opset)):
                readers[node] = found[node] = needs
        except NotConstantError:
            continue
    return found


def _row_read(node: ir.Node, readers: Mapping[ir.Node, Needs]) -> Row | None:
    result, *others = node.outputs
    if result.is_graph_output() or any(other.uses() or other.is_graph_output() for other in others):
        return None
    rows = {readers.get(use.node, {}).get(use.idx) for use in result.uses()}
    return rows.pop() if len(rows) == 1 else None


def _picked(node: ir.Node, opset: int) -> Needs:
    """These ops give the same when their axis holds only that row."""
    data = node.inputs[0]
    if data is None or not (shape := shape_of(data)):
        return {}
    if node.op_type == "Gather":
        index = small_constant(node.inputs[1], at_most=1)
        picks = [(setting(node, "axis", opset, 0), index.item())] if index is not None and index.size else []
    else:
        starts, ends = setting(node, "starts", opset), setting(node, "ends", opset)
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
    shapes = {at: shape_of(value) for at, value in enumerate(node.inputs) if value}
    if not (result := shape_of(node.outputs[0])) or None in shapes.values():
        return {}
    op, rank = node.op_type, len(result)
    broadcast = {
        at: row for at, shape in shapes.items() if shape and len(shape) >= -row.axis and shape[row.axis] != 1
    }
    if op in CLASSES["Elementwise"]:
        return broadcast
    if op == "MatMul" and row.axis < -1 and all(len(shape or ()) > 1 for shape in shapes.values()):
        return {0: row} if row.axis == -2 else broadcast
    if op == "Gemm" and row.axis == -2 and not setting(node, "transA", opset):
        return {at: row for at in broadcast if at != 1}
    if op == "Transpose":
        order = setting(node, "perm", opset, range(rank)[::-1])
        return {0: Row(order[row.axis] - rank, row.last)}
    if op in _ALONG_TRAILING_AXES:
        first = setting(node, "axis", opset, 1 if opset < 13 else -1)
        return broadcast if row.axis % rank < first % rank else {}
    if op in CLASSES["Reduction"] and setting(node, "keepdims", opset, 1):
        axes = setting(node, "axes", opset)
        return {0: row} if axes and all(axis % rank != row.axis % rank for axis in axes) else {}
    return {}
