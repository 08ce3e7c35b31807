"""Matches to instances: one piece of a graph can match a rule in several ways and sizes."""

from collections.abc import Mapping, Sequence, Set

import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.graph.origin import origins_of
from patterns import pattern as p


def _by_root(extents: Mapping[Match, Set[ir.Node]], roots: set[ir.Node]) -> dict[ir.Node, list[Match]]:
    """For each of `roots`, the matches that hold it."""
    index: dict[ir.Node, list[Match]] = {root: [] for root in roots}
    for match, nodes in extents.items():
        for node in roots & nodes:
            index[node].append(match)
    return index


def excepted(rule: p.Rule, found: Mapping[p.Rule, Sequence[Match]]) -> dict[Match, Match]:
    """The rule's matches that its `except in` rules out, each with the match that it lies in."""
    if not rule.except_in:
        return {}
    cores = {match: match.core for other in rule.except_in for match in found[other]}
    index = _by_root(cores, {match.root_node for match in found[rule]})
    return {
        match: outer for match in found[rule] for outer in index[match.root_node] if match.core <= outer.core
    }


def instances_in(extents: Mapping[Match, Set[ir.Node]]) -> dict[ir.Node, Set[ir.Node]]:
    """The roots of one rule whose match is not a part of its match at another root, with their most nodes."""
    root_of = {match: match.root_node for match in extents}
    index = _by_root(extents, {*root_of.values()})
    found: dict[ir.Node, Set[ir.Node]] = {}
    for match, root in root_of.items():
        if not any(root_of[other] is not root and match.core <= extents[other] for other in index[root]):
            found[root] = max(found.get(root, frozenset()), extents[match], key=len)
    return found


def count_instances(instances: Mapping[ir.Node, Set[ir.Node]]) -> int:
    """Those that share nodes, such as norms with common statistics, count each. So do merged twins."""
    return sum(max(1, len(set(origins_of(root)))) for root in instances)
