"""What follows the search of a first root: further roots, `where`, and computed constants."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import onnx_ir as ir

from matcher.engine.search.compiler import Entry
from matcher.engine.search.conditions import computed_value, tested_operand, unmet
from matcher.engine.search.joining import candidates
from matcher.engine.search.match import Match
from matcher.engine.search.operands import equals_literal
from matcher.engine.search.state import Inexact, Pending, Respelling, Search, State, Way
from patterns import pattern as p
from patterns.evaluation import applies

MAX_WAYS = 256  # in which one rule is matched at one node

Roots = tuple[ir.Value, ...]


def completed(entry: Entry, root: ir.Value, ways: Iterable[Way], search: Search) -> Iterator[Match]:
    """One match for each distinct set of nodes."""
    seen = set()
    for seeded in ways:
        is_done = not entry.has_more_to_meet(seeded.bindings)
        for way, roots in [(seeded, (root,))] if is_done else _finished(entry, root, seeded, search):
            nodes = way.core | way.slack if way.slack else way.core
            if nodes in seen or not way.core.issuperset([value.producer() for value in roots]):
                continue
            respellings, exact = tuple[Respelling, ...](), True
            if way.notes:
                if any(unmet_constants(way, search.opset)):
                    continue
                respellings = tuple(note for note in reversed(way.notes) if isinstance(note, Respelling))
                exact = not any(isinstance(note, Inexact) for note in way.notes)
            seen.add(nodes)
            yield Match(
                entry.rule,
                root,
                way.core,
                way.slack,
                entry.growth,
                way.bindings,
                respellings,
                exact,
                roots[1:],
            )
            if len(seen) == MAX_WAYS:
                return


def _finished(entry: Entry, root: ir.Value, way: Way, search: Search) -> Iterator[tuple[Way, Roots]]:
    """The ways on from `way` that have all roots and meet all conditions."""
    states = (
        (state, roots)
        for partial, roots in joined(entry, way.resumed(), (root,), search)
        for state in settled(entry, partial, entry.rule.conditions, search)
    )
    for state, roots in islice(states, MAX_WAYS):
        if not any(unmet(entry.rule, state.bindings, search.opset)):
            yield Way.of(state), roots


def joined(entry: Entry, state: State, roots: Roots, search: Search) -> Iterator[tuple[State, Roots]]:
    """The ways to match the roots that are still missing."""
    if len(roots) == len(entry.rule.roots):
        yield state, roots
        return
    pattern = entry.rule.roots[len(roots)]
    matcher = entry.later[pattern]
    for value in candidates(pattern, state.bindings, search.graph):
        if value not in roots and matcher.mask & search.profiles[value].bits:
            for matched in matcher.match(value, state, search):
                yield from joined(entry, matched, (*roots, value), search)


def settled(entry: Entry, state: State, conditions: Sequence[p.Condition], search: Search) -> Iterator[State]:
    """The ways in which each `is` and `is not` holds."""
    for position, condition in enumerate(conditions):
        if condition.subject is None or not applies(condition, state.bindings):
            continue
        operand = tested_operand(condition, state.bindings, search.opset)
        matcher = entry.later[condition.subject]
        possible = operand is not None and matcher.mask & search.profiles[operand].bits
        ways = matcher.match(operand, state, search) if operand is not None and possible else ()
        if not condition.negated:
            for matched in ways:
                yield from settled(entry, matched, conditions[position + 1 :], search)
            return
        if any(not any(unmet_constants(Way.of(way), search.opset)) for way in ways):
            return
    yield state


def unmet_constants(way: Way, opset: int) -> Iterator[tuple[Pending, p.Data]]:
    """Each with the value that it should have: None if the match does not fix one, which proves nothing."""
    for note in way.notes:
        if isinstance(note, Pending):
            wanted = computed_value(note.pattern, way.bindings, opset)
            if wanted is None or not equals_literal(note.operand, wanted):
                yield note, wanted
