"""Every instance that the report counts, as nodes of the file."""

from collections.abc import Iterator
from typing import NamedTuple

from matcher.graph.origin import Origin, absorbed_by, origins_of
from matcher.rewrite.analysis import Analysis


class Instance(NamedTuple):
    rule: str
    last: Origin | None  # None if normalization made that node
    nodes: tuple[Origin, ...]


def instances_of(analysis: Analysis) -> Iterator[Instance]:
    for rule, found in analysis.instances.items():
        for root, nodes in found.items():
            origins = tuple(sorted({o for node in nodes for o in (*origins_of(node), *absorbed_by(node))}))
            for last in sorted(set(origins_of(root))) or [None]:  # type: ignore[list-item]
                yield Instance(rule, last, origins)
    for match, origins in analysis.written:
        yield Instance(match.rule.name, origins[0] if origins else None, origins)
    for rewrite in analysis.rewrites:
        for name in analysis.counts.keys() & filter(None, (rewrite.rule.name, rewrite.rule.counts_as)):
            yield from [Instance(name, max(rewrite.nodes, default=None), rewrite.nodes)] * rewrite.instances
