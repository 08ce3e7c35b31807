"""The near misses that the page shows. The search is slow, so it starts with one of each repeated layer."""

from collections.abc import Container, Sequence
from dataclasses import replace

import onnx_ir as ir

from matcher.report.explain import Finding, remaining_misses
from matcher.report.html.boxes import Box
from matcher.report.html.repeats import Repeat
from matcher.rewrite.analysis import Analysis
from patterns import Rule

MAX_SEARCHED = 300  # ungrouped nodes at which all rules are tried
MAX_FOLLOWED = 3000  # nodes of later layers, at which the rules that almost matched are tried


def misses_of(
    analysis: Analysis, boxes: Sequence[Box], repeats: Sequence[Repeat]
) -> tuple[list[tuple[Rule, Finding]], int]:
    """With the number of nodes that a limit kept from being searched."""
    later = {repeat: range(repeat.start + repeat.period, repeat.end) for repeat in repeats}
    skipped = {position for positions in later.values() for position in positions}
    claimed = analysis.claimed
    first = _loose([box for position, box in enumerate(boxes) if position not in skipped], claimed)
    found = remaining_misses(analysis, set(first[:MAX_SEARCHED]))
    places = {origin for _, finding in found for origin in finding.places}
    followed = _loose(
        [
            boxes[position]
            for repeat, positions in later.items()
            if any(places.intersection(box.origins) for box in boxes[repeat.start : positions.start])
            for position in positions
        ],
        claimed,
    )
    if followed:
        narrowed = replace(analysis, rules=list(dict.fromkeys(rule for rule, _ in found)))
        found = remaining_misses(narrowed, {*first[:MAX_SEARCHED], *followed[:MAX_FOLLOWED]})
    return found, len(first[MAX_SEARCHED:]) + len(followed[MAX_FOLLOWED:])


def _loose(boxes: Sequence[Box], claimed: Container[ir.Node]) -> list[ir.Node]:
    return [node for box in boxes for node in box.nodes if node not in claimed]
