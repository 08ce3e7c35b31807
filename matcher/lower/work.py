"""An estimate of what a node costs, from shapes alone."""

import math
from collections.abc import Collection
from itertools import chain

import onnx_ir as ir

from matcher.graph.facts import Shape, shape_of
from matcher.graph.nesting import graphs_in
from matcher.ops import op_of

_ASSUMED_LENGTH = 64  # of an axis that is set at run time, unless it is the batch
_PASS = 8  # multiply-adds that take as long as reading and writing one element
_SUMS_LAST_AXIS = ("MatMul", "Gemm", "Einsum")  # as parts of names, so MatMulInteger and FusedGemm too


def share_of_work(model: ir.Model, nodes: Collection[ir.Node]) -> float:
    """The part of the model's work that `nodes` do, from 0 to 1. The body of an If or Loop counts once."""
    if not nodes:
        return 0.0
    inside = total = 0.0
    for node in chain.from_iterable(graphs_in(model.graph)):
        work = work_of(node)
        total += work
        inside += work * (node in nodes)
    return inside / total if total else 0.0


def multiplies(node: ir.Node) -> bool:
    """Whether it is a matrix product or a convolution, or holds one."""
    return any(name in node.op_type for name in (*_SUMS_LAST_AXIS, "Conv", "Attention"))


def work_of(node: ir.Node) -> float:
    """In multiply-adds."""
    op, first = op_of(node), node.inputs[0] if node.inputs else None
    if first is None or not node.outputs or op.keeps_order:
        return 0
    results = _count(shape_of(node.outputs[0]))
    if op.elementwise or op.moves or node.op_type == "Shape" or "Gather" in node.op_type:
        return _PASS * results
    sizes = _assumed(shape_of(first)) or [_ASSUMED_LENGTH, 1]
    elements, width = math.prod(sizes), sizes[-1]
    operands = [(value, _assumed(shape_of(value))) for value in node.inputs[1:] if value is not None]
    weights = [shape for value, shape in operands if value.const_value is not None and len(shape) > 1]
    if "Conv" in node.op_type and operands:
        positions = elements if "Transpose" in node.op_type or results == 1 else results
        return positions * math.prod(operands[0][1][1:])
    if results > 1 and any(name in node.op_type for name in _SUMS_LAST_AXIS):
        return results * (width + _PASS)
    # Recurrent and attention ops, and products of unknown shape, take each row through their weights.
    return _PASS * elements + elements / max(width, 1) * sum(map(math.prod, weights))


def _assumed(shape: Shape | None) -> list[int]:
    sizes = [size if type(size) is int else _ASSUMED_LENGTH for size in shape or ()]
    if shape and len(shape) > 2 and type(shape[0]) is not int:
        sizes[0] = 1
    return sizes


def _count(shape: Shape | None) -> int:
    return math.prod(_assumed(shape))
