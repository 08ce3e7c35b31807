"""The piece of a graph around a node that one formula can name."""

import heapq
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.engine.search.terms import virtual_term
from matcher.engine.select.legality import Topology
from matcher.graph.facts import TRACKED_TYPES, is_constant, shape_of
from matcher.graph.nesting import bodies_of
from matcher.graph.region import escapes
from matcher.ops import op_of

DEFAULT_SIZE = 16
_BASIC_OPS = ("MatMul", "Gather", "Softplus")  # which read best as they are


@dataclass(frozen=True, eq=False)
class Unit:
    """One op of a formula: a node, or the match of a known rule."""

    last: ir.Node
    nodes: frozenset[ir.Node]
    inputs: Sequence[ir.Value]
    match: Match | None = None


@dataclass(frozen=True)
class Bounds:
    """In units: `size` in all, and at most `after` of those downstream of the node."""

    size: int = DEFAULT_SIZE
    after: int | None = None


def known_units(matches: Sequence[Match], spellings: Sequence[Match] = ()) -> dict[ir.Node, Unit]:
    """The largest matches that hold no other rule's, and that are read only at their end.

    One node counts if it is a whole layer, which another exporter may spell out. `spellings` may hold others.
    """
    by_root: dict[ir.Node, list[Match]] = {}
    for match in matches:
        by_root.setdefault(match.root_node, []).append(match)

    def is_smallest(match: Match) -> bool:
        inner = (other for node in match.core for other in by_root.get(node, ()))
        return not any(other.rule is not match.rule and other.core < match.core for other in inner)

    units: dict[ir.Node, Unit] = {}
    for match in sorted([*spellings, *filter(is_smallest, matches)], key=lambda match: -len(match.core)):
        nodes, root = {*match.core, *match.slack}, match.root_node
        is_layer = root.op_type not in _BASIC_OPS and len(root.outputs) == 1 and arguments_of(match)
        if (
            (len(match.core) > 1 or is_layer)
            and units.keys().isdisjoint(nodes)
            and not any(escapes(value, nodes) for node in nodes - {root} for value in node.outputs)
        ):
            unit = Unit(root, frozenset(nodes), [*arguments_of(match).values()], match)
            units.update(dict.fromkeys(nodes, unit))
    return units


def arguments_of(match: Match) -> dict[str, ir.Value]:
    """The parameters that stand for computed values."""
    bound = {slot.name: match.bindings.get(slot) for slot in match.rule.parameters}
    return {
        name: value
        for name, value in bound.items()
        if isinstance(value, ir.Value) and not is_constant(value) and not virtual_term(value)
    }


def is_shape(value: ir.Value) -> bool:
    return value.dtype in TRACKED_TYPES and len(shape_of(value) or ()) == 1


class Regions:
    """Those of one graph. They leave out the `barred` nodes, and take `known` units whole."""

    def __init__(self, graph: ir.Graph, known: Mapping[ir.Node, Unit], barred: Container[ir.Node]) -> None:
        self._topology, self._units, self._barred = Topology(graph), dict(known), barred

    def around(self, node: ir.Node, bounds: Bounds) -> list[Unit]:
        """In order. Only the last one's result is read from outside, so the region is a legal group."""
        start = self._unit(node)
        after = bounds.size // 2 if bounds.after is None else min(bounds.after, bounds.size - 1)
        region = {start, *self._downstream(start, after)}
        self._add_upstream(region, bounds.size)
        return sorted(region, key=self._position)

    def _unit(self, node: ir.Node) -> Unit:
        if node not in self._units:
            self._units[node] = Unit(node, frozenset([node]), [value for value in node.inputs if value])
        return self._units[node]

    def _position(self, unit: Unit) -> int:
        return self._topology.position[unit.last]

    def _readers(self, unit: Unit) -> set[Unit]:
        return {self._unit(node) for node in self._topology.readers(unit.last)}

    def _may_join(self, unit: Unit) -> bool:
        return not any(node in self._barred for node in unit.nodes) and not bodies_of(unit.last)

    def _may_be_inside(self, unit: Unit) -> bool:
        return len(unit.last.outputs) == 1 and not unit.last.outputs[0].is_graph_output()

    def _downstream(self, start: Unit, most: int) -> list[Unit]:
        """Up to the last place where all paths meet before the next product."""
        taken, kept, last = list[Unit](), 0, start
        waiting: set[Unit] = set()
        while len(taken) < most and self._may_be_inside(last) and (waiting := waiting | self._readers(last)):
            waiting.remove(last := min(waiting, key=self._position))
            if not self._may_join(last) or _is_heavy(last) or any(map(is_shape, last.last.outputs)):
                break
            taken.append(last)
            kept = kept if waiting else len(taken)
        return taken[:kept]

    def _add_upstream(self, region: set[Unit], size: int) -> None:
        """Nearest first, and up to the products that feed the region."""
        queue: list[tuple[int, ir.Node]] = []
        seen = set(region)

        def offer(values: Iterable[ir.Value]) -> None:
            for value in values:
                node = value.producer()
                if node in self._topology.position and not is_shape(value) and self._unit(node) not in seen:
                    seen.add(unit := self._unit(node))
                    heapq.heappush(queue, (-self._position(unit), unit.last))

        offer([value for unit in region if len(region) == 1 or not _is_heavy(unit) for value in unit.inputs])
        while queue and len(region) < size:
            unit = self._units[heapq.heappop(queue)[1]]
            if self._may_join(unit) and self._may_be_inside(unit) and self._readers(unit) <= region:
                region.add(unit)
                offer(() if _is_heavy(unit) else unit.inputs)


def _is_heavy(unit: Unit) -> bool:
    return any(op_of(node).multiplies for node in unit.nodes)
