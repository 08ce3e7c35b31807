"""The nodes that a match takes around its core, from those that are still free."""

import heapq
from collections.abc import Container, Iterable, Sequence, Set

import onnx_ir as ir

from matcher.engine.search.float_forms import sees_floats
from matcher.engine.search.match import Match
from matcher.engine.search.operands import describe
from matcher.engine.search.state import Budget, TooHardError
from matcher.engine.search.terms import flows_in
from matcher.engine.select.legality import Topology
from matcher.graph.region import escapes
from matcher.ops import Conversion, convolves_codes, op_of
from patterns import pattern as p

MAX_GROWTH = 1024  # nodes that one `then` adds
_ROUNDING = (Conversion.QUANTIZE, Conversion.DEQUANTIZE)

Step = tuple[ir.Node, ...]  # an op of the class, last, and the rounding of its input


def extent(match: Match, topology: Topology, taken: Container[ir.Node]) -> Set[ir.Node] | None:
    """None if a `then` cannot take the steps that it must."""
    if not match.slack and not match.growth:
        return match.core
    if would_spoil(match, match.core, topology):
        return match.core
    nodes = {*match.core, *(node for node in match.slack if node not in taken)}
    # Slack that others read is left to them: it is only a view, and the group would have to copy it.
    for node in reversed(topology.in_order(nodes & match.slack)):
        if any(escapes(value, nodes) for value in node.outputs):
            nodes.remove(node)
    if not _needed_ops_follow(match, topology):
        return None
    try:
        growth = _Growth(match, topology, taken)
        return growth.grow(nodes, match.root_node, match.growth)
    except TooHardError as error:
        raise error.naming(match.rule, describe(match.root)) from None


def would_spoil(match: Match, nodes: Iterable[ir.Node], topology: Topology) -> bool:
    """A union that is meant for the kernels takes no node that would leave all of it without one."""
    return match.rule.merged and not match.rule.emit and any(map(topology.lacks_kernel, nodes))


def _needed_ops_follow(match: Match, topology: Topology) -> bool:
    """Whether each later step that must be taken has an op ahead, or all ways to get there would be tried."""
    needed = [then.ops for then in match.growth[1:] if then.least]
    passable = frozenset[str]().union(*(then.ops for then in match.growth)) if needed else ()
    ahead, seen = [match.root_node], set[ir.Node]()
    for node in ahead:
        if not needed or len(ahead) > MAX_GROWTH * len(match.growth):
            return True
        for reader in topology.readers(node):
            if (reader.op_type in passable or op_of(reader).conversion in _ROUNDING) and reader not in seen:
                seen.add(reader)
                ahead.append(reader)
                needed = [ops for ops in needed if reader.op_type not in ops]
    return not needed


class _Growth(Budget):
    """If the rule sees floats, a step may take with it the QuantizeLinear and DequantizeLinear before it.

    After a convolution of codes, an op such as QLinearAdd then counts as the op that it stands for.
    """

    def __init__(self, match: Match, topology: Topology, taken: Container[ir.Node]) -> None:
        super().__init__()
        self._match, self._topology, self._taken = match, topology, taken
        self._past_rounding = sees_floats(match.rule)
        self._takes_codes = self._past_rounding and convolves_codes(match.root_node)

    def grow(self, nodes: set[ir.Node], last: ir.Node, growth: Sequence[p.Then]) -> set[ir.Node] | None:
        """Each `then` takes all it can, and gives back what a later one needs."""
        if not growth:
            return nodes
        then = growth[0]
        steps = (self._spread if then.every else self._chain)(set(nodes), last, then)
        self.spend(1 + len(steps))
        for count in range(len(steps), then.least - 1, -1):
            end = steps[count - 1][-1] if count else last
            if grown := self.grow(nodes.union(*steps[:count]), end, growth[1:]):
                return grown | _constants_read(grown, then, self._taken)
        return None

    def _chain(self, members: set[ir.Node], last: ir.Node, then: p.Then) -> list[Step]:
        steps: list[Step] = []
        while len(steps) < _most(then) and len(following := self._steps_after(last, then)) == 1:
            if not self._join(following[0], members, then):
                break
            steps += following
            last = following[0][-1]
        return steps

    def _spread(self, members: set[ir.Node], last: ir.Node, then: p.Then) -> list[Step]:
        steps: list[Step] = []
        waiting = {self._topology.position[step[-1]]: step for step in self._steps_after(last, then)}
        queue = sorted(waiting)
        while queue and len(steps) < _most(then):
            if self._join(step := waiting[heapq.heappop(queue)], members, then):
                steps.append(step)
                for later in self._steps_after(step[-1], then):
                    if (position := self._topology.position[later[-1]]) not in waiting:
                        heapq.heappush(queue, position)
                    # Each of its operands may come with a rounding.
                    waiting[position] = (*waiting.get(position, ())[:-1], *later)
        return steps

    def _steps_after(self, node: ir.Node, then: p.Then) -> list[Step]:
        steps: list[Step] = []
        readers = self._topology.readers
        for first in readers(node):
            rounds = (
                self._past_rounding
                and op_of(first).conversion is Conversion.QUANTIZE
                and first.op_type not in then.ops
            )
            if rounds and {op_of(second).conversion for second in readers(first)} == {Conversion.DEQUANTIZE}:
                steps += [(first, second, third) for second in readers(first) for third in readers(second)]
            else:
                steps.append((first,))
        return steps

    def _join(self, step: Step, members: set[ir.Node], then: p.Then) -> bool:
        """Adds the step to `members`, if it may join."""
        *rounding, node = step
        form = op_of(node).on_codes if self._takes_codes else None
        if (form.name if form else node.op_type) not in then.ops or any(part in self._taken for part in step):
            return False
        inside = members.union(rounding) if rounding else members
        flowing = node.inputs[form.operands] if form else flows_in(node, then.views_only)
        if not any(value and value.producer() in inside for value in flowing):
            return False
        sources = (value.producer() for value in node.inputs if value)
        outside = {source for source in sources if source in self._topology.position} - inside
        if would_spoil(self._match, step, self._topology) or _depends(outside, inside, self._topology):
            return False
        members.update(step)
        return True


def _depends(nodes: set[ir.Node], members: set[ir.Node], topology: Topology) -> bool:
    """Whether any of `nodes` is downstream of `members`."""
    if not nodes:
        return False
    limit = max(topology.position[node] for node in nodes)
    seen, pending = set(members), [member for member in members if topology.position[member] < limit]
    while pending:
        for reader in topology.readers(pending.pop()):
            if reader in nodes:
                return True
            if reader not in seen and topology.position[reader] < limit:
                seen.add(reader)
                pending.append(reader)
    return False


def _most(then: p.Then) -> int:
    return MAX_GROWTH if then.most is None else then.most


def _constants_read(nodes: set[ir.Node], then: p.Then, taken: Container[ir.Node]) -> set[ir.Node]:
    """Constant nodes read nothing, so in a class they stand for those that the group reads."""
    if "Constant" not in then.ops:
        return set()
    sources = ((node, value.producer()) for node in nodes for value in node.inputs if value is not None)
    return {
        source
        for node, source in sources
        if source and source.op_type == "Constant" and source.graph is node.graph and source not in taken
    }
