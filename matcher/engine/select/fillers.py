"""Rules that take only the nodes which other rules leave. Their instances are their unions."""

from collections.abc import Sequence, Set

import onnx_ir as ir

from matcher.engine.search.find import find_matches
from matcher.engine.search.terms import Terms
from matcher.engine.select.growth import would_spoil
from matcher.engine.select.legality import Topology
from matcher.engine.select.selection import Candidate, select
from matcher.ops import Response, op_of
from patterns import Rule

_MIN_NODES = 3
_MAX_FOLLOWERS = 32


def is_filler(rule: Rule) -> bool:
    return rule.merged and rule.priority < 0 and not rule.emit


def filling(terms: Terms, rules: Sequence[Rule], topology: Topology, shown: Set[ir.Node]) -> list[Candidate]:
    """`shown` holds the nodes that are listed with a rule, though no group has claimed them."""
    if not rules:
        return []
    free = [node for node in terms.graph if node not in topology.group_of and node not in shown]
    candidates = [
        Candidate(match, match.core)
        for matches in find_matches(terms, rules, free).values()
        for match in matches
        if shown.isdisjoint(match.core) and not would_spoil(match, match.core, topology)
    ]
    return select(candidates, topology)[0]


def is_worth_a_group(nodes: Sequence[ir.Node]) -> bool:
    """Not if it leads to whole numbers, such as a position's bucket, which a last digit can change."""
    if len(nodes) < _MIN_NODES:
        return False
    reached = list(nodes)
    seen = set(nodes)
    for node in reached:  # grows
        op, dtype = op_of(node), node.outputs[0].dtype
        if op.response is Response.STEP or (op.elementwise and not (dtype and dtype.is_floating_point())):
            return False
        if (op.elementwise or op.moves) and len(reached) < len(nodes) + _MAX_FOLLOWERS:
            readers = [reader for reader in node.outputs[0].consumers() if reader not in seen]
            seen.update(readers)
            reached += readers
    return True
