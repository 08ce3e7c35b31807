"""Sums and products, matched in any order and grouping.

Both sides are flattened to signed items: a sign is a minus in a sum and a reciprocal in a product.
The graph's side is opened one node at a time, since a name may stand for a whole sum or product.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from matcher.engine.search.automaton import AlgebraTest, Automaton
from matcher.engine.search.matchers import Matcher, heads_of
from matcher.engine.search.operands import FLOAT_TYPES, Known, Operand, close, scalar_of
from matcher.engine.search.state import Search, State
from matcher.engine.search.terms import MINUS_ONE, PRODUCT_OPS, SUM_OPS, Item
from patterns.diagnostics import Span

_SPARE_NODES = 4  # for literals split over several nodes, and for Neg and Reciprocal


class Part(NamedTuple):
    """A term or factor of the pattern. `negated` matches it in a sum under the other sign."""

    matcher: Matcher
    sign: int
    negated: Matcher | None
    optional: bool

    @property
    def masks(self) -> tuple[int, int]:
        """For a plain item and for an inverted one."""
        same, other = self.matcher.mask, self.negated.mask if self.negated else 0
        return (same, other) if self.sign > 0 else (other, same)


class AlgebraMatcher(Matcher):
    """`kinds` groups the parts that can trade places, so that no permutation of them is tried."""

    def __init__(
        self,
        span: Span,
        is_sum: bool,
        kinds: Sequence[Sequence[Part]],
        literal: float | None,
        automaton: Automaton,
    ) -> None:
        self.span, self._is_sum, self._kinds, self._literal = span, is_sum, kinds, literal
        self._neutral = 0 if is_sum else 1
        parts = [part for kind in kinds for part in kind]
        self._size = len(parts)
        self._unplaced: dict[tuple[int, ...], list[tuple[int, int]]] = {}
        required = [part for part in parts if not part.optional]
        # With all the rest left out, one part is the whole.
        may_be_whole = len(required) <= 1 and (literal in (None, self._neutral) or len(parts) > 1)
        heads = heads_of([part.matcher for part in required or parts if may_be_whole and part.sign == 1])
        self.heads = None if heads is None else heads | (SUM_OPS if is_sum else PRODUCT_OPS)
        masks = tuple(sorted(part.masks for part in required))
        self.mask = automaton.add(AlgebraTest(self.heads, is_sum, masks, may_be_whole))

    def match(self, operand: Operand, state: State, search: Search) -> Iterable[State]:
        placed, nodes_left = (0,) * len(self._kinds), self._size - 1 + _SPARE_NODES
        return self._place(operand, ((operand, 1),), placed, (), nodes_left, state, search)

    def _place(
        self,
        whole: Operand,
        items: tuple[Item, ...],
        placed: tuple[int, ...],
        constants: tuple[Item, ...],
        nodes_left: int,
        state: State,
        search: Search,
    ) -> Iterator[State]:
        """The first item is opened, or becomes a part, or counts towards the literal."""
        if not items:
            yield from self._finish(whole, placed, constants, state, search)
            return
        search.spend()
        (operand, sign), rest = items[0], items[1:]
        room = self._size - sum(placed)
        for node, opened in search.openings(operand, self._is_sum) if nodes_left else ():
            wider = (opened if sign > 0 else tuple([(inner, -flip) for inner, flip in opened])) + rest
            if len(wider) <= room or sum([not self._absorbs(inner, search) for inner, _ in wider]) <= room:
                yield from self._place(
                    whole, wider, placed, constants, nodes_left - 1, state.add(node), search
                )
        for index, kind in enumerate(self._kinds):
            reading = placed[index] < len(kind) and self._reading(kind[placed[index]], operand, sign)
            if reading and reading[0].mask & search.profiles[reading[1]].bits:
                more = (*placed[:index], placed[index] + 1, *placed[index + 1 :])
                if self._can_complete(more, rest, search):
                    for matched in reading[0].match(reading[1], state, search):
                        yield from self._place(whole, rest, more, constants, nodes_left, matched, search)
        if self._absorbs(operand, search) and self._can_complete(placed, rest, search):
            yield from self._place(whole, rest, placed, (*constants, items[0]), nodes_left, state, search)

    def _reading(self, part: Part, operand: Operand, sign: int) -> tuple[Matcher, Operand] | None:
        if operand is MINUS_ONE:
            return None
        if sign == part.sign:
            return part.matcher, operand
        if self._is_sum:
            return (part.negated, operand) if part.negated else None
        divisor = scalar_of(operand) if operand.dtype in FLOAT_TYPES else None
        return (part.matcher, Known(1 / divisor, operand.dtype)) if divisor else None

    def _absorbs(self, operand: Operand, search: Search) -> bool:
        return operand is MINUS_ONE or (self._literal is not None and search.number(operand) is not None)

    def _can_complete(self, placed: tuple[int, ...], rest: tuple[Item, ...], search: Search) -> bool:
        """Checked before a part is matched, which may take long."""
        if (unplaced := self._unplaced.get(placed)) is None:
            parts = (part for kind, count in zip(self._kinds, placed, strict=True) for part in kind[count:])
            unplaced = self._unplaced[placed] = [part.masks for part in parts if not part.optional]
        return not unplaced or (bool(rest) and search.profiles.cone_of(rest, self._is_sum).offers(unplaced))

    def _finish(
        self,
        whole: Operand,
        placed: tuple[int, ...],
        constants: tuple[Item, ...],
        state: State,
        search: Search,
    ) -> Iterable[State]:
        wanted = self._neutral if self._literal is None else self._literal
        for kind, count in zip(self._kinds, placed, strict=True):
            for part in kind[count:]:
                left_out = next(iter(part.matcher.absent(state)), None)
                if left_out is None or not isinstance(left_out[1], int | float):
                    return ()
                state, wanted = left_out[0], self._combine(wanted, left_out[1], part.sign)
        return self._match_constants(whole, constants, wanted, state, search)

    def _match_constants(
        self, whole: Operand, constants: tuple[Item, ...], wanted: float, state: State, search: Search
    ) -> Iterable[State]:
        found: float = self._neutral
        for operand, sign in constants:
            found = self._combine(found, search.number(operand) or 0, sign)
        return (state,) if found == wanted or close(found, wanted, whole.dtype) else ()

    def _combine(self, total: float, number: float, sign: int) -> float:
        if self._is_sum:
            return total + sign * number
        return total * number if sign > 0 else total / number if number else math.nan


class ByTypeMatcher(Matcher):
    """Division and powers regroup only for floats. Other types must be written as the rule is."""

    def __init__(self, floats: Matcher, others: Matcher) -> None:
        self.span, self._floats, self._others = floats.span, floats, others
        self.heads, self.mask = heads_of([floats, others]), floats.mask | others.mask

    def match(self, operand: Operand, state: State, search: Search) -> Iterable[State]:
        matcher = self._floats if operand.dtype in FLOAT_TYPES else self._others
        return matcher.match(operand, state, search) if matcher.mask & search.profiles[operand].bits else ()
