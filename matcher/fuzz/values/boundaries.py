"""The numbers and sizes at which a rule's truth is likeliest to turn: its own, and its types' limits."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from matcher.fuzz.graphs.formula import FLOATS
from matcher.ops import op_named
from patterns import pattern as p
from patterns.builtins import ELEMENT_TYPES
from patterns.diagnostics import Span
from patterns.functions import OF_VALUES

LARGEST_SIZE = 70_000
_MOST_TESTED, _MOST_NUMBERS = 4, 12


@dataclass(frozen=True)
class Boundaries:
    tested: tuple[float, ...] = ()  # the first few that its conditions name
    places: frozenset[Span] = frozenset()  # of the names that a condition computes with
    numbers: tuple[float, ...] = ()  # all that it names
    types: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()  # the whole numbers that it names, and how far its types can count
    finite: bool = False
    may_be_empty: bool = True  # onnxruntime's own ops are not made for an empty axis


def parts_of(patterns: Iterable[p.Pattern]) -> list[p.Pattern]:
    return list(dict.fromkeys(part for pattern in patterns for part in p.read_by(pattern)))


@lru_cache(maxsize=256)
def boundaries_of(rule: p.Rule) -> Boundaries:
    def operands(part: p.Pattern) -> tuple[p.Pattern, ...]:
        return () if isinstance(part, p.Computed) and part.function in OF_VALUES else p.operands(part)

    tests, replacing = [where.test for where in rule.conditions], parts_of(rule.replacements)
    tested = _numbers(parts_of([*tests, *(part for part in replacing if isinstance(part, p.Computed))]))
    parts = parts_of([*tests, *rule.replacements, *rule.roots])
    guards = [guard for part in parts if isinstance(part, p.Named) for guard in part.guards]
    casts = parts_of(
        part.settings["to"] for part in parts if isinstance(part, p.Op) and "to" in part.settings
    )
    words = [*(word for guard in guards for word in sorted(guard.words)), *(part.span.text for part in parts)]
    codes = [*_numbers(casts), *(ELEMENT_TYPES[word] for word in words if word in ELEMENT_TYPES)]
    types = tuple(dict.fromkeys(int(code) for code in codes if type_limits(int(code))))
    numbers = _numbers(part for part in parts if part not in casts and part.span.text not in ELEMENT_TYPES)
    fixed = [size for guard in guards for size in guard.shape or () if isinstance(size, int)]
    counts = [limit for dtype in types for limit in type_limits(dtype)[:1]]
    sizes = (int(abs(n)) for n in (*numbers, *fixed, *counts) if 2 < abs(n) < LARGEST_SIZE and n == int(n))
    places = frozenset(part.span for test in tests for part in p.walk(test, operands))
    foreign = [part for part in parts if isinstance(part, p.Op) and part.domain]
    return Boundaries(
        tested[:_MOST_TESTED],
        places,
        numbers[:_MOST_NUMBERS],
        types,
        tuple(dict.fromkeys(sizes))[:_MOST_NUMBERS],
        rule.assumes_finite,
        all(op_named(f"{op.domain}.{op.op}").elementwise for op in foreign),
    )


def _numbers(parts: Iterable[p.Pattern]) -> tuple[float, ...]:
    """Small whole ones, which are mostly axes, come last."""
    literals = (part.value for part in parts if isinstance(part, p.Literal))
    items = (item for data in literals for item in (data if isinstance(data, tuple) else [data]))
    distinct = dict.fromkeys(item for item in items if isinstance(item, int | float))
    return tuple(sorted(distinct, key=lambda number: number in (-2, -1, 1, 2, 3)))


@cache
def type_limits(dtype: int) -> tuple[float, ...]:
    """The ends of a type's range, and how far floats count without a gap. Nothing for other types."""
    if dtype in FLOATS:
        floats = ml_dtypes.finfo(helper.tensor_dtype_to_np_dtype(dtype))  # type: ignore[no-untyped-call]
        return 2 ** (floats.nmant + 1), float(floats.max), float(floats.smallest_normal)
    if dtype not in TensorProto.DataType.values() or "INT" not in TensorProto.DataType.Name(dtype):
        return ()
    integers = ml_dtypes.iinfo(helper.tensor_dtype_to_np_dtype(dtype))  # type: ignore[no-untyped-call]
    return int(integers.max), int(integers.min)


def whole_boundaries(dtype: int, numbers: Iterable[float], types: Iterable[int] = ()) -> list[int]:
    """Those that the type holds, at and beside: the numbers, the limits, and where a sum or square wraps."""
    high, low = map(int, type_limits(dtype))
    limits = [limit for other in types for limit in type_limits(other)]
    named = [int(n) for n in (0, high, low, *numbers, *limits) if math.isfinite(n)]
    centres = [*named, high // 2, math.isqrt(high), *(high // n for n in named[3:] if 1 < abs(n) < high)]
    near = (sign * centre + step for step in (0, 1, -1) for centre in centres for sign in (1, -1))
    return list(dict.fromkeys(number for number in near if low <= number <= high))


def beside(number: float, dtype: int) -> list[float]:
    """A float's two neighbours in its type."""
    like = helper.tensor_dtype_to_np_dtype(dtype).type
    with np.errstate(all="ignore"):
        return [float(np.nextafter(like(number), like(end))) for end in (np.inf, -np.inf)]
