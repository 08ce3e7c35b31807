"""The graph that the page draws: a box for each group, and for each node that is in none."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from matcher.graph.nesting import bodies_of
from matcher.graph.origin import Origin, absorbed_by, origins_of
from matcher.report.groups import Group, Report
from matcher.rewrite.analysis import Analysis


@dataclass(eq=False)
class Box:
    group: Group | None
    origins: tuple[Origin, ...]
    nodes: list[ir.Node]  # of the normalized graph
    sources: tuple[int, ...] = ()  # positions of the earlier boxes that it reads


def boxes_of(analysis: Analysis, report: Report) -> list[Box]:
    """Each after those that it reads. Nodes that normalization removed have none."""
    group_of = {origin: group for group in report.groups for origin in group.nodes}
    # A node that normalization added has no origin, and is in the group of the nodes that it was chosen with.
    added_to = {
        node: next((group_of[o] for each in chosen.nodes for o in origins_of(each) if o in group_of), None)
        for chosen in analysis.groups
        for node in chosen.nodes
        if not origins_of(node)
    }
    by_key: dict[object, Box] = {}
    box_of: dict[ir.Node, Box] = {}
    for node in analysis.source.model.graph.all_nodes():
        origins = origins_of(node)
        group = group_of.get(origins[0]) if origins else added_to.get(node)
        listed = tuple(sorted({*origins, *absorbed_by(node)})) if absorbed_by(node) else origins
        key = group.id if group else origins[0] if origins else node
        box = box_of[node] = by_key.setdefault(key, Box(group, group.nodes if group else listed, []))
        box.nodes.append(node)
    reads = {
        box: {box_of[source] for node in box.nodes for source in _producers(node) if source in box_of} - {box}
        for box in by_key.values()
    }
    position = {box: index for index, box in enumerate(_sorted(reads))}
    for box, index in position.items():
        box.sources = tuple(sorted(position[source] for source in reads[box] if position[source] < index))
    return list(position)


def _producers(node: ir.Node) -> Iterator[ir.Node | None]:
    results = (value for body in bodies_of(node) for value in body.outputs)
    return (value.producer() for value in (*node.inputs, *results) if value is not None)


def _sorted(reads: dict[Box, set[Box]]) -> Iterator[Box]:
    """As close to the file's order as the edges allow."""
    boxes = list(reads)
    waiting = [len(sources) for sources in reads.values()]
    readers: dict[Box, list[int]] = {box: [] for box in boxes}
    for index, sources in enumerate(reads.values()):
        for source in sources:
            readers[source].append(index)
    for first in range(len(boxes)):
        if waiting[first] > 0:
            continue
        ready = [first]
        while ready:
            yield (box := boxes[heapq.heappop(ready)])
            for index in readers[box]:
                waiting[index] -= 1
                if waiting[index] == 0 and index < first:
                    heapq.heappush(ready, index)
    # A call whose parts lie in several groups is one box, which can close a cycle.
    yield from (box for box, count in zip(boxes, waiting, strict=True) if count > 0)
