"""Read an Einsum that an exporter has spelled out as one node again.

tf2onnx gives both operands all axes with Unsqueeze and Transpose, flattens them for a MatMul or Gemm, and
restores the axes with Reshape and Squeeze. Following each axis through those ops gives the equation back.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from matcher.graph import dims
from matcher.graph.builder import pooled_constant
from matcher.graph.dims import Dim
from matcher.graph.facts import is_constant, shape_of
from matcher.graph.origin import origins_of, set_absorbed, set_origins
from matcher.normalize.folding import folded
from matcher.normalize.inference import infer
from matcher.ops import op_of

_FIRST_OPSET = 12
_MAX_VIEWS = 5
_VIEWS = ("Reshape", "Squeeze", "Transpose", "Unsqueeze")


@dataclass(eq=False)
class _Index:
    """A letter of the equation. An axis of size 1 has none until the end."""

    size: Dim
    twin: "_Index | None" = None  # the same letter in the other operand


_Layout = list[list[_Index]]  # for each axis, the indices that it runs over


class _Operand(NamedTuple):
    source: ir.Value
    own: _Layout  # of `source`
    parts: _Layout  # as the product reads it: the batch, the axis that stays, and the one that is summed
    views: list[ir.Node]


def restore_einsum(squeeze: ir.Node, opset: int) -> bool:
    """Turns `squeeze` into the Einsum that ends in it, if there is one."""
    ending = _ending(squeeze)
    if not ending or opset < _FIRST_OPSET:
        return False
    infer(squeeze, opset)
    for left, right in product(_readings(ending[0], 0), _readings(ending[0], 1)):
        has_views = any(view.op_type == "Unsqueeze" for view in (*left.views, *right.views))
        has_views |= bool(left.views and right.views)
        # tf2onnx marks its Gemms with a beta of 0. A plain product between reshapes stays as it is.
        if (has_views or ending[0].attributes.get_float("beta") == 0) and _rewrite(
            left, right, ending, opset
        ):
            return True
    return False


def _usual_shape(value: ir.Value) -> tuple[Dim, ...] | None:
    """The spelling's Reshapes compute their targets, so a length of 0 would copy another."""
    shape = shape_of(value)
    return None if shape is None else tuple(map(dims.as_usual, shape))


def _source(node: ir.Node) -> ir.Node | None:
    producer = node.inputs[0].producer() if node.inputs and node.inputs[0] else None
    return producer if producer and producer.graph is node.graph and not producer.domain else None


def _ending(squeeze: ir.Node) -> list[ir.Node]:
    """The product, its Reshape, perhaps a Transpose, and `squeeze`. Each alone reads the one before."""
    nodes = [squeeze]
    for op_types in ("Transpose",), ("Reshape",), ("MatMul", "Gemm"):
        if (node := _source(nodes[0])) and node.op_type in op_types:
            value = node.outputs[0]
            if value.is_graph_output() or any(
                use.node is not nodes[0] and use.node.op_type != "Shape" for use in value.uses()
            ):
                return []
            nodes.insert(0, node)
        elif "Transpose" not in op_types:
            return []
    only_multiplies = nodes[0].attributes.get_float("alpha", 1.0) == 1 and not any(nodes[0].inputs[2:])
    return nodes if only_multiplies and nodes[0].outputs[0].dtype == ir.DataType.FLOAT else []


def _readings(multiplication: ir.Node, side: int) -> Iterator[_Operand]:
    """Through as many views as can be followed first. An Unsqueeze is where the spelling starts."""
    if (value := multiplication.inputs[side]) is None:
        return
    views: list[ir.Node] = []
    node = value.producer()
    while node and node.op_type in _VIEWS and not node.domain and len(views) < _MAX_VIEWS:
        views.insert(0, node)
        node = None if node.op_type == "Unsqueeze" else _source(node)
    sums_last = bool(multiplication.attributes.get_int("trans" + "AB"[side], 0)) == bool(side)
    for start in range(len(views) + 1):
        source = views[start].inputs[0] if views[start:] else value
        if source is None or (shape := _usual_shape(source)) is None:
            continue
        if (producer := source.producer()) and op_of(producer).quantizes:  # which onnxruntime fuses
            return
        own = [[] if size == 1 else [_Index(size)] for size in shape]
        if (layout := _through(own, views[start:])) is not None and len(layout) in (2, 3):
            *batch, rows, columns = layout
            matrix = [rows, columns] if sums_last else [columns, rows]
            yield _Operand(source, own, [[*chain(*batch)], *matrix], views[start:])


def _through(layout: _Layout, views: Sequence[ir.Node]) -> _Layout | None:
    """None if a view cuts an index."""
    for view in views:
        if (shape := _usual_shape(view.outputs[0])) is None:
            return None
        if view.op_type == "Transpose":
            layout = [layout[axis] for axis in view.attributes.get_ints("perm") or range(len(layout))[::-1]]
            continue
        indices, layout = [*chain(*layout)], []
        for size in shape:
            ends = (end for end in range(len(indices) + 1) if _is_size(size, indices[:end]))
            if (end := next(ends, None)) is None:
                return None
            layout.append(indices[:end])
            del indices[:end]
        if indices:
            return None
    return layout


def _is_size(size: Dim, indices: list[_Index]) -> bool:
    if len(indices) == 1 and (twin := indices[0].twin):
        own = indices[0].size
        return size in (dims.larger(own, twin.size), dims.broadcast(own, twin.size))
    return size == dims.product(index.size for index in indices)


def _rewrite(left: _Operand, right: _Operand, ending: list[ir.Node], opset: int) -> bool:
    sizes = [size for size in _usual_shape(ending[1].outputs[0]) or () if size != 1]
    if is_constant(right.source):
        right = _cut(right, left, sizes[len(left.parts[0] + left.parts[1]) :])
    elif is_constant(left.source):
        left = _cut(left, right, sizes[len(right.parts[0]) : len(sizes) - len(right.parts[1])])
    if not all(_pair(left.parts[part], right.parts[part]) for part in (0, 2)):
        return False
    result = _through([left.parts[0], left.parts[1], right.parts[1]], ending[1:])
    if result is None or any(len(axis) > 1 for axis in result):
        return False
    equation = _equation(left.own, right.own, result)
    operands = [_as_value(operand, ending[-1], opset) for operand in (left, right)] if equation else []
    if not equation or None in operands:
        return False
    einsum = ending[-1]
    absorbed = {origin for node in (*left.views, *right.views, *ending[1:]) for origin in origins_of(node)}
    set_absorbed(einsum, tuple(sorted(absorbed)))
    set_origins(einsum, *origins_of(ending[0]))
    einsum.op_type = "Einsum"
    einsum.attributes.clear()
    einsum.attributes["equation"] = ir.AttrString("equation", equation)
    einsum.resize_inputs(2)
    for position, value in enumerate(operands):
        einsum.replace_input_with(position, value)
    return True


def _cut(weight: _Operand, other: _Operand, kept: list[Dim]) -> _Operand:
    """A weight is stored flattened. The other operand and the result tell its axes."""
    wanted = [[index.size for index in other.parts[0]], kept, [index.size for index in other.parts[2]]]
    pieces = {}
    for part, sizes in zip(weight.parts, wanted, strict=True):
        whole = dims.product(index.size for index in part)
        if len(part) == 1 and whole == dims.product(sizes) and all(isinstance(size, int) for size in sizes):
            pieces[part[0]] = [*map(_Index, sizes)]
    own = [[piece] for axis in weight.own for index in axis for piece in pieces.get(index, axis)]
    parts = [[piece for index in part for piece in pieces.get(index, [index])] for part in weight.parts]
    return weight._replace(own=own, parts=parts)


def _pair(ours: list[_Index], theirs: list[_Index]) -> bool:
    """The product runs only if the two flattened axes agree, which settles one pair of sizes."""
    pairs = list(zip(ours, theirs, strict=False))
    doubtful = [(one.size, other.size) for one, other in pairs if one.size != other.size]
    for one, other in pairs:
        one.twin = other
    return len(ours) == len(theirs) and len(doubtful) <= 1


def _equation(left: _Layout, right: _Layout, result: _Layout) -> str | None:
    """The operands' axes of size 1 share letters, as far as the result does not need them apart."""
    ones = [layout.count([]) for layout in (left, right, result)]
    if ones[2] > ones[0] + ones[1] or len(left + right) > len(ascii_lowercase):
        return None
    free = iter(ascii_lowercase[max(ones) :])
    letters: dict[_Index | None, str] = {}
    for [index] in filter(None, left + right):
        letters[index] = letters[index.twin] = letters.get(index) or next(free)

    def spelled(layout: _Layout, skipped: int = 0) -> str:
        spare = iter(ascii_lowercase[skipped:])
        return "".join(letters[axis[0]] if axis else next(spare) for axis in layout)

    skipped = ones[2] - ones[1] if ones[2] > max(ones[:2]) else 0
    return f"{spelled(left)},{spelled(right, skipped)}->{spelled(result)}"


def _as_value(operand: _Operand, reader: ir.Node, opset: int) -> ir.Value | None:
    shape = tuple(axis[0].size if axis else 1 for axis in operand.own)
    if shape == _usual_shape(operand.source):
        return operand.source
    assert reader.graph is not None
    reshape = ir.Node(
        "", "Reshape", [operand.source, pooled_constant(reader.graph, np.array(shape, np.int64))]
    )
    reshape.outputs[0].name = operand.source.name
    infer(reshape, opset)
    weight = folded(reader.graph, reshape, opset, op_of(reshape))
    reshape.resize_inputs(0)
    return weight
