"""Where a rule almost matches."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import onnx_ir as ir

from matcher.engine.search.compiler import compile_rule
from matcher.engine.search.find import MAX_WAYS, unmet_constants
from matcher.engine.search.match import Match
from matcher.engine.search.state import MAX_STEPS, Miss, Search, State, TooHardError
from matcher.engine.search.terms import Terms
from matcher.graph.nesting import graphs_in
from matcher.graph.origin import Origin, origins_of
from matcher.normalize import opset_of
from patterns import Rule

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
    found: list[NearMiss] = []
    for graph in graphs_in(model.graph):
        search = Search(Terms(graph, opset_of(model), rule.as_written))
        roots = _downstream(graph, at) if at else [node for node in graph if ends is None or node in ends]
        for root in (node for node in roots if node not in matched and node.outputs):
            candidates = (
                near
                for near in _misses_at(root, rule, search)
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


def _misses_at(root: ir.Node, rule: Rule, search: Search) -> Iterator[NearMiss]:
    dead_ends: list[Miss] = []
    complete: list[State] = []
    heads = {term.op for term in search.terms(root.outputs[0])}
    for entry in compile_rule(rule):
        if entry.seed.heads is None or heads & entry.seed.heads:
            search.on_miss, search.steps = dead_ends.append, MAX_STEPS - _STEPS_AT_A_NODE
            with suppress(TooHardError):
                for state in islice(entry.seed.match(root.outputs[0], State({}), search), MAX_WAYS):
                    complete.append(state)
    for state, last in [*((state, None) for state in complete), *((miss.state, miss) for miss in dead_ends)]:
        steps = list(state.steps())
        wrong = [step for step in steps if isinstance(step, Miss)]
        wrong = [last, *wrong] if last else [*wrong, *unmet_constants(state, search.opset)]
        if wrong:
            nodes = frozenset(step for step in steps if isinstance(step, ir.Node))
            yield NearMiss(root, nodes, wrong[0], len(wrong) - 1, complete=last is None)
