"""Groups in terms of the user's file."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import onnx_ir as ir

from matcher.export.fusion import kernel_of
from matcher.graph.facts import is_constant
from matcher.graph.origin import Origin, bypassed_at, name_in_file, origins_of
from matcher.graph.region import Region
from matcher.normalize import opset_of
from matcher.rewrite.analysis import Analysis, Chosen

if TYPE_CHECKING:
    from matcher.verify.verdict import Verification


@dataclass(frozen=True)
class Group:
    id: int  # its number in the listing
    rule: str
    kernel: str  # "native", "emit: OP" or "none: REASON"
    nodes: tuple[Origin, ...]
    inputs: tuple[str, ...]  # without constant scalars, axes and shapes
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Report:
    counts: dict[str, int]
    groups: list[Group]
    ungrouped: list[tuple[int, Origin]] = field(repr=False)  # with their numbers in the listing
    notes: list[str]
    verification: "Verification | None" = None  # set by `fuse`


def report_of(analysis: Analysis) -> Report:
    members = _members(analysis)
    grouped = {origin for origins in members.values() for origin in origins}
    entries: list[tuple[Origin, Chosen | None]] = [(origins[0], group) for group, origins in members.items()]
    entries += [(origin, None) for origin in analysis.source.nodes if origin not in grouped]
    groups, ungrouped = [], []
    for number, (first, chosen) in enumerate(sorted(entries, key=lambda entry: entry[0].order), 1):
        if chosen is None:
            ungrouped.append((number, first))
            continue
        region = Region.of(chosen.nodes)
        kernel = kernel_of(chosen, opset_of(analysis.source.model))
        inputs = _names(value for value in region.inputs if not _is_setting(value))
        groups.append(
            Group(number, chosen.match.rule.name, kernel, members[chosen], inputs, _names(region.outputs))
        )
    return Report(dict(analysis.counts), groups, ungrouped, list(analysis.source.notes))


def _members(analysis: Analysis) -> dict[Chosen, tuple[Origin, ...]]:
    """A node of the file that became several, such as a call, is listed with the group that has the last.

    A group made only of such parts lists their nodes all the same.
    """
    group_of = {node: group for group in analysis.groups for node in group.nodes}
    owners = {
        origin: group_of[node]
        for node in analysis.source.model.graph.all_nodes()
        if node in group_of
        for origin in origins_of(node)
    }
    owners |= {origin: group for group in analysis.groups for origin in group.written or ()}
    members = {}
    for group in analysis.groups:
        if group.written:
            members[group] = group.written
            continue
        touched = {origin for node in group.nodes for origin in origins_of(node)}
        leaving = set(Region.of(group.nodes).outputs)
        inner = (value for node in group.nodes for value in node.outputs if value not in leaving)
        skipped = {origin for value in inner for origin in bypassed_at(value)}
        own = {origin for origin in touched | skipped if owners.setdefault(origin, group) is group}
        if own or touched:
            members[group] = tuple(sorted(own or touched))
    return members


def _is_setting(value: ir.Value) -> bool:
    tensor = value.const_value
    if tensor is None or not is_constant(value):
        return False
    return tensor.size == 1 or (tensor.dtype == ir.DataType.INT64 and len(tensor.shape) == 1)


def _names(values: Iterable[ir.Value]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(name_in_file, values)))
