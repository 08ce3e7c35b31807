"""Slice and StridedSlice."""

from typing import NamedTuple

import onnx_ir as ir

from matcher.graph.dims import Dim, never_negative
from matcher.load.tensorflow.ops.context import END, Element, Op, converts
from matcher.load.tensorflow.ops.layout import reverse
from matcher.support.errors import InputError


class _Cut(NamedTuple):
    axis: int
    start: Element
    stop: Element
    step: int = 1


def _apply(op: Op, value: ir.Value, cuts: list[_Cut]) -> ir.Value:
    cuts = [cut for cut in cuts if cut[1:] != (0, END, 1)]
    if not cuts:
        return value
    axes, starts, stops, steps = map(list, zip(*cuts, strict=True))
    strides = [steps] if set(steps) != {1} else []
    result = op.emit("Slice", value, op.joined(starts), op.joined(stops), axes, *strides)
    if (shape := op.shape(value)) is None:
        return result
    return op.sized(
        result, tuple(None if {at, at - len(shape)} & {*axes} else n for at, n in enumerate(shape))
    )


def _plus(op: Op, left: Element, right: Element) -> Element:
    if isinstance(left, int) and isinstance(right, int):
        return left + right
    return right if left == 0 else op.emit("Add", op.joined([left]), op.joined([right]))


def _unless_minus_one(op: Op, tested: Element, known: Dim | None, stop: Element) -> Element:
    """`stop`, or the end of the axis if `tested` is -1."""
    if isinstance(tested, int):
        return END if tested == -1 else stop
    if known is not None and never_negative(known):
        return stop
    return op.emit("Where", op.emit("Equal", tested, [-1]), [END], op.joined([stop]))


@converts("Slice", arity=3)
def _slice(op: Op) -> ir.Value:
    starts, lengths, known = op.elements(1), op.elements(2), op.sizes(2) or ()
    if len(starts) != len(lengths):
        raise InputError("its begin and size differ in length")
    cuts = [
        _Cut(axis, start, _unless_minus_one(op, length, known[axis], _plus(op, start, length)))
        for axis, (start, length) in enumerate(zip(starts, lengths, strict=True))
    ]
    return op.sized(_apply(op, op[0], cuts), known)


def _mirrored(op: Op, index: Element) -> Element:
    return -1 - index if isinstance(index, int) else op.emit("Sub", [-1], index)


@converts("StridedSlice", arity=4)
def _strided_slice(op: Op) -> ir.Value:
    """Axes after the ellipsis count from the end, so the rank is not needed."""
    starts, stops, steps, known = op.elements(1), op.elements(2), op.integers(3), op.sizes(1) or ()
    count = len(steps)

    def mask(name: str) -> set[int]:
        bits = op.node.get(f"{name}_mask", "i", 0)
        return {index for index in range(count) if bits >> index & 1}

    ellipsis, from_start, to_end = mask("ellipsis"), mask("begin"), mask("end")
    added = mask("new_axis") - ellipsis
    shrunk = mask("shrink_axis") - added - ellipsis
    if len(ellipsis) > 1 or not len(starts) == len(stops) == count:
        raise InputError("its begin, end, strides and masks do not agree")

    def axis_of(index: int, absent: set[int]) -> int:
        if index < min(ellipsis, default=count):
            return sum(other not in absent for other in range(index))
        return -sum(other not in absent for other in range(index, count))

    cuts, backwards = [], []
    for index in sorted(set(range(count)) - added - ellipsis):
        axis, start, stop, step = axis_of(index, added), starts[index], stops[index], steps[index]
        if step == 0:
            raise InputError("a stride is zero")
        if index in shrunk:
            cuts.append(_Cut(axis, start, _unless_minus_one(op, start, known[index], _plus(op, start, 1))))
            continue
        if step < 0:  # ONNX clamps a backward slice differently, so go forwards over the reverse
            backwards.append(axis)
            start, stop = _mirrored(op, start), _mirrored(op, stop)
        cuts.append(
            _Cut(axis, 0 if index in from_start else start, END if index in to_end else stop, abs(step))
        )
    result = _apply(op, reverse(op, op[0], backwards), cuts)
    if shrunk:
        result = op.emit("Squeeze", result, [axis_of(index, added) for index in sorted(shrunk)])
    if added:
        result = op.emit("Unsqueeze", result, [axis_of(index, shrunk) for index in sorted(added)])
    return result
