"""What lies between convolutions: padding, repeated pixels, and the norms of channels."""

import numpy as np

from matcher.graph.facts import shape_of
from matcher.graph.products import sizes_of
from matcher.lower.context import Lowering, Site, rank_of
from matcher.lower.program import Instruction, bits_of
from matcher.lower.windows import by_channels

_PAD_MODES = ("constant", "reflect", "edge", "wrap")  # numbered as in docs/programs.md
_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_MAX_REPEATS, _MAX_TABLE_SIDE = 1024, 128
# Where a whole scale repeats each pixel: the coordinates, with their ways to round.
_REPEATING = {
    "asymmetric": ("floor",),
    "half_pixel": ("round_prefer_floor", "round_prefer_ceil"),
    "pytorch_half_pixel": ("round_prefer_floor", "round_prefer_ceil"),
}


def _rank(site: Site) -> int:
    if (rank := rank_of(site.value(0))) is None:
        raise site.unsupported("on a tensor of unknown rank")
    return rank


def _pad(site: Site) -> Instruction:
    pads, mode = site.setting("pads"), _PAD_MODES.index(site.setting("mode"))
    axes = site.setting("axes") or range(len(pads) // 2)
    if min(pads, default=0) < 0:
        raise site.unsupported("that crops")
    if site.value("constant_value") is None:
        filler = site.context.program.constant(site.setting("value", 0))
    elif (filler := site.operand("constant_value", against=1)).scalar is None:
        filler = site("squeeze", filler)
    result = site.x
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if before or after:
            result = site("pad", result, filler, numbers=[axis, before, after, mode])
    return result


def _resize(site: Site) -> Instruction:
    return _repeated(site) if site.setting("mode") == "nearest" else _interpolated(site)


def _interpolated(site: Site) -> Instruction:
    """The kernel multiplies by dense matrices, which suits only a small table of finite numbers."""
    table, resized = site.value(0), shape_of(site.node.outputs[0]) or ()
    sizes, coordinates = sizes_of(table) or (), site.setting("coordinate_transformation_mode")
    if len(sizes) != 4 or max(sizes[2:]) > _MAX_TABLE_SIDE or resized[:2] != sizes[:2]:
        raise site.unsupported("that interpolates, unless it is the last two axes of a small constant")
    if (
        site.value("sizes") is None
        or coordinates not in _COORDINATES
        or any(map(site.setting, ("antialias", "exclude_outside", "axes")))
        or site.setting("keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        raise site.unsupported("with these settings")
    site.context.read_weights = True
    if not (table and table.const_value is not None and np.isfinite(table.const_value.numpy()).all()):
        raise site.unsupported("of numbers that are not finite")
    curve = [("linear", "cubic").index(site.setting("mode")), bits_of(site.setting("cubic_coeff_a"))]
    return site(
        "interpolate", site.x, site.shape_operand(3), numbers=[2, _COORDINATES.index(coordinates), *curve]
    )


def _repeated(site: Site) -> Instruction:
    """onnxruntime finds a pixel in float32, which is exact only for scales that are powers of two."""
    coordinates = site.setting("coordinate_transformation_mode", "asymmetric")
    scales, rounding = site.setting("scales"), site.setting("nearest_mode", "floor")
    if rounding not in _REPEATING.get(coordinates, ()):
        raise site.unsupported("unless it repeats pixels")
    if not scales or not all(1 <= scale <= _MAX_REPEATS and _is_power_of_two(scale) for scale in scales):
        raise site.unsupported("unless its scales are powers of two")
    rank, result = _rank(site), site.x
    for given, scale in zip(site.setting("axes") or range(rank), scales, strict=True):
        if scale > 1:
            axis = range(rank)[given]
            repeats = site("integers", numbers=[scale if i == axis + 1 else 1 for i in range(rank + 1)])
            result = site("tile", site("unsqueeze", result, numbers=[axis + 1]), repeats)
            result = site("merge_axes", result, numbers=[axis])
    return result


def _is_power_of_two(scale: float) -> bool:
    return scale == int(scale) and int(scale).bit_count() == 1


def _affine(site: Site, x: Instruction, scale: Instruction, shift: Instruction) -> Instruction:
    rank = _rank(site)
    return site("add", site("mul", x, by_channels(site, scale, rank)), by_channels(site, shift, rank))


def _batch_norm(site: Site) -> Instruction:
    if site.setting("training_mode", 0) or not site.setting("spatial", 1) or _rank(site) < 2:
        raise site.unsupported("unless it is inference over channels")
    scale, shift, mean, variance = map(site.operand, range(1, 5))
    factor = site("div", scale, site("sqrt", site("add", variance, site.setting("epsilon"))))
    return _affine(site, site.x, factor, site("sub", shift, site("mul", mean, factor)))


def _normed(site: Site, x: Instruction) -> Instruction:
    return site.along("layer_norm", x, [2], onwards=True, parameter=site.setting("epsilon"))


def _instance_norm(site: Site) -> Instruction:
    return _affine(site, _normed(site, site.x), site.operand(1), site.operand(2))


def _group_norm(site: Site) -> Instruction:
    if site.opset < 21 or site.setting("stash_type") != 1:
        raise site.unsupported("before opset 21, or with statistics that are not float32")
    groups = site("split_axis", site.x, numbers=[1, site.setting("num_groups")])
    normed = site("merge_axes", _normed(site, groups), numbers=[1])
    return _affine(site, normed, site.operand(1), site.operand(2))


LOWERINGS: dict[str, Lowering] = {
    "Pad": _pad,
    "Resize": _resize,
    "Upsample": _resize,
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _instance_norm,
    "GroupNormalization": _group_norm,
}
