"""Which sets of nodes can become one node, given the groups that are already chosen."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from itertools import chain

import onnx_ir as ir

from matcher.graph.nesting import bodies_of


class Topology:
    """The edges of one graph. A read from inside a body counts as a read by the node that holds it."""

    def __init__(self, graph: ir.Graph, lacks_kernel: Callable[[ir.Node], bool] = lambda _: False) -> None:
        self.lacks_kernel = cache(lacks_kernel)
        self.position = {node: position for position, node in enumerate(graph)}
        self.group_of: dict[ir.Node, Collection[ir.Node]] = {}
        self._readers: dict[ir.Node, list[ir.Node]] = {node: [] for node in self.position}
        for node in self.position:
            inner = [inner for body in bodies_of(node) for inner in body.all_nodes()]
            for value in (
                [*node.inputs, *(value for at in inner for value in at.inputs)] if inner else node.inputs
            ):
                readers = None if value is None else self._readers.get(value.producer())  # type: ignore[arg-type]
                if readers is not None and (not readers or readers[-1] is not node):
                    readers.append(node)
        # Set at the positions that a path can jump back over, by entering a group late and leaving it early.
        self._spanned = bytearray(len(self.position) + 1)

    def readers(self, node: ir.Node) -> list[ir.Node]:
        """Distinct and in order."""
        return self._readers[node]

    def in_order(self, nodes: Iterable[ir.Node]) -> list[ir.Node]:
        return sorted(nodes, key=self.position.__getitem__)

    def _exits(self, nodes: Collection[ir.Node]) -> Iterator[tuple[ir.Node, ir.Node]]:
        return ((node, reader) for node in nodes for reader in self._readers[node] if reader not in nodes)

    def way_back(self, nodes: Collection[ir.Node]) -> ir.Node | None:
        """An outside node on a path that leaves `nodes` and returns, which would make a cycle."""
        position = self.position.__getitem__
        limit = self._spanned.index(0, max(map(position, nodes)))
        outside = {*chain.from_iterable(map(self._readers.__getitem__, nodes))}.difference(nodes)
        if not outside or min(map(position, outside)) > limit:
            return None
        pending = self.in_order(outside)
        seen: set[ir.Node] = set()
        while pending:
            node = pending.pop()
            group = self.group_of.get(node, (node,))
            if node in seen or (len(group) == 1 and self.position[node] > limit):
                continue
            seen.update(group)
            for member, reader in self._exits(group):
                if reader in nodes:
                    return member
                if self.position[member] <= limit:
                    pending.append(reader)
        return None

    def claim(self, nodes: Collection[ir.Node]) -> None:
        self.group_of.update(dict.fromkeys(nodes, nodes))
        last = max(map(self.position.__getitem__, nodes))
        first_exit = min((self.position[node] for node, _ in self._exits(nodes)), default=last)
        self._spanned[first_exit:last] = b"\1" * (last - first_exit)
