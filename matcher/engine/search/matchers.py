"""The compiled forms of patterns. Each yields every way in which it matches an operand."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import permutations
from typing import Any

import onnx_ir as ir

from matcher.engine.search.automaton import ALWAYS, FILLED, Automaton, GuardTest, Heads, OpTest, ResultTest
from matcher.engine.search.forms import alignments, items_of, node_of
from matcher.engine.search.guards import fit_shape, needs_sizes, ranks_of
from matcher.engine.search.operands import Operand, equals_literal, operand_shape, same_operand
from matcher.engine.search.settings import rest_of
from matcher.engine.search.state import Inexact, Pending, Respelling, Search, State
from matcher.engine.search.terms import Term, is_interior
from matcher.ops import op_named
from patterns import pattern as p
from patterns.diagnostics import Span


class Matcher:
    """It can match only a value whose bits, which the automaton gives, meet its `mask`."""

    span: Span
    heads: Heads = None
    mask = ALWAYS

    def match(self, operand: Operand, state: State, search: Search) -> Iterable[State]:
        raise NotImplementedError

    def absent(self, state: State) -> Iterable[tuple[State, p.Data]]:
        """The ways in which this operand can be left out, with the value that it then has."""
        return ()


def heads_of(matchers: Sequence[Matcher]) -> Heads:
    known = [matcher.heads for matcher in matchers if matcher.heads is not None]
    return frozenset().union(*known) if len(known) == len(matchers) else None


class NoMatcher(Matcher):
    """For a part that needs an op which the graph lacks."""

    heads = frozenset[str]()
    mask = 0

    def __init__(self, span: Span) -> None:
        self.span = span

    def match(self, operand: Operand, state: State, search: Search) -> Iterable[State]:
        return ()


class AnyMatcher(Matcher):
    """A step inside one node is no value. Only an argument that is yet to be matched may be one."""

    def __init__(self, span: Span, even_interior: bool = False) -> None:
        self.span, self._even_interior = span, even_interior

    def match(self, operand: Operand, state: State, search: Search) -> Iterable[State]:
        return (state,) if self._even_interior or not is_interior(operand) else ()


class ComputedMatcher(Matcher):
    def __init__(self, pattern: p.Computed) -> None:
        self.span, self._pattern = pattern.span, pattern

    def match(self, operand: Operand, state: State, search: Search) -> Iterable[State]:
        return (state.add(Pending(operand, self._pattern)),)


class LiteralMatcher(Matcher):
    def __init__(self, pattern: p.Literal, automaton: Automaton) -> None:
        self.span, self._value = pattern.span, pattern.value
        either = tuple((frozenset([word]), None) for word in ("weight", FILLED))
        self.mask = automaton.add(GuardTest(None, ALWAYS, either))

    def match(self, operand: Operand, state: State, search: Search) -> Iterable[State]:
        return (state,) if search.read(equals_literal, operand, self._value) else ()


class NamedMatcher(Matcher):
    def __init__(self, pattern: p.Named, inner: Matcher, automaton: Automaton, hints: bool) -> None:
        self._hints, self._needs_sizes = hints, any(map(needs_sizes, pattern.guards))
        self.span, self.heads, self.mask = pattern.span, inner.heads, inner.mask
        self._slot, self._guards, self._inner = pattern.slot, pattern.guards, inner
        if self._guards:
            guards = tuple((guard.words, ranks_of(guard)) for guard in self._guards)
            self.mask = automaton.add(GuardTest(inner.heads, inner.mask, guards))

    def match(self, operand: Operand, state: State, search: Search) -> Iterable[State]:
        if (bound := state.bindings.get(self._slot)) is not None:
            return (state,) if operand is bound or search.read(same_operand, operand, bound) else ()
        if not self._guards:
            return self._inner.match(operand, state.bind(self._slot, operand), search)
        return self._match_guarded(operand, state, search)

    def _match_guarded(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        for sizes in self._sizes(operand, state, search):
            bound = State({**state.bindings, **sizes, self._slot: operand}, state.steps)
            yield from self._inner.match(operand, bound, search)

    def _sizes(self, operand: Operand, state: State, search: Search) -> list[dict[p.Slot, Any]]:
        """What the guards that hold bind, without repeats."""
        words, found = search.words(operand), []
        shape = search.shape(operand) if self._needs_sizes else operand_shape(operand)
        for guard in self._guards:
            sizes = fit_shape(guard, shape, state.bindings, self._hints) if guard.words <= words else None
            if sizes is not None and sizes not in found:
                found.append(sizes)
        return found


class OptionalMatcher(Matcher):
    def __init__(self, pattern: p.Optional, present: Matcher) -> None:
        self.span, self.heads, self.mask = pattern.span, present.heads, present.mask
        self._slot, self._present, self._default = pattern.slot, present, pattern.default.value

    def match(self, operand: Operand, state: State, search: Search) -> Iterable[State]:
        there = state.bindings.get(self._slot)
        if there is False:
            return (state,) if search.read(equals_literal, operand, self._default) else ()
        return self._present.match(operand, state if there else state.bind(self._slot, True), search)

    def absent(self, state: State) -> Iterator[tuple[State, p.Data]]:
        if not state.bindings.get(self._slot):
            yield state.bind(self._slot, False), self._default


class ChoiceMatcher(Matcher):
    def __init__(self, pattern: p.Choice, options: Sequence[Matcher]) -> None:
        self.span, self.heads, self._options = pattern.span, heads_of(options), options
        self.mask = reduce(operator.or_, (option.mask for option in options))
        self._first = pattern.options[0] if pattern.same else None

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        bits = search.profiles[operand].bits
        for position, option in enumerate(self._options):
            if option.mask & bits:
                if position and self._first and isinstance(operand, ir.Value):
                    yield from option.match(operand, state.add(Respelling(operand, self._first)), search)
                else:
                    yield from option.match(operand, state, search)

    def absent(self, state: State) -> Iterator[tuple[State, p.Data]]:
        for option in self._options:
            yield from option.absent(state)


class ItemsMatcher(Matcher):
    def __init__(self, pattern: p.Items, items: Sequence[Matcher]) -> None:
        self.span, self._patterns, self._items = pattern.span, pattern.items, items

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        given = search.read(items_of, operand)
        for operands in alignments(self._patterns, given) if given is not None else ():
            search.spend()
            states = [state]
            for matcher, item in zip(self._items, filter(None, operands), strict=True):
                states = [after for before in states for after in matcher.match(item, before, search)]
            yield from states


class ResultMatcher(Matcher):
    """It has no heads, since only a node's first result has terms."""

    def __init__(self, pattern: p.Result, op: Matcher, automaton: Automaton) -> None:
        self.span, self._pattern, self._op = pattern.span, pattern, op
        self.mask = automaton.add(ResultTest(None, op.mask))

    def match(self, operand: Operand, state: State, search: Search) -> Iterable[State]:
        node, slot = node_of(self._pattern, operand, search.opset), self._pattern.slot
        if node is None:
            return ()
        search.open(operand)
        if slot in state.bindings:
            return (state,) if state.bindings[slot] is node else ()
        return self._op.match(node.outputs[0], state.bind(slot, node), search)


class OpMatcher(Matcher):
    def __init__(
        self,
        pattern: p.Op,
        inputs: Sequence[Matcher | None],
        settings: Mapping[str, Matcher],
        automaton: Automaton,
    ) -> None:
        self._op = f"{pattern.domain}.{pattern.op}" if pattern.domain else pattern.op
        self.span, self.heads = pattern.span, frozenset([self._op])
        self._inputs, self._settings, self._rest = inputs, settings, pattern.rest
        self._open_ended, self._commutes = pattern.open_ended, op_named(self._op).commutative
        self._verbatim = pattern.verbatim
        self._runs = pattern.inputs if any(isinstance(given, p.Spread) for given in pattern.inputs) else None
        masks = () if self._runs else tuple(matcher.mask if matcher else ALWAYS for matcher in inputs)
        self.mask = automaton.add(OpTest(self.heads, masks, self._commutes))

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        for term in filter(self._fits, search.terms(operand)):
            taken = state.add(term.node) if term.exact else state.add(term.node, Inexact(term.node))
            for order in self._orders(term):
                search.spend()
                for matched in self._match_inputs(order, 0, taken, search):
                    yield from self._match_settings(term, operand, matched, search)

    def _fits(self, term: Term) -> bool:
        if self._verbatim and (term.node.op_type != self._op or term.node.domain):
            return False
        any_count = self._open_ended or self._runs is not None
        return term.op == self._op and (any_count or len(term.inputs) <= len(self._inputs))

    def _orders(self, term: Term) -> Iterable[Sequence[Operand | None]]:
        if self._runs:
            return alignments(self._runs, term.inputs)
        if not self._commutes or len(term.inputs) < len(self._inputs):
            return (term.inputs,)
        return permutations(term.inputs, len(self._inputs))

    def _match_inputs(
        self, given: Sequence[Operand | None], position: int, state: State, search: Search
    ) -> Iterable[State]:
        if position == len(self._inputs):
            return (state,)
        matcher, operand = self._inputs[position], given[position] if position < len(given) else None
        states: Iterable[State] = ()
        if matcher is None:
            states = (state,) if operand is None else ()
        elif operand is None:
            states = (left_out for left_out, _ in matcher.absent(state))
        elif matcher.mask & search.profiles[operand].bits:
            states = matcher.match(operand, state, search)
        if position + 1 == len(self._inputs):
            return states
        return (
            done for matched in states for done in self._match_inputs(given, position + 1, matched, search)
        )

    def _match_settings(self, term: Term, at: Operand, state: State, search: Search) -> list[State]:
        settings, changed = term.settings
        states = [state]
        for name in self._settings:
            states = [after for before in states for after in self._match_setting(name, term, before, search)]
        if slot := self._rest:
            rest = rest_of(settings, changed, self._settings)
            return [
                state.bind(slot, rest)
                for state in states
                if slot not in state.bindings or search.read(operator.eq, state.bindings[slot], rest)
            ]
        return states if self._open_ended or changed <= self._settings.keys() else []

    def _match_setting(self, name: str, term: Term, state: State, search: Search) -> Iterable[State]:
        matcher, given = self._settings[name], term.settings[0].get(name)
        if given is not None:
            return matcher.match(given, state, search)
        return (state,) if isinstance(matcher, AnyMatcher) else [after for after, _ in matcher.absent(state)]
