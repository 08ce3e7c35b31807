"""Run the compiled rules over a graph."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import onnx_ir as ir

from matcher.engine.search.compiler import Entry, compile_rule
from matcher.engine.search.conditions import computed_value, tested_operand, unmet
from matcher.engine.search.joining import candidates
from matcher.engine.search.match import Match
from matcher.engine.search.operands import describe, equals_literal, show
from matcher.engine.search.state import (
    MAX_MEAN_STEPS,
    MAX_STEPS,
    Inexact,
    Miss,
    Pending,
    Respelling,
    Search,
    Slack,
    State,
    TooHardError,
)
from matcher.engine.search.terms import Terms
from matcher.support.errors import InputError
from patterns import pattern as p
from patterns.evaluation import applies

MAX_WAYS = 256  # in which one rule is matched at one node
_REMEMBERED_NODES = 1000  # only nearby nodes ask for the same again


def find_matches(
    terms: Terms, rules: Sequence[p.Rule], at: Iterable[ir.Node] | None = None
) -> dict[p.Rule, list[Match]]:
    """Every distinct set of nodes that each rule matches, in the order of the roots: all nodes, or `at`."""
    search = Search(terms)
    # An `except in` holds its own copy of a rule, which need not be matched again.
    first = {rule.span: rule for rule in reversed(rules)}
    entries = [entry for rule in rules if first[rule.span] is rule for entry in compile_rule(rule)]
    by_head: dict[frozenset[str], list[Entry]] = {}
    found: dict[p.Rule, list[Match]] = {rule: [] for rule in rules}
    spent = dict.fromkeys(rules, 0)
    for position, node in enumerate(terms.graph if at is None else at):
        for root in node.outputs:
            heads, _ = search.facts[root]
            if heads not in by_head:
                by_head[heads] = [e for e in entries if e.seed.heads is None or heads & e.seed.heads]
            for entry in by_head[heads]:
                search.steps = 0
                try:
                    if entry.seed.possible(root, search):
                        found[entry.rule] += _matches_at(entry, root, search)
                    spent[entry.rule] += search.steps
                    if spent[entry.rule] > 4 * MAX_STEPS + MAX_MEAN_STEPS * position:
                        raise TooHardError
                except (TooHardError, RecursionError):
                    raise InputError(
                        f"{entry.rule.head}: rule '{entry.rule.name}' takes over the limit of steps to match"
                        f" {describe(root)}; give its names guards, or split it"
                    ) from None
        if position % _REMEMBERED_NODES == 0:
            search.forget()
    for rule in (rule for rule in rules if rule.other_roots):  # roots that can trade places are one match
        found[rule] = list({match.core: match for match in reversed(found[rule])}.values())[::-1]
    return {rule: found[first[rule.span]] for rule in rules}


def _matches_at(entry: Entry, root: ir.Value, search: Search) -> list[Match]:
    distinct: dict[frozenset[ir.Node], Match] = {}
    ways = (
        (state, roots)
        for seeded in islice(entry.seed.match(root, State({}), search), MAX_WAYS)
        for joined, roots in _joined(entry, seeded, (root,), search)
        for state in _settled(entry, joined, entry.rule.conditions, search)
    )
    for state, roots in islice(ways, MAX_WAYS):
        steps = list(state.steps())
        core = frozenset(step for step in steps if isinstance(step, ir.Node))
        slack = frozenset(step.node for step in steps if isinstance(step, Slack)) - core
        if core | slack in distinct or not all(value.producer() in core for value in roots):
            continue
        if not any(unmet_constants(state, search.opset)) and not any(
            unmet(entry.rule, state.bindings, search.opset)
        ):
            respellings = tuple(step for step in steps if isinstance(step, Respelling))
            exact = not any(isinstance(step, Inexact) for step in steps)
            distinct[core | slack] = Match(
                entry.rule, root, core, slack, entry.growth, state.bindings, respellings, exact, roots[1:]
            )
    return list(distinct.values())


def _joined(
    entry: Entry, state: State, roots: tuple[ir.Value, ...], search: Search
) -> Iterator[tuple[State, tuple[ir.Value, ...]]]:
    """The ways to match the roots that are still missing."""
    if len(roots) == len(entry.rule.roots):
        yield state, roots
        return
    pattern = entry.rule.roots[len(roots)]
    matcher = entry.later[pattern]
    for value in candidates(pattern, state.bindings, search.graph):
        if value not in roots and matcher.possible(value, search):
            for matched in matcher.match(value, state, search):
                yield from _joined(entry, matched, (*roots, value), search)


def _settled(
    entry: Entry, state: State, conditions: Sequence[p.Condition], search: Search
) -> Iterator[State]:
    """The ways in which each `is` and `is not` holds."""
    for position, condition in enumerate(conditions):
        if condition.subject is None or not applies(condition, state.bindings):
            continue
        operand = tested_operand(condition, state.bindings, search.opset)
        matcher = entry.later[condition.subject]
        ways = matcher.match(operand, state, search) if operand and matcher.possible(operand, search) else ()
        if not condition.negated:
            for matched in ways:
                yield from _settled(entry, matched, conditions[position + 1 :], search)
            return
        if any(not any(unmet_constants(way, search.opset)) for way in ways):
            return
    yield state


def unmet_constants(state: State, opset: int) -> Iterator[Miss]:
    """Check the constants that depend on dimensions. A dimension that is not fixed proves nothing."""
    for step in state.steps():
        if isinstance(step, Pending):
            wanted = computed_value(step.pattern, state.bindings, opset)
            if wanted is None or not equals_literal(step.operand, wanted):
                expected = step.pattern.span.text + (
                    ", which is not fixed" if wanted is None else f" = {show(wanted)}"
                )
                yield Miss(state, step.pattern.span, step.operand, expected, describe(step.operand), True)
