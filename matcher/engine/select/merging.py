"""Join the groups of a `merged` rule along their edges, as far as the graph stays acyclic.

Each join contracts an edge of the graph of groups, which is kept in a topological order. A path that would
close a cycle is sought from both ends in turn, and only between them in that order. So a join costs about as
much as its smaller side, as in Haeupler, Kavitha, Mathew, Sen and Tarjan's incremental cycle detection.
"""

import heapq
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from matcher.engine.select.legality import Topology

Nodes = Collection[ir.Node]
_BEFORE, _HERE, _AFTER = -1, 0, 1


@dataclass(eq=False, slots=True)
class _Unit:
    """A group, or a node that is in none."""

    nodes: Nodes
    sources: dict["_Unit", None] = field(default_factory=dict)
    readers: list["_Unit"] = field(default_factory=list)
    depth: int = 0
    subtree: range = range(0)  # in a spanning tree of longest paths


@dataclass(eq=False, slots=True)
class _Cluster:
    units: list[_Unit]
    kind: Hashable
    rank: tuple[int, ...]  # in the topological order. A longer tuple fits beside any other
    sources: dict["_Cluster", None] = field(default_factory=dict)
    readers: dict["_Cluster", None] = field(default_factory=dict)
    apart: set["_Cluster"] = field(default_factory=set)  # sources that were found to close a cycle


def unions(
    kinds: Mapping[frozenset[ir.Node], Hashable], topology: Topology
) -> list[list[frozenset[ir.Node]]]:
    """`kinds` has the groups that may join others of the same kind. Each union is in graph order."""
    units = _units_in_order(topology)
    _number_subtrees(units)
    place = {unit: position for position, unit in enumerate(units)}
    cluster_of: dict[_Unit, _Cluster] = {}
    serials = itertools.count()
    for position, unit in enumerate(units):
        kind = kinds.get(unit.nodes) if isinstance(unit.nodes, frozenset) else None
        own = cluster_of[unit] = _Cluster([unit], kind, (position, _HERE))
        for source in unit.sources:
            own.sources[cluster_of[source]] = cluster_of[source].readers[own] = None
        for source in sorted(unit.sources, key=place.__getitem__) if kind is not None else ():
            other = cluster_of[source]
            if other is own or other.kind != kind or other in own.apart:
                continue
            if _make_adjacent(other, own, source, next(serials)):
                own = _contract(other, own, cluster_of)
            else:
                own.apart.add(other)
    return [
        [frozenset(unit.nodes) for unit in sorted(cluster.units, key=place.__getitem__)]
        for cluster in dict.fromkeys(cluster_of.values())
        if cluster.kind is not None
    ]


def _units_in_order(topology: Topology) -> list[_Unit]:
    """As near to the order of their last nodes as the edges allow."""
    unit_of: dict[ir.Node, _Unit] = {}
    last: dict[_Unit, int] = {}
    for node, position in topology.position.items():
        if node not in unit_of:
            nodes = topology.group_of.get(node, (node,))
            unit_of.update(dict.fromkeys(nodes, _Unit(nodes)))
        last[unit_of[node]] = position
    for node, unit in unit_of.items():
        for reader in map(unit_of.__getitem__, topology.readers(node)):
            if reader is not unit and unit not in reader.sources:
                reader.sources[unit] = None
                unit.readers.append(reader)
    waiting = {unit: len(unit.sources) for unit in last}
    ready = sorted((position, unit) for unit, position in last.items() if not unit.sources)
    order = []
    while ready:
        order.append(unit := heapq.heappop(ready)[1])
        for reader in unit.readers:
            reader.depth = max(reader.depth, unit.depth + 1)
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, (last[reader], reader))
    return order


def _number_subtrees(units: list[_Unit]) -> None:
    """So that one comparison shows most long paths, such as those beside a skip connection."""
    parents = {unit: max(unit.sources, key=lambda source: source.depth, default=None) for unit in units}
    sizes: dict[_Unit | None, int] = dict.fromkeys([None, *units], 1)
    for unit in reversed(units):
        sizes[parents[unit]] += sizes[unit]
    free: dict[_Unit | None, int] = {None: 0}
    for unit in units:
        unit.subtree = range(start := free[parents[unit]], start + sizes[unit])
        free[parents[unit]], free[unit] = unit.subtree.stop, start + 1


def _make_adjacent(first: _Cluster, second: _Cluster, source: _Unit, serial: int) -> bool:
    """Give both one rank, unless a path leads from `first`, which holds `source`, to `second` by a third."""

    def walk(
        start: _Cluster, neighbours: Callable[[_Cluster], dict[_Cluster, None]], seen: dict[_Cluster, None]
    ) -> Iterator[bool]:
        """For each edge, whether it shows such a path."""
        end, queue = (first if start is second else second), [start]
        for cluster in queue:
            for other in reversed(neighbours(cluster)):
                if first.rank < other.rank < second.rank and other not in seen:
                    seen[other] = None
                    queue.append(other)
                    follows = other in later or other.units[0].subtree.start in source.subtree
                    yield follows and other in earlier
                else:
                    yield other is end and cluster is not start

    earlier: dict[_Cluster, None] = {}
    later: dict[_Cluster, None] = {}
    backwards, forwards = walk(second, lambda c: c.sources, earlier), walk(first, lambda c: c.readers, later)
    for side, edges in itertools.cycle([(_BEFORE, backwards), (_AFTER, forwards)]):
        if closes_a_cycle := next(edges, None):
            return False
        if closes_a_cycle is None:  # this side is all seen, and moves out from between the two
            moved, rank = (earlier, first.rank) if side == _BEFORE else (later, second.rank)
            for position, cluster in enumerate(sorted(moved, key=lambda cluster: cluster.rank)):
                cluster.rank = (*rank[:-1], side, -side * serial, position, _HERE)
            first.rank = second.rank = rank
            break
    return True


def _contract(first: _Cluster, second: _Cluster, cluster_of: dict[_Unit, _Cluster]) -> _Cluster:
    del first.readers[second], second.sources[first]
    small, large = sorted([first, second], key=lambda c: len(c.units) + len(c.sources) + len(c.readers))
    for source in small.sources:
        del source.readers[small]
        source.readers[large] = large.sources[source] = None
    for reader in small.readers:
        del reader.sources[small]
        reader.sources[large] = large.readers[reader] = None
    large.units += small.units
    cluster_of.update(dict.fromkeys(small.units, large))
    return large
