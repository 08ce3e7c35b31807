"""A partial match, and the search that extends it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import onnx_ir as ir

from matcher.engine.search.operands import Operand
from matcher.engine.search.terms import Terms
from patterns import pattern as p
from patterns.diagnostics import Span

# The effort that one rule may take at one node, and on average. Shipped rules take at most a few hundred.
MAX_STEPS = 50_000
MAX_MEAN_STEPS = 2_000


class Slack(NamedTuple):
    """A node that the match took because it could, and can give up."""

    node: ir.Node


class Respelling(NamedTuple):
    """`value` is written in a later spelling of a `~`."""

    value: ir.Value
    first: p.Pattern


class Inexact(NamedTuple):
    """A node that was read as another op, up to layout."""

    node: ir.Node


class Pending(NamedTuple):
    """A constant to check when all dimensions are bound."""

    pattern: p.Computed
    operand: Operand


# A Miss is a step only while explaining: a wrong detail is noted, and the match goes on.
Step: TypeAlias = "ir.Node | Slack | Respelling | Inexact | Pending | Miss"


class State:
    """Immutable, so to backtrack is to drop it. An optional operand's slot holds whether it is there."""

    __slots__ = ("_trail", "bindings")

    def __init__(self, bindings: dict[p.Slot, Any], trail: tuple[Any, ...] = ()) -> None:
        self.bindings = bindings
        self._trail = trail

    def bind(self, slot: p.Slot, to: Any) -> State:
        return State({**self.bindings, slot: to}, self._trail)

    def add(self, step: Step) -> State:
        return State(self.bindings, (step, self._trail))

    def extend(self, steps: Iterable[Step]) -> State:
        trail = self._trail
        for step in steps:
            trail = (step, trail)
        return State(self.bindings, trail)

    def merge(self, bindings: dict[p.Slot, Any], steps: Iterable[Step]) -> State:
        return State({**self.bindings, **bindings}, self._trail).extend(steps)

    def steps(self) -> Iterator[Step]:
        trail = self._trail
        while trail:
            step, trail = trail
            yield step


@dataclass(frozen=True)
class Miss:
    """Why a partial match went no further. A `telling` miss found the right op and a wrong detail."""

    state: State
    span: Span
    at: Operand
    expected: str
    found: str
    telling: bool


class TooHardError(Exception):
    pass


class _Facts(dict[Operand, tuple[frozenset[str], dict[object, bool]]]):
    """For each operand, the ops that it is a result of, and which matchers can match it."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms

    def __missing__(self, operand: Operand) -> tuple[frozenset[str], dict[object, bool]]:
        return self.setdefault(operand, (frozenset(term.op for term in self._terms.of(operand)), {}))


class Search:
    """What matchers share while they work on one graph. With `on_miss` they skip their shortcuts."""

    def __init__(self, terms: Terms, on_miss: Callable[[Miss], None] | None = None) -> None:
        self.terms = terms.of
        self.graph = terms.graph
        self.opset = terms.opset
        self.on_miss = on_miss
        self.steps = 0
        self.facts = _Facts(terms)
        self.memo: dict[Any, Any] = {}
        self.recalled: dict[Any, Any] = {}

    def forget(self) -> None:
        for cache in (self.facts, self.memo, self.recalled):
            cache.clear()

    def spend(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise TooHardError
