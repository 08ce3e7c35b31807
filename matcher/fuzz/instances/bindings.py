"""What a rule's names stand for in a formula that is being made, and what its guards make of that.

Guards are judged here anew and not by the engine, which is what is under test.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from matcher.fuzz.graphs.formula import FLOATS, INT64, Apply, Leaf, Value, in_order, is_constant, operands_of
from matcher.ops import op_named
from matcher.ops.sampling.site import PartialShape, Shape
from patterns import data, evaluation
from patterns import pattern as p
from patterns.builtins import ELEMENT_TYPES


@dataclass(frozen=True)
class Claim:
    """Two spellings of a `~`, on the same operands. `position` is that of the other."""

    choice: p.Choice
    position: int
    first: Value
    other: Value


@dataclass(frozen=True)
class Request:
    """What the reader of a value would like. It flows down the pattern, and a value may differ from it."""

    dtype: int
    shape: Shape
    name: str = "t"
    words: frozenset[str] = frozenset()
    beside: str = ""  # the op in which an earlier operand is computed, so that this one may be a weight
    exact: bool = False  # a leaf must have this shape
    sketch: PartialShape | None = None  # what a guard settles
    data: Callable[[], Any] | None = None  # for a setting, or an input that is like one
    extent: int | None = None  # of the axis that it indexes
    positive: bool = False
    guard: p.Guard | None = None  # that has a shape
    slot: p.Slot | None = None  # of the name that a leaf is made for


@dataclass
class Bindings:
    values: dict[p.Slot, Value] = field(default_factory=dict)
    data: dict[p.Slot, Any] = field(default_factory=dict)  # settings, items, runs and `...rest`
    sizes: dict[p.Slot, int] = field(default_factory=dict)
    present: dict[p.Slot, bool] = field(default_factory=dict)
    nodes: tuple[Apply, ...] = ()
    claims: tuple[Claim, ...] = ()
    pinned: frozenset[int] = frozenset()  # sizes that a guard must be able to prove
    measured: frozenset[Value] = frozenset()  # their sizes must be dynamic, or their Shape would be folded

    def copy(self) -> "Bindings":
        return replace(
            self,
            values=dict(self.values),
            data=dict(self.data),
            sizes=dict(self.sizes),
            present=dict(self.present),
        )

    def facts(self, roots: Sequence[Value] = ()) -> dict[p.Slot, Any]:
        """As `patterns.evaluation` takes them."""
        readers = Counter(
            [*roots, *(given for value in in_order(roots) for given in set(operands_of(value)))]
        )

        def described(bound: Any) -> Any:
            if isinstance(bound, tuple):
                return tuple(map(described, bound))
            return _Facts(bound, readers[bound]) if isinstance(bound, Value) else bound

        named = {slot: described(bound) for slot, bound in (self.values | self.data).items()}
        return {**named, **self.sizes, **self.present}

    def partial_shape(self, guard: p.Guard, rank: int) -> PartialShape:
        axes = _axes_of(guard, rank)
        return tuple(
            self.sizes.get(a) if isinstance(a, p.Slot) else a if isinstance(a, int) else None for a in axes
        )

    def sized(self, guard: p.Guard, shape: Shape) -> Shape:
        """`shape`, which has a rank that the guard allows, with the sizes that the guard asks for."""
        sizes = dict(self.sizes)
        return tuple(
            sizes.setdefault(axis, size)
            if isinstance(axis, p.Slot)
            else axis
            if isinstance(axis, int)
            else size
            for axis, size in zip(_axes_of(guard, len(shape)), shape, strict=True)
        )

    def satisfy(self, guard: p.Guard, value: Value) -> bool:
        """Binds the guard's dimensions."""
        return all(_holds(word, value) for word in guard.words) and self.has_shape(guard, value)

    def has_shape(self, guard: p.Guard, value: Value) -> bool:
        if guard.shape is None:
            return True
        if len(axes := _axes_of(guard, len(value.shape))) != len(value.shape):
            return False
        upstream = in_order([value])
        if set(axes) - {"_"} and not all(map(_keeps_sizes, upstream)):
            self.pinned |= {size for part in upstream for size in part.shape}
        for axis, size in zip(axes, value.shape, strict=True):
            if axis != "_":
                self.pinned |= {size}
                if (self.sizes.setdefault(axis, size) if isinstance(axis, p.Slot) else axis) != size:
                    return False
        return True


def _keeps_sizes(value: Value) -> bool:
    """After other ops, such as Slice, a dynamic size may be one that no guard can prove."""
    if not isinstance(value, Apply):
        return True
    row = op_named(value.op)
    return row.elementwise or row.reduces or value.op in ("MatMul", "Gemm", "Transpose")


def _holds(word: str, value: Value) -> bool:
    single = all(size == 1 for size in value.shape)
    return {
        "const": is_constant(value) and single,
        "weight": is_constant(value),
        "scalar": single,
        "computed": not is_constant(value),
        "axes": is_constant(value) and value.dtype == INT64 and len(value.shape) == 1,
        "float": value.dtype in FLOATS,
    }.get(word, value.dtype == ELEMENT_TYPES.get(word))


def _axes_of(guard: p.Guard, rank: int) -> list[int | p.Slot | str]:
    axes = list(guard.shape or ())
    if "..." in axes:
        axes[axes.index("...") : axes.index("...") + 1] = ["_"] * (rank - len(axes) + 1)
    return axes


class _Facts(evaluation.Facts):
    def __init__(self, value: Value, readers: int) -> None:
        self._value, self._readers = value, readers

    def contents(self) -> Any:
        value = self._value
        known = (
            value.data
            if isinstance(value, Apply) or (isinstance(value, Leaf) and is_constant(value))
            else None
        )
        return None if known is None else data.from_array(known)

    def shape(self) -> Shape:
        return self._value.shape

    def dtype(self) -> int:
        return self._value.dtype

    def constant(self) -> bool:
        return is_constant(self._value)

    def readers(self) -> int:
        return self._readers
