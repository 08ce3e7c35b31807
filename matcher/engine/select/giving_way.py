"""A user's match that has no kernel leaves the nodes of native matches to them, and keeps the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import onnx_ir as ir

from matcher.engine.rulebook import is_shipped
from matcher.engine.search.match import Match
from matcher.engine.select.legality import Topology
from matcher.engine.select.selection import Candidate

WhyNoKernel = Callable[[Match, Sequence[ir.Node]], str]  # empty for a match that would run natively


def with_kernels_judged(
    candidates: Sequence[Candidate], topology: Topology, why_no_kernel: WhyNoKernel
) -> list[Candidate]:
    """Those that give way get their reason. The shipped rules are written for the kernels, and never do."""
    plain = [each for each in candidates if not each.written and not each.match.rule.emit]
    users = {rule for rule in {each.match.rule for each in plain} if not is_shipped(rule)}
    holders: dict[ir.Node, list[Candidate]] = {}
    for candidate in plain if users else ():
        for node in candidate.nodes:
            holders.setdefault(node, []).append(candidate)

    @cache
    def reason(candidate: Candidate) -> str:
        return why_no_kernel(candidate.match, topology.in_order(candidate.nodes))

    def rivals(candidate: Candidate) -> Iterator[Candidate]:
        others = (other for node in candidate.nodes for other in holders[node])
        return (other for other in others if other.match.rule is not candidate.match.rule)

    giving_way = {
        each: replace(each, no_kernel=reason(each))
        for each in plain
        if each.match.rule in users
        and any(rivals(each))
        and reason(each)
        and not all(map(reason, rivals(each)))
    }
    return [giving_way.get(each, each) for each in candidates]


def remainders(candidates: Sequence[Candidate], topology: Topology) -> Iterator[Candidate]:
    """Of those that gave way, the nodes that no group has taken. They need not be able to become one node."""
    shown: set[ir.Node] = set()
    for candidate in sorted(
        (each for each in candidates if each.no_kernel), key=lambda each: -len(each.nodes)
    ):
        if shown.isdisjoint(candidate.nodes):
            shown |= candidate.nodes
            if free := frozenset(node for node in candidate.nodes if node not in topology.group_of):
                yield replace(candidate, nodes=free)
