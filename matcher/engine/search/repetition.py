"""`then` inside a formula: the way back from a value, through a class of ops, to the seed."""

from collections.abc import Iterator

import onnx_ir as ir

from matcher.engine.search.matchers import Matcher
from matcher.engine.search.operands import Operand
from matcher.engine.search.state import Search, Slack, State
from matcher.graph.facts import is_constant, shape_of
from patterns import ops
from patterns import pattern as p

MAX_NODES = 128  # that one `then` looks back through


def flows_in(node: ir.Node, then: p.Then) -> list[ir.Value]:
    """The inputs through which `then` can pass `node`: none if the op is not in its class."""
    if node.domain or node.op_type not in then.ops:
        return []
    inputs = [value for value in node.inputs if value is not None]
    if node.op_type not in ops.CLASSES["Layout"]:
        return inputs
    if then.views_only and node.op_type in ("Gather", "Slice", "Split"):
        picks_one = node.op_type != "Gather" or shape_of(inputs[1]) == ()
        if not (picks_one and all(map(is_constant, inputs[1:]))):
            return []
    return inputs[:1]


class _Upstream:
    """The values from which ops of the class lead to one value, nearest first."""

    def __init__(self, end: Operand, then: p.Then, graph: ir.Graph) -> None:
        self.depths: dict[Operand, int] = {end: 0}
        self.readers: dict[Operand, list[ir.Value]] = {}
        self.sources: list[Operand] = []  # those that lead no further back
        queue = [end]
        for value in queue:
            node = value.producer() if isinstance(value, ir.Value) else None
            within = len(queue) <= MAX_NODES and self.depths[value] != then.most
            inputs = flows_in(node, then) if node is not None and node.graph is graph and within else []
            if not inputs:
                self.sources.append(value)
            for given in inputs:
                self.readers.setdefault(given, []).append(value)  # type: ignore[arg-type]
                if given not in self.depths:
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

    def __init__(self, pattern: p.Then, seed: Matcher, free: bool) -> None:
        self.span, self._then, self._seed, self._free = pattern.span, pattern, seed, free
        if pattern.least:
            self.heads = pattern.ops
        elif seed.heads is not None:
            self.heads = pattern.ops | seed.heads

    def _starts(self, operand: Operand, search: Search) -> tuple[_Upstream, list[Operand]]:
        key = (self._then.ops, self._then.most, self._then.views_only, operand)
        if (upstream := search.memo.get(key)) is None:
            upstream = search.memo[key] = _Upstream(operand, self._then, search.graph)
        starts = upstream.sources if self._free else upstream.depths
        return upstream, [start for start in reversed(starts) if upstream.depths[start] >= self._then.least]

    def _possible(self, operand: Operand, search: Search) -> bool:
        return any(self._seed.possible(start, search) for start in self._starts(operand, search)[1])

    def match(self, operand: Operand, state: State, search: Search) -> Iterator[State]:
        upstream, starts = self._starts(operand, search)
        if not starts:
            self.miss(search, state, operand, f"one of {', '.join(sorted(self._then.ops)[:6])}")
        for start in starts:
            if self._seed.possible(start, search):
                search.spend()
                nodes = upstream.nodes_after(start)
                kept = self._then.least if self._free else len(nodes)
                slack = len(nodes) - kept
                taken = state.extend([*map(Slack, nodes[:slack]), *nodes[slack:]])
                yield from self._seed.match(start, taken, search)
