"""Ops that only rearrange elements, of any type. The planner turns most into strides."""

import math
from itertools import accumulate, pairwise

from matcher.graph.facts import is_constant
from matcher.graph.operands import index_range
from matcher.graph.products import Format
from matcher.lower.context import Lowering, Site, scalar_constant
from matcher.lower.packing import is_tied
from matcher.lower.program import Instruction
from matcher.lower.quantized import weight_line
from matcher.ops import matrix_of


def _data(site: Site) -> Instruction:
    return site.operand(0, any_type=True)


def _axes(site: Site) -> list[int]:
    axes = site.setting("axes", [])
    return axes if isinstance(axes, list) else [axes]


def _reshape(site: Site) -> Instruction:
    return site("reshape", _data(site), site.shape_operand(1), numbers=[site.setting("allowzero", 0)])


def _slice(site: Site) -> Instruction:
    result, starts = _data(site), site.setting("starts")
    axes, steps = site.setting("axes", range(len(starts))), site.setting("steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, site.setting("ends"), steps, strict=False):
        if step < 0 and end > 0 and index_range(1, 0, end, step):  # an end that means "all the way"
            end = -(2**62)
        result = site("slice", result, numbers=[axis, start, end, step])
    return result


def _split(site: Site) -> list[Instruction]:
    x, axis, parts = _data(site), site.setting("axis"), len(site.node.outputs)
    if sizes := site.setting("split"):
        return [site("slice", x, numbers=[axis, *ends, 1]) for ends in pairwise(accumulate([0, *sizes]))]
    return [site("split", x, numbers=[axis, part, parts]) for part in range(parts)]


def never_from_the_end(site: Site, indices: Instruction) -> Instruction:
    """For a lookup that refuses a negative index."""
    return site("where", site("less", indices, 0), math.inf, indices)


def entries(site: Site, position: int, indices: Instruction) -> Instruction:
    """Of the table at `position`. One that a product reads too is taken from the product's packed weight."""
    table = site.value(position)
    if table is not None and (matrix := matrix_of(table, transposed=True)):
        is_shared = is_tied(table) and (
            matrix.format is not Format.FLOAT32 or site.precision is Format.FLOAT32
        )
        if is_shared or not is_constant(table):
            return site("take", weight_line(site, matrix), indices)
    return site("take", site.operand(position, any_type=True), indices)


def _gather(site: Site) -> Instruction:
    index, axis = scalar_constant(site.value(1)), site.setting("axis")
    if index is None and axis == 0:
        return entries(site, 0, site.operand(1, any_type=True))
    if index is None:
        raise site.unsupported("along another axis than the first, unless its index is one constant")
    result = site("pick", _data(site), numbers=[axis, index.item()])
    for _ in index.shape:
        result = site("unsqueeze", result, numbers=[axis])
    return result


def _concat(site: Site) -> Instruction:
    parts = [site.operand(i, any_type=True) for i in range(len(site.node.inputs))]
    return site("concat", *parts, numbers=[site.setting("axis")])


def _dropout(site: Site) -> Instruction:
    if site.setting("training_mode") or site.wants(1):
        raise site.unsupported("in training")
    return site.x


LOWERINGS: dict[str, Lowering] = {
    "Identity": _data,
    "Dropout": _dropout,
    "Reshape": _reshape,
    "Expand": lambda site: site("expand", _data(site), site.shape_operand(1)),
    "Tile": lambda site: site("tile", _data(site), site.shape_operand(1)),
    "Transpose": lambda site: site("transpose", _data(site), numbers=site.setting("perm", [])),
    "Squeeze": lambda site: site("squeeze", _data(site), numbers=_axes(site)),
    "Unsqueeze": lambda site: site("unsqueeze", _data(site), numbers=_axes(site)),
    "Flatten": lambda site: site("flatten", _data(site), numbers=[site.setting("axis")]),
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Concat": _concat,
}
