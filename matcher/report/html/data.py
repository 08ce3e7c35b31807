"""What the page shows, as plain data. Nodes are referred to by their order in the file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from matcher.graph.facts import shape_of
from matcher.graph.origin import Source, absorbed_by, name_in_file, origins_of
from matcher.report.groups import Report
from matcher.report.html.boxes import Box, boxes_of
from matcher.report.html.commands import draft_command, regions_left
from matcher.report.html.instances import instances_of
from matcher.report.html.misses import misses_of
from matcher.report.html.repeats import Repeat, find_repeats
from matcher.report.stops import Stop
from matcher.report.text import expectation
from matcher.rewrite.analysis import Analysis
from matcher.support.progress import announce
from patterns.diagnostics import Span

Data = dict[str, Any]


def results_by_order(source: Source) -> dict[int, list[str]]:
    """The names of each node's results. Ask before normalization, which removes some."""
    names: dict[int, list[str]] = {}
    for node in source.model.graph.all_nodes():
        for origin in origins_of(node)[:1]:
            names.setdefault(origin.order, []).extend(filter(None, map(name_in_file, node.outputs)))
    return names


def page_data(
    analysis: Analysis, report: Report, stops: Sequence[Stop], results: Mapping[int, list[str]]
) -> Data:
    boxes = boxes_of(analysis, report)
    repeats = find_repeats(boxes)
    return {
        "title": PurePath(analysis.source.label).name,
        "expectation": expectation(report),
        "notes": report.notes,
        "nodes": [[*origin, results.get(origin.order, [])] for origin in analysis.source.nodes],
        "rules": _rules(analysis, report),
        "tally": _tally(analysis, report, boxes),
        "boxes": [_box(box) for box in boxes],
        "rewritten": _rewritten(analysis),
        "repeats": [repeat._asdict() for repeat in repeats],
        "draft": draft_command(analysis),
        "leftovers": _leftovers(analysis),
        "stops": _stops(stops, report),
        "stopsInFile": len(stops),
        **_misses(analysis, boxes, repeats),
    }


def _place(span: Span) -> str:
    """Without its folder, since the page gets passed around."""
    return f"{PurePath(span.file).name}:{span.line}"


def _tally(analysis: Analysis, report: Report, boxes: Sequence[Box]) -> dict[str, int]:
    """Each node of the file is grouped, rewritten, left or removed. The added ones are not of the file."""
    loose = {origin for _, origin in report.ungrouped}
    rewritten = loose & {origin for rewrite in analysis.rewrites for origin in rewrite.nodes}
    left = (loose - rewritten) & {origin for box in boxes for origin in origins_of(box.nodes[0])[:1]}
    return {
        "grouped": len(analysis.source.nodes) - len(loose),
        "rewritten": len(rewritten),
        "removed": len(loose - rewritten - left),
        "left": len(left),
        "added": sum(not box.origins and not box.group for box in boxes),
    }


def _leftovers(analysis: Analysis) -> list[Data]:
    return [
        {
            "node": left.node.order,
            "ops": left.ops,
            "count": left.count,
            "share": left.share,
            "command": left.command,
        }
        for left in regions_left(analysis)
    ]


def _rules(analysis: Analysis, report: Report) -> list[Data]:
    rules, found = analysis.rules, dict[str, list[Any]]()
    for rule_name, last, origins in sorted(instances_of(analysis), key=lambda instance: instance.nodes[-1:]):
        found.setdefault(rule_name, []).append([last and last.order, [origin.order for origin in origins]])
    groups = Counter(group.rule for group in report.groups)
    nodes = Counter(group.rule for group in report.groups for _ in group.nodes)
    return [
        {
            "name": rule.name,
            "place": _place(rule.head),
            "text": rule.span.text,
            "rewrites": rule.rewrites,
            "instances": report.counts[rule.name],
            "found": found.get(rule.name, []),
            "groups": groups[rule.name],
            "native": report.native_counts[rule.name],
            "nodes": nodes[rule.name],
        }
        for rule in sorted(rules, key=lambda rule: (-nodes[rule.name], -report.counts[rule.name], rule.name))
    ]


def _rewritten(analysis: Analysis) -> list[tuple[int, list[str]]]:
    """The rules that rewrote each node, in the order of their first turn."""
    rules: dict[int, dict[str, None]] = {}
    for rewrite in analysis.rewrites:
        for origin in rewrite.nodes:
            rules.setdefault(origin.order, {})[rewrite.rule.name] = None
    return [(order, list(names)) for order, names in rules.items()]


def _box(box: Box) -> Data:
    last = box.nodes[-1]
    shape = shape_of(last.outputs[0]) if last.outputs else None
    data: Data = {
        "nodes": [origin.order for origin in box.origins],
        "sources": box.sources,
        "shape": "" if shape is None else f"[{', '.join(map(str, shape))}]",
    }
    if group := box.group:
        names = {"inputs": group.inputs, "outputs": group.outputs}
        return data | names | {"label": group.rule, "group": group.id, "kernel": group.kernel}
    return data | {
        "label": _label(box),
        "inputs": [name_in_file(value) for value in box.nodes[0].inputs if value is not None],
        "outputs": [name_in_file(value) for value in last.outputs],
    }


def _label(box: Box) -> str:
    if any(map(absorbed_by, box.nodes)):
        return ", ".join(node.op_type for node in box.nodes)
    return box.origins[0].op if box.origins else box.nodes[-1].op_type


def _stops(stops: Sequence[Stop], report: Report) -> list[Data]:
    """Those whose value is still written to memory, with alike ones as one."""
    group_of = {origin: group for group in report.groups for origin in group.nodes}
    alike: dict[tuple[str, int, int], dict[int, None]] = {}
    for stop in stops:
        if stop.node not in group_of or stop.output in group_of[stop.node].outputs:
            alike.setdefault((stop.node.op, stop.paths, stop.deepest), {})[stop.node.order] = None
    return [
        {"op": op, "paths": f"{paths:.6g}", "deepest": deepest, "places": list(places)}
        for (op, paths, deepest), places in alike.items()
    ]


def _misses(analysis: Analysis, boxes: Sequence[Box], repeats: Sequence[Repeat]) -> Data:
    announce("Looking for near misses")
    found, unsearched = misses_of(analysis, boxes, repeats)
    misses = [
        {
            "rule": rule.name,
            "message": finding.message,
            "place": _place(finding.span),
            "excerpt": finding.span.excerpt(),
            "places": [origin.order for origin in finding.places],
        }
        for rule, finding in found
    ]
    return {"misses": misses, "unsearched": unsearched}
