"""Reductions, softmax and norms. The planner brings their axes to the end."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from matcher.lower.context import Lowering, Site, rank_of
from matcher.lower.terms import Term

Along = Callable[..., Term]


def _along(site: Site, axes: Sequence[int], onwards: bool = False, keepdims: bool = True) -> Along:
    """Equal axes get one spelling where the rank is known, so that norms are recognized."""
    if rank := rank_of(site.value(0)):
        axes = sorted(axis - rank if axis >= 0 else axis for axis in axes)
        if onwards:
            axes, onwards = range(axes[0], 0), False
    return partial(site.along, axes=axes, onwards=onwards, keepdims=keepdims)


def _reduction(body: Callable[[Site, Along], Term]) -> Lowering:
    def lower(site: Site) -> Term:
        axes, keepdims = site.setting("axes", []), bool(site.setting("keepdims", 1))
        axes = axes if isinstance(axes, list) else [axes]
        if not axes and not site.setting("noop_with_empty_axes", 0):
            return body(site, _along(site, [0], True, keepdims))
        return body(site, _along(site, axes, False, keepdims))

    return lower


def _simple(op: str) -> Lowering:
    return _reduction(lambda site, along: along(op, site.x))


def _sum_square(site: Site, along: Along) -> Term:
    return along("reduce_sum", site("mul", site.x, site.x))


def _log_sum_exp(site: Site, along: Along) -> Term:
    peak = along("reduce_max", site.x, keepdims=True)
    shift = site("where", site("less", site("abs", peak), math.inf), peak, 0)
    total = along("reduce_sum", site("exp", site("sub", site.x, shift)), keepdims=True)
    return along("reduce_sum", site("add", site("log", total), shift))  # over one element, to drop axes


def _softmax(op: str) -> Lowering:
    def lower(site: Site) -> Term:
        flattens = site.opset < 13
        return _along(site, [site.setting("axis", 1 if flattens else -1)], flattens)(op, site.x)

    return lower


def _norm(site: Site, op: str) -> tuple[Along, Term]:
    if site.setting("stash_type", 1) != 1:
        raise site.unsupported("whose statistics are not float32")
    along = _along(site, [site.setting("axis", -1)], onwards=True)
    return along, site("mul", along(op, site.x, parameter=site.setting("epsilon", 1e-5)), site.operand(1))


def _layer_norm(site: Site) -> list[Term]:
    along, result = _norm(site, "layer_norm")
    if site.value(2) is not None:
        result = site("add", result, site.operand(2))
    mean = along("reduce_mean", site.x)
    centred = site("sub", site.x, mean)
    variance = along("reduce_mean", site("mul", centred, centred))
    return [result, mean, site("div", 1, site("sqrt", site("add", variance, site.setting("epsilon", 1e-5))))]


LOWERINGS: dict[str, Lowering] = {
    "ReduceSum": _simple("reduce_sum"),
    "ReduceMean": _simple("reduce_mean"),
    "ReduceProd": _simple("reduce_prod"),
    "ReduceMin": _simple("reduce_min"),
    "ReduceMax": _simple("reduce_max"),
    "ReduceL1": _reduction(lambda site, along: along("reduce_sum", site("abs", site.x))),
    "ReduceL2": _reduction(lambda site, along: site("sqrt", _sum_square(site, along))),
    "ReduceSumSquare": _reduction(_sum_square),
    "ReduceLogSum": _reduction(lambda site, along: site("log", along("reduce_sum", site.x))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "GlobalAveragePool": lambda site: _along(site, [2], onwards=True)("reduce_mean", site.x),
    "GlobalMaxPool": lambda site: _along(site, [2], onwards=True)("reduce_max", site.x),
    "Softmax": _softmax("softmax"),
    "LogSoftmax": _softmax("log_softmax"),
    "LayerNormalization": _layer_norm,
    "RMSNormalization": lambda site: _norm(site, "rms_norm")[1],
}
