"""The regions that no group holds, with those that are alike counted together."""

from collections import Counter
from dataclasses import dataclass

import onnx_ir as ir

from matcher.graph.nesting import bodies_of, graphs_in
from matcher.graph.origin import Origin, origins_of
from matcher.graph.region import DOMAIN
from matcher.lower.work import work_in
from matcher.ops import op_of
from matcher.report.draft.regions import Bounds, Regions
from matcher.rewrite.analysis import Analysis
from matcher.support.printable import printable
from matcher.support.system import command_line

_COSTLY = 0.02  # of the model's work
_MOST_IN_SUMMARY = 3


@dataclass(frozen=True)
class Leftover:
    node: Origin  # the costliest of the first such region
    ops: str
    size: int  # in nodes
    count: int
    share: float  # of the model's work, for all of them together
    command: str  # that drafts a rule for it


def leftovers(analysis: Analysis, flags: tuple[str, ...] = ()) -> list[Leftover]:
    """Costliest first. `flags` are those of the analysis, which the commands need too."""
    model = analysis.source.model
    work = work_in(model)
    grouped = analysis.claimed
    grouped.update(node for node in work if node.domain == DOMAIN)  # the groups of an earlier fusion
    kinds: dict[tuple[str, ...], list[tuple[Origin, float]]] = {}
    for graph in graphs_in(model.graph):
        for node in reversed(graph):  # a group's kernel converts its own operands
            if (
                op_of(node).quantizes
                and not op_of(node).multiplies
                and grouped.issuperset(node.successors() or [node])
            ):
                grouped.add(node)
        loose = [node for node in graph if node not in grouped and origins_of(node) and not bodies_of(node)]
        covered: set[ir.Node] = set()
        regions = Regions(graph, {}, grouped)
        for node in sorted(loose, key=work.__getitem__, reverse=True):
            if node not in covered:
                nodes = [unit.last for unit in regions.around(node, Bounds())]
                cost = sum(work[member] for member in nodes if member not in covered)
                kinds.setdefault(tuple(member.op_type for member in nodes), []).append(
                    (origins_of(node)[0], cost)
                )
                covered.update(nodes)
    total, names = sum(work.values()) or 1, Counter(origin.name for origin in analysis.source.nodes)
    found = []
    for ops, places in kinds.items():
        first = min(origin for origin, _ in places)
        has_name = first.name and names[first.name] == 1 and first.name == printable(first.name)
        at = first.name if has_name else str(first.order)
        command = command_line(["match", "draft", analysis.source.label, *flags, "--ungrouped", f"--at={at}"])
        share = sum(cost for _, cost in places) / total
        found.append(Leftover(first, " ".join(ops), len(ops), len(places), share, printable(command)))
    return sorted(found, key=lambda leftover: (-leftover.share, -leftover.count, leftover.node))


def leftovers_text(found: list[Leftover]) -> str:
    return "".join(
        f"{leftover.count} x {printable(leftover.ops)}: {_percent(leftover.share)} of the work\n"
        f"  {leftover.command}\n"
        for leftover in found
    )


def costliest_text(found: list[Leftover]) -> str:
    costly = [leftover for leftover in found[:_MOST_IN_SUMMARY] if leftover.share >= _COSTLY]
    return "\nCostly regions in no group:\n" * bool(costly) + leftovers_text(costly)


def _percent(share: float) -> str:
    return "under 0.1%" if share < 0.001 else f"{share:.1%}"
