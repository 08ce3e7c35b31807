"""Matchers that watch the search's own: they note where it ends, and let it go on past a wrong detail."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from matcher.engine.search.algebra import AlgebraMatcher, ByTypeMatcher
from matcher.engine.search.automaton import ALWAYS, Automaton, Test
from matcher.engine.search.compiler import Compiler
from matcher.engine.search.matchers import LiteralMatcher, Matcher, NamedMatcher, OpMatcher
from matcher.engine.search.operands import FLOAT_TYPES, Operand, describe, is_fixed, show
from matcher.engine.search.repetition import RepetitionMatcher
from matcher.engine.search.state import Search, State
from matcher.engine.search.terms import MINUS_ONE, Item, Term, flows_in
from patterns import pattern as p
from patterns.diagnostics import Span


class Miss(NamedTuple):
    """What did not fit. A `telling` miss found the right op and a wrong detail."""

    span: Span
    at: Operand
    expected: str
    found: str
    telling: bool


class DeadEnd(NamedTuple):
    state: State
    miss: Miss


class WatchedSearch(Search):
    dead_ends: list[DeadEnd]


class BlindAutomaton(Automaton):
    """It rules nothing out, since a near miss lies where no match can."""

    def add(self, test: Test) -> int:
        super().add(test)
        return ALWAYS

    def _tests_at(self, ops: frozenset[str]) -> list[tuple[Test, int, int]]:
        return []


def _end(search: Search, state: State, miss: Miss) -> tuple[()]:
    assert isinstance(search, WatchedSearch)
    search.dead_ends.append(DeadEnd(state, miss))
    return ()


def _noting(state: State, span: Span, at: Operand, expected: str, found: str) -> State:
    return state.add(Miss(span, at, expected, found, telling=True))  # type: ignore[arg-type]


class _Literal(LiteralMatcher):
    def match(self, operand: Operand, state: State, search: Search) -> Iterable[State]:
        if matched := list(super().match(operand, state, search)):
            return matched
        if is_fixed(operand):
            return [_noting(state, self.span, operand, show(self._value), describe(operand))]
        return _end(search, state, Miss(self.span, operand, show(self._value), describe(operand), False))


class _Named(NamedMatcher):
    def match(self, operand: Operand, state: State, search: Search) -> Iterable[State]:
        matched = super().match(operand, state, search)
        if (bound := state.bindings.get(self._slot)) is not None and not matched:
            expected = f"the same {self._slot.name} as elsewhere, {describe(bound)}"
            _end(search, state, Miss(self.span, operand, expected, describe(operand), True))
        return matched

    def _match_guarded(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        if self._sizes(operand, state, search):
            yield from super()._match_guarded(operand, state, search)
            return
        sizes = [
            f"{axis.name} = {state.bindings[axis]}"
            for guard in self._guards
            for axis in guard.shape or ()
            if isinstance(axis, p.Slot) and axis in state.bindings
        ]
        expected = f"the guard {self._slot.name}: {' | '.join(guard.span.text for guard in self._guards)}"
        expected += f" with {', '.join(sizes)}" if sizes else ""
        # The guard is noted only after the rest, so that the miss shows how much else fits.
        for inner in self._inner.match(operand, state.bind(self._slot, operand), search):
            yield _noting(inner, self.span, operand, expected, describe(operand))


class _Op(OpMatcher):
    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        terms = search.terms(operand)
        if not any(map(self._fits, terms)):
            count = next((len(term.inputs) for term in terms if term.op == self._op), None)
            expected = self._op if count is None else f"{self._op} with {len(self._inputs)} inputs"
            found = describe(operand) if count is None else f"one with {count}"
            _end(search, state, Miss(self.span, operand, expected, found, False))
        yield from super().match(operand, state, search)

    def _match_settings(self, term: Term, at: Operand, state: State, search: Search) -> list[State]:
        if matched := super()._match_settings(term, at, state, search):
            return matched
        (settings, changed), states = term.settings, [state]
        for name, matcher in self._settings.items():
            states = [after for before in states for after in self._match_setting(name, term, before, search)]
            if not states:
                found = f"{name}={describe(settings[name])}" if name in settings else f"no {name}"
                return [_noting(state, self.span, at, f"{name}={matcher.span.text}", found)]
        others = {
            name: f"{name}={describe(settings[name])}" for name in sorted(changed - self._settings.keys())
        }
        if self._rest:
            expected, found = (
                f"the same ...{self._rest.name} as elsewhere",
                ", ".join(others.values()) or "none",
            )
        else:
            expected, found = (
                f"the default {min(others)}, as the rule does not mention it",
                others[min(others)],
            )
        return [_noting(states[0], self.span, at, expected, found)]


class _Algebra(AlgebraMatcher):
    def match(self, operand: Operand, state: State, search: Search) -> Iterable[State]:
        if self.heads is None or any(term.op in self.heads for term in search.terms(operand)):
            return super().match(operand, state, search)
        expected = "a sum" if self._is_sum else "an elementwise product"
        return _end(search, state, Miss(self.span, operand, expected, describe(operand), False))

    def _match_constants(
        self, whole: Operand, constants: tuple[Item, ...], wanted: float, state: State, search: Search
    ) -> Iterable[State]:
        """Says what the last constant would have to be."""
        if (matched := super()._match_constants(whole, constants, wanted, state, search)) or not constants:
            return matched
        *others, (operand, sign) = sorted(constants, key=lambda item: item[0] is not MINUS_ONE)
        for other, other_sign in others:
            wanted = self._combine(wanted, search.number(other) or 0, -other_sign)
        expected = f"the constant {show(float(self._combine(self._neutral, wanted, sign)))}"
        return [_noting(state, self.span, whole, expected, describe(operand))]


class _ByType(ByTypeMatcher):
    def match(self, operand: Operand, state: State, search: Search) -> Iterable[State]:
        matched = super().match(operand, state, search)
        if self._others.heads == frozenset(["Pow"]) and operand.dtype in FLOAT_TYPES:
            # Read as it is written, a Pow with another exponent is a near miss.
            return chain(self._others.match(operand, state, search), matched)
        return matched


class _Repetition(RepetitionMatcher):
    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        then, nodes = self._then, [term.node for term in search.terms(operand)]
        if then.least and not any(n.op_type in then.ops and flows_in(n, then.views_only) for n in nodes):
            expected = f"one of {', '.join(sorted(then.ops)[:6])}"
            _end(search, state, Miss(self.span, operand, expected, describe(operand), False))
        elif not nodes and not then.least:
            yield from self._seed.match(operand, state, search)
        else:
            yield from super().match(operand, state, search)


class WatchingCompiler(Compiler):
    literal_matcher = _Literal
    named_matcher = _Named
    op_matcher = _Op
    algebra_matcher = _Algebra
    by_type_matcher = _ByType
    repetition_matcher = _Repetition

    def __init__(self, rule: p.Rule, automaton: BlindAutomaton) -> None:
        super().__init__(rule, automaton)
        self._strict = Compiler(rule, automaton)

    def _detail(self, pattern: p.Pattern) -> Matcher:
        """Whoever holds the detail says that it is wrong."""
        return self._strict.matcher(pattern)
