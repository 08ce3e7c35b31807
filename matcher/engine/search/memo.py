"""Match a large part of a pattern once at each value, however many ways and rules lead there."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from matcher.engine.search.matchers import Matcher
from matcher.engine.search.operands import Operand
from matcher.engine.search.state import Footprint, Pending, Respelling, Search, State
from patterns import pattern as p

_MAX_KEPT_WAYS = 32  # more are sought anew each time, and only as far as they are needed
_WITH_PATTERN = (Respelling, Pending)


class MemoMatcher(Matcher):
    """The ways in which `inner` matches depend only on the operand and on how its own slots are bound."""

    def __init__(self, inner: Matcher, slots: frozenset[p.Slot]) -> None:
        self.span, self.heads, self.mask = inner.span, inner.heads, inner.mask
        self._inner, self._slots = inner, slots

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        given = {slot: to for slot, to in state.bindings.items() if slot in self._slots}
        for way in self.ways(operand, given, search):
            search.spend()
            yield state.merge(way)

    def ways(self, operand: Operand, given: dict[p.Slot, Any], search: Search) -> Iterable[State]:
        key = (self, operand, frozenset(given.items()))
        if (kept := search.memo.get(key)) is None:
            outer, search.footprint = search.footprint, Footprint()
            found = list(islice(self._inner.match(operand, State(given), search), _MAX_KEPT_WAYS + 1))
            kept = search.memo[key] = (found, search.footprint)
            search.footprint = outer
        found, footprint = kept
        search.footprint.include(footprint)
        return found if len(found) <= _MAX_KEPT_WAYS else self._inner.match(operand, State(given), search)


class CallMatcher(Matcher):
    """All callers share the `body`, whose arguments are left open and are matched after it.

    `own` maps the slots and parts of the body to this call's.
    """

    def __init__(
        self, body: MemoMatcher, own: Mapping[Any, Any], arguments: Sequence[tuple[p.Slot, Matcher]]
    ) -> None:
        self.span, self.heads, self.mask = body.span, body.heads, body.mask
        self._body, self._own, self._arguments = body, own, arguments
        self._in_body = {mine: theirs for theirs, mine in own.items() if isinstance(mine, p.Slot)}

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        in_body, own = self._in_body, self._own
        given = {in_body[slot]: to for slot, to in state.bindings.items() if slot in in_body}
        late = [
            (in_body.get(slot), matcher) for slot, matcher in self._arguments if slot not in state.bindings
        ]
        for way in self._body.ways(operand, given, search):
            search.spend()
            arguments = [(matcher, way.bindings[slot]) for slot, matcher in late if slot in way.bindings]
            if all(matcher.mask & search.profiles[argument].bits for matcher, argument in arguments):
                bindings = {own[slot]: to for slot, to in way.bindings.items() if slot in own}
                steps = [self._own_note(step) if type(step) in _WITH_PATTERN else step for step in way.steps]
                yield from _match_all(
                    arguments, State(state.bindings | bindings, (*state.steps, *steps)), search
                )

    def _own_note(self, note: Any) -> Any:
        operand, pattern = note
        return type(note)(operand, self._own[pattern])


def _match_all(pairs: Sequence[tuple[Matcher, Operand]], state: State, search: Search) -> Iterable[State]:
    if not pairs:
        return (state,)
    (matcher, operand), *rest = pairs
    states = matcher.match(operand, state, search)
    return (done for matched in states for done in _match_all(rest, matched, search)) if rest else states
