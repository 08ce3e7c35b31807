"""Ops that combine the elements along axes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.ops import shapes
from matcher.ops.axes import reduction
from matcher.ops.layout import integers
from matcher.ops.row import Blocked, Op, Response, Rounding
from matcher.ops.sampling import operands as o

EXACT, SUMMED = Rounding.EXACT, Rounding.SUMMED


def _row(name: str, function: Callable[..., Any], rounding: Rounding = SUMMED, opcode: str = "") -> Op:
    def reference(x: Array, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Any:
        over = integers(axes) or (() if noop_with_empty_axes else None)
        return function(x, axis=over, keepdims=bool(keepdims))

    return Op(
        name,
        ("Reduction",),
        shapes.reduction,
        reduces=True,
        kept_apart=reduction,
        reference=reference,
        rounding=rounding,
        opcode=opcode,
    )


def _mean(x: Array, **over: Any) -> Any:
    if not x.size:
        raise ZeroDivisionError
    return np.mean(x, **over)


def _log_sum_exp(x: Array, **over: Any) -> Any:
    return np.logaddexp.reduce(x, **over)


def _place_of(function: Callable[..., Any]) -> Callable[..., Any]:
    def reference(x: Array, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
        if np.isnan(x).any():
            raise ValueError("where NaN ranks is not specified")
        if select_last_index:
            return x.shape[axis] - 1 - function(np.flip(x, axis), axis, keepdims=bool(keepdims))
        return function(x, axis, keepdims=bool(keepdims))

    return reference


def _cumulative_sum(x: Array, axis: Array, exclusive: int, reverse: int) -> Array:
    terms = np.moveaxis(x, axis.item(), 0)[:: -1 if reverse else 1]
    sums = np.cumsum(terms, 0)
    if exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[:: -1 if reverse else 1], 0, axis.item())


def _global_pool(name: str, function: Callable[..., Any], rounding: Rounding, **more: Any) -> Op:
    def reference(x: Array) -> Any:
        return function(x, axis=tuple(range(2, x.ndim)), keepdims=True)

    return Op(name, shape=shapes.global_pool, reference=reference, rounding=rounding, sampler=o.IMAGE, **more)


ROWS = [
    _row("ReduceSum", np.sum, opcode="reduce_sum"),
    _row("ReduceMean", _mean, opcode="reduce_mean"),
    _row("ReduceProd", np.prod, opcode="reduce_prod"),
    _row("ReduceMax", np.max, EXACT, "reduce_max"),
    _row("ReduceMin", np.min, EXACT, "reduce_min"),
    _row("ReduceL1", lambda x, **over: np.sum(np.abs(x), **over)),
    _row("ReduceL2", lambda x, **over: np.sqrt(np.sum(x * x, **over))),
    _row("ReduceSumSquare", lambda x, **over: np.sum(x * x, **over)),
    _row("ReduceLogSum", lambda x, **over: np.log(np.sum(x, **over))),
    _row("ReduceLogSumExp", _log_sum_exp),
    _global_pool("GlobalAveragePool", _mean, SUMMED, blocked=Blocked.WANTED),
    _global_pool("GlobalMaxPool", np.max, EXACT),
    Op(
        "ArgMax",
        dtype=ir.DataType.INT64,
        trusts_onnx=True,
        reference=_place_of(np.argmax),
        response=Response.CHOICE,
    ),
    Op(
        "ArgMin",
        dtype=ir.DataType.INT64,
        trusts_onnx=True,
        reference=_place_of(np.argmin),
        response=Response.CHOICE,
    ),
    Op("TopK", trusts_onnx=True, sampler=o.TOP_K, response=Response.CHOICE),
    Op("CumSum", shape=shapes.like_input(0), reference=_cumulative_sum, rounding=SUMMED),
]
