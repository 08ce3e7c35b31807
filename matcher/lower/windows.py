"""Convolutions and pools, over one or two axes. The planner keeps the channels of their results last."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from matcher.graph.facts import shape_of
from matcher.graph.products import Format, Product, Quantizer
from matcher.lower.context import CODE_TYPES, Lowering, Site
from matcher.lower.program import Instruction
from matcher.lower.quantized import bias_of, dequantized, quantized, weight_line
from matcher.ops import convolves_codes

_MAX_SETTING = 2**19  # as in the library
_MIN_GROUP_WIDTH = 8  # a product's tiles are 16 columns wide


class Padding(IntEnum):
    """Numbered as in docs/programs.md, like `Pool`."""

    GIVEN = 0
    SAME_UPPER = 1
    SAME_LOWER = 2
    ROUNDING_UP = 3


class Pool(IntEnum):
    MAX = 0
    AVERAGE = 1
    PADDED_AVERAGE = 2
    DEPTHWISE = 3


@dataclass(frozen=True)
class Axis:
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def _numbers(axes: Sequence[Axis]) -> list[int]:
    return [n for axis in axes for n in (axis.kernel, axis.stride, axis.dilation, axis.before, axis.after)]


def _window(site: Site, kernel: Sequence[int]) -> tuple[Padding, list[Axis]]:
    rank, mode = len(kernel), site.setting("auto_pad", "NOTSET") or "NOTSET"
    if rank not in (1, 2):
        raise site.unsupported(f"over {rank} axes")
    strides, dilations = (site.setting(name) or [1] * rank for name in ("strides", "dilations"))
    pads = (site.setting("pads") if mode == "NOTSET" else None) or [0] * 2 * rank
    axes = [Axis(*each) for each in zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)]
    if min(pads) < 0 or min(*kernel, *strides, *dilations) < 1 or max(_numbers(axes)) > _MAX_SETTING:
        raise site.unsupported("with these settings")
    if list(site.setting("kernel_shape") or kernel) != list(kernel):
        raise site.unsupported("whose kernel_shape is not its weight's")
    padding = Padding.GIVEN if mode in ("NOTSET", "VALID") else Padding[mode]
    # Releases of onnxruntime pad these in different ways, or refuse them.
    if padding and any(axis.dilation > 1 or axis.kernel < axis.stride - 1 for axis in axes):
        raise site.unsupported(f"with auto_pad={mode} and gaps between its taps or windows")
    return padding, axes


def _sizes(site: Site, product: Product) -> tuple[int, ...]:
    shape = shape_of(product.right.value) or ()
    sizes = tuple(size for size in shape if isinstance(size, int) and size > 0)
    if len(sizes) < max(3, len(shape)):
        raise site.unsupported("whose weight has no fixed shape")
    return sizes


def _product(site: Site, product: Product, x: Instruction, window: Sequence[int]) -> Instruction:
    if product.weight is None:
        raise site.unsupported("unless its weight is a constant")
    weight = weight_line(site, product.weight)
    if product.weight.format is Format.INT8 and (given := site.context.codes.get(x)):
        quantizer = Quantizer.INT8 if given.is_signed else Quantizer.UINT8
        return site("convolve", given.codes, weight, given.scale, given.zero, numbers=[quantizer, *window])
    quantizer = Quantizer.NONE if product.left.is_codes else product.quantizer
    return site("convolve", x, weight, numbers=[quantizer, *window])


def by_channels(site: Site, vector: Instruction, rank: int) -> Instruction:
    """So that it broadcasts against [batch, channels, ...]."""
    return site("unsqueeze", vector, numbers=range(1, rank - 1)) if rank > 2 else vector


def _biased(site: Site, product: Product, result: Instruction, rank: int) -> Instruction:
    if product.bias is None:
        return result
    return site("add", result, by_channels(site, bias_of(site, product), rank))


def _without_zero_padding(x: Instruction, axes: list[Axis]) -> tuple[Instruction, list[Axis]]:
    while x.op == "pad" and x.operands[1].scalar == 0:
        place, before, after, mode = x.numbers
        if mode or not 2 <= place < 2 + len(axes) or max(before, after) > _MAX_SETTING // 2**6:
            break
        axis = axes[place - 2]
        axes = [*axes]
        axes[place - 2] = replace(axis, before=axis.before + before, after=axis.after + after)
        x = x.operands[0]
    return x, axes


def _conv(site: Site) -> Instruction:
    product = site.product()
    if product.weight is None and convolves_codes(site.node):
        raise site.unsupported("between quantizers, unless its weight is a constant and it is not depthwise")
    if not product.left.is_codes:
        return convolved(site, product, site.x)
    return quantized(site, convolved(site, product, dequantized(site, product.left)), product.result)


def convolved(site: Site, product: Product, x: Instruction) -> Instruction:
    sizes, groups = _sizes(site, product), site.setting("group")
    padding, axes = _window(site, sizes[2:])
    if padding is Padding.GIVEN:
        x, axes = _without_zero_padding(x, axes)
    window = [padding, *_numbers(axes)]
    if groups > 1 and sizes[1] == 1:
        result = site("pool", x, site.operand(1), numbers=[Pool.DEPTHWISE, *window])
    elif sizes[0] == 1 and sizes[1] >= _MIN_GROUP_WIDTH and not product.is_narrow:
        each = site("pool", x, site.operand(1), numbers=[Pool.DEPTHWISE, *window])
        result = site.along("reduce_sum", each, [1])
    elif groups > 1 and sizes[0] < groups * _MIN_GROUP_WIDTH:
        raise site.unsupported(f"in groups of fewer than {_MIN_GROUP_WIDTH} channels")
    else:
        result = _product(site, product, x, [groups, *window])
    return _biased(site, product, result, len(sizes))


def _conv_transpose(site: Site) -> Instruction:
    """Each pixel is multiplied by all taps, and the results overlap."""
    product = site.product()
    sizes, groups = _sizes(site, product), site.setting("group")
    padding, axes = _window(site, sizes[2:])
    if site.setting("output_shape"):
        raise site.unsupported("with an output_shape")
    for place, extra in enumerate(site.setting("output_padding") or [0] * len(axes)):
        axis = axes[place]
        if not 0 <= extra < max(axis.stride, axis.dilation) or (
            padding and (extra or axis.kernel < axis.stride)
        ):
            raise site.unsupported("with this output_padding")
        if padding:
            total = axis.extent - axis.stride
            before = (total + (padding is Padding.SAME_LOWER)) // 2
            axis = replace(axis, before=before, after=total - before)
        axes[place] = replace(axis, after=axis.after - extra)
    if groups == sizes[0] > 1:
        result = site("overlap", site.x, site.operand(1), numbers=_numbers(axes))
    elif groups == 1:
        pointwise = [1, Padding.GIVEN, *_numbers([Axis()] * len(axes))]
        taps = _product(site, product, site.x, pointwise)
        result = site("overlap", taps, numbers=_numbers(axes))
    else:
        raise site.unsupported("in groups of several channels")
    return _biased(site, product, result, len(sizes))


def _pool(site: Site, kind: Pool) -> Instruction:
    padding, axes = _window(site, site.setting("kernel_shape"))
    if any(
        max(axis.before, axis.after) >= axis.kernel or (padding and axis.kernel < axis.stride)
        for axis in axes
    ):
        raise site.unsupported("with these settings")
    if site.setting("ceil_mode", 0):
        if (
            padding
            or kind is Pool.PADDED_AVERAGE
            or any(axis.after + axis.stride > axis.extent for axis in axes)
        ):
            raise site.unsupported("whose last window releases of onnxruntime treat in different ways")
        padding = Padding.ROUNDING_UP
    if math.prod(axis.dilation for axis in axes) > 1 and kind is not Pool.MAX:
        raise site.unsupported("with dilations")
    x = site.operand(0, any_type=kind is Pool.MAX and site.node.outputs[0].dtype in CODE_TYPES)
    return site("pool", x, numbers=[kind, padding, *_numbers(axes)])


LOWERINGS: dict[str, Lowering] = {
    "Conv": _conv,
    "QLinearConv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": lambda site: _pool(site, Pool.MAX),
    "AveragePool": lambda site: _pool(
        site, Pool.PADDED_AVERAGE if site.setting("count_include_pad", 0) else Pool.AVERAGE
    ),
}
