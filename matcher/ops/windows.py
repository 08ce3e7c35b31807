"""Convolution, pooling and resizing.

onnx's inference and onnxruntime differ on some of their lengths. These rules leave such a length unknown.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from matcher.graph import dims
from matcher.graph.dims import Dim
from matcher.graph.facts import shape_of
from matcher.graph.operands import named_input, setting
from matcher.graph.products import Kind, Ports
from matcher.ops import shapes
from matcher.ops.elementwise import ACTIVATIONS
from matcher.ops.row import Blocked, Op, Rounding, Sketch
from matcher.ops.sampling import operands as o


def _window_counts(
    node: ir.Node, lengths: Sequence[Dim | None], kernel: Sequence[Dim], pools: bool
) -> list[Dim | None]:
    rank, given = len(kernel), node.attributes
    strides, dilations = (given.get_ints(name) or [1] * rank for name in ("strides", "dilations"))
    padding = given.get_string("auto_pad", "NOTSET")
    pads = (given.get_ints("pads") if padding == "NOTSET" else None) or [0] * 2 * rank
    rounds_up = given.get_int("ceil_mode", 0)

    def count(axis: int, length: Dim | None, size: Dim | None) -> Dim | None:
        stride = strides[axis]
        if length is None or not isinstance(size, int):
            return None
        if not padding.startswith("SAME"):
            room = length + (pads[axis] + pads[axis + rank] - dilations[axis] * (size - 1) - 1)
        elif dilations[axis] == 1 and not (pools and (rounds_up or size < stride)):
            room = length - 1
        else:
            return None
        if not isinstance(room, int):
            return room + 1 if stride == 1 and dims.never_negative(room + 1) else None
        steps = -(-room // stride) if rounds_up else room // stride
        starts_in_padding = rounds_up and not dims.never_negative(length + pads[axis] - steps * stride - 1)
        return None if room < 0 or starts_in_padding else steps + 1

    return [count(axis, *pair) for axis, pair in enumerate(zip(lengths, kernel, strict=True))]


def convolution(node: ir.Node, opset: int, weights_at: int = 1) -> Sketch:
    weights = shapes.input_shape(node, weights_at)
    shape: Sequence[Dim | None] = shapes.known_shape(node.inputs[0]) or [None] * len(weights)
    return [shape[0], weights[0], *_window_counts(node, shape[2:], weights[2:], pools=False)]


def pool(node: ir.Node, opset: int) -> Sketch:
    shape = shapes.input_shape(node)
    return [*shape[:2], *_window_counts(node, shape[2:], node.attributes["kernel_shape"].value, pools=True)]


def _scaled(length: Dim, scale: float) -> Dim | None:
    if not isinstance(length, int):
        return length * int(scale) if scale.is_integer() else None
    in_float32 = math.floor(np.float32(length) * np.float32(scale))
    return in_float32 if in_float32 == math.floor(length * scale) else None


def _resize(node: ir.Node, opset: int) -> Sketch:
    shape = shapes.input_shape(node)
    axes = setting(node, "axes", opset) or range(len(shape))
    sizes = named_input(node, "sizes", opset)
    lengths: list[Dim | None] = [None] * len(axes)
    try:
        if sizes is not None and shape_of(sizes) != (0,):
            if setting(node, "keep_aspect_ratio_policy", opset, "stretch") == "stretch":
                lengths = shapes.lengths_in(sizes)
        elif setting(node, "coordinate_transformation_mode", opset) != "tf_crop_and_resize":
            scales = setting(node, "scales", opset)
            lengths = [_scaled(shape[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    except LookupError:
        pass  # computed at run time, which leaves the rank
    result: list[Dim | None] = list(shape)
    for axis, length in zip(axes, lengths, strict=True):
        result[axis] = length
    return result


_summing = partial(Op, rounding=Rounding.SUMMED)
_convolving = partial(_summing, multilinear=True, windowed=True, product=Ports(bias=2, kind=Kind.CONVOLUTION))

# fmt: off
ROWS = [
    _convolving("Conv", shape=convolution, typed_alike=slice(None), sampler=o.CONV,
                blocked=Blocked.WANTED,
                folds=frozenset({"Add", "Sum", "Mul", "BatchNormalization"}), activations=ACTIVATIONS),
    _convolving("ConvTranspose", upsamples=True, sampler=o.CONV_TRANSPOSE),
    _summing("AveragePool", shape=pool, sampler=o.POOL, windowed=True, blocked=Blocked.WANTED,
             multilinear=True),
    _summing("LpPool", shape=pool, sampler=o.POOL, windowed=True),
    Op("MaxPool", shape=pool, more_results=((pool, ir.DataType.INT64),), sampler=o.POOL, windowed=True,
       blocked=Blocked.WANTED),
    _summing("Resize", shape=_resize, sampler=o.RESIZE, blocked=Blocked.KEPT),
    _summing("Upsample", shape=_resize),
]
# fmt: on
