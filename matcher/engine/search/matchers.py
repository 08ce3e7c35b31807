"""The compiled forms of patterns. Each yields every way in which it matches an operand."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations

import onnx_ir as ir

from matcher.engine.search.forms import alignments, items_of, node_of
from matcher.engine.search.guards import satisfy, words_hold
from matcher.engine.search.operands import (
    Operand,
    describe,
    equals_literal,
    is_fixed,
    same_operand,
    show,
    uniform_of,
)
from matcher.engine.search.settings import rest_of
from matcher.engine.search.state import Inexact, Miss, Pending, Respelling, Search, State
from matcher.engine.search.terms import Term, is_interior
from patterns import ops
from patterns import pattern as p
from patterns.diagnostics import Span

Heads = frozenset[str] | None


class Matcher:
    """`heads` holds the ops that a matching value can be the result of; None means any value."""

    span: Span
    heads: Heads = None

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        raise NotImplementedError

    def _possible(self, operand: Operand, search: Search) -> bool:
        return True

    def possible(self, operand: Operand, search: Search) -> bool:
        """False only if no match exists under any bindings. It is remembered, so it prunes cheaply."""
        if search.on_miss:
            return True
        heads, verdicts = search.facts[operand]
        if self.heads is not None and heads.isdisjoint(self.heads):
            return False
        if (known := verdicts.get(self)) is None:
            known = verdicts[self] = self._possible(operand, search)
        return known

    def absent(self, state: State) -> Iterator[tuple[State, p.Data]]:
        """The ways in which this operand can be left out, with the value that it then has."""
        return iter(())

    def miss(
        self, search: Search, state: State, at: Operand, expected: str, found: str = "", telling: bool = False
    ) -> None:
        if search.on_miss:
            search.on_miss(Miss(state, self.span, at, expected, found or describe(at), telling))


def union(matchers: Sequence[Matcher]) -> Heads:
    known = [matcher.heads for matcher in matchers if matcher.heads is not None]
    return frozenset().union(*known) if len(known) == len(matchers) else None


class AnyMatcher(Matcher):
    def __init__(self, span: Span) -> None:
        self.span = span

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        if not is_interior(operand):
            yield state


class ConstantMatcher(Matcher):
    def __init__(self, pattern: p.Literal | p.Computed) -> None:
        self.span, self._pattern = pattern.span, pattern

    def _possible(self, operand: Operand, search: Search) -> bool:
        return is_fixed(operand) or isinstance(self._pattern, p.Computed) or uniform_of(operand) is not None

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        if isinstance(self._pattern, p.Computed):
            yield state.add(Pending(self._pattern, operand))
        elif equals_literal(operand, self._pattern.value):
            yield state
        elif search.on_miss and is_fixed(operand):
            yield state.add(
                Miss(state, self.span, operand, show(self._pattern.value), describe(operand), True)
            )
        else:
            self.miss(search, state, operand, show(self._pattern.value))


class NamedMatcher(Matcher):
    def __init__(self, pattern: p.Named, inner: Matcher) -> None:
        self.span, self.heads = pattern.span, inner.heads
        self._slot, self._guards, self._inner = pattern.slot, pattern.guards, inner

    def _possible(self, operand: Operand, search: Search) -> bool:
        guarded = not self._guards or any(words_hold(guard, operand) for guard in self._guards)
        return guarded and self._inner.possible(operand, search)

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        name = self._slot.name
        if (bound := state.bindings.get(self._slot)) is not None:
            if same_operand(operand, bound):
                yield state
            elif search.on_miss:
                self.miss(
                    search, state, operand, f"the same {name} as elsewhere, {describe(bound)}", telling=True
                )
            return
        guarded = [satisfy(guard, operand, state) for guard in self._guards] or [state]
        for passed in dict.fromkeys(filter(None, guarded)):
            yield from self._inner.match(operand, passed.bind(self._slot, operand), search)
        if search.on_miss and not any(guarded):
            # Report the guard only after the rest, so that the miss shows how much else fits.
            wanted = " | ".join(guard.span.text for guard in self._guards)
            sizes = [
                f"{axis.name} = {state.bindings[axis]}"
                for guard in self._guards
                for axis in guard.shape or ()
                if isinstance(axis, p.Slot) and axis in state.bindings
            ]
            expected = f"the guard {name}: {wanted}" + (f" with {', '.join(sizes)}" if sizes else "")
            for inner in self._inner.match(operand, state.bind(self._slot, operand), search):
                yield inner.add(Miss(inner, self.span, operand, expected, describe(operand), True))


class OptionalMatcher(Matcher):
    def __init__(self, pattern: p.Optional, present: Matcher) -> None:
        self.span, self.heads = pattern.span, present.heads
        self._slot, self._present, self._default = pattern.slot, present, pattern.default.value

    def _possible(self, operand: Operand, search: Search) -> bool:
        return self._present.possible(operand, search)

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        there = state.bindings.get(self._slot)
        if there is False:
            if equals_literal(operand, self._default):
                yield state
        else:
            yield from self._present.match(operand, state if there else state.bind(self._slot, True), search)

    def absent(self, state: State) -> Iterator[tuple[State, p.Data]]:
        if not state.bindings.get(self._slot):
            yield state.bind(self._slot, False), self._default


class ChoiceMatcher(Matcher):
    def __init__(self, pattern: p.Choice, options: Sequence[Matcher]) -> None:
        self.span, self.heads, self._options = pattern.span, union(options), options
        self._first = pattern.options[0] if pattern.same else None

    def _possible(self, operand: Operand, search: Search) -> bool:
        return any(option.possible(operand, search) for option in self._options)

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        for position, option in enumerate(self._options):
            if option.possible(operand, search):
                respelt = position and self._first and isinstance(operand, ir.Value)
                marked = state.add(Respelling(operand, self._first)) if respelt else state  # type: ignore[arg-type]
                yield from option.match(operand, marked, search)

    def absent(self, state: State) -> Iterator[tuple[State, p.Data]]:
        for option in self._options:
            yield from option.absent(state)


class ItemsMatcher(Matcher):
    def __init__(self, pattern: p.Items, items: Sequence[Matcher]) -> None:
        self.span, self._patterns, self._items = pattern.span, pattern.items, items

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        given = items_of(operand)
        for operands in alignments(self._patterns, given) if given is not None else ():
            search.spend()
            states = [state]
            for matcher, item in zip(self._items, filter(None, operands), strict=True):
                states = [after for before in states for after in matcher.match(item, before, search)]
            yield from states


class ResultMatcher(Matcher):
    """It has no heads, since only a node's first result has terms."""

    def __init__(self, pattern: p.Result, op: Matcher) -> None:
        self.span, self._pattern, self._op = pattern.span, pattern, op

    def _possible(self, operand: Operand, search: Search) -> bool:
        node = node_of(self._pattern, operand, search.opset)
        return node is not None and self._op.possible(node.outputs[0], search)

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        node, slot = node_of(self._pattern, operand, search.opset), self._pattern.slot
        if node is not None and slot not in state.bindings:
            yield from self._op.match(node.outputs[0], state.bind(slot, node), search)
        elif node is not None and state.bindings[slot] is node:
            yield state


class OpMatcher(Matcher):
    def __init__(
        self, pattern: p.Op, inputs: Sequence[Matcher | None], settings: Mapping[str, Matcher]
    ) -> None:
        self._op = f"{pattern.domain}.{pattern.op}" if pattern.domain else pattern.op
        self.span, self.heads = pattern.span, frozenset([self._op])
        self._inputs, self._settings, self._open_ended = inputs, settings, pattern.open_ended
        self._rest = pattern.rest
        self._runs = pattern.inputs if any(isinstance(given, p.Spread) for given in pattern.inputs) else None

    def _orders(self, term: Term) -> Iterator[Sequence[Operand | None]]:
        if self._runs:
            return alignments(self._runs, term.inputs)
        if self._op not in ops.COMMUTATIVE or len(term.inputs) < len(self._inputs):
            return iter([term.inputs])
        return permutations(term.inputs, len(self._inputs))

    def _fits(self, term: Term) -> bool:
        return term.op == self._op and (
            self._open_ended or bool(self._runs) or len(term.inputs) <= len(self._inputs)
        )

    def _possible(self, operand: Operand, search: Search) -> bool:
        for term in filter(self._fits, search.terms(operand)):
            for order in self._orders(term):
                search.spend()
                pairs = zip(self._inputs, order, strict=False)
                if all(
                    not (matcher and given) or matcher.possible(given, search) for matcher, given in pairs
                ):
                    return True
        return False

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        terms = [term for term in search.terms(operand) if self._fits(term)]
        if not terms and search.on_miss:
            counts = [len(term.inputs) for term in search.terms(operand) if term.op == self._op]
            found = f"one with {counts[0]}" if counts else ""
            self.miss(
                search, state, operand, self._op + f" with {len(self._inputs)} inputs" * bool(counts), found
            )
        for term in terms:
            taken = state.add(term.node) if term.exact else state.extend([term.node, Inexact(term.node)])
            for order in self._orders(term):
                search.spend()
                for matched in self._match_inputs(order, 0, taken, search):
                    yield from self._match_settings(term, operand, matched, search)

    def _match_inputs(
        self, given: Sequence[Operand | None], position: int, state: State, search: Search
    ) -> Iterator[State]:
        if position == len(self._inputs):
            yield state
            return
        matcher, operand = self._inputs[position], given[position] if position < len(given) else None
        if matcher is None:
            states = iter([state] if operand is None else [])
        elif operand is None:
            states = (left_out for left_out, _ in matcher.absent(state))
        else:
            states = matcher.match(operand, state, search) if matcher.possible(operand, search) else iter(())
        for matched in states:
            yield from self._match_inputs(given, position + 1, matched, search)

    def _match_settings(self, term: Term, at: Operand, state: State, search: Search) -> list[State]:
        settings, changed = term.settings
        states = [state]
        for name, matcher in self._settings.items():
            if name in settings:
                quiet, search.on_miss = search.on_miss, None
                states = [
                    after for before in states for after in matcher.match(settings[name], before, search)
                ]
                search.on_miss = quiet
            elif not isinstance(matcher, AnyMatcher):
                states = [after for before in states for after, _ in matcher.absent(before)]
            if not states:
                found = f"{name}={describe(settings[name])}" if name in settings else f"no {name}"
                return self._setting_miss(search, state, at, f"{name}={matcher.span.text}", found)
        if slot := self._rest:
            rest = rest_of(settings, changed, self._settings)
            return [before.bind(slot, rest) for before in states if before.bindings.get(slot, rest) == rest]
        if not self._open_ended and (extra := min(changed - self._settings.keys(), default=None)):
            expected = f"the default {extra}, as the rule does not mention it"
            return self._setting_miss(search, states[0], at, expected, f"{extra}={describe(settings[extra])}")
        return states

    def _setting_miss(
        self, search: Search, state: State, at: Operand, expected: str, found: str
    ) -> list[State]:
        return [state.add(Miss(state, self.span, at, expected, found, True))] if search.on_miss else []
