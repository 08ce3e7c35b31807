"""Groups in terms of the user's file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from matcher.engine.select.counting import count_instances
from matcher.export.plan import Plan, plan_of
from matcher.graph.nesting import graphs_in
from matcher.graph.origin import Origin, absorbed_by, bypassed_at, name_in_file, origins_of
from matcher.graph.region import Region
from matcher.lower.work import Measured, share_of_work
from matcher.ops import op_of
from matcher.report.bindings import bindings_of, is_setting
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
    bindings: dict[str, Any] = field(default_factory=dict, hash=False)  # by the rule's parameters


@dataclass(frozen=True)
class AppliedRewrite:
    rule: str
    nodes: tuple[Origin, ...]  # those of the file that it replaced


@dataclass(frozen=True)
class Report:
    counts: dict[str, int]
    groups: list[Group]
    ungrouped: list[tuple[int, Origin]] = field(repr=False)  # with their numbers in the listing
    notes: list[str]
    verification: "Verification | None" = None  # set by `fuse`
    native_share: float = 0.0  # of the model's work, from 0 to 1
    rewrites: list[AppliedRewrite] = field(default_factory=list)  # in the order of their application
    native_counts: dict[str, int] = field(default_factory=dict)  # those of `counts` that run in native groups
    share_is_measured: bool = False  # by the shapes of a run. Otherwise open lengths are guessed


def report_of(analysis: Analysis, plan: Plan | None = None, shapes: Measured | None = None) -> Report:
    """Without a `plan`, it tells what fusing with the default options would do. `shapes` are a run's."""
    plan = plan or plan_of(analysis)
    members = _members(analysis, plan.regions)
    grouped = {origin for origins in members.values() for origin in origins}
    entries: list[tuple[tuple[Origin, ...], Chosen | None]] = [(own, group) for group, own in members.items()]
    rewrites = [AppliedRewrite(rewrite.rule.name, rewrite.nodes) for rewrite in analysis.rewrites]
    loose = [origin for origin in analysis.source.nodes if origin not in grouped]
    entries += [(origins, None) for origins in _joined_by_rewrites(loose, rewrites)]
    groups, ungrouped = [], list[tuple[int, Origin]]()
    for number, (origins, chosen) in enumerate(sorted(entries, key=lambda entry: entry[0][0].order), 1):
        if chosen is None:
            ungrouped += [(number, origin) for origin in origins]
            continue
        region, kernel = plan.regions[chosen], plan.kernel_of(chosen)
        inputs = _names(value for value in region.inputs if not is_setting(value))
        groups.append(
            Group(
                number,
                chosen.match.rule.name,
                kernel,
                origins,
                inputs,
                _names(region.outputs),
                bindings_of(chosen.match),
            )
        )
    native = {
        node
        for group, lowered in plan.lowered.items()
        if plan.kernel_of(group) == "native"
        for node in lowered.region.nodes
    }
    share = share_of_work(analysis.source.model, native, shapes)
    return Report(
        dict(analysis.counts),
        groups,
        ungrouped,
        list(analysis.source.notes),
        None,
        share,
        rewrites,
        _native_counts(analysis, native),
        bool(shapes),
    )


def _native_counts(analysis: Analysis, native: set[ir.Node]) -> dict[str, int]:
    """In whichever groups they lie. A view may stay outside."""
    counts = dict.fromkeys(analysis.counts, 0)
    for rule, instances in analysis.instances.items():
        counts[rule] = count_instances(
            {
                root: nodes
                for root, nodes in instances.items()
                if not native.isdisjoint(nodes) and all(op_of(node).moves for node in nodes - native)
            }
        )
    origins = {origin for node in native for origin in origins_of(node)} if analysis.written else set()
    for match, written in analysis.written:
        counts[match.rule.name] += not origins.isdisjoint(written)
    return counts


def _joined_by_rewrites(loose: list[Origin], rewrites: list[AppliedRewrite]) -> list[tuple[Origin, ...]]:
    """Each node alone, except that those of one rewrite, or of overlapping ones, are together."""
    if not rewrites:
        return [(origin,) for origin in loose]
    sets = {origin: [origin] for origin in loose}
    for rewrite in rewrites:
        parts = {id(sets[origin]): sets[origin] for origin in rewrite.nodes if origin in sets}
        largest, *others = sorted(parts.values(), key=len, reverse=True) or [[]]
        for part in others:
            largest += part
            sets.update(dict.fromkeys(part, largest))
    return [tuple(sorted(part)) for origin, part in sets.items() if origin is part[0]]


def _members(analysis: Analysis, regions: Mapping[Chosen, Region]) -> dict[Chosen, tuple[Origin, ...]]:
    """A node of the file that became several, such as a call, is listed with the group that has the last.

    A group made only of such parts lists their nodes all the same.
    """
    group_of = {node: group for group in analysis.groups for node in group.nodes}
    owners = {
        origin: group_of[node]
        for graph in graphs_in(analysis.source.model.graph)
        for node in graph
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
        leaving = set(regions[group].outputs)
        inner = (value for node in group.nodes for value in node.outputs if value not in leaving)
        skipped = {origin for value in inner for origin in bypassed_at(value)}
        skipped.update(origin for node in group.nodes for origin in absorbed_by(node))
        own = {origin for origin in touched | skipped if owners.setdefault(origin, group) is group}
        if own or touched:
            members[group] = tuple(sorted(own or touched))
    return members


def _names(values: Iterable[ir.Value]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(name_in_file, values)))
