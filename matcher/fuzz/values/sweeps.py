"""Inputs for a formula that works element by element, so that one long run tries a whole type.

A type of up to 16 bits is tried whole. A wider one is tried throughout its range, and then by bisection at
each place where a result jumps.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from matcher.fuzz.values.probes import EXTREME, ROUND, SAFE, SPECIAL, Feeds, Probe, Probes
from matcher.graph.facts import Array
from matcher.ops import op_named

Runs = Callable[[Feeds], Sequence[Array]]  # all results of both models

_WHOLE = 1 << 16  # as many combinations are all tried
_SAMPLES = 1 << 13
_MOST_JUMPS = 128
_DECADES = 6  # on each side of 1. With inputs further apart, any change of order overflows or absorbs


def flattened(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """With inputs of any shape and constants of none, if each element is computed alike and by itself."""
    flat = onnx.ModelProto()
    flat.CopyFrom(model)
    graph = flat.graph
    rows = (op_named(f"{node.domain}.{node.op_type}".lstrip(".")) for node in graph.node)
    if not all(row.elementwise or row.name in ("Identity", "Constant") for row in rows):
        return None
    for tensor in (*graph.initializer, *(n.attribute[0].t for n in graph.node if n.op_type == "Constant")):
        if not (data := onnx.numpy_helper.to_array(tensor)).size or (data != data.flat[0]).any():
            return None
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(data.flat[0]), tensor.name))
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.ClearField("shape")
    return flat


def sweeps(probes: Probes, runs: Runs, to_the_limit: bool) -> Iterator[Probe]:
    """Unless `to_the_limit`, wide floats stay well within their range."""
    inputs, random, overflows = probes.free, np.random.default_rng(0), not probes.may_overflow

    def together(numbers: Callable[[Array], Any]) -> Feeds:
        lists = [np.asarray(numbers(like)).astype(like.dtype) for like in inputs.values()]
        if np.prod([float(len(items)) for items in lists]) > _WHOLE:
            return {name: random.choice(items, _SAMPLES) for name, items in zip(inputs, lists, strict=True)}
        return dict(zip(inputs, map(np.ravel, np.meshgrid(*lists)), strict=True))

    def landmarks(like: Array, floats: Sequence[float]) -> Any:
        return floats if like.dtype.kind == "f" else (0, 1) if like.dtype.kind == "b" else probes.whole(like)

    yield Probe(together(lambda like: landmarks(like, probes.near)), overflows=overflows, flips=True)
    is_alone = len(inputs) == 1
    alone = (1 / SAFE, SAFE) if probes.finite else (0, np.inf if to_the_limit else EXTREME[-1])
    least, largest = alone if is_alone else (10.0**-_DECADES, 10.0**_DECADES)
    grid = together(lambda like: _grid(like.dtype, least, largest, random))
    is_wide = is_alone and (pair := next(iter(grid.items())))[1].itemsize > 2
    for feeds in [grid, _at_jumps(*pair, runs)] if is_wide else [grid]:
        # Far from 1, even float64 rounds a small difference to a tie.
        is_far = np.any([abs(np.log10(abs(x.astype(float)))) > _DECADES for x in feeds.values()], axis=0)
        for places, is_near in (~is_far, True), (is_far, False):
            part = {name: array[places] for name, array in feeds.items()}
            yield from [Probe(part, is_near, overflows, flips=is_near)] * bool(places.any())
    if to_the_limit and not is_alone:
        top = {x: np.finfo(like.dtype).max for x, like in inputs.items() if like.dtype.kind == "f"}
        shares = {x: (top[x] * np.array([0.75, -0.75])).astype(inputs[x].dtype) for x in top}
        yield Probe({x: shares.get(x, grid[x][:2]) for x in inputs}, poles=False, overflows=overflows)
    if not probes.finite:
        yield Probe(
            together(lambda like: landmarks(like, (*ROUND, *SPECIAL))),
            overflows=False,
            flips=True,
            infinities=True,
        )


def _grid(dtype: np.dtype[Any], least: float, largest: float, random: np.random.Generator) -> Array:
    """In order: all of a narrow type, and of a wide one as many of each magnitude."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.itemsize <= 2:
        values = np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    elif dtype.kind == "f":
        values = (
            (np.arange(0, 1 << 32, 1 << 18) + random.integers(1 << 18, size=1 << 14)).astype("u4").view("f4")
        )
    else:
        limits = np.iinfo(dtype)
        spread = random.integers(limits.min, limits.max, _SAMPLES, dtype) >> random.integers(
            limits.bits, size=_SAMPLES
        ).astype(dtype)
        values = np.concatenate(
            [spread, np.arange(-1024, 1025).astype(dtype), np.array([limits.min, limits.max], dtype)]
        )
    if dtype.kind == "f":
        sizes = np.abs(values.astype(float))
        values = values[np.isfinite(sizes) & (least <= sizes) & (sizes <= largest)]
    return np.sort(values).astype(dtype)


def _at_jumps(name: str, grid: Array, runs: Runs) -> Feeds:
    """Both sides of each jump, and what lies between two jumps: there only one result has flipped."""

    def results(points: Array) -> Array:
        return np.asarray(np.nan_to_num(np.array(runs({name: points}), float), True, 1e300, 1e305, -1e305))

    values = results(grid)
    steps = np.abs(np.diff(values))
    around = np.pad(steps, ((0, 0), (1, 1)))
    which, places = np.nonzero(
        steps > 4 * np.minimum(around[:, :-2], around[:, 2:]) + 1e-3 * np.abs(values[:, 1:])
    )
    kept = np.argsort(np.abs(np.log(np.abs(grid[places].astype(float)) + 1e-30)), kind="stable")[:_MOST_JUMPS]
    which, places = which[kept], places[kept]
    low, high, each = grid[places], grid[places + 1], np.arange(len(kept))
    at_low, at_high = values[which, places], values[which, places + 1]
    for _ in range(8 * grid.itemsize):
        middle = _between(low, high)
        if ((middle == low) | (middle == high)).all():
            break
        found = results(middle)[which, each]
        is_above = np.abs(found - at_low) <= np.abs(at_high - found)
        low, at_low = np.where(is_above, middle, low), np.where(is_above, found, at_low)
        high, at_high = np.where(is_above, high, middle), np.where(is_above, at_high, found)
    points = np.unique(np.concatenate([low, high, grid[:1]]))
    return {name: np.concatenate([points, _between(points[:-1], points[1:])])}


def _between(low: Array, high: Array) -> Array:
    return np.asarray(low / 2 + high / 2 if low.dtype.kind == "f" else (low & high) + ((low ^ high) >> 1))
