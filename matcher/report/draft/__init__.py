"""Draft a rule from a place in a model. The draft is read and matched before it is shown."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import onnx_ir as ir

from matcher.engine.rulebook import VOCABULARY, RulePaths, load_rules, rule_paths, shipped_folder
from matcher.engine.search.find import find_matches
from matcher.engine.search.match import Match
from matcher.engine.search.terms import Terms
from matcher.engine.select.counting import count_instances, instances_in
from matcher.engine.select.growth import extent
from matcher.engine.select.legality import Topology
from matcher.engine.select.selection import Cause
from matcher.graph.nesting import bodies_of, graphs_in
from matcher.graph.origin import Origin, origins_of
from matcher.normalize import opset_of
from matcher.report.draft.formula import Detail, Formula, snake_case
from matcher.report.draft.regions import Bounds, Regions, Unit, known_units
from matcher.rewrite.analysis import Analysis
from matcher.support.errors import InputError
from matcher.support.printable import printable
from patterns import Rule, RuleText, load_files
from patterns import pattern as p
from patterns.formatter import format_text

_FILE = "draft.fuse"
_WORDS_IN_NAME = 3


def draft(
    analysis: Analysis, at: Origin, bounds: Bounds, rules: RulePaths = None, ungrouped: bool = False
) -> str:
    """It may call `rules`, which are those of the analysis. `ungrouped` keeps it out of their groups."""
    node, model = _node_at(analysis, at), analysis.source.model
    assert node.graph is not None
    terms = Terms(node.graph, opset_of(model))
    library = [*rule_paths(rules), shipped_folder()]
    taken = {rule.name for rule in analysis.rules}
    spellings = [
        rule for rule in load_rules(Path(__file__).with_name("spellings.fuse")) if rule.name not in taken
    ]
    spelled = [match for matches in find_matches(terms, spellings).values() for match in matches]
    for region, detail in _attempts(analysis, node, bounds, ungrouped, spelled):
        used = (rule for rule in spellings if any(unit.match and unit.match.rule is rule for unit in region))
        text = "".join(f"def{rule.span.text.removeprefix('rule')}\n" for rule in used)
        text += Formula(region, terms, detail).rule(_name_for(region, analysis.rules))
        loaded = load_files([RuleText(text, _FILE)], library, VOCABULARY)
        with suppress(InputError):  # it takes too many steps
            if not loaded.faults and (count := _occurrences(loaded.rules[0], model, node, region[-1].last)):
                size = sum(len(unit.nodes) for unit in region)
                place = printable(f"{at.op} '{at.name}' (order {at.order})")
                heading = f"# {size} node{'s' * (size != 1)} around {place}.\n"
                heading += f"# It occurs {count} time{'s' * (count != 1)} in this model.\n"
                return format_text(heading + text, _FILE)
    raise InputError(f"{analysis.source.label}: no rule can name the op {printable(at.op)}")


def _node_at(analysis: Analysis, at: Origin) -> ir.Node:
    nodes = [node for node in analysis.source.model.graph.all_nodes() if at in origins_of(node)]
    place = f"{analysis.source.label}: " + printable(f"{at.op} '{at.name}' (order {at.order})")
    if not nodes:
        raise InputError(f"{place} is constant, unused or changes nothing, so rules never see it")
    if bodies_of(nodes[-1]):
        raise InputError(f"{place} cannot be in a rule; give a node inside its body")
    return nodes[-1]


def _attempts(
    analysis: Analysis, node: ir.Node, bounds: Bounds, ungrouped: bool, spelled: Sequence[Match]
) -> Iterator[tuple[list[Unit], Detail]]:
    """Each region, and how much to spell out: the most readable first, then ever plainer."""
    assert node.graph is not None
    matches = [group.match for group in analysis.groups]
    matches += [loss.match for loss in analysis.losses if loss.cause is Cause.OVERLAP]
    matches = [m for m in matches if not _is_catch_all(m.rule) and m.root_node.graph is node.graph]
    callable_ = [m for m in matches if not m.rule.as_written and not m.other_roots]
    barred = analysis.claimed if ungrouped else set()
    units = known_units(() if ungrouped else callable_, [m for m in spelled if barred.isdisjoint(m.core)])
    region = Regions(node.graph, units, barred).around(node, bounds)
    yield from ((region, Detail.PORTABLE), (region, Detail.EXACT))
    plain, size = Regions(node.graph, {}, barred), bounds.size
    while size:
        region = plain.around(node, Bounds(size, bounds.after))
        yield from ((region, Detail.EXACT), (region, Detail.OPEN))
        size //= 2


def _is_catch_all(rule: Rule) -> bool:
    """A call of it would not say which ops are there."""
    ops = (part for part in p.walk(rule.pattern) if isinstance(part, p.Op))
    return rule.merged or all(op.verbatim for op in ops)


def _name_for(region: Sequence[Unit], taken: Sequence[Rule]) -> str:
    ops = dict.fromkeys(
        unit.match.rule.name if unit.match else snake_case(unit.last.op_type) for unit in region
    )
    name = "_".join(list(ops)[-_WORDS_IN_NAME:]) + "_draft" * (len(ops) == 1)
    while name in {rule.name for rule in taken}:
        name += "_draft"
    return name


def _occurrences(rule: Rule, model: ir.Model, node: ir.Node, root: ir.Node) -> int:
    """As `match` would count them, or 0 if none holds `node` and ends at `root`."""
    count, here = 0, False
    for graph in graphs_in(model.graph):
        topology = Topology(graph)
        matches = find_matches(Terms(graph, opset_of(model)), [rule])[rule]
        extents = {match: extent(match, topology, ()) for match in matches}
        legal = {match: nodes for match, nodes in extents.items() if nodes and not topology.way_back(nodes)}
        here |= any(node in nodes and root in nodes for nodes in legal.values())
        count += count_instances(instances_in(legal))
    return count * here
