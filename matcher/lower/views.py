"""Ops that only rearrange elements, of any type. The planner turns most into strides."""

from itertools import accumulate, pairwise

from matcher.lower.context import Lowering, Site, scalar_constant
from matcher.lower.terms import Term


def _data(site: Site) -> Term:
    return site.operand(0, any_type=True)


def _axes(site: Site) -> list[int]:
    axes = site.setting("axes", [])
    return axes if isinstance(axes, list) else [axes]


def _reshape(site: Site) -> Term:
    return site("reshape", _data(site), site.shape_operand(1), numbers=[site.setting("allowzero", 0)])


def _slice(site: Site) -> Term:
    result, starts = _data(site), site.setting("starts")
    axes, steps = site.setting("axes", range(len(starts))), site.setting("steps", [1] * len(starts))
    for numbers in zip(axes, starts, site.setting("ends"), steps, strict=False):
        result = site("slice", result, numbers=numbers)
    return result


def _split(site: Site) -> list[Term]:
    x, axis, parts = _data(site), site.setting("axis", 0), len(site.node.outputs)
    if sizes := site.setting("split"):
        return [site("slice", x, numbers=[axis, *ends, 1]) for ends in pairwise(accumulate([0, *sizes]))]
    return [site("split", x, numbers=[axis, part, parts]) for part in range(parts)]


def _gather(site: Site) -> Term:
    index, axis = scalar_constant(site.value(1)), site.setting("axis", 0)
    if index is None:
        raise site.unsupported("unless its index is one constant")
    result = site("pick", _data(site), numbers=[axis, index.item()])
    for _ in index.shape:
        result = site("unsqueeze", result, numbers=[axis])
    return result


def _concat(site: Site) -> Term:
    parts = [site.operand(i, any_type=True) for i in range(len(site.node.inputs))]
    return site("concat", *parts, numbers=[site.setting("axis")])


def _dropout(site: Site) -> Term:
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
    "Flatten": lambda site: site("flatten", _data(site), numbers=[site.setting("axis", 1)]),
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Concat": _concat,
}
