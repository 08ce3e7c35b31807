"""Guards hold only where that is proven."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from matcher.engine.search.operands import FLOAT_TYPES, Operand, data_of, is_fixed, operand_shape, scalar_of
from matcher.graph.dims import as_declared
from patterns import pattern as p
from patterns.builtins import ELEMENT_TYPES


def _is_scalar(operand: Operand) -> bool:
    shape = operand_shape(operand)
    return shape is not None and all(size == 1 for size in shape)


def _is_axes(operand: Operand) -> bool:
    data = None if operand.dtype in FLOAT_TYPES else data_of(operand)
    return isinstance(data, tuple) and all(isinstance(axis, int) for axis in data)


def _has_type(code: int) -> Callable[[Operand], bool]:
    return lambda operand: operand.dtype == code


_WORDS: dict[str, Callable[[Operand], bool]] = {
    "const": lambda operand: scalar_of(operand) is not None,
    "weight": is_fixed,
    "scalar": _is_scalar,
    "computed": lambda operand: not is_fixed(operand),
    "axes": _is_axes,
    "float": lambda operand: operand.dtype in FLOAT_TYPES,
    **{name: _has_type(code) for name, code in ELEMENT_TYPES.items()},
}


def words_of(operand: Operand) -> frozenset[str]:
    return frozenset([word for word, holds in _WORDS.items() if holds(operand)])


def ranks_of(guard: p.Guard) -> range | None:
    if guard.shape is None:
        return None
    rank = len(guard.shape)
    return range(rank - 1, sys.maxsize) if "..." in guard.shape else range(rank, rank + 1)


def satisfy(
    guard: p.Guard, operand: Operand, bindings: Mapping[p.Slot, Any], hints: bool
) -> dict[p.Slot, Any] | None:
    """The dimensions that the guard newly binds, or None. With `hints`, noted sizes count too."""
    for word in guard.words:
        if not _WORDS[word](operand):
            return None
    sizes: dict[p.Slot, Any] = {}
    if guard.shape is None:
        return sizes
    if (shape := operand_shape(operand)) is None:
        return None
    wanted = list(guard.shape)
    if "..." in wanted:
        at = wanted.index("...")
        wanted[at : at + 1] = ["_"] * (len(shape) - len(wanted) + 1)
    if len(wanted) != len(shape):
        return None
    for axis, dim in zip(wanted, shape, strict=True):
        if axis != "_":
            size = dim if isinstance(dim, int) else as_declared(dim, hints=hints)
            if isinstance(axis, p.Slot):
                axis = bindings[axis] if axis in bindings else sizes.setdefault(axis, size)
            if axis != size:
                return None
    return sizes
