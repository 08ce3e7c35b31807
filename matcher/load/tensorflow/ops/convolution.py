"""Convolutions, pools and patches. ONNX puts the channels first."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.load.tensorflow.builder import UnsupportedError
from matcher.load.tensorflow.ops.context import ALL, Op, Operand, converts
from matcher.support.errors import InputError


def _channels_last(op: Op) -> bool:
    layout: str = op.node.get("data_format", "s", "NHWC")
    if layout not in ("NHWC", "NDHWC", "NCHW", "NCDHW"):
        raise UnsupportedError(f"in the layout {layout[:20]}")
    return layout.endswith("C")


def _spatial(op: Op, name: str, count: int) -> list[int]:
    values = op.node.listed(name, "i") or [1] * (count + 2)
    if len(values) != count + 2 or not 0 < min(values) <= max(values) < 2**31:
        raise InputError(f"its {name} must be {count + 2} positive numbers")
    spatial = values[1:-1] if _channels_last(op) else values[2:]
    if math.prod(spatial) != math.prod(values):
        raise UnsupportedError(f"with {name} over the batch or the channels")
    return spatial


def _to_onnx(op: Op, count: int) -> ir.Value:
    order = [0, count + 1, *range(1, count + 1)] if _channels_last(op) else range(count + 2)
    return op.sized(op.transposed(op[0], order), (None,) * (count + 2))


def _from_onnx(op: Op, value: ir.Value, count: int) -> ir.Value:
    return op.transposed(value, [0, *range(2, count + 2), 1]) if _channels_last(op) else value


def _padding(op: Op, data: ir.Value, window: list[int], strides: list[int]) -> dict[str, Any]:
    """`window` includes the gaps of a dilation."""
    mode = op.node.need("padding", "s")
    if mode == "EXPLICIT":
        pads = op.node.listed("explicit_paddings", "i")
        if len(pads) != 2 * len(window) + 4:
            raise InputError("its explicit_paddings do not fit its rank")
        pads = pads[2:-2] if _channels_last(op) else pads[4:]
        return {"pads": pads[::2] + pads[1::2]}
    if mode == "VALID":
        return {}
    if mode != "SAME":
        raise InputError(f"{mode[:20]!r} is not a kind of padding")
    totals = []
    for size, width, stride in zip((op.shape(data) or ())[2:], window, strides, strict=True):
        if size is None and stride > 1:
            return {"auto_pad": "SAME_UPPER"}
        totals.append(max(width - ((size or 0) % stride or stride), 0))
    return {"pads": [total // 2 for total in totals] + [total - total // 2 for total in totals]}


@converts("Conv2D", "Conv3D", "DepthwiseConv2dNative", arity=2, typed=ALL)
def _convolve(op: Op) -> ir.Value:
    count = 3 if op.node.op == "Conv3D" else 2
    sizes = [size for size in op.shape(op[1]) or () if size]
    if len(sizes) != count + 2:
        raise UnsupportedError("with a filter of unknown shape")
    *kernel, reads, writes = sizes
    data, weight = _to_onnx(op, count), op[1]
    groups: int | None
    if op.node.op == "DepthwiseConv2dNative":
        weight, groups = op.emit("Reshape", weight, [*kernel, 1, reads * writes]), reads
    else:
        groups = _groups((op.shape(data) or (None, None))[1], reads, writes)
    weight = op.transposed(weight, [count + 1, count, *range(count)])
    strides, dilations = _spatial(op, "strides", count), _spatial(op, "dilations", count)
    window = [min((size - 1) * gap + 1, 2**31) for size, gap in zip(kernel, dilations, strict=True)]
    padding = _padding(op, data, window, strides)
    if "auto_pad" in padding:
        data, padding = _pad_at_run_time(op, data, window, strides), {}
    settings = {"strides": strides, "dilations": dilations, **padding}
    if groups is None:
        return _from_onnx(op, _group_at_run_time(op, data, weight, reads, writes, settings), count)
    return _from_onnx(op, op.emit("Conv", data, weight, group=groups, **settings), count)


def _groups(channels: int | None, reads: int, writes: int) -> int | None:
    """TensorFlow has no setting for it: a filter that reads fewer channels than there are is grouped."""
    if not channels:
        return 1 if writes == 1 else None
    if channels % reads or writes % (channels // reads):
        raise InputError(f"a filter from {reads} to {writes} channels does not fit an input with {channels}")
    return channels // reads


def _group_at_run_time(
    op: Op, data: ir.Value, weight: ir.Value, reads: int, writes: int, settings: dict[str, Any]
) -> ir.Value:
    """Each group becomes an image of its own and meets every filter. Then each filter's own is picked."""

    def regrouped(value: ir.Value, images: ir.Value, channels: Operand) -> ir.Value:
        shape = op.emit("Concat", images, channels, op.emit("Shape", value, start=2), axis=0)
        known = reads if value is data else None
        return op.sized(
            op.emit("Reshape", value, shape, allowzero=1), (None, known, *(op.shape(value) or ())[2:])
        )

    batch = op.emit("Shape", data, end=1)
    groups = op.emit("Div", op.emit("Shape", data, start=1, end=2), [reads])
    results = op.emit("Conv", regrouped(data, op.emit("Mul", batch, groups), [reads]), weight, **settings)
    filters = op.emit("Range", *(np.array(bound, np.int64) for bound in (0, writes, 1)))
    own_group = op.emit("Div", op.emit("Mul", filters, groups), [writes])
    picked = op.emit("Add", op.emit("Mul", own_group, [writes]), filters)
    result = op.emit("Gather", regrouped(results, batch, op.emit("Mul", groups, [writes])), picked, axis=1)
    return op.sized(result, (*(op.shape(data) or ())[:1], writes, *(op.shape(results) or ())[2:]))


def _pad_at_run_time(op: Op, data: ir.Value, window: list[int], strides: list[int]) -> ir.Value:
    """onnxruntime's auto_pad takes no dilation, and crops where the stride is longer than the window."""
    last = op.emit("Mod", op.emit("Sub", op.emit("Shape", data, start=2), [1]), strides)
    total = op.emit("Max", op.emit("Sub", [width - 1 for width in window], last), [0])
    before = op.emit("Div", total, [2])
    pads = op.emit("Concat", [0, 0], before, [0, 0], op.emit("Sub", total, before), axis=0)
    return op.sized(op.emit("Pad", data, pads), (*(op.shape(data) or ())[:2], *[None] * len(window)))


@converts("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D")
def _pool(op: Op) -> ir.Value:
    count = 3 if op.node.op.endswith("3D") else 2
    data, window, strides = _to_onnx(op, count), _spatial(op, "ksize", count), _spatial(op, "strides", count)
    padding = _padding(op, data, window, strides)
    if "auto_pad" in padding and any(stride > width for stride, width in zip(strides, window, strict=True)):
        raise UnsupportedError("with a stride longer than its window, on an unknown size")
    name = "MaxPool" if op.node.op.startswith("Max") else "AveragePool"
    return _from_onnx(op, op.emit(name, data, kernel_shape=window, strides=strides, **padding), count)


@converts("ExtractImagePatches")
def _patches(op: Op) -> ir.Value:
    height, width = window = _spatial(op, "ksizes", 2)
    sizes = [size for size in (op.shape(op[0]) or ())[1:] if size]
    if len(sizes) != 3 or _spatial(op, "strides", 2) != window or _spatial(op, "rates", 2) != [1, 1]:
        raise UnsupportedError("other than side by side on an image of known size")
    rows, columns, channels = sizes[0] // height, sizes[1] // width, sizes[2]
    image = op[0]
    if [rows * height, columns * width] != sizes[:2]:
        if op.node.need("padding", "s") != "VALID":
            raise UnsupportedError("with padding")
        image = op.emit("Slice", image, [0, 0], [rows * height, columns * width], [1, 2])
    grid = op.emit("Reshape", image, [0, rows, height, columns, width * channels])
    return op.emit(
        "Reshape", op.transposed(grid, [0, 1, 3, 2, 4]), [0, rows, columns, height * width * channels]
    )
