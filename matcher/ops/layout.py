"""Ops that only move elements. Their references also work on arrays of symbolic integers."""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from matcher.graph.facts import Array
from matcher.graph.operands import index_range
from matcher.ops import shapes
from matcher.ops.axes import transpose
from matcher.ops.row import Blocked, Op, ShapeRule
from matcher.ops.sampling import operands as o

# As members of Layout, Gather and Slice count only where they pick a fixed part of their input.
_LAYOUT = ("Layout",)
_RESHAPING = ("Layout", "Reshaping")


def _row(
    name: str, classes: tuple[str, ...], shape: ShapeRule | None, reference: Callable[..., Any], **more: Any
) -> Op:
    return Op(name, classes, shape, moves=True, reference=reference, **more)


def integers(given: Any) -> tuple[int, ...]:
    """A list of axes or sizes, whether it came as an attribute, as an input or not at all."""
    return () if given is None else tuple(np.ravel(given).tolist())


def _reshape(x: Array, shape: Any, allowzero: int = 0) -> Array:
    target = integers(shape)
    if min(target, default=0) < -1:
        raise ValueError("numpy would read any negative size as -1")
    return x.reshape(target if allowzero else [size or x.shape[axis] for axis, size in enumerate(target)])


def _flatten(x: Array, axis: int) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    starts = integers(starts)
    bounds = zip(starts, integers(ends), integers(steps) or (1,) * len(starts), strict=True)
    index = [slice(None)] * x.ndim
    for axis, (start, end, step) in zip(integers(axes) or range(len(starts)), bounds, strict=True):
        kept = index_range(x.shape[axis], start, end, step)
        index[axis] = slice(kept.start, None if kept.stop < 0 else kept.stop, step) if kept else slice(0)
    return x[tuple(index)]


def _split(x: Array, split: Any = None, *, axis: int, num_outputs: int) -> list[Array]:
    length = x.shape[axis]
    if not (sizes := integers(split)):
        part = -(-length // num_outputs)
        sizes = (*[part] * (num_outputs - 1), length - part * (num_outputs - 1))
    if sum(sizes) != length or min(sizes) < 0:
        raise ValueError("the parts do not make up the axis")
    return np.split(x, list(accumulate(sizes[:-1])), axis)


def _expand(x: Array, shape: Any) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, integers(shape)))


def _tile(x: Array, repeats: Any) -> Array:
    if len(integers(repeats)) != x.ndim:
        raise ValueError("each axis needs a count")
    return np.tile(x, integers(repeats))


def _gather_elements(x: Array, indices: Array, axis: int) -> Any:
    index: list[Any] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return x[tuple(index)]


def _pad(x: Array, pads: Any, value: Any = None, axes: Any = None, *, mode: str) -> Array:
    pads, widths = integers(pads), [(0, 0)] * x.ndim
    pairs = zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True)
    for axis, pair in zip(integers(axes) or range(x.ndim), pairs, strict=True):
        widths[axis] = pair
    if mode == "constant":
        return np.pad(x, widths, constant_values=0 if value is None else np.ravel(value)[0])
    return np.asarray(np.pad(x, widths, mode))  # type: ignore[call-overload]


def _trilu(x: Array, k: Any = None, *, upper: int) -> Array:
    return (np.triu if upper else np.tril)(x, *integers(k))


# fmt: off
ROWS = [
    _row("Identity", (), shapes.like_input(0), lambda x: x, keeps_order=True),
    _row("Reshape", _RESHAPING, shapes.reshape, _reshape, keeps_order=True, views=True, sampler=o.RESHAPE),
    _row("Flatten", _RESHAPING, shapes.flatten, _flatten, keeps_order=True, views=True, sampler=o.FLATTEN),
    _row("Squeeze", _RESHAPING, shapes.squeeze, lambda x, axes=None: np.squeeze(x, integers(axes) or None),
         keeps_order=True, views=True, sampler=o.SQUEEZE),
    _row("Unsqueeze", _RESHAPING, shapes.unsqueeze, lambda x, axes: np.expand_dims(x, integers(axes)),
         keeps_order=True, axes_of_result=True, views=True, sampler=o.UNSQUEEZE),
    _row("Expand", _LAYOUT, shapes.expand, _expand, keeps_order=True, sampler=o.EXPAND,
         repeats=True, fills=True),
    _row("Tile", _LAYOUT, shapes.tile, _tile, keeps_order=True, sampler=o.TILE, repeats=True, fills=True),
    _row("Transpose", _LAYOUT, shapes.transpose, lambda x, perm=None: np.transpose(x, perm),
         views=True, sampler=o.TRANSPOSE, kept_apart=transpose, ignores_sizes=True),
    _row("Slice", _LAYOUT, shapes.slice_, _slice, views=True, sampler=o.SLICE, picks=True),
    _row("Split", _LAYOUT, None, _split, shapes=shapes.split, sampler=o.SPLIT, picks=True),
    _row("Gather", _LAYOUT, shapes.gather, np.take, views=True, sampler=o.GATHER, picks=True, looks_up=True),
    _row("GatherElements", (), shapes.like_input(1), _gather_elements),
    _row("Concat", (), shapes.concat, lambda *xs, axis: np.concatenate(xs, axis), typed_alike=slice(None),
         sampler=o.CONCAT, blocked=Blocked.KEPT),
    Op("Pad", trusts_onnx=True, reference=_pad),
    Op("Trilu", shape=shapes.like_input(0), reference=_trilu, sampler=o.MATRICES),
    Op("OneHot", trusts_onnx=True, axes_of_result=True, sampler=o.ONE_HOT),
    *(Op(name, shape=shapes.like_input(0)) for name in ("ScatterND", "ScatterElements", "ReverseSequence")),
    Op("GatherND", trusts_onnx=True),
    *(Op(name, trusts_onnx=True, sampler=o.BLOCKS) for name in ("DepthToSpace", "SpaceToDepth")),
]
# fmt: on
