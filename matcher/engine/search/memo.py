"""Match a large part of a pattern once for each place, however many ways lead there."""

from collections.abc import Iterator
from copy import copy
from itertools import tee
from typing import Any

from matcher.engine.search.matchers import Matcher
from matcher.engine.search.operands import Operand
from matcher.engine.search.state import Search, State, Step
from patterns import pattern as p

Way = tuple[dict[p.Slot, Any], list[Step]]


def slots_in(pattern: p.Pattern) -> frozenset[p.Slot]:
    return frozenset(slot for part in p.walk(pattern) for slot in p.slots_of(part))


class RecallingMatcher(Matcher):
    """The ways in which `inner` matches depend only on the operand and on how its own slots are bound."""

    def __init__(self, inner: Matcher, slots: frozenset[p.Slot]) -> None:
        self.span, self.heads, self._inner, self._slots = inner.span, inner.heads, inner, slots

    def _possible(self, operand: Operand, search: Search) -> bool:
        return self._inner.possible(operand, search)

    def absent(self, state: State) -> Iterator[tuple[State, p.Data]]:
        return self._inner.absent(state)

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        if search.on_miss:
            yield from self._inner.match(operand, state, search)
            return
        given = {slot: to for slot, to in state.bindings.items() if slot in self._slots}
        key = (self, operand, frozenset(given.items()))
        if (ways := search.recalled.get(key)) is None:
            [ways] = tee(self._ways(operand, given, search), 1)  # lazy, as the ways may be very many
            search.recalled[key] = ways
        for bindings, steps in copy(ways):
            search.spend()
            yield state.merge(bindings, steps)

    def _ways(self, operand: Operand, given: dict[p.Slot, Any], search: Search) -> Iterator[Way]:
        for found in self._inner.match(operand, State(given), search):
            yield found.bindings, list(found.steps())[::-1]
