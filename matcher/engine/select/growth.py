"""The nodes that a match takes around its core, from those that are still free."""

import heapq
from collections.abc import Container, Sequence, Set

import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.engine.search.operands import describe
from matcher.engine.search.state import Budget, TooHardError
from matcher.engine.search.terms import flows_in
from matcher.engine.select.legality import Topology
from matcher.graph.region import escapes
from patterns import pattern as p

MAX_GROWTH = 1024  # nodes that one `then` adds


def extent(match: Match, topology: Topology, taken: Container[ir.Node]) -> Set[ir.Node] | None:
    """None if a `then` cannot take the steps that it must."""
    if not match.slack and not match.growth:
        return match.core
    nodes = {*match.core, *(node for node in match.slack if node not in taken)}
    # Slack that others read is left to them: it is only a view, and the group would have to copy it.
    for node in reversed(topology.in_order(nodes & match.slack)):
        if any(escapes(value, nodes) for value in node.outputs):
            nodes.remove(node)
    if not _within_reach(match, topology):
        return None
    try:
        return _grow(nodes, match.root_node, match.growth, topology, taken, Budget())
    except TooHardError as error:
        raise error.naming(match.rule, describe(match.root)) from None


def _within_reach(match: Match, topology: Topology) -> bool:
    """Whether each later step that must be taken has an op ahead, or all ways to get there would be tried."""
    needed = [then.ops for then in match.growth[1:] if then.least]
    passable = frozenset[str]().union(*(then.ops for then in match.growth)) if needed else ()
    ahead, seen = [match.root_node], set[ir.Node]()
    for node in ahead:
        if not needed or len(ahead) > MAX_GROWTH * len(match.growth):
            return True
        for reader in topology.readers(node):
            if reader.op_type in passable and reader not in seen:
                seen.add(reader)
                ahead.append(reader)
                needed = [ops for ops in needed if reader.op_type not in ops]
    return not needed


def _grow(
    nodes: set[ir.Node],
    last: ir.Node,
    growth: Sequence[p.Then],
    topology: Topology,
    taken: Container[ir.Node],
    budget: Budget,
) -> set[ir.Node] | None:
    """Each `then` takes all it can, and gives back what a later one needs."""
    if not growth:
        return nodes
    then = growth[0]
    added = (_spread if then.every else _chain)(nodes, last, then, topology, taken)
    budget.spend(1 + len(added))
    for count in range(len(added), then.least - 1, -1):
        end = added[count - 1] if count else last
        if grown := _grow(nodes.union(added[:count]), end, growth[1:], topology, taken, budget):
            return grown | _constants_read(grown, then, taken)
    return None


def _joins(
    node: ir.Node, members: set[ir.Node], then: p.Then, topology: Topology, taken: Container[ir.Node]
) -> bool:
    if node in taken or node.op_type not in then.ops:
        return False
    if not any(value.producer() in members for value in flows_in(node, then.views_only)):
        return False
    outside = {source for value in node.inputs if value and (source := value.producer()) in topology.position}
    return not _depends(outside - members, members, topology)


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


def _chain(
    nodes: set[ir.Node], last: ir.Node, then: p.Then, topology: Topology, taken: Container[ir.Node]
) -> list[ir.Node]:
    members, added = set(nodes), list[ir.Node]()
    while len(added) < _most(then) and len(readers := topology.readers(last)) == 1:
        if not _joins(last := readers[0], members, then, topology, taken):
            break
        members.add(last)
        added.append(last)
    return added


def _spread(
    nodes: set[ir.Node], last: ir.Node, then: p.Then, topology: Topology, taken: Container[ir.Node]
) -> list[ir.Node]:
    members, added = set(nodes), list[ir.Node]()
    waiting = {topology.position[reader]: reader for reader in topology.readers(last)}
    queue = list(waiting)
    while queue and len(added) < _most(then):
        node = waiting[heapq.heappop(queue)]
        if _joins(node, members, then, topology, taken):
            members.add(node)
            added.append(node)
            for reader in topology.readers(node):
                if (position := topology.position[reader]) not in waiting:
                    waiting[position] = reader
                    heapq.heappush(queue, position)
    return added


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
