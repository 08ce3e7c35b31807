"""Reductions, softmax and norms. The planner brings their axes to the end."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from matcher.graph.facts import shape_of
from matcher.lower.context import BOOL, Lowering, Site, is_small
from matcher.lower.program import Instruction
from matcher.ops import Op, op_of

Along = Callable[..., Instruction]


def _along(site: Site, axes: Sequence[int], onwards: bool = False, keepdims: bool = True) -> Along:
    """Where the rank is known, equal axes get one spelling, so that equal instructions are one."""
    x = site.value(0)
    if x is not None and (shape := shape_of(x)):
        rank = len(shape)
        axes = sorted(axis - rank if axis >= 0 else axis for axis in axes)
        if onwards:
            axes, onwards = range(axes[0], 0), False
        long = [axis in axes for axis in range(-rank, 0) if shape[axis] != 1]
        site.context.strided_rows |= long != sorted(long) and not is_small(x)
    return partial(site.along, axes=axes, onwards=onwards, keepdims=keepdims)


def _axes(site: Site) -> list[int]:
    axes = site.setting("axes", [])
    return axes if isinstance(axes, list) else [axes]


def _reduction(body: Callable[[Site, Along], Instruction]) -> Lowering:
    def lower(site: Site) -> Instruction:
        axes, keepdims = _axes(site), bool(site.setting("keepdims"))
        if not axes and not site.setting("noop_with_empty_axes", 0):
            return body(site, _along(site, [0], True, keepdims))
        return body(site, _along(site, axes, False, keepdims))

    return lower


def from_row(op: Op) -> Lowering | None:
    """For a reduction that is one instruction."""

    def reduce(site: Site, along: Along) -> Instruction:
        result = along(op.opcode, site.x)
        if site.node.outputs[0].dtype == BOOL:  # the largest of no numbers is -inf, which is not false
            return site("less", 0, result)
        return result

    return _reduction(reduce) if op.reduces and op.opcode else None


def _sum_square(site: Site, along: Along) -> Instruction:
    return along("reduce_sum", site("mul", site.x, site.x))


def _log_sum_exp(site: Site, along: Along) -> Instruction:
    peak = along("reduce_max", site.x, keepdims=True)
    shift = site("where", site("less", site("abs", peak), math.inf), peak, 0)
    total = along("reduce_sum", site("exp", site("sub", site.x, shift)), keepdims=True)
    return along("reduce_sum", site("add", site("log", total), shift))  # over one element, to drop axes


def _softmax(site: Site) -> Instruction:
    op = op_of(site.node)
    return _along(site, [site.setting("axis")], site.opset < op.flattens_before)(op.opcode, site.x)


def _norm(site: Site, op: str) -> tuple[Along, Instruction]:
    if site.setting("stash_type") != 1:
        raise site.unsupported("whose statistics are not float32")
    along = _along(site, [site.setting("axis")], onwards=True)
    return along, site("mul", along(op, site.x, parameter=site.setting("epsilon")), site.operand(1))


def _layer_norm(site: Site) -> list[Instruction]:
    along, result = _norm(site, "layer_norm")
    if site.value(2) is not None:
        result = site("add", result, site.operand(2))
    mean = along("reduce_mean", site.x)
    centred = site("sub", site.x, mean)
    variance = along("reduce_mean", site("mul", centred, centred))
    return [result, mean, site("div", 1, site("sqrt", site("add", variance, site.setting("epsilon"))))]


def rms_norm(site: Site) -> Instruction:
    return _norm(site, "rms_norm")[1]


def _emitted(op: str) -> Lowering:
    """What a rule in rules/lowering emits: the row op over `axes`, times a scale, plus a shift."""

    def lower(site: Site) -> Instruction:
        result = _along(site, _axes(site))(op, site.x, parameter=site.setting("epsilon", 0))
        for position, apply in ((1, "mul"), (2, "add")):
            if site.value(position) is not None:
                result = site(apply, result, site.operand(position))
        return result

    return lower


LOWERINGS: dict[str, Lowering] = {
    "ReduceL1": _reduction(lambda site, along: along("reduce_sum", site("abs", site.x))),
    "ReduceL2": _reduction(lambda site, along: site("sqrt", _sum_square(site, along))),
    "ReduceSumSquare": _reduction(_sum_square),
    "ReduceLogSum": _reduction(lambda site, along: site("log", along("reduce_sum", site.x))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "GlobalAveragePool": lambda site: _along(site, [2], onwards=True)("reduce_mean", site.x),
    "GlobalMaxPool": lambda site: _along(site, [2], onwards=True)("reduce_max", site.x),
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": rms_norm,
    "kernel.LayerNorm": _emitted("layer_norm"),
    "kernel.RmsNorm": _emitted("rms_norm"),
    "kernel.Softmax": _emitted("softmax"),
    "kernel.SoftmaxOrZero": _emitted("softmax_or_zero"),
}
