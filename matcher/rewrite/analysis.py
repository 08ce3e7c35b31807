"""A model and rules in; counts and groups out."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field

import onnx_ir as ir

from matcher.engine.search.find import find_matches
from matcher.engine.search.match import Match
from matcher.engine.search.terms import Terms
from matcher.engine.select.counting import count_instances, excepted, instances_in
from matcher.engine.select.fillers import filling, is_filler, is_worth_a_group
from matcher.engine.select.giving_way import WhyNoKernel, remainders, with_kernels_judged
from matcher.engine.select.growth import extent, would_spoil
from matcher.engine.select.legality import Topology
from matcher.engine.select.merging import unions
from matcher.engine.select.selection import Candidate, Cause, Loss, select
from matcher.graph.nesting import graphs_in
from matcher.graph.origin import Origin, Source, origins_of
from matcher.normalize import annotate, normalize, opset_of
from matcher.ops import convolves_codes
from matcher.rewrite.bodies import attributes_of, why_no_call
from matcher.rewrite.fixpoint import Rewrite, rewrite_graph
from matcher.rewrite.replacement import why_not_emitted
from matcher.support.progress import announce
from patterns import Rule


@dataclass(frozen=True, eq=False)
class Chosen:
    """A group. `written` is set if its rule is `as written`, and holds its nodes in the file."""

    match: Match
    nodes: list[ir.Node]  # of the normalized graph, in order
    written: tuple[Origin, ...] | None
    no_kernel: str = ""  # if it gave way to native groups, why. It then holds only the nodes that they left


@dataclass
class Analysis:
    source: Source
    rules: Sequence[Rule]
    counts: Counter[str] = field(default_factory=Counter)
    groups: list[Chosen] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    rewrites: list[Rewrite] = field(default_factory=list)  # in the order of their application
    # What `counts` counts besides rewrites: by rule, each root with its nodes; and the matches as written.
    instances: dict[str, dict[ir.Node, Set[ir.Node]]] = field(default_factory=dict)
    written: list[tuple[Match, tuple[Origin, ...]]] = field(default_factory=list)

    @property
    def emitting(self) -> set[ir.Node]:
        """The nodes that make way for a rule's own op."""
        return {node for group in self.groups if group.match.rule.emit for node in group.nodes}

    @property
    def claimed(self) -> set[ir.Node]:
        """The nodes in groups, except those of rules that fill in, which a new rule would displace."""
        return {node for group in self.groups if not is_filler(group.match.rule) for node in group.nodes}


def analyse(
    source: Source,
    rules: Sequence[Rule],
    why_no_kernel: WhyNoKernel | None = None,
    prepare: Callable[[ir.Model], None] | None = None,
    lacks_kernel: Callable[[ir.Node], bool] = lambda _: False,
) -> Analysis:
    """Normalizes and rewrites `source.model` in place. `prepare` may change it further before matching.

    Without `why_no_kernel`, no match gives way, and a rule that fills in is like any other if it is alone.
    """
    analysis = Analysis(source, rules, Counter(dict.fromkeys((rule.name for rule in rules), 0)))
    model, opset = source.model, opset_of(source.model)
    if verbatim := [rule for rule in rules if rule.as_written]:
        annotate(model.graph, opset)
        for graph in graphs_in(model.graph):
            analysis.written += _take_in_order(Terms(graph, opset, as_written=True), verbatim, analysis)
    announce("Normalizing")
    # A replacement cannot be built from an Einsum that stands for `@`, and a back end may lack the op.
    normalize(model, einsums=not any(rule.replacements for rule in rules))
    _rewrite(model, [rule for rule in rules if rule.rewrites], analysis)
    if prepare:
        prepare(model)
    announce("Matching")
    grouping = [rule for rule in rules if not rule.as_written and not rule.rewrites]
    fillers = [rule for rule in grouping if is_filler(rule) and (why_no_kernel or len(rules) > 1)]
    grouping = [rule for rule in grouping if rule not in fillers]
    carried = _carry_over(analysis.written, model)
    for graph in graphs_in(model.graph):
        topology = Topology(graph, lacks_kernel)
        terms = Terms(graph, opset)
        found = _candidates(terms, grouping, topology, analysis) if grouping else []
        candidates = [*found, *carried.get(graph, ())]
        if why_no_kernel:
            candidates = with_kernels_judged(candidates, topology, why_no_kernel)
        chosen, losses = select(candidates, topology)
        rest = list(remainders(candidates, topology))
        chosen += filling(terms, fillers, topology, {node for c in rest for node in c.nodes})
        for union in _merged(chosen, topology, opset):
            rule, nodes = union.match.rule, topology.in_order(union.nodes)
            if rule in fillers:
                if not is_worth_a_group(nodes) or (why_no_kernel and why_no_kernel(union.match, nodes)):
                    continue
                analysis.counts[rule.name] += 1
                analysis.instances.setdefault(rule.name, {})[union.match.root_node] = union.nodes
            analysis.groups.append(Chosen(union.match, nodes, union.written))
        analysis.groups += [Chosen(c.match, topology.in_order(c.nodes), None, c.no_kernel) for c in rest]
        analysis.losses += losses
    return analysis


def _merged(chosen: list[Candidate], topology: Topology, opset: int) -> list[Candidate]:
    """A union has the bindings of its first match, so only matches that emit the same attributes join."""
    parts = {
        each.nodes: each
        for each in chosen
        if each.match.rule.merged and each.nodes and not would_spoil(each.match, each.match.core, topology)
        # One flipped step flips about ten in the next convolution, so the noise of many would hide faults.
        if each.match.rule.emit or not any(map(convolves_codes, each.match.core))
    }
    if not parts:
        return chosen
    kinds = {
        nodes: (part.match.rule, part.match.rule.body_op and attributes_of(part.match, opset))
        for nodes, part in parts.items()
    }
    merged = [each for each in chosen if each.nodes not in parts]
    for union in unions(kinds, topology):
        written = sorted(origin for nodes in union for origin in parts[nodes].written or ())
        merged.append(Candidate(parts[union[0]].match, frozenset().union(*union), tuple(written) or None))
    return merged


def _rewrite(model: ir.Model, rules: Sequence[Rule], analysis: Analysis) -> None:
    if not rules:
        return
    announce("Rewriting")
    for graph in graphs_in(model.graph):
        applied, losses = rewrite_graph(graph, rules, model)
        analysis.rewrites += applied
        analysis.losses += losses
    for rewrite in analysis.rewrites:
        for name in _counted_as(rewrite.rule, analysis):
            analysis.counts[name] += rewrite.instances


def _counted_as(rule: Rule, analysis: Analysis) -> set[str]:
    return {name for name in (rule.name, rule.counts_as) if name and name in analysis.counts}


def _candidates(
    terms: Terms, rules: Sequence[Rule], topology: Topology, analysis: Analysis
) -> Iterator[Candidate]:
    found = find_matches(terms, [*rules, *(other for rule in rules for other in rule.except_in)])
    instances: dict[str, dict[Match, Set[ir.Node]]] = {}
    for rule in rules:
        ruled_out = excepted(rule, found)
        for match, outer in ruled_out.items():
            analysis.losses.append(Loss(match, Cause.EXCEPTED, detail=outer.rule.name))
        extents = {}
        for match in found[rule]:
            if match in ruled_out:
                continue
            if not (nodes := extent(match, topology, ())):
                analysis.losses.append(Loss(match, Cause.NO_GROWTH))
            elif detour := topology.way_back(nodes):
                analysis.losses.append(Loss(match, Cause.CYCLE, detour))
            else:
                extents[match] = nodes
        for name in _counted_as(rule, analysis):
            instances.setdefault(name, {}).update(extents)
        why_not = why_no_call if rule.with_body else why_not_emitted
        for match, nodes in extents.items():
            if rule.emit and (reason := why_not(match, nodes, terms.opset)):
                analysis.losses.append(Loss(match, Cause.NOT_EMITTED, detail=reason))
            else:
                yield Candidate(match, frozenset(nodes))
    for name, extents in instances.items():
        analysis.instances.setdefault(name, {}).update(counted := instances_in(extents))
        analysis.counts[name] += count_instances(counted)


def _take_in_order(
    terms: Terms, rules: Sequence[Rule], analysis: Analysis
) -> Iterator[tuple[Match, tuple[Origin, ...]]]:
    """Rules that are `as written` go through the file from the top, and each takes what is still free."""
    topology = Topology(terms.graph)
    found = find_matches(terms, rules)
    taken: set[ir.Node] = set()

    def turn(match: Match) -> tuple[int, int, int, str]:
        return topology.position[match.root_node], -len(match.core), -match.rule.priority, match.rule.name

    for match in sorted((match for rule in rules for match in found[rule]), key=turn):
        if taken.isdisjoint(match.core) and (nodes := extent(match, topology, taken)):
            taken |= nodes
            analysis.counts[match.rule.name] += 1
            yield match, tuple(sorted({origin for node in nodes for origin in origins_of(node)}))


def _carry_over(
    written: list[tuple[Match, tuple[Origin, ...]]], model: ir.Model
) -> dict[ir.Graph, list[Candidate]]:
    """Find in the normalized graph what has become of the nodes that were matched as written."""
    owner = {origin: match for match, origins in reversed(written) for origin in origins}
    members: dict[Match, list[ir.Node]] = {match: [] for match, _ in written}
    for node in model.graph.all_nodes() if written else ():
        for origin in origins_of(node)[:1]:
            if origin in owner:
                members[owner[origin]].append(node)
    carried: dict[ir.Graph, list[Candidate]] = {}
    for match, origins in written:
        graph = next((node.graph for node in members[match] if node.graph is not None), model.graph)
        carried.setdefault(graph, []).append(Candidate(match, frozenset(members[match]), origins))
    return carried
