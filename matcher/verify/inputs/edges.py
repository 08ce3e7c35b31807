"""Variations of a sample at which faults hide. Each counts only if the original takes it."""

from collections.abc import Iterator, Sequence

import numpy as np

from matcher.graph.facts import Array
from matcher.verify.inputs.arrays import Feeds
from matcher.verify.inputs.roles import InputSpec, Role


def edges_of(specs: Sequence[InputSpec], feeds: Feeds) -> Iterator[tuple[str, Feeds]]:
    """Each with its name."""
    specs = [spec for spec in specs if spec.name in feeds]
    batched = [spec.name for spec in specs if spec.shape and not isinstance(spec.shape[0], int)]
    if batched:
        yield "an empty batch", feeds | {name: feeds[name][:0] for name in batched}
    for change in (3, -2, None):
        if resized := _unequal(specs, feeds, change):
            yield "unequal lengths", feeds | resized
    if masks := [spec.name for spec in specs if spec.role == Role.MASK and feeds[spec.name].ndim > 1]:
        yield "a fully masked row", feeds | {name: _last_row_masked(feeds[name]) for name in masks}
    if absent := {spec.name for spec in specs if spec.optional}:
        yield "no optional inputs", {name: array for name, array in feeds.items() if name not in absent}


def infinite_variations(specs: Sequence[InputSpec], feeds: Feeds) -> Iterator[Feeds]:
    numbers = (spec.name for spec in specs if spec.name in feeds and spec.role == Role.NUMBERS)
    floats = [name for name in numbers if feeds[name].dtype.kind == "f" and feeds[name].size > 1]
    for names in dict.fromkeys([tuple(floats), tuple(floats[-1:])]) if floats else ():
        for signs in ((-1, 1), (1, 1), (-1, -1)):
            yield feeds | {name: _with_infinities(feeds[name], signs) for name in names}


def _unequal(specs: Sequence[InputSpec], feeds: Feeds, change: int | None) -> Feeds:
    """onnxruntime does not hold axes of one name to one length. Without `change`, later ones broadcast."""
    seen: set[object] = set()
    resized = {}
    for spec in specs:
        array = feeds[spec.name]
        for axis, dim in enumerate(spec.shape or ()):
            is_batch = axis == 0 and array.ndim > 2
            if dim in seen and spec.role != Role.CACHE and not (is_batch and change) and array.shape[axis]:
                size = max(1, array.shape[axis] + change) if change else 1
                resized[spec.name] = array = array.take(np.arange(size), axis, mode="wrap")
        seen.update(dim for dim in spec.shape or () if isinstance(dim, str))
    return resized


def _last_row_masked(mask: Array) -> Array:
    """Its first element is live, whichever value means that."""
    result = mask.copy()
    result[-1] = not mask.any() if not mask.size else not mask.flat[0]
    return result


def _with_infinities(array: Array, signs: tuple[int, int]) -> Array:
    result = array.copy()
    result.flat[[0, -1]] = np.multiply(signs, np.inf)
    return result
