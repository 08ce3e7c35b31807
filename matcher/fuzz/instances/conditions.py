"""Solve a rule's conditions while its formula is made: each name moves until the conditions on it hold.

The search descends on the branch distance, which is how far the two sides of a comparison are from agreeing.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from matcher.fuzz.graphs.formula import Value
from matcher.fuzz.instances.bindings import Bindings
from matcher.ops.sampling.choices import Choices
from matcher.ops.sampling.site import Shape
from patterns import pattern as p
from patterns.evaluation import UnprovenError, evaluate

_Facts = dict[p.Slot, Any]
_Numbers = tuple[Any, ...]

_COMPARISONS = ("Equal", "NotEqual", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "In", "NotIn")
_OF_SHAPES, _OF_THE_MODEL = ("shape", "rank", "size"), ("readers", "opset", "present", "constant")
_FAR = 100  # the distance of what cannot be measured
_MOST_TRIES = 80


@dataclass(frozen=True)
class Clause:
    """One of the tests that a rule's conditions join by `and`."""

    test: p.Pattern
    slots: frozenset[p.Slot]
    shapes: frozenset[p.Slot]  # the dimensions that it reads, and the names whose shapes it does
    contents: frozenset[p.Slot]


def clauses_in(test: p.Pattern) -> list[p.Pattern]:
    if isinstance(test, p.Computed) and test.function == "And":
        return [clause for part in test.arguments for clause in clauses_in(part)]
    return [test]


def _calls(part: p.Pattern, functions: Sequence[str]) -> bool:
    return isinstance(part, p.Computed) and part.function in functions


def _read(test: p.Pattern, without: Sequence[str] = ()) -> list[p.Pattern]:
    def operands(part: p.Pattern) -> tuple[p.Pattern, ...]:
        is_formula = isinstance(part, p.Named) and isinstance(part.inner, p.Op | p.Then | p.Result)
        return () if is_formula or _calls(part, without) else p.operands(part)

    return list(p.walk(test, operands))


def _slots(parts: Iterable[p.Pattern]) -> frozenset[p.Slot]:
    return frozenset(part.slot for part in parts if isinstance(part, p.Named | p.Dimension))


@lru_cache(maxsize=256)
def _clauses(conditions: tuple[p.Condition, ...]) -> list[Clause]:
    tests = [test for where in conditions if not where.subject for test in clauses_in(where.test)]
    for part in [part for test in tests for part in _read(test)]:
        if isinstance(part, p.Computed) and part.function == "FloorDiv":  # sizes are mostly meant to divide
            rest = p.Computed(part.span, "Mod", part.arguments)
            tests.append(p.Computed(part.span, "Equal", (rest, p.Literal(part.span, 0))))
    clauses = []
    for test in tests:
        parts = _read(test)
        if not any(_calls(part, _OF_THE_MODEL) for part in parts):
            measured = [inner for part in parts if _calls(part, _OF_SHAPES) for inner in _read(part)]
            shapes = _slots([*measured, *(part for part in parts if isinstance(part, p.Dimension))])
            clauses.append(Clause(test, _slots(parts), shapes, _slots(_read(test, (*_OF_SHAPES, "dtype")))))
    return clauses


class Solver:
    """`sizes` are those that the rule names. A method gives back what it got, or something better."""

    def __init__(self, conditions: Sequence[p.Condition], sizes: Sequence[int], choices: Choices) -> None:
        self._clauses, self._sizes, self._choices = _clauses(tuple(conditions)), sizes, choices

    def shape(self, bound: Bindings, slot: p.Slot, guard: p.Guard | None, like: Value) -> Shape:
        named = {slot, *(axis for axis in (guard and guard.shape) or () if isinstance(axis, p.Slot))}
        if not (
            clauses := [clause for clause in self._clauses if clause.shapes & (named - set(bound.sizes))]
        ):
            return like.shape
        known = bound.facts()

        def facts(shape: _Numbers) -> _Facts | None:
            trial, value = Bindings(sizes=dict(bound.sizes)), Value(like.dtype, shape)
            trial.values[slot] = value
            is_shape = all(size >= 0 and size == int(size) for size in shape) and math.prod(shape) < 1 << 18
            fits = is_shape and (guard is None or trial.has_shape(guard, value))
            return known | trial.facts() if fits else None

        return self._descend(like.shape, clauses, facts, is_list=True, whole=True, shuns_zero=True)

    def data(self, bound: Bindings, slot: p.Slot, data: Any, whole: bool) -> Any:
        """For a number, or a list of them."""
        is_list = isinstance(data, tuple)
        clauses = [clause for clause in self._clauses if slot in clause.contents]
        if not clauses or np.asarray(data).dtype.kind not in "if":
            return data
        known = bound.facts()

        def facts(numbers: _Numbers) -> _Facts:
            return known | {slot: numbers if is_list else numbers[0]}

        found = self._descend(data if is_list else (data,), clauses, facts, is_list, whole)
        return found if is_list else found[0]

    def _descend(
        self,
        start: _Numbers,
        clauses: Sequence[Clause],
        facts: Callable[[_Numbers], _Facts | None],
        is_list: bool,
        whole: bool,
        shuns_zero: bool = False,
    ) -> _Numbers:
        if (first := facts(start)) is None:
            return start
        clauses = [clause for clause in clauses if clause.slots <= first.keys()]

        def distance(numbers: _Numbers) -> float:
            given = facts(numbers)
            # An empty axis satisfies much, and tells little.
            emptied = shuns_zero and 0 in numbers and 0 not in start
            return math.inf if given is None else emptied / 2 + sum(_distance(x.test, given) for x in clauses)

        best, least, tried = start, distance(start), {start}
        if not least or not self._choices.vary("solved", (True, True, False)):
            return start
        first_place = self._choices.below(len(start))
        while least and len(tried) < _MOST_TRIES:
            moves = self._moves(best, clauses, facts, is_list, first_place)
            for move in (
                tuple(map(round, move)) if whole else move for move in moves if np.isfinite(move).all()
            ):
                if move not in tried and len(tried) < _MOST_TRIES:
                    tried.add(move)
                    if (found := distance(move)) < least:
                        best, least = move, found
                        break
            else:
                break
        return best

    def _moves(
        self,
        at: _Numbers,
        clauses: Sequence[Clause],
        facts: Callable[[_Numbers], _Facts | None],
        is_list: bool,
        first_place: int,
    ) -> Iterator[_Numbers]:
        """The likeliest first: a whole side of a comparison, then one item where the sides would meet."""
        known = facts(at) or {}
        tests = [part for clause in clauses for part in _read(clause.test) if _calls(part, _COMPARISONS)]
        sides = {test: _sides(test, known) for test in tests}
        lists = [tuple(side.tolist()) for pair in sides.values() for side in pair if 0 < side.size < 9]
        if is_list:
            yield from (move for items in lists for move in (items, (*at[: -len(items)], *items)))
            yield from ((2, *at), at[1:])
        places = [(first_place + step) % len(at) for step in range(len(at))]

        def moved(place: int, number: Any) -> _Numbers:
            return (*at[:place], number, *at[place + 1 :])

        for place in places:
            further = facts(moved(place, at[place] + 1)) or {}
            for test in tests:
                with suppress(ValueError), np.errstate(all="ignore"):
                    gap, next_gap = (
                        np.subtract(*pair).sum() for pair in (sides[test], _sides(test, further))
                    )
                    root = float(at[place] + gap / (gap - next_gap))
                    yield from (moved(place, root + step) for step in (0, 1, -1))
        named = [*(number for items in lists for number in items), *self._sizes]
        for number in dict.fromkeys([*named, *(2 * n for n in named), *range(1, 9)]):
            yield from (moved(place, number) for place in places)


def _sides(test: p.Pattern, facts: _Facts) -> list[Any]:
    """Those that can be computed, as flat arrays."""
    sides = []
    for part in p.operands(test):
        with suppress(UnprovenError, TypeError, ValueError):
            sides.append(np.ravel(np.asarray(evaluate(part, facts), float)))
    return sides if len(sides) == 2 else [*sides, np.zeros(0), np.zeros(0)][:2]


def _distance(test: p.Pattern, facts: _Facts) -> float:
    """0 if it holds."""
    with suppress(UnprovenError):
        if evaluate(p.Computed(test.span, "all", (test,)), facts):
            return 0
    if _calls(test, ("And", "Or")):
        distances = [_distance(part, facts) for part in p.operands(test)]
        return sum(distances) if _calls(test, ("And",)) else min(distances)
    left, right = _sides(test, facts) if _calls(test, _COMPARISONS) else (np.zeros(0),) * 2
    if not left.size * right.size or (left.size != right.size and 1 not in (left.size, right.size)):
        return _FAR + abs(left.size - right.size)
    with np.errstate(all="ignore"):
        return 1 + min(float(np.nan_to_num(np.log1p(np.abs(left - right)).sum(), nan=_FAR)), _FAR - 2)
