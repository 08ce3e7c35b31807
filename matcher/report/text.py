"""Reports as text."""

import json
from collections import Counter
from typing import Any

import yaml

from matcher.export.functions import FAMILY
from matcher.report.bindings import for_json
from matcher.report.groups import Report
from matcher.support.printable import printable

JSON_VERSION = 1
_LITTLE = 0.2  # under this share of the work, even kernels half again as fast gain less than 7%


def listing(report: Report) -> str:
    entries = {group.id: list(group.nodes) for group in report.groups}
    for number, origin in report.ungrouped:
        entries.setdefault(number, []).append(origin)
    return "\n".join(
        f"Group {number}:\n"
        + "".join(
            f"  Order: {n.order}, OP Type: {printable(n.op)}, Name: {printable(n.name)}\n" for n in nodes
        )
        for number, nodes in sorted(entries.items())
    )


def headline(report: Report) -> str:
    grouped = len({node for group in report.groups for node in group.nodes})
    native = sum(group.kernel == "native" for group in report.groups)
    found = ", ".join(f"{count} {rule}" for rule, count in report.counts.items() if count)
    total = grouped + len(report.ungrouped)
    groups = f"{len(report.groups)} group{'s' * (len(report.groups) != 1)}"
    rewrites = f", after {len(report.rewrites)} rewrite{'s' * (len(report.rewrites) != 1)}" * bool(
        report.rewrites
    )
    return (
        f"{groups} ({native} native) over {grouped} of {total} nodes{rewrites}. Found: {found or 'nothing'}."
    )


def kernel_notes(report: Report) -> list[str]:
    """Why groups are not native, and what to expect of the rest."""
    reasons = Counter(
        (group.rule, group.kernel) for group in report.groups if group.kernel.startswith("none")
    )
    notes = [
        f"{count} {rule} without a kernel: {printable(kernel.removeprefix('none: '))}"
        for (rule, kernel), count in reasons.items()
    ]
    return [*notes, expectation(report)]


def expectation(report: Report) -> str:
    kinds = {group.kernel.partition(":")[0] for group in report.groups}
    if earlier := sum(origin.op in FAMILY for _, origin in report.ungrouped):
        return f"The model was fused before, into {earlier} native node{'s' * (earlier != 1)}."
    if "native" not in kinds:
        return "Nothing runs natively" + ("." if "emit" in kinds else ": expect no gain from the library.")
    share = "Under 1%" if report.native_share < 0.01 else f"About {report.native_share:.0%}"
    outlook = ": expect little gain." if report.native_share < _LITTLE else "."
    basis = "" if report.share_is_measured else " (estimated)"
    return f"{share} of the model's work runs natively{basis}{outlook}"


def summary(report: Report) -> str:
    found = {rule: count for rule, count in report.counts.items() if count}
    width = max(map(len, ["rule", *found]))
    groups, native = Counter(group.rule for group in report.groups), report.native_counts
    lines = [f"{rule:{width}}  {n:9}  {groups[rule]:6}  {native[rule]:6}" for rule, n in found.items()]
    lines = [f"{'rule':{width}}  instances  groups  native", *lines, ""] if found else []
    rewritten = {origin for rewrite in report.rewrites for origin in rewrite.nodes}
    left = Counter(printable(origin.op) for _, origin in report.ungrouped if origin not in rewritten)
    lines += [headline(report), *kernel_notes(report)]
    lines += [f"In no group: {', '.join(f'{n} {op}' for op, n in left.most_common())}."] if left else []
    return "\n".join(lines) + "\n"


def as_data(report: Report) -> dict[str, Any]:
    groups = [
        {
            "id": group.id,
            "rule": group.rule,
            "kernel": group.kernel,
            "nodes": [node._asdict() for node in group.nodes],
            "inputs": list(group.inputs),
            "outputs": list(group.outputs),
            "bindings": for_json(group.bindings),
        }
        for group in report.groups
    ]
    return {
        "version": JSON_VERSION,
        "counts": dict(report.counts),
        "native_share": round(report.native_share, 4),
        "groups": groups,
        "rewrites": [
            {"rule": rewrite.rule, "nodes": [node._asdict() for node in rewrite.nodes]}
            for rewrite in report.rewrites
        ],
    }


def serialize(data: dict[str, Any], format: str) -> str:
    if format == "json":
        return json.dumps(data, indent=2, ensure_ascii=False) + "\n"
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return str(yaml.dump(data, Dumper=dumper, sort_keys=False, allow_unicode=True))
