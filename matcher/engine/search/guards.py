"""Guards hold only where that is proven."""

import sys
from collections.abc import Mapping
from typing import Any

from matcher.engine.search.operands import FLOAT_TYPES, Operand, data_of, is_fixed, operand_shape, scalar_of
from matcher.graph.dims import as_declared, as_usual
from matcher.graph.facts import Shape
from patterns import pattern as p
from patterns.builtins import ELEMENT_TYPES

_TYPE_WORDS: dict[int | None, list[str]] = {
    code: [name, *["float"] * (code in FLOAT_TYPES)] for name, code in ELEMENT_TYPES.items()
}


def words_of(operand: Operand) -> frozenset[str]:
    """The words of all guards that hold."""
    dtype, shape, fixed = operand.dtype, operand_shape(operand), is_fixed(operand)
    words = ["weight" if fixed else "computed", *_TYPE_WORDS.get(dtype, ())]
    if shape is not None and shape.count(1) == len(shape):
        words += ["scalar", "const"] if fixed and scalar_of(operand) is not None else ["scalar"]
    axes = data_of(operand) if fixed and dtype not in FLOAT_TYPES and len(shape or ()) == 1 else None
    if isinstance(axes, tuple) and all(isinstance(axis, int) for axis in axes):
        words.append("axes")
    return frozenset(words)


def ranks_of(guard: p.Guard) -> range | None:
    if guard.shape is None:
        return None
    rank = len(guard.shape)
    return range(rank - 1, sys.maxsize) if "..." in guard.shape else range(rank, rank + 1)


def needs_sizes(guard: p.Guard) -> bool:
    return any(axis not in ("_", "...") for axis in guard.shape or ())


def fit_shape(
    guard: p.Guard, shape: Shape | None, bindings: Mapping[p.Slot, Any], hints: bool
) -> dict[p.Slot, Any] | None:
    """The dimensions that the guard newly binds, or None. With `hints`, noted sizes count too."""
    sizes: dict[p.Slot, Any] = {}
    if guard.shape is None:
        return sizes
    if shape is None:
        return None
    wanted = list(guard.shape)
    if "..." in wanted:
        at = wanted.index("...")
        wanted[at : at + 1] = ["_"] * (len(shape) - len(wanted) + 1)
    if len(wanted) != len(shape):
        return None
    for axis, dim in zip(wanted, shape, strict=True):
        if axis != "_":
            size = as_declared(dim) if hints else as_usual(dim)
            if isinstance(axis, p.Slot):
                axis = bindings[axis] if axis in bindings else sizes.setdefault(axis, size)
            if axis != size:
                return None
    return sizes
