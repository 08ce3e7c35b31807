"""Gathers, scatters and masks made from positions."""

import numpy as np
import onnx_ir as ir

from matcher.load.tensorflow.builder import UnsupportedError
from matcher.load.tensorflow.ops.context import INT64, Op, converts
from matcher.load.tensorflow.ops.elementwise import read_variable, where
from matcher.load.tensorflow.sizes import as_integers

_MINUS_ONE, _ZERO, _ONE = (np.array(number, np.int64) for number in (-1, 0, 1))


@converts("Gather", "GatherV2", "ResourceGather", arity=2)
def _gather(op: Op) -> ir.Value:
    data = read_variable(op) if op.node.op == "ResourceGather" else op[0]
    indices = op[1] if op[1].dtype in (ir.DataType.INT32, INT64) else op.cast(op[1], INT64)
    if (batch := op.node.get("batch_dims", "i", 0)) < 0:
        batch += op.rank(indices)
    axis = op.integer(2) if len(op.inputs) > 2 else batch
    if not batch:
        return op.emit("Gather", data, indices, axis=axis)
    # GatherND takes the axis after the batch, so move ours there and the result's back.
    rank, picked = op.rank(data), op.rank(indices) - batch
    axis += rank if axis < 0 else 0
    if not 0 < batch <= axis < rank or picked < 0:
        raise UnsupportedError(f"with axis {axis} and batch_dims {batch}")
    moved = op.transposed(data, [*range(batch), axis, *range(batch, axis), *range(axis + 1, rank)])
    found = op.emit("GatherND", moved, op.emit("Unsqueeze", op.cast(indices, INT64), [-1]), batch_dims=batch)
    between, after = range(batch + picked, axis + picked), range(axis + picked, rank - 1 + picked)
    return op.transposed(found, [*range(batch), *between, *range(batch, batch + picked), *after])


@converts("GatherNd", "ResourceGatherNd", arity=2)
def _gather_nd(op: Op) -> ir.Value:
    data = read_variable(op) if op.node.op == "ResourceGatherNd" else op[0]
    indices = op.cast(op[1], INT64)
    if not _ignores_bad_indices(op):
        return op.emit("GatherND", data, indices)
    if not (depth := (op.shape(indices) or (None,))[-1]):
        raise UnsupportedError("ignoring bad indices of unknown length")
    inside = op.emit(
        "And",
        op.emit("Less", _MINUS_ONE, indices),
        op.emit("Less", indices, op.emit("Shape", data, end=depth)),
    )
    found = op.emit("GatherND", data, op.emit("Where", inside, indices, _ZERO))
    good = op.emit("ReduceMin", op.cast(inside, ir.DataType.INT32), [-1], keepdims=0)
    if (rest := op.rank(data) - depth) > 0:
        good = op.emit("Unsqueeze", good, list(range(-rest, 0)))
    return where(op, op.cast(good, ir.DataType.BOOL), found, op.value(op.number(0, found)))


def _ignores_bad_indices(op: Op) -> bool:
    """Otherwise they are an error in TensorFlow, while ONNX counts a negative one from the end."""
    return bool(op.node.get("bad_indices_policy", "s", "") == "IGNORE")


def _scatter_indices(op: Op, position: int) -> ir.Value:
    if _ignores_bad_indices(op):
        raise UnsupportedError("ignoring bad indices")
    return op.cast(op[position], INT64)


@converts("ScatterNd", arity=3, typed=slice(1, 2))
def _scatter_into_zeros(op: Op) -> ir.Value:
    zeros = op.sized(op.emit("Expand", op.number(0, op[1]), op.vector(2)), op.sizes(2))
    return op.emit("ScatterND", zeros, _scatter_indices(op, 0), op[1], reduction="add")


@converts("TensorScatterUpdate", "TensorScatterAdd", arity=3)
def _scatter(op: Op) -> ir.Value:
    reduction = "add" if op.node.op == "TensorScatterAdd" else "none"
    return op.emit("ScatterND", op[0], _scatter_indices(op, 1), op[2], reduction=reduction)


@converts("Where")
def _positions_of_truth(op: Op) -> ir.Value:
    return op.transposed(op.emit("NonZero", op[0]), [1, 0])


@converts("OneHot", arity=4, typed=slice(2, 4))
def _one_hot(op: Op) -> ir.Value:
    """ONNX's op counts a negative index from the end, where TensorFlow's gives a row that is all off."""
    axis = op.node.get("axis", "i", -1)
    classes = op.sized(op.emit("Range", _ZERO, op.cast(op[1], INT64), _ONE), op.sizes(1))
    if axis != -1 and (after := op.rank(op[0]) - max(axis, 0)) > 0:
        classes = op.emit("Unsqueeze", classes, list(range(1, after + 1)))
    hit = op.emit("Equal", op.emit("Unsqueeze", op.cast(op[0], INT64), [axis]), classes)
    return where(op, hit, op[2], op[3])


@converts("MatrixBandPart", "BatchMatrixBandPart", arity=3)
def _band_part(op: Op) -> ir.Value:
    """A negative count keeps the whole triangle."""
    result = op[0]
    for position, upper in ((1, 1), (2, 0)):
        if (known := as_integers(op.sizes(position))) and known[0] < 0:
            continue
        if known:
            diagonal = op.value(np.array(-known[0] if upper else known[0], np.int64))
        else:
            count = op.cast(op[position], INT64)
            count = op.emit("Where", op.emit("Less", count, _ZERO), np.array(2**31, np.int64), count)
            diagonal = op.emit("Neg", count) if upper else count
        result = op.emit("Trilu", result, diagonal, upper=upper)
    return result
