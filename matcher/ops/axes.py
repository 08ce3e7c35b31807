"""Which axes an op keeps apart: a place along one needs only the same place of the operands."""

import onnx_ir as ir

from matcher.graph.facts import shape_of
from matcher.graph.operands import setting

# Each takes a node whose ranks are known, a negative axis of its result, and the opset. It gives that axis in
# each operand that has it, by position, or nothing if the op mixes places along it.


def broadcast(node: ir.Node, axis: int, opset: int) -> dict[int, int]:
    shapes = ((at, shape_of(value)) for at, value in enumerate(node.inputs) if value)
    return {at: axis for at, shape in shapes if shape and len(shape) >= -axis and shape[axis] != 1}


def matmul(node: ir.Node, axis: int, opset: int) -> dict[int, int]:
    if axis == -1 or any(len(shape_of(value) or ()) < 2 for value in node.inputs if value):
        return {}
    return {0: axis} if axis == -2 else broadcast(node, axis, opset)


def gemm(node: ir.Node, axis: int, opset: int) -> dict[int, int]:
    if axis != -2 or setting(node, "transA", opset):
        return {}
    return {at: axis for at in broadcast(node, axis, opset) if at != 1}


def transpose(node: ir.Node, axis: int, opset: int) -> dict[int, int]:
    rank = _rank(node)
    return {0: setting(node, "perm", opset, range(rank)[::-1])[axis] - rank}


def before_axis(node: ir.Node, axis: int, opset: int) -> dict[int, int]:
    first, rank = setting(node, "axis", opset, 1 if opset < 13 else -1), _rank(node)
    return broadcast(node, axis, opset) if axis % rank < first % rank else {}


def reduction(node: ir.Node, axis: int, opset: int) -> dict[int, int]:
    axes, rank = setting(node, "keepdims", opset, 1) and setting(node, "axes", opset), _rank(node)
    return {0: axis} if axes and all(reduced % rank != axis % rank for reduced in axes) else {}


def _rank(node: ir.Node) -> int:
    return len(shape_of(node.outputs[0]) or ())
