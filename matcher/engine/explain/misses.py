"""Where a rule almost matches."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import onnx_ir as ir

from matcher.engine.explain.watchers import BlindAutomaton, Miss, WatchedSearch, WatchingCompiler
from matcher.engine.search.compiler import Entry
from matcher.engine.search.completion import MAX_WAYS, joined, settled, unmet_constants
from matcher.engine.search.conditions import unmet
from matcher.engine.search.match import Match
from matcher.engine.search.operands import Known, describe, show
from matcher.engine.search.state import MAX_STEPS, State, TooHardError, Way
from matcher.engine.search.terms import Terms
from matcher.graph.nesting import graphs_in
from matcher.graph.origin import Origin, origins_of
from matcher.normalize import opset_of
from patterns import Rule
from patterns import pattern as p

_STEPS_AT_A_NODE = 4_000  # without its shortcuts the search is slow, and a miss need not be the very best
_NOISE = 0.4


@dataclass(frozen=True)
class NearMiss:
    root: ir.Node
    nodes: frozenset[ir.Node]  # those that fit
    miss: Miss
    others: int  # further wrong details
    complete: bool  # only details are wrong

    @property
    def score(self) -> tuple[float, bool]:
        """A wrong detail costs more than a node gains, or ignoring details would always win."""
        return len(self.nodes) - 1.5 * self.others + 2 * self.complete, self.miss.telling


def near_misses(
    model: ir.Model,
    rule: Rule,
    matches: Sequence[Match],
    at: Origin | None = None,
    ends: Container[ir.Node] | None = None,
) -> list[NearMiss]:
    """The nearest first. A miss that shares nodes with a match or with a nearer miss is left out.

    If `ends` is given, only misses that end at one of those nodes are sought.
    """
    matched = {node for match in matches for node in match.core}
    automaton = BlindAutomaton()
    entries = WatchingCompiler(rule, automaton).entries()
    found: list[NearMiss] = []
    for graph in graphs_in(model.graph):
        search = WatchedSearch(Terms(graph, opset_of(model), rule.as_written), automaton)
        roots = _downstream(graph, at) if at else [node for node in graph if ends is None or node in ends]
        for root in (node for node in roots if node not in matched and node.outputs):
            candidates = (
                near
                for near in _misses_at(root, entries, search)
                if near.nodes and matched.isdisjoint(near.nodes) and (at is None or _touches(near, at))
            )
            found += filter(None, [max(candidates, key=lambda near: near.score, default=None)])
    kept: list[NearMiss] = []
    smallest_match = min((len(m.core) for m in matches if at is None), default=0)
    for near in sorted(found, key=lambda near: near.score, reverse=True):
        # Beside a real near miss, or a match, a node or two that happen to fit are noise.
        worthwhile = len(near.nodes) >= (len(kept[0].nodes) if kept else smallest_match) * _NOISE
        worthwhile &= not kept or near.miss.telling or len(near.nodes) > 2
        if worthwhile and matched.isdisjoint(near.nodes):
            matched |= near.nodes
            kept.append(near)
    return kept


def _touches(near: NearMiss, at: Origin) -> bool:
    culprit = near.miss.at.producer() if isinstance(near.miss.at, ir.Value) else None
    return any(at in origins_of(node) for node in (*near.nodes, culprit) if node is not None)


def _downstream(graph: ir.Graph, at: Origin, limit: int = 200) -> list[ir.Node]:
    reached: dict[ir.Node, None] = {}
    for node in graph:
        if len(reached) < limit and (
            at in origins_of(node) or not reached.keys().isdisjoint(node.predecessors())
        ):
            reached[node] = None
    return list(reached)


def _misses_at(root: ir.Node, entries: Sequence[Entry], search: WatchedSearch) -> Iterator[NearMiss]:
    search.dead_ends = []
    for value in root.outputs:
        heads = {term.op for term in search.terms(value)}
        for entry in entries:
            if entry.seed.heads is None or heads & entry.seed.heads:
                search.steps = MAX_STEPS - _STEPS_AT_A_NODE
                with suppress(TooHardError):
                    for state in islice(entry.seed.match(value, State({}), search), MAX_WAYS):
                        yield from _completed(entry, value, state, search)
    for state, last in search.dead_ends:
        way = Way.of(state)
        yield NearMiss(root, way.core, last, len(_noted(way)), complete=False)


def _noted(way: Way) -> list[Miss]:
    """The latest first."""
    notes: tuple[object, ...] = way.notes
    return [note for note in reversed(notes) if isinstance(note, Miss)]


def _completed(entry: Entry, value: ir.Value, seeded: State, search: WatchedSearch) -> Iterator[NearMiss]:
    """What is wrong with a way that reached the end of the first root."""
    root, rule, ends = value.producer(), entry.rule, len(search.dead_ends)
    assert root is not None
    states = [state for state, _ in islice(joined(entry, seeded, (value,), search), MAX_WAYS)]
    if rule.other_roots:
        del search.dead_ends[ends:]  # most values that are tried as a further root have nothing to do with it
    if not states:
        way, span = Way.of(seeded), rule.other_roots[0].span
        lone = Miss(span, value, f"a further root, {span.text}", f"none beside {describe(value)}", True)
        yield NearMiss(root, way.core, lone, len(_noted(way)), complete=False)
    for state in states:
        way = Way.of(state)
        if wrong := _noted(way) + list(_failed_checks(entry, value, state, search)):
            yield NearMiss(root, way.core, wrong[0], len(wrong) - 1, complete=True)


def _failed_checks(entry: Entry, root: ir.Value, state: State, search: WatchedSearch) -> Iterator[Miss]:
    for condition in entry.rule.conditions:
        if (after := next(settled(entry, state, [condition], search), None)) is None:
            yield _failed(condition, "", root, state)
            return  # later conditions may read what it would have bound
        state = after
    for pending, wanted in unmet_constants(Way.of(state), search.opset):
        span = pending.pattern.span
        expected = span.text + (", which is not fixed" if wanted is None else f" = {show(wanted)}")
        yield Miss(span, pending.operand, expected, describe(pending.operand), True)
    for condition, doubt in unmet(entry.rule, state.bindings, search.opset):
        yield _failed(condition, doubt, root, state)


def _failed(condition: p.Condition, doubt: str, root: ir.Value, state: State) -> Miss:
    """Shows what the names in the condition stand for."""
    names = {}
    for part in p.walk(condition.test, lambda part: () if isinstance(part, p.Named) else p.operands(part)):
        if isinstance(part, p.Named | p.Dimension) and (bound := state.bindings.get(part.slot)) is not None:
            names[part.slot.name] = describe(bound) if isinstance(bound, Known | ir.Value) else bound
    found = f"that it is not proven ({doubt})" if doubt else "that it does not hold"
    found += ": " * bool(names) + ", ".join(f"{name} is {what}" for name, what in names.items())
    return Miss(condition.span, root, f"the condition '{condition.span.text}'", found, True)
