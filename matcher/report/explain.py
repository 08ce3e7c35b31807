"""Why a rule did not become a group: near misses, lost matches and missing kernels."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from matcher.engine.explain.misses import NearMiss, near_misses
from matcher.engine.search.operands import Operand
from matcher.engine.search.terms import virtual_term
from matcher.engine.select.selection import Cause, Loss
from matcher.export.plan import plan_of
from matcher.graph.origin import Origin, origins_of
from matcher.rewrite.analysis import Analysis
from matcher.support.errors import InputError
from matcher.support.printable import printable
from patterns import Rule
from patterns.diagnostics import Span, suggestion
from patterns.pattern import walk

_MAX_SHOWN = 5
_FEWEST_LOOSE_NODES = 3  # fewer fit some rule by chance


@dataclass(frozen=True)
class Finding:
    """One reason, with all the places where it holds. Repeated layers fold into one."""

    kind: str  # "near miss", "lost", "refused" or "no kernel"
    span: Span  # in the rule file
    message: str  # about the first place
    places: tuple[Origin, ...]


# What folds it with others, its kind, span and message, the node to name, and all nodes involved.
_Raw = tuple[object, str, Span, str, ir.Node, frozenset[ir.Node]]


def findings(analysis: Analysis, rule: Rule, at: Origin | None = None) -> list[Finding]:
    """Lost matches, groups with no kernel, then near misses, nearest first; only around `at` if given."""
    return _folded([*_outcomes(analysis, rule), *map(_miss, _near_misses(analysis, rule, at))], at)


def remaining_misses(analysis: Analysis, ends: Collection[ir.Node]) -> list[tuple[Rule, Finding]]:
    """For each stretch of ungrouped nodes that ends at one of `ends`, the rule that comes nearest."""
    taken = analysis.claimed
    smallest_first = sorted(analysis.rules, key=lambda rule: len(list(walk(rule.pattern))))
    found = [(rule, near) for rule in smallest_first for near in _near_misses(analysis, rule, ends=ends)]
    kept: dict[Rule, list[_Raw]] = {}
    # Nodes that are in a group do not count, or a large rule would hide the part of it that fails.
    for rule, near in sorted(found, key=lambda pair: len(pair[1].nodes & taken) - pair[1].score[0]):
        one_detail_off = near.others < 2 if near.complete else near.miss.telling and not near.others
        if one_detail_off and len(near.nodes - taken) >= _FEWEST_LOOSE_NODES:
            taken |= near.nodes
            kept.setdefault(rule, []).append(_miss(near))
    return [(rule, finding) for rule, raw in kept.items() for finding in _folded(raw, None)]


def _near_misses(
    analysis: Analysis, rule: Rule, at: Origin | None = None, ends: Collection[ir.Node] | None = None
) -> list[NearMiss]:
    matches = [group.match for group in analysis.groups] + [loss.match for loss in analysis.losses]
    return near_misses(analysis.source.model, rule, [m for m in matches if m.rule is rule], at, ends)


def _folded(raw: Iterable[_Raw], at: Origin | None) -> list[Finding]:
    folded: dict[object, tuple[str, Span, str, list[Origin]]] = {}
    for key, kind, span, message, node, nodes in raw:
        if at is None or any(at in origins_of(member) for member in nodes):
            folded.setdefault((kind, key), (kind, span, message, []))[3].extend(origins_of(node)[:1])
    return [
        Finding(kind, span, message, tuple(sorted(set(at))))
        for kind, span, message, at in folded.values()
        if at
    ]


def _outcomes(analysis: Analysis, rule: Rule) -> Iterator[_Raw]:
    group_of = {node: group for group in analysis.groups for node in group.nodes}
    reported: set[ir.Node] = set()
    losses = (loss for loss in analysis.losses if loss.match.rule is rule)
    for loss in sorted(losses, key=lambda loss: -len(loss.match.core)):
        root, winner = loss.match.root_node, group_of.get(loss.node) if loss.node else None
        same_instance = root in group_of and group_of[root].match.rule is rule
        if root in reported or same_instance:
            continue
        reported |= loss.match.core
        if loss.cause is Cause.OVERLAP and winner:
            key, message = winner.match.rule.name, _lost_to(loss, winner.match.rule, winner.nodes)
        elif loss.cause is Cause.CYCLE and loss.node:
            key = "cycle"
            message = f"it matches, but one node for it would feed itself through {_node_text(loss.node)}"
        else:
            key, message = loss.reason, f"it matches, but {loss.reason}"
        kind = "refused" if loss.cause is Cause.NOT_REWRITTEN else "lost"
        yield key, kind, rule.head, message, root, loss.match.core
    if groups := [group for group in analysis.groups if group.match.rule is rule and group.nodes]:
        plan = plan_of(analysis)
        for group in groups:
            kernel = plan.kernel_of(group)
            if kernel.startswith("none"):
                message = f"it is a group, but does not run natively: {kernel.removeprefix('none: ')}"
                yield kernel, "no kernel", rule.head, message, group.nodes[-1], frozenset(group.nodes)


def _lost_to(loss: Loss, winner: Rule, nodes: list[ir.Node]) -> str:
    rule, size = loss.match.rule, len(loss.match.core)
    name = f"'{winner.name}' ({winner.head.file}:{winner.head.line})"
    if len(nodes) > size and loss.match.core <= set(nodes):
        return f"it matches and is counted, and lies inside a larger group of {name}"
    if no_kernel := loss.detail:
        return f"it matches and is counted, but leaves its nodes to groups such as {name}: {no_kernel}"
    why = "has a higher priority" if winner.priority > rule.priority else "comes first by name and place"
    why = f"is larger, with {len(nodes)} nodes against {size}" if len(nodes) > size else why
    return f"it matches and is counted, but overlaps a group of {name}, which {why}"


def _miss(near: NearMiss) -> _Raw:
    miss, size = near.miss, len(near.nodes)
    message = f"{size} {'node fits' if size == 1 else 'nodes fit'}; expected {miss.expected}"
    message += f", found {miss.found}" + f" (further differences: {near.others})" * bool(near.others)
    node = _node_of(miss.at, near)
    return (miss.span, size, node.op_type), "near miss", miss.span, message, node, near.nodes | {node}


def _node_of(operand: Operand, near: NearMiss) -> ir.Node:
    """The node that makes the operand or, for an input or a constant, the matched one that reads it."""
    if term := virtual_term(operand):
        return term.node
    producer = operand.producer() if isinstance(operand, ir.Value) else None
    readers = (node for node in sorted(near.nodes, key=origins_of) if operand in node.inputs)
    return producer if producer and origins_of(producer) else next(readers, near.root)


def _origin_text(origin: Origin) -> str:
    return printable(f"{origin.op} '{origin.name}' (order {origin.order})")


def _node_text(node: ir.Node) -> str:
    return next(map(_origin_text, origins_of(node)), node.op_type)


def find_node(analysis: Analysis, wanted: str) -> Origin:
    """By name or by order."""
    nodes = analysis.source.nodes
    for origin in [o for o in nodes if o.name == wanted] or [o for o in nodes if str(o.order) == wanted]:
        return origin
    hint = suggestion(wanted, (origin.name for origin in nodes[:5000]))
    raise InputError(f"{analysis.source.label}: no node has the name or order '{wanted}'{hint}")


def _groups_text(analysis: Analysis, rule: Rule, at: Origin | None) -> list[str]:
    groups = [group for group in analysis.groups if group.match.rule is rule]
    count = analysis.counts[rule.name]
    blocks = [f"{rule.name}: {count} instance{'s' * (count != 1)}, {len(groups)} as a group of this rule."]
    if at is not None and any(at in origins_of(node) for group in groups for node in group.nodes):
        blocks.append(f"{_origin_text(at)} is in one of these groups.")
    return blocks


def _rewrites_text(analysis: Analysis, rule: Rule, at: Origin | None) -> list[str]:
    count = analysis.counts[rule.name]
    blocks = [f"{rule.name}: applied {count} time{'s' * (count != 1)}."]
    places = [done.nodes for done in analysis.rewrites if done.rule is rule and done.nodes]
    if places := [nodes for nodes in places if at is None or at in nodes]:
        alike = f", and at {len(places) - 1} more" * (len(places) > 1)
        replaced = ", ".join(map(_origin_text, places[0][:_MAX_SHOWN])) + ", ..." * (
            len(places[0]) > _MAX_SHOWN
        )
        blocks.append(f"rewritten at {_origin_text(places[0][-1])}{alike}\n  it replaced {replaced}")
    return blocks


def explanation(analysis: Analysis, rule: Rule, at: Origin | None = None) -> str:
    blocks = (_rewrites_text if rule.rewrites else _groups_text)(analysis, rule, at)
    found = findings(analysis, rule, at)
    misses = [finding for finding in found if finding.kind == "near miss"]
    for finding in [finding for finding in found if finding.kind != "near miss"] + misses[:_MAX_SHOWN]:
        alike = f", and at {len(finding.places) - 1} more like it" * (len(finding.places) > 1)
        blocks.append(
            f"{finding.kind} at {_origin_text(finding.places[0])}{alike}\n"
            f"  {printable(finding.message)}\n  {finding.span}\n{finding.span.excerpt()}"
        )
    if len(misses) > _MAX_SHOWN:
        blocks.append(
            f"{len(misses) - _MAX_SHOWN} more kinds of near miss got less far; --at NODE shows one place."
        )
    if len(blocks) == 1 and (at or not analysis.counts[rule.name]):
        blocks.append(f"Nothing {f'around {_origin_text(at)}' if at else 'in the model'} comes near it.")
    return "\n\n".join(blocks) + "\n"
