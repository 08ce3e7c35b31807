"""Find dropout by what it computes: a random mask, and a scale that makes up for it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from matcher.load.tensorflow.nodes import IDENTITIES, SWITCHES, Node, Ref, literal, source
from matcher.load.tensorflow.tensors import numeric_type

_UNIFORM = ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")
_ADD = ("Add", "AddV2")
_DIVIDE = ("RealDiv", "Div")
_SAME_NUMBER = IDENTITIES | SWITCHES | {"Cast"}


class _Rate(NamedTuple):
    """`offset + factor * unknown`, since a rate may be fed at run time."""

    offset: float
    factor: float = 0
    unknown: Ref | None = None

    def complement(self) -> "_Rate":
        return _Rate(1 - self.offset, -self.factor, self.unknown)

    def equals(self, other: "_Rate") -> bool:
        close = math.isclose(self.offset, other.offset, rel_tol=1e-2, abs_tol=1e-6)  # bfloat16 is coarse
        return close and self[1:] == other[1:]


def remove_dropout(nodes: list[Node]) -> int:
    """Returns how many there were."""
    found = [(node, kept) for node in nodes if (kept := _input_of_dropout(node)) is not None]
    for node, kept in found:
        node.forward(kept)
    return len(found)


def _input_of_dropout(node: Node) -> Ref | None:
    for masked, keep in _maskings(node):
        for value, divisor in _scalings(source(masked).node):
            if divisor.equals(keep):
                return value
        dtype = numeric_type(node.get("T", "type", 0))
        if dtype is not None and dtype.is_integer():  # tensor2tensor drops token ids, which have no scale
            return masked
    for scaled, divisor in _scalings(node):
        for value, keep in _maskings(source(scaled).node):
            if divisor.equals(keep):
                return value
    return None


def _either_way(node: Node, *ops: str) -> list[tuple[Ref, Ref]]:
    if node.op not in ops or len(node.inputs) != 2:
        return []
    left, right = node.inputs
    return [(left, right), (right, left)]


def _maskings(node: Node) -> Iterator[tuple[Ref, _Rate]]:
    """Readings of the node as a value of which a random share is kept."""
    candidates = _either_way(node, "Mul")
    if node.op in ("Select", "SelectV2") and len(node.inputs) == 3 and _is_zero(node.inputs[2]):
        candidates = [(node.inputs[1], node.inputs[0])]
    for value, mask in candidates:
        if (keep := _share_kept(source(mask, _SAME_NUMBER | {"BroadcastTo"}).node)) is not None:
            yield value, keep


def _scalings(node: Node) -> Iterator[tuple[Ref, _Rate]]:
    """Readings of the node as a value and what it is divided by."""
    for value, divisor in _either_way(node, *_DIVIDE)[:1]:
        yield value, _rate(divisor)
    for value, factor in _either_way(node, "Mul"):
        if (scale := _rate(factor)).unknown is None and scale.offset:
            yield value, _Rate(1 / scale.offset)
        for one, divisor in _either_way(source(factor, _SAME_NUMBER).node, *_DIVIDE)[:1]:
            if _rate(one) == _Rate(1):
                yield value, _rate(divisor)


def _share_kept(mask: Node) -> _Rate | None:
    if mask.op == "Floor" and mask.inputs:
        for noise, keep in _either_way(source(mask.inputs[0]).node, *_ADD):
            if _is_uniform(noise):
                return _rate(keep)
    comparisons = _either_way(mask, "Less", "LessEqual", "Greater", "GreaterEqual")
    for swapped, (noise, threshold) in enumerate(comparisons):
        if _is_uniform(noise):
            keeps_low = mask.op.startswith("Less") != swapped
            return _rate(threshold) if keeps_low else _rate(threshold).complement()
    return None


def _is_uniform(ref: Ref) -> bool:
    """Noise between 0 and 1, which TensorFlow may spell `noise * (1 - 0) + 0`."""
    node = source(ref, _SAME_NUMBER).node
    for ops, neutral in ((_ADD, _Rate(0)), (("Mul",), _Rate(1))):
        for rest, operand in _either_way(node, *ops):
            if _rate(operand) == neutral:
                node = source(rest).node
                break
    return node.op in _UNIFORM


def _is_zero(ref: Ref) -> bool:
    node = source(ref).node
    if node.op == "Fill" and len(node.inputs) == 2:
        ref = node.inputs[1]
    return node.op == "ZerosLike" or ((value := literal(ref)) is not None and not value.any())


def _rate(ref: Ref, depth: int = 3) -> _Rate:
    ref = source(ref, _SAME_NUMBER)
    if (value := literal(ref)) is not None and value.size == 1:
        return _Rate(float(value.item()))
    if depth and ref.node.op == "Sub" and len(ref.node.inputs) == 2:
        left, right = (_rate(operand, depth - 1) for operand in ref.node.inputs)
        if left.unknown is None:
            return _Rate(left.offset - right.offset, -right.factor, right.unknown)
    return _Rate(0, 1, ref)
