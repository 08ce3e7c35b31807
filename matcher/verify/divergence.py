"""Name the place where a fused model first leaves the original."""

import json
from dataclasses import dataclass

import onnx

from matcher.export.calls import NODES_KEY, RULE_KEY
from matcher.graph.origin import Origin
from matcher.runtime.ways import Way
from matcher.verify.dataflow import Piece
from matcher.verify.protos import nodes_within

_MAX_LISTED = 80


@dataclass(frozen=True)
class Divergence:
    value: str  # the first that is wrong
    rules: tuple[str, ...]  # of the groups that compute it from right values: one, as a rule, or none
    nodes: tuple[Origin, ...]  # the original's. Their order is -1 if the fused file does not record it
    text: str


def divergence_in(new: Piece, old: Piece, value: str, fault: str, way: Way) -> Divergence:
    """`new` and `old` compute `value` in the fused model and in the original."""
    groups = [group for step in new.steps for group in step.groups]
    rules = tuple(_metadata(group).get(RULE_KEY) or group.name for group in groups)
    nodes = [origin for group in groups for origin in _recorded_nodes(group)] or [
        Origin(-1, node.op_type, node.name)
        for node in nodes_within(step.node for step in old.steps)
        if node.op_type != "Constant"
    ]
    listed = ", ".join(f"{node.op} {node.name!r}" if node.name else node.op for node in nodes[:_MAX_LISTED])
    if len(nodes) > _MAX_LISTED:
        listed += f" and {len(nodes) - _MAX_LISTED:,} more"
    if groups:
        places = (f"{group.name!r} (rule {rule})" for group, rule in zip(groups, rules, strict=True))
        place = f"the first group that diverges is {' or '.join(places)}"
        how = f"{'With' if way.has_library else 'Without'} the library, on"
    else:
        place, how = "it first diverges outside any group", "On"
    text = (
        f"{place}. {how} the values that reach it in the original, {value!r} {fault}. "
        f"The original's nodes there: {listed}"
    )
    return Divergence(value, rules, tuple(nodes), text)


def _metadata(node: onnx.NodeProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in node.metadata_props}


def _recorded_nodes(group: onnx.NodeProto) -> list[Origin]:
    """None in a file of an earlier release, or one that another tool has passed through."""
    try:
        return [Origin(**entry) for entry in json.loads(_metadata(group).get(NODES_KEY, "[]"))]
    except (ValueError, TypeError):
        return []
