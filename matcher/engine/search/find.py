"""Run the compiled rules over a graph.

The automaton says which rules might match at a value. Those are searched there, unless the search at an
earlier value with the same neighbourhood can be replayed.
"""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from itertools import islice

import onnx_ir as ir

from matcher.engine.search.compiler import Entry, compile_rules
from matcher.engine.search.completion import MAX_WAYS, completed
from matcher.engine.search.float_forms import float_view_of, sees_floats
from matcher.engine.search.match import Match
from matcher.engine.search.operands import describe
from matcher.engine.search.profiles import Profile
from matcher.engine.search.replay import Found, Trace
from matcher.engine.search.state import (
    MAX_MEAN_STEPS,
    MAX_STEPS,
    Footprint,
    Pending,
    Search,
    State,
    TooHardError,
    Way,
)
from matcher.engine.search.terms import Terms
from patterns import pattern as p

_MAX_TRACES = 12  # kept for one profile
_MAX_MEMO = 20_000  # only nearby nodes ask for the same again


def find_matches(
    terms: Terms, rules: Sequence[p.Rule], at: Iterable[ir.Node] | None = None
) -> dict[p.Rule, list[Match]]:
    """Every distinct set of nodes that each rule matches, in the order of the roots: all nodes, or `at`."""
    # An `except in` holds its own copy of a rule, which need not be matched again.
    first = {rule.span: rule for rule in reversed(rules)}
    distinct = tuple(dict.fromkeys(first[rule.span] for rule in rules))
    found = _found(terms, distinct, at)
    if at is None and (keeping := tuple(rule for rule in distinct if sees_floats(rule))):
        _add_quantized(found, terms, keeping)
    return {rule: found[first[rule.span]] for rule in rules}


def _add_quantized(found: dict[p.Rule, list[Match]], terms: Terms, rules: tuple[p.Rule, ...]) -> None:
    """The matches that show only when stored formats are read as floats."""
    if (view := float_view_of(terms.graph)) is None:
        return
    position = {node: position for position, node in enumerate(terms.graph)}
    for rule, matches in _found(Terms(view.graph, terms.opset), rules, None).items():
        known = {(match.core, match.slack) for match in found[rule]}
        found[rule] += [new for new in map(view.original, matches) if (new.core, new.slack) not in known]
        found[rule].sort(key=lambda match: position[match.root_node])


def _found(
    terms: Terms, rules: tuple[p.Rule, ...], at: Iterable[ir.Node] | None
) -> dict[p.Rule, list[Match]]:
    found: dict[p.Rule, list[Match]] = {rule: [] for rule in rules}
    finder = Finder(terms, rules)
    for node in terms.graph if at is None else at:
        for root in node.outputs:
            for match in finder.matches_at(root):
                found[match.rule].append(match)
    for rule in (rule for rule in found if rule.other_roots):  # roots that can trade places are one match
        found[rule] = list({match.core: match for match in reversed(found[rule])}.values())[::-1]
    return found


class Finder:
    """Matches one value at a time, in any order. The graph must not change meanwhile."""

    def __init__(self, terms: Terms, rules: tuple[p.Rule, ...]) -> None:
        self._terms, self._rules = terms, compile_rules(rules, terms.ops)
        self._search = Search(terms, self._rules.automaton)
        self._traces: dict[Profile, deque[Trace]] = {}
        self._spent: Counter[p.Rule] = Counter()
        self._allowance = 4 * MAX_STEPS

    def matches_at(self, root: ir.Value) -> list[Match]:
        search, matches = self._search, list[Match]()
        self._allowance += MAX_MEAN_STEPS
        if (profile := search.profiles[root]).bits & self._rules.mask:
            for entry, ways in self._ways_at(root, profile):
                search.steps = 0
                try:
                    matches += completed(entry, root, ways, search)
                    self._charge(entry)
                except (TooHardError, RecursionError):
                    raise TooHardError().naming(entry.rule, describe(root)) from None
        return matches

    def _ways_at(self, root: ir.Value, profile: Profile) -> Found:
        search = self._search
        if (traces := self._traces.get(profile)) is None:
            traces = self._traces[profile] = deque(maxlen=_MAX_TRACES)
        for trace in traces:
            if (found := trace.replay(root)) is not None:
                return found
        if len(search.memo) > _MAX_MEMO:
            search.memo.clear()
        search.footprint = Footprint()
        entries = [entry for entry in self._rules.entries if entry.seed.mask & profile.bits]
        found = [(entry, ways) for entry in entries if (ways := self._searched(entry, root))]
        traces.appendleft(Trace(root, search.footprint, found, search.profiles, self._terms))
        return found

    def _searched(self, entry: Entry, root: ir.Value) -> list[Way]:
        """Of the ways that take the same nodes, one will do if no later check can turn it down."""
        ways, settled = [], set()
        self._search.steps = 0
        try:
            for way in map(Way.of, islice(entry.seed.match(root, State({}), self._search), MAX_WAYS)):
                if (way.core, way.slack) not in settled:
                    ways.append(way)
                    if not (entry.has_more_to_meet(way.bindings) or Pending in map(type, way.notes)):
                        settled.add((way.core, way.slack))
            self._charge(entry)
        except (TooHardError, RecursionError):
            raise TooHardError().naming(entry.rule, describe(root)) from None
        return ways

    def _charge(self, entry: Entry) -> None:
        if self._search.steps:
            self._spent[entry.rule] += self._search.steps
            if self._spent[entry.rule] > self._allowance:
                raise TooHardError
