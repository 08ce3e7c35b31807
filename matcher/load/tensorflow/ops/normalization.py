"""FusedBatchNorm, and the LayerNorm that Keras 2 spells with it."""

from collections.abc import Callable

import onnx_ir as ir

from matcher.graph.dims import Dim
from matcher.load.tensorflow.nodes import Node, Ref, literal, source
from matcher.load.tensorflow.ops.context import Op, converts
from matcher.load.tensorflow.sizes import Sizes

_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")


def _widened(op: Op, value: ir.Value) -> ir.Value:
    """TensorFlow's kernel works in float32 on narrower input."""
    return value if value.dtype == ir.DataType.DOUBLE else op.cast(value, ir.DataType.FLOAT)


def _divided_by_spread(op: Op, centred: ir.Value, variance: ir.Value) -> ir.Value:
    epsilon = op.number(op.node.get("epsilon", "f", 1e-4), centred)
    return op.emit("Div", centred, op.emit("Sqrt", op.emit("Add", variance, epsilon)))


def _standardized(op: Op, value: ir.Value, axes: list[int]) -> ir.Value:
    centred = op.emit("Sub", value, op.emit("ReduceMean", value, axes, keepdims=1))
    variance = op.emit("ReduceMean", op.emit("Mul", centred, centred), axes, keepdims=1)
    return _divided_by_spread(op, centred, variance)


@converts(*_BATCH_NORMS, arity=5)
def _batch_norm(op: Op) -> ir.Value:
    """Only the first output: the others serve training."""
    layout = op.node.get("data_format", "s", "NHWC")
    rank = 5 if "D" in layout else 4
    channel = 1 if layout.startswith("NC") else rank - 1

    def by_channel(value: ir.Value) -> ir.Value:
        return op.emit("Unsqueeze", value, list(range(1, rank - 1))) if channel == 1 else value

    data = _widened(op, op[0])
    if op.node.get("is_training", "b", True):
        result = _standardized(op, data, [axis for axis in range(rank) if axis != channel])
    else:
        result = _divided_by_spread(op, op.emit("Sub", data, by_channel(op[3])), by_channel(op[4]))
    result = op.emit("Add", op.emit("Mul", result, by_channel(op[1])), by_channel(op[2]))
    return op.cast(result, op.dtype(op[0]))


def layer_norm_behind(reshape: Op, reshaped: Callable[[ir.Value], ir.Value]) -> ir.Value | None:
    """Convert `Reshape(FusedBatchNorm(Reshape(x, [1, rows, n, 1]), ones, zeros), shape)`.

    If the last axes of `shape` provably hold n elements, that is a norm of `Reshape(x, shape)` over them.
    """
    norm, port = source(reshape.node.inputs[0])
    if port or not _is_plain_norm_of_rows(norm):
        return None
    flattening = source(norm.inputs[0]).node
    if flattening.op != "Reshape" or flattening.defect:
        return None
    tracker, original = reshape.scope.tracker, flattening.inputs[0]
    flat, shape = tracker.sizes(flattening.inputs[1]) or (), reshape.sizes(1) or ()
    if len(flat) != 4 or (flat[0], flat[3]) != (1, 1) or not (count := _axes_holding(flat[2], shape)):
        return None
    value = reshape.scope.values[original]
    if shape != tracker.dims(original):
        value = reshaped(value)
    op = Op(reshape.scope, norm)  # the arithmetic is listed under the FusedBatchNorm
    result = _standardized(op, _widened(op, value), list(range(-count, 0)))
    return reshape.emit("Identity", op.cast(result, op.dtype(value)))


def _is_plain_norm_of_rows(node: Node) -> bool:
    return (
        node.op in _BATCH_NORMS
        and not node.defect
        and node.get("is_training", "b", True)
        and node.get("data_format", "s") == "NCHW"
        and _is_filled_with(node.inputs[1], 1)
        and _is_filled_with(node.inputs[2], 0)
    )


def _is_filled_with(ref: Ref, number: int) -> bool:
    node = source(ref).node
    array = literal(node.inputs[1] if node.op == "Fill" and not node.defect else ref)
    return array is not None and bool((array == number).all())


def _axes_holding(count: Dim | None, shape: Sizes) -> int:
    """How many of the last axes multiply to `count`; 0 if that cannot be shown."""
    held: Dim = 1
    for axes, size in enumerate(reversed(shape), 1):
        if size is None or size == -1:
            break
        held *= size
        if held == count:
            return axes
    return 0
