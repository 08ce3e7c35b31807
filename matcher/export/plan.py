"""All that fusing will do to a model. The report and the written file both come from it."""

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.export.functions import FAMILY, free_names, functions_of
from matcher.graph.origin import Source
from matcher.graph.region import Region
from matcher.lower import Lowered, Lowerer, Placement
from matcher.lower.absorb import widened
from matcher.lower.formats import PRECISIONS
from matcher.lower.kernel import lacks_instructions
from matcher.lower.layout import with_channels_last
from matcher.lower.slice_pushdown import Needs, find_slices
from matcher.normalize import opset_of
from matcher.padding.skipping import with_live_rows
from matcher.rewrite.analysis import Analysis, Chosen, analyse
from matcher.rewrite.replacement import why_it_loses_ops
from matcher.support.errors import InputError
from patterns import Rule


@dataclass(frozen=True)
class Plan:
    analysis: Analysis
    precision: str
    inline: bool
    regions: Mapping[Chosen, Region]
    lowered: Mapping[Chosen, Lowered]  # the groups that have nodes and emit no op
    slices: Mapping[ir.Node, Needs]

    def kernel_of(self, group: Chosen) -> str:
        """How a group runs: "native", "emit: OP" or "none: REASON"."""
        if group.no_kernel:
            return f"none: {group.no_kernel}, so it leaves its other nodes to native groups"
        if emit := group.match.rule.emit:
            if reason := why_it_loses_ops(group.match, group.nodes):
                return f"none: {reason}"
            return f"emit: {emit.domain}.{emit.op}" if emit.domain else f"emit: {emit.op}"
        if (lowered := self.lowered.get(group)) is None:
            return "none: its nodes are constant, unused or repeated"
        return (
            "native" if lowered.kernel and not self.inline else f"none: {lowered.reason or 'it is inlined'}"
        )


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise InputError(f"the precision is {precision!r}, but it must be {' or '.join(PRECISIONS)}")


def plan_of(analysis: Analysis, precision: str = "float32", inline: bool = False) -> Plan:
    """Leaves the model as it is."""
    check_precision(precision)
    model = analysis.source.model
    slices = find_slices(model, analysis.emitting)
    lowerer = Lowerer(opset_of(model), PRECISIONS[precision], slices)
    regions = {group: Region.of(group.nodes, group.match.rule.name) for group in analysis.groups}
    taken = {node for group in analysis.groups for node in group.nodes}
    lowered = {
        group: _lowered(regions[group], group.match, lowerer, taken, opset_of(model))
        for group in analysis.groups
        if group.nodes and not group.match.rule.emit and not group.no_kernel
    }
    if inline:
        lowered = {group: _for_inlining(result, precision) for group, result in lowered.items()}
    else:
        lowered = with_channels_last(lowered)
    return Plan(analysis, precision, inline, regions, _within_the_family(lowered, model), slices)


def without_dead_rows(plan: Plan) -> Plan:
    """It reads the weights, and adds to the model, so it is no part of a mere report."""
    if plan.inline:
        return plan
    model = plan.analysis.source.model
    lowered = with_live_rows(model, plan.lowered, plan.slices, plan.analysis.emitting)
    return replace(plan, lowered=_within_the_family(lowered, model))


def _lowered(
    region: Region, match: Match, lowerer: Lowerer, taken: Container[ir.Node], opset: int
) -> Lowered:
    wide = widened(region, taken, opset)
    result = lowerer.lower_if_profitable(wide, match)
    return result if result.kernel or wide is region else lowerer.lower_if_profitable(region, match)


def analyse_for_kernels(
    source: Source, rules: Sequence[Rule], prepare: Callable[[ir.Model], None] | None = None
) -> Analysis:
    """Like `analyse`, and a user's match that has no kernel gives way to those that have one."""
    opset = opset_of(source.model)
    lowerer = Lowerer(opset, PRECISIONS["float32"], {})
    return analyse(
        source,
        rules,
        lambda match, nodes: _lowered(Region.of(nodes), match, lowerer, (), opset).reason,
        prepare,
        lambda node: lacks_instructions(node, opset),
    )


def _for_inlining(group: Lowered, precision: str) -> Lowered:
    """A function is made, and inlined, only if it differs from the nodes that it would replace."""
    if group.placement is Placement.UNCHANGED or (group.kernel and precision != "float32"):
        return group
    respelled = group.body is not None and group.body.respelled
    return group.demoted(Placement.FUNCTION if respelled else Placement.UNCHANGED, group.reason)


def _within_the_family(lowered: dict[Chosen, Lowered], model: ir.Model) -> dict[Chosen, Lowered]:
    """The library runs only the names that it registers. If those run out, the rarest bodies go without."""
    native, room = [group for group in lowered.values() if group.kernel], len(free_names(model))
    if len({group.kernel for group in native}) <= room:
        return lowered
    functions = functions_of(native, model.opset_imports)
    named = {function for function, _ in Counter(functions.values()).most_common(room)}
    reason = f"the library runs {len(FAMILY)} distinct bodies in a model, and this one is among the rarest"
    return {
        chosen: group.demoted(Placement.UNCHANGED, reason)
        if group.kernel and functions[group] not in named
        else group
        for chosen, group in lowered.items()
    }
