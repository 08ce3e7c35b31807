"""`then` inside a formula: the way back from a value, through a class of ops, to the seed."""

from collections.abc import Iterator

import onnx_ir as ir

from matcher.engine.search.automaton import Automaton, ThenTest
from matcher.engine.search.matchers import Matcher
from matcher.engine.search.operands import Known, Operand
from matcher.engine.search.state import Search, Slack, State
from matcher.engine.search.terms import flows_in
from patterns import pattern as p

MAX_NODES = 128  # that one `then` looks back through


class _Upstream:
    """The values from which ops of the class lead to one value, nearest first. All have bits in `mask`."""

    def __init__(self, end: Operand, then: p.Then, mask: int, search: Search) -> None:
        self.depths: dict[Operand, int] = {end: 0}
        self.readers: dict[Operand, list[ir.Value]] = {}
        self.sources: list[Operand] = []  # those that lead no further back
        queue = [end]
        for value in queue:
            node = None if isinstance(value, Known) else search.producer(value)
            inputs: list[ir.Value] = []
            if (
                node
                and node.op_type in then.ops
                and len(queue) <= MAX_NODES
                and self.depths[value] != then.most
            ):
                search.open(value)
                inputs = flows_in(node, then.views_only)
            if not inputs:
                self.sources.append(value)
            for given in inputs:
                self.readers.setdefault(given, []).append(value)  # type: ignore[arg-type]
                if given not in self.depths and search.profiles[given].bits & mask:
                    self.depths[given] = self.depths[value] + 1
                    queue.append(given)

    def nodes_after(self, start: Operand) -> list[ir.Node]:
        reached: dict[ir.Value, None] = {}
        pending = [start]
        while pending:
            fresh = [value for value in self.readers.get(pending.pop(), ()) if value not in reached]
            reached.update(dict.fromkeys(fresh))
            pending += fresh
        return [node for value in reached if (node := value.producer()) is not None]


class RepetitionMatcher(Matcher):
    """A `free` seed takes any value, so only the longest ways matter; the engine can shorten them."""

    def __init__(self, pattern: p.Then, seed: Matcher, free: bool, automaton: Automaton) -> None:
        self.span, self._then, self._seed, self._free = pattern.span, pattern, seed, free
        optional, repeats = not pattern.least, pattern.most != 1
        if not optional:
            self.heads = pattern.ops
        elif seed.heads is not None:
            self.heads = pattern.ops | seed.heads
        # The test has no heads: on the way back, `then` also passes results that have no terms.
        self.mask = automaton.add(
            ThenTest(None, seed.mask, pattern.ops, optional, repeats, pattern.views_only)
        )

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        then, seed = self._then, self._seed
        if self.heads is not None and not search.terms(operand):
            return
        upstream = _Upstream(operand, then, self.mask | seed.mask, search)
        for start in reversed(upstream.sources if self._free else upstream.depths):
            if upstream.depths[start] >= then.least and seed.mask & search.profiles[start].bits:
                search.spend()
                nodes = upstream.nodes_after(start)
                slack = len(nodes) - then.least if self._free else 0
                yield from seed.match(start, state.add(*map(Slack, nodes[:slack]), *nodes[slack:]), search)
