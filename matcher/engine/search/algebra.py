"""Sums and products, matched in any order and grouping.

Both sides are flattened to signed items: a sign is a minus in a sum and a reciprocal in a product.
The graph's side is opened one node at a time, since a name may stand for a whole sum or product.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import onnx_ir as ir

from matcher.engine.search.matchers import Matcher
from matcher.engine.search.operands import (
    FLOAT_TYPES,
    Known,
    Operand,
    close,
    describe,
    scalar_of,
    show,
    uniform_of,
)
from matcher.engine.search.state import Miss, Search, State
from patterns.diagnostics import Span

Item = tuple[Operand, int]
Opening = tuple[ir.Node, tuple[Item, ...]]

MAX_POWER = 8
_SPARE_NODES = 4  # for literals split over several nodes, and for Neg and Reciprocal
_MINUS_ONE = Known(-1)
SUM_OPS = frozenset(["Add", "Sub", "Sum", "Neg"])
PRODUCT_OPS = frozenset(["Mul", "Div", "Reciprocal", "Neg", "Pow"])


def _openings(operand: Operand, is_sum: bool, search: Search) -> list[Opening]:
    key = (is_sum, operand)
    openings: list[Opening] | None = search.memo.get(key)
    if openings is None:
        openings = search.memo[key] = []
        for term in search.terms(operand):
            inputs = [given for given in term.inputs if given is not None]
            if items := _sum_items(term.op, inputs) if is_sum else _product_items(term.op, inputs, operand):
                openings.append((term.node, tuple(items)))
    return openings


def _sum_items(op: str, inputs: list[Operand]) -> list[Item]:
    if op not in SUM_OPS:
        return []
    return [
        (given, -1 if op == "Neg" or (op == "Sub" and position) else 1)
        for position, given in enumerate(inputs)
    ]


def _product_items(op: str, inputs: list[Operand], result: Operand) -> list[Item]:
    if op in ("Mul", "Neg"):
        return [(inputs[0], 1), (_MINUS_ONE if op == "Neg" else inputs[1], 1)]
    if op not in PRODUCT_OPS or result.dtype not in FLOAT_TYPES:  # integer division truncates
        return []
    if op != "Pow":
        return [(inputs[0], 1), (inputs[1], -1)] if op == "Div" else [(inputs[0], -1)]
    power = scalar_of(inputs[1])
    if power is None or not 1 <= abs(power) <= MAX_POWER or power != int(power):
        return []
    return [(inputs[0], 1 if power > 0 else -1)] * int(abs(power))


def _within_reach(whole: Operand, is_sum: bool, size: int, search: Search) -> tuple[list[Item] | None, int]:
    """The items that can be one of `size` parts, or None if they are many, and the most that fit together."""
    key = (is_sum, size, whole)
    if key not in search.memo:
        # Each opening on the way down leaves siblings, which need parts of their own unless they are numbers.
        reached, leaves = [(whole, 1, size - 1, size - 1 + _SPARE_NODES)], 0
        for operand, sign, room, nodes_left in reached:
            before = len(reached)
            for _, opened in _openings(operand, is_sum, search) if nodes_left and before < 64 * size else ():
                tensors = [uniform_of(inner) is None for inner, _ in opened]
                if (room_left := room - max(sum(tensors) - 1, 0)) >= 0:
                    reached += [(inner, sign * flip, room_left, nodes_left - 1) for inner, flip in opened]
            leaves += len(reached) == before
        items = [(operand, sign) for operand, sign, _, _ in reached]
        search.memo[key] = (items if len(items) < 64 * size else None, leaves)
    found: tuple[list[Item] | None, int] = search.memo[key]
    return found


@dataclass(frozen=True)
class Part:
    """A term or factor of the pattern. `negated` matches it in a sum under the other sign."""

    matcher: Matcher
    sign: int
    negated: Matcher | None
    optional: bool


class AlgebraMatcher(Matcher):
    """`kinds` groups the parts that can trade places, so that no permutation of them is tried."""

    def __init__(
        self, span: Span, is_sum: bool, kinds: Sequence[Sequence[Part]], literal: float | None
    ) -> None:
        self.span, self._is_sum, self._kinds, self._literal = span, is_sum, kinds, literal
        self._neutral = 0 if is_sum else 1
        parts = [part for kind in kinds for part in kind]
        self._size = len(parts)
        self._required = [part for part in parts if not part.optional]
        # Parts that name an op come first: they fail soonest.
        self._demanding = sorted(
            (kind[0] for kind in kinds if not kind[0].optional), key=lambda part: part.matcher.heads is None
        )
        self._left: dict[tuple[int, ...], list[Part]] = {}  # the required parts that are not yet placed
        self._max_nodes = self._size - 1 + _SPARE_NODES
        self.heads = SUM_OPS if is_sum else PRODUCT_OPS
        # With all the rest left out, one part is the whole.
        alone = self._required or parts
        if len(self._required) <= 1 and (literal is None or literal == self._neutral or len(parts) > 1):
            for matcher in (part.matcher for part in alone if part.sign == 1):
                self.heads = (
                    None if self.heads is None or matcher.heads is None else self.heads | matcher.heads
                )

    def _reading(self, part: Part, operand: Operand, sign: int) -> tuple[Matcher, Operand] | None:
        if operand is _MINUS_ONE:
            return None
        if sign == part.sign:
            return part.matcher, operand
        if self._is_sum:
            return (part.negated, operand) if part.negated else None
        divisor = scalar_of(operand) if operand.dtype in FLOAT_TYPES else None
        return (part.matcher, Known(1 / divisor, operand.dtype)) if divisor else None

    def _possible(self, operand: Operand, search: Search) -> bool:
        """Each required part fits some item within reach, and there can be enough items."""
        items, leaves = _within_reach(operand, self._is_sum, self._size, search)
        if items is None:
            return True
        if leaves < len(self._required):
            return False
        if len(self._required) > 1 or (self._literal not in (None, self._neutral) and self._size == 1):
            items = items[1:]  # the whole cannot be one part
        return self._all_fit(self._demanding, items, search)

    def _all_fit(self, parts: Sequence[Part], items: Sequence[Item], search: Search) -> bool:
        for part in parts:
            for item, sign in items:
                if sign == part.sign:
                    if item is not _MINUS_ONE and part.matcher.possible(item, search):
                        break
                elif (reading := self._reading(part, item, sign)) and reading[0].possible(reading[1], search):
                    break
            else:
                return False
        return True

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        if (
            search.on_miss
            and self.heads is not None
            and not any(t.op in self.heads for t in search.terms(operand))
        ):
            self.miss(search, state, operand, "a sum" if self._is_sum else "a product")
            return
        placed = (0,) * len(self._kinds)
        yield from self._place(operand, ((operand, 1),), placed, (), self._max_nodes, state, search)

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
        for node, opened in _openings(operand, self._is_sum, search) if nodes_left else ():
            wider = tuple((inner, sign * flip) for inner, flip in opened) + rest
            if len(wider) <= room or sum(not self._absorbs(inner) for inner, _ in wider) <= room:
                yield from self._place(
                    whole, wider, placed, constants, nodes_left - 1, state.add(node), search
                )
        for index, kind in enumerate(self._kinds):
            reading = placed[index] < len(kind) and self._reading(kind[placed[index]], operand, sign)
            if reading and reading[0].possible(reading[1], search):
                more = (*placed[:index], placed[index] + 1, *placed[index + 1 :])
                if self._can_complete(more, rest, search):
                    for matched in reading[0].match(reading[1], state, search):
                        yield from self._place(whole, rest, more, constants, nodes_left, matched, search)
        if self._absorbs(operand) and self._can_complete(placed, rest, search):
            yield from self._place(whole, rest, placed, (*constants, items[0]), nodes_left, state, search)

    def _absorbs(self, operand: Operand) -> bool:
        return operand is _MINUS_ONE or (self._literal is not None and uniform_of(operand) is not None)

    def _can_complete(self, placed: tuple[int, ...], rest: tuple[Item, ...], search: Search) -> bool:
        """Checked before a part is matched, which may take long."""
        if (left := self._left.get(placed)) is None:
            unplaced = (
                part for kind, count in zip(self._kinds, placed, strict=True) for part in kind[count:]
            )
            left = self._left[placed] = [part for part in unplaced if not part.optional]
        if not left:
            return True
        reachable, leaves = list[Item](), 0
        for operand, sign in rest:
            items, most = _within_reach(operand, self._is_sum, self._size, search)
            if items is None:
                return True
            reachable += items if sign > 0 else [(item, -flip) for item, flip in items]
            leaves += most
        return leaves >= len(left) and self._all_fit(left, reachable, search)

    def _finish(
        self,
        whole: Operand,
        placed: tuple[int, ...],
        constants: tuple[Item, ...],
        state: State,
        search: Search,
    ) -> Iterator[State]:
        wanted = self._neutral if self._literal is None else self._literal
        for kind, count in zip(self._kinds, placed, strict=True):
            for part in kind[count:]:
                left_out = next(part.matcher.absent(state), None)
                if left_out is None or not isinstance(left_out[1], int | float):
                    return
                state, wanted = left_out[0], self._combine(wanted, left_out[1], part.sign)
        found: float = self._neutral
        for operand, sign in constants:
            found = self._combine(found, uniform_of(operand) or 0, sign)
        if close(found, wanted, whole.dtype):
            yield state
        elif search.on_miss and constants:
            yield state.add(self._wrong_constant(whole, constants, wanted, state))

    def _combine(self, total: float, number: float, sign: int) -> float:
        if self._is_sum:
            return total + sign * number
        return total * number if sign > 0 else total / number if number else math.nan

    def _wrong_constant(
        self, whole: Operand, constants: tuple[Item, ...], wanted: float, state: State
    ) -> Miss:
        """Says what the last constant would have to be."""
        *others, (operand, sign) = sorted(constants, key=lambda item: item[0] is not _MINUS_ONE)
        for other, other_sign in others:
            wanted = self._combine(wanted, uniform_of(other) or 0, -other_sign)
        expected = f"the constant {show(float(self._combine(self._neutral, wanted, sign)))}"
        return Miss(state, self.span, whole, expected, describe(operand), telling=True)


class ByTypeMatcher(Matcher):
    """Division and powers regroup only for floats. Other types must be written as the rule is."""

    def __init__(self, floats: Matcher, others: Matcher) -> None:
        self.span, self._floats, self._others = floats.span, floats, others
        self.heads = None if floats.heads is None else floats.heads | (others.heads or frozenset())

    def _pick(self, operand: Operand) -> Matcher:
        return self._floats if operand.dtype in FLOAT_TYPES else self._others

    def _possible(self, operand: Operand, search: Search) -> bool:
        return self._pick(operand).possible(operand, search)

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        matcher = self._pick(operand)
        # Read as it is written, a Pow with another exponent is a near miss.
        if search.on_miss and self._others.heads == frozenset({"Pow"}) and matcher is self._floats:
            return chain(self._others.match(operand, state, search), matcher.match(operand, state, search))
        return matcher.match(operand, state, search)
