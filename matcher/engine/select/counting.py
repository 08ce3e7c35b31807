"""Matches to instances: one piece of a graph can match a rule in several ways and sizes."""

from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.graph.origin import origins_of
from patterns import pattern as p


def _by_node(matches: Iterable[Match]) -> dict[ir.Node, list[Match]]:
    index: dict[ir.Node, list[Match]] = {}
    for match in matches:
        for node in match.core:
            index.setdefault(node, []).append(match)
    return index


def excepted(rule: p.Rule, found: Mapping[p.Rule, Sequence[Match]]) -> dict[Match, Match]:
    """The rule's matches that its `except in` rules out, each with the match that it lies in."""
    index = _by_node(match for other in rule.except_in for match in found[other])
    return {
        match: outer
        for match in found[rule]
        for outer in index.get(match.root_node, ())
        if match.core <= outer.core
    }


def count_instances(extents: Mapping[Match, set[ir.Node]]) -> int:
    """Count the roots of one rule whose match is not a part of its match at another root.

    Instances that share nodes, such as norms with common statistics, count each. So do twins that
    normalization has merged.
    """
    index: dict[ir.Node, list[Match]] = {}
    for match, nodes in extents.items():
        for node in nodes:
            index.setdefault(node, []).append(match)
    roots = {
        match.root_node
        for match in extents
        if not any(
            other.root_node is not match.root_node and match.core <= other.core | extents[other]
            for other in index[match.root_node]
        )
    }
    return sum(max(1, len(set(origins_of(root)))) for root in roots)
