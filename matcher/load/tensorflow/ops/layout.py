"""Shapes, tensors made from shapes, and rearrangement."""

import numpy as np
import onnx_ir as ir

from matcher.load.tensorflow.builder import UnsupportedError
from matcher.load.tensorflow.nodes import literal
from matcher.load.tensorflow.ops.context import ALL, END, INT64, Op, converts
from matcher.load.tensorflow.ops.elementwise import read_variable
from matcher.load.tensorflow.ops.normalization import layer_norm_behind
from matcher.load.tensorflow.sizes import as_integers
from matcher.support.errors import InputError

_INT32 = ir.DataType.INT32


@converts("Shape", "ShapeN", "VariableShape", typed=ALL)
def _shape(op: Op) -> list[ir.Value]:
    values = [read_variable(op)] if op.node.op == "VariableShape" else op.inputs
    return [op.cast(op.emit("Shape", value), op.type_setting("out_type", _INT32)) for value in values]


@converts("Size")
def _size(op: Op) -> ir.Value:
    return op.cast(op.emit("Size", op[0]), op.type_setting("out_type", _INT32))


@converts("Rank")
def _rank(op: Op) -> ir.Value:
    if (shape := op.shape(op[0])) is not None:
        return op.value(np.array(len(shape), np.int32))
    return op.cast(op.emit("Size", op.emit("Shape", op[0])), _INT32)


@converts("Reshape", arity=2)
def _reshape(op: Op) -> ir.Value:
    def reshaped(value: ir.Value) -> ir.Value:
        # In ONNX a zero copies the input's size, unless told otherwise.
        flags = {"allowzero": 1} if (known := as_integers(op.sizes(1))) is None or 0 in known else {}
        return op.sized(op.emit("Reshape", value, op.vector(1), **flags), op.sizes(1))

    return layer_norm_behind(op, reshaped) or reshaped(op[0])


@converts("Transpose", arity=2)
def _transpose(op: Op) -> ir.Value:
    order = op.integers(1)
    return op.transposed(op[0], [axis + len(order) if axis < 0 else axis for axis in order])


@converts("ExpandDims", arity=2)
def _expand_dims(op: Op) -> ir.Value:
    return op.emit("Unsqueeze", op[0], op.vector(1))


@converts("Squeeze")
def _squeeze(op: Op) -> ir.Value:
    axes = list(dict.fromkeys(op.node.listed("squeeze_dims", "i")))
    return op.emit("Squeeze", op[0], axes) if axes else op.emit("Squeeze", op[0])


@converts("Pack", typed=ALL)
def _pack(op: Op) -> ir.Value:
    axis = op.node.get("axis", "i", 0)
    parts = [op.emit("Unsqueeze", value, [axis]) for value in op.inputs]
    return parts[0] if len(parts) == 1 else op.emit("Concat", *parts, axis=axis)


@converts("Unpack")
def _unpack(op: Op) -> list[ir.Value]:
    axis = op.node.get("axis", "i", 0)
    return [
        op.emit("Squeeze", part, [axis]) for part in _equal_parts(op, op[0], axis, op.node.need("num", "i"))
    ]


@converts("ConcatV2", arity=2, typed=slice(-1))
def _concat(op: Op) -> ir.Value:
    return op.emit("Concat", *op.inputs[:-1], axis=op.integer(-1))


@converts("Concat", arity=2, typed=slice(1, None))
def _concat_axis_first(op: Op) -> ir.Value:
    return op.emit("Concat", *op.inputs[1:], axis=op.integer(0))


def _equal_parts(op: Op, value: ir.Value, axis: int, count: int) -> list[ir.Value]:
    return [value] if count == 1 else op.emit_many("Split", count, value, axis=axis, num_outputs=count)


@converts("Split", arity=2, typed=slice(1, 2))
def _split(op: Op) -> list[ir.Value]:
    return _equal_parts(op, op[1], op.integer(0), op.node.need("num_split", "i"))


@converts("SplitV", arity=3)
def _split_by_sizes(op: Op) -> list[ir.Value]:
    """One size may be -1, for what the others leave."""
    axis, sizes, known = op.integer(2), op.vector(1), as_integers(op.sizes(1))
    if known is None or -1 in known:
        shape = op.shape(op[0]) or ()
        length = shape[axis] if -len(shape) <= axis < len(shape) else None
        if known is not None and length is not None:
            sizes = op.value([length - sum(known) - 1 if size == -1 else size for size in known])
        else:
            whole = op.emit("Gather", op.emit("Shape", op[0]), [axis])
            rest = op.emit("Sub", whole, op.emit("Add", op.emit("ReduceSum", sizes), [1]))
            sizes = op.emit("Where", op.emit("Equal", sizes, [-1]), rest, sizes)
    parts = op.emit_many("Split", op.node.need("num_split", "i"), op[0], sizes, axis=axis)
    if (shape_before := op.shape(op[0])) is not None:
        others = tuple(
            None if axis in (at, at - len(shape_before)) else n for at, n in enumerate(shape_before)
        )
        parts = [op.sized(part, others) for part in parts]
    return parts


@converts("Tile", arity=2)
def _tile(op: Op) -> ir.Value:
    return op.emit("Tile", op[0], op.vector(1))


@converts("BroadcastTo", arity=2)
def _broadcast_to(op: Op) -> ir.Value:
    return op.sized(op.emit("Expand", op[0], op.vector(1)), op.sizes(1))


@converts("Fill", arity=2, typed=slice(1, 2))
def _fill(op: Op) -> ir.Value:
    return op.sized(op.emit("Expand", op[1], op.vector(0)), op.sizes(0))


@converts("ZerosLike", "OnesLike")
def _fill_like(op: Op) -> ir.Value:
    filled = op.emit("Expand", op.number(op.node.op == "OnesLike", op[0]), op.emit("Shape", op[0]))
    return op.sized(filled, op.shape(op[0]))


@converts("Range", arity=3)
def _range(op: Op) -> ir.Value:
    start, limit, step = op.inputs[:3]
    if op.dtype(start).is_floating_point():
        # TensorFlow counts in the operands' type and onnxruntime in float64, which can give one more.
        count = op.emit("Ceil", op.emit("Abs", op.emit("Div", op.emit("Sub", limit, start), step)))
        steps = op.emit("Range", np.array(0, np.int64), op.cast(count, INT64), np.array(1, np.int64))
        return op.emit("Add", start, op.emit("Mul", op.cast(steps, op.dtype(start)), step))
    result = op.emit("Range", start, limit, step)
    match [as_integers(op.sizes(position)) for position in range(3)]:
        case [[first], [end], [gap]] if gap:
            return op.sized(result, (min(END, max(0, -((first - end) // gap))),))
    return result


@converts("ReverseV2", arity=2)
def _reverse(op: Op) -> ir.Value:
    return reverse(op, op[0], op.integers(1))


def reverse(op: Op, value: ir.Value, axes: list[int]) -> ir.Value:
    count = len(axes)
    return op.emit("Slice", value, [-1] * count, [-END - 1] * count, axes, [-1] * count) if axes else value


@converts("Pad", "PadV2", "MirrorPad", arity=2)
def _pad(op: Op) -> ir.Value:
    """TensorFlow lists (before, after) for each axis; ONNX lists every before, then every after."""
    if op.node.op == "MirrorPad" and op.node.need("mode", "s") != "REFLECT":
        raise UnsupportedError("in SYMMETRIC mode")
    if (pairs := literal(op.node.inputs[1])) is None:
        pads = op.emit("Reshape", op.transposed(op.cast(op[1], INT64), [1, 0]), [-1])
    elif pairs.ndim == 2 and pairs.shape[1] == 2 and pairs.dtype.kind == "i":
        pads = op.value(pairs.T.ravel().tolist())
    else:
        raise InputError("its paddings must be pairs of integers")
    mode = "reflect" if op.node.op == "MirrorPad" else "constant"
    return op.emit("Pad", op[0], pads, *op.inputs[2:3], mode=mode)
