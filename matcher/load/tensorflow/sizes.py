"""Follow arithmetic on shapes, since many TensorFlow ops take as inputs what ONNX needs as constants."""

import math
import operator
from collections.abc import Callable
from typing import TypeAlias

from matcher.graph.dims import Dim, is_unwieldy, unknown
from matcher.load.tensorflow.limits import MAX_RANK
from matcher.load.tensorflow.nodes import IDENTITIES, Node, Ref, literal, source
from matcher.load.tensorflow.tensors import StaticShape

# The elements of an integer scalar or short vector. None stands for one that may be anything.
Sizes: TypeAlias = tuple[Dim | None, ...]

_ARITHMETIC: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
}
_DIVISIONS = {"FloorDiv": operator.floordiv, "FloorMod": operator.mod}


def as_integers(sizes: Sizes | None) -> list[int] | None:
    integers = [size for size in sizes or () if isinstance(size, int)]
    return integers if sizes is not None and len(integers) == len(sizes) else None


class SizeTracker:
    def __init__(self, shape_of: Callable[[Ref], StaticShape | None]) -> None:
        self._shape_of = shape_of
        self._sizes: dict[Ref, Sizes] = {}
        self._dims: dict[Ref, Sizes] = {}

    def sizes(self, ref: Ref) -> Sizes | None:
        """None if even the length is unknown."""
        return self._sizes.get(ref)

    def dims(self, ref: Ref) -> Sizes | None:
        """The shape of any value, with the same symbols each time."""
        if (shape := self._shape_of(ref)) is None:
            return None
        return self._dims.setdefault(
            source(ref), tuple(unknown() if size is None else size for size in shape)
        )

    def record(self, ref: Ref, converted: bool) -> None:
        """Take in an int32 or int64 value, after its inputs."""
        shape = self._shape_of(ref)
        if (
            shape is None
            or len(shape) > 1
            or (length := shape[0] if shape else 1) is None
            or length > MAX_RANK
        ):
            return
        found = self._evaluate(ref) if converted else None
        self._sizes[ref] = found if found is not None and len(found) == length else (None,) * length

    def _evaluate(self, ref: Ref) -> Sizes | None:
        node = ref.node
        if node.op == "Const":
            return None if (array := literal(ref)) is None else tuple(array.ravel().tolist())
        if node.op == "IdentityN":
            return self.sizes(node.inputs[ref.port])
        if node.op in ("Shape", "ShapeN", "VariableShape"):
            return self.dims(node.inputs[ref.port])
        if node.op == "Rank":
            return None if (shape := self._shape_of(node.inputs[0])) is None else (len(shape),)
        operands = [sizes for operand in node.inputs if (sizes := self.sizes(operand)) is not None]
        if not operands or len(operands) != len(node.inputs):
            return None
        if node.op == "Unpack":
            return operands[0][ref.port : ref.port + 1]
        found = _apply(node, operands)
        return None if found is None else tuple(map(_bounded, found))


def _bounded(size: Dim | None) -> Dim | None:
    """Give up where int32 would wrap, or where a polynomial grows."""
    if isinstance(size, int):
        return size if -(2**31) <= size < 2**31 else None
    return None if size is None or is_unwieldy(size) else size


def _apply(node: Node, operands: list[Sizes]) -> Sizes | None:
    first, *rest = operands
    if node.op in IDENTITIES or node.op in ("Cast", "Reshape", "Squeeze", "ExpandDims"):
        return first
    if node.op in ("Pack", "ConcatV2"):
        return tuple(size for sizes in (operands if node.op == "Pack" else operands[:-1]) for size in sizes)
    if node.op in _ARITHMETIC or node.op in _DIVISIONS:
        left, right = first * (len(rest[0]) if len(first) == 1 else 1), rest[0]
        right *= len(left) if len(right) == 1 else 1
        return tuple(_combine(node.op, a, b) for a, b in zip(left, right, strict=False))
    constants = [integers for sizes in rest if (integers := as_integers(sizes)) is not None]
    if len(constants) != len(rest):
        return None
    if node.op == "Prod" and constants[0]:
        total: Dim | None = 1
        for size in first:
            total = _bounded(_combine("Mul", total, size))
        return (total,)
    if node.op in ("Gather", "GatherV2"):
        return tuple(first[index] if 0 <= index < len(first) else None for index in constants[0])
    if node.op == "StridedSlice" and all(len(integers) == 1 for integers in constants):
        return _slice(node, first, *(integers[0] for integers in constants[:3]))
    if node.op == "Range" and (start := as_integers(first)) and math.prod(map(len, constants)) == 1:
        [limit], [step] = constants[:2]
        return tuple(range(start[0], limit, step)[: MAX_RANK + 1]) if step else None
    return None


def _combine(op: str, left: Dim | None, right: Dim | None) -> Dim | None:
    if op in _DIVISIONS:
        return (
            _DIVISIONS[op](left, right)
            if isinstance(left, int) and isinstance(right, int) and right
            else None
        )
    return None if left is None or right is None else _ARITHMETIC[op](left, right)


def _slice(node: Node, sizes: Sizes, begin: int, end: int, step: int) -> Sizes | None:
    def masked(mask: str) -> bool:
        return bool(node.get(f"{mask}_mask", "i", 0) & 1)

    if masked("ellipsis") or masked("new_axis") or not step:
        return None
    if masked("shrink_axis"):
        return sizes[begin : begin + 1 or None]
    return sizes[None if masked("begin") else begin : None if masked("end") else end : step]
