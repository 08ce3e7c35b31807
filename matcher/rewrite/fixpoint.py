"""Apply the `rewrite` rules to a graph until none has anything left to change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from matcher.engine.search.find import find_matches
from matcher.engine.search.joining import radius_of
from matcher.engine.search.match import Match
from matcher.engine.search.terms import Terms
from matcher.engine.select.counting import excepted
from matcher.engine.select.selection import Cause, Loss
from matcher.graph.builder import Builder, BuildError
from matcher.graph.facts import is_constant
from matcher.graph.nesting import discard
from matcher.graph.origin import Origin, absorbed_by, note_bypassed, origins_of, set_absorbed, set_origins
from matcher.graph.readers import is_read
from matcher.normalize import opset_of, renormalize
from matcher.normalize.dce import remove_dead_code
from matcher.rewrite import progress, safety
from matcher.rewrite.constants import drop_if_unread, fold_weights
from matcher.rewrite.progress import LINEAGE
from matcher.rewrite.replacement import abandon, build, import_domains, swap
from matcher.rewrite.spelling import drop_unread_results
from patterns import Rule

Rank = tuple[int, int, str]


@dataclass(frozen=True)
class Rewrite:
    """One application of a rule."""

    rule: Rule
    nodes: tuple[Origin, ...]  # those of the file that it replaced, or that earlier rewrites had
    instances: int  # more than one if normalization merged twins


def rewrite_graph(
    graph: ir.Graph, rules: Sequence[Rule], model: ir.Model
) -> tuple[list[Rewrite], list[Loss]]:
    """What was applied, and the matches that are left. Raises RuleError if the rules find no end."""
    rewriter = _Rewriter(graph, rules, model)
    # Later rounds look only near what has changed. The last looks everywhere, and so proves the fixpoint.
    while (changed := rewriter.round(None)) is not None:
        while changed is not None:
            changed = rewriter.round(rewriter.near(changed))
    remove_dead_code(graph)
    return rewriter.applied, rewriter.losses


def _rank(match: Match) -> Rank:
    return -len(match.core), -match.rule.priority, match.rule.name


class _Rewriter:
    def __init__(self, graph: ir.Graph, rules: Sequence[Rule], model: ir.Model) -> None:
        self.applied: list[Rewrite] = []
        self.losses: list[Loss] = []
        self._graph, self._rules, self._model, self._opset = graph, rules, model, opset_of(model)
        self._size = len(graph)
        self._radius = max(radius_of(root) for rule in rules for root in rule.roots)
        self._position: dict[ir.Node, int] = {}  # only for rules with several roots
        self._in_order = True
        self._fresh: list[ir.Node] = []  # of this round: new, or with a new input

    def round(self, at: list[ir.Node] | None) -> list[ir.Node] | None:
        """The nodes that are new or have new neighbours, or None. A match on those waits a round."""
        disturbed: dict[ir.Node, None] = {}
        waiting: dict[ir.Node, Rank] = {}
        shared: list[ir.Node] = []
        self.losses, self._position, self._fresh = [], {}, []
        for match in sorted(self._matches(at), key=_rank):
            rank = _rank(match)
            if any(node.graph is None for node in match.core):
                continue
            if any(node in disturbed or waiting.get(node, rank) < rank for node in match.core):
                waiting |= {node: rank for node in match.core if node not in waiting}
                continue
            try:
                disturbed |= dict.fromkeys(self._apply(match))
                shared += match.core  # what is left of it has only lost a reader, so no match waits for it
            except BuildError as error:
                self.losses.append(Loss(match, Cause.NOT_REWRITTEN, detail=str(error)))
        if not self._in_order:
            self._graph.sort()
            self._in_order = True
        changed = [
            node for node in dict.fromkeys((*disturbed, *waiting, *shared)) if node.graph is self._graph
        ]
        readers = [reader for node in changed for reader in node.successors()]
        if disturbed:
            renormalize(self._graph, self._fresh, self._opset)
        return [*changed, *readers] if disturbed else None

    def near(self, changed: Iterable[ir.Node]) -> list[ir.Node]:
        """The roots of all matches that may hold one of `changed`."""
        level = reached = dict.fromkeys(node for node in changed if node.graph is self._graph)
        for _ in range(self._radius):
            readers = (reader for node in level for reader in node.successors())
            level = dict.fromkeys(
                node for node in readers if node not in reached and node.graph is self._graph
            )
            reached |= level
        return list(reached)

    def _matches(self, at: list[ir.Node] | None) -> list[Match]:
        terms = Terms(self._graph, self._opset)
        found = find_matches(terms, self._rules, at)
        matches = []
        for rule in self._rules:
            outer = find_matches(terms, rule.except_in) if rule.except_in and found[rule] else {}
            ruled_out = excepted(rule, found | outer) if outer else {}
            self.losses += [
                Loss(match, Cause.EXCEPTED, detail=by.rule.name) for match, by in ruled_out.items()
            ]
            matches += [match for match in found[rule] if match not in ruled_out]
        return matches

    def _apply(self, match: Match) -> list[ir.Node]:
        builder = Builder(self._graph, self._opset)
        try:
            new = self._checked(match, builder)
        except BuildError:
            abandon(builder)
            raise
        readers = [reader for root in match.roots for reader in root.consumers()]
        sources = [value.producer() for value in (*new, *safety.inputs_of(builder.nodes))]
        swap(match.roots, new, builder, match.root_node)
        self._in_order &= not match.other_roots
        import_domains(builder.nodes, self._model)
        removed = _remove_unread([root.producer() for root in match.roots], self._graph)
        drop_unread_results(builder.nodes, self._opset)
        self._record(match, new[0], builder.nodes, removed)
        self._fresh += [*builder.nodes, *readers]
        return [*builder.nodes, *readers, *removed, *filter(None, sources)]

    def _checked(self, match: Match, builder: Builder) -> list[ir.Value]:
        new = build(match, match.rule.replacements, match.roots, builder)
        progress.check_changes_something(match, new, builder.nodes, self._opset)
        read = [*new, *safety.inputs_of(builder.nodes)]
        if match.other_roots and not self._position and self._in_order:
            self._position = {node: position for position, node in enumerate(self._graph)}
        safety.check_no_cycle(match.roots, read, lambda node: self._may_follow(node, match))
        computed = _computed_at_run_time(builder.nodes)
        safety.check_no_work_repeated(match, read, computed)
        safety.check_still_runs(match, computed, self._opset)
        return fold_weights(builder, new)

    def _may_follow(self, node: ir.Node, match: Match) -> bool:
        """Whether `node` may be downstream of a root. What one root binds is always upstream of it."""
        if not match.other_roots or node.graph is not self._graph:
            return False
        first = min(self._position.get(root.producer() or node, 0) for root in match.roots)
        return not self._in_order or self._position.get(node, first) >= first

    def _record(self, match: Match, result: ir.Value, nodes: list[ir.Node], removed: list[ir.Node]) -> None:
        own = origins_of(match.root_node)
        gone = [node for node in match.core if node.graph is None] or [match.root_node]
        origins = tuple(
            sorted({origin for node in gone for origin in (*origins_of(node), *absorbed_by(node))})
        )
        self.applied.append(Rewrite(match.rule, origins, max(1, len(set(own)))))
        lineage = progress.lineage_after(match.rule, removed or gone)
        progress.check_growth(lineage, self._size, len(self._graph))
        for node in nodes:
            set_origins(node, *own)
            set_absorbed(node, origins)
            LINEAGE.set(node, lineage)
        if not nodes:
            note_bypassed(result, origins)


def _computed_at_run_time(nodes: list[ir.Node]) -> list[ir.Node]:
    varying: list[ir.Node] = []
    for node in nodes:
        if any(value.producer() in varying for value in node.inputs if value) or not all(
            is_constant(value) or value.producer() in nodes for value in node.inputs if value
        ):
            varying.append(node)
    return varying


def _remove_unread(pending: list[ir.Node | None], graph: ir.Graph) -> list[ir.Node]:
    removed = []
    while pending:
        if (node := pending.pop()) is None or node.graph is not graph or any(map(is_read, node.outputs)):
            continue
        inputs = [value for value in node.inputs if value is not None]
        discard(node)
        removed.append(node)
        pending += [value.producer() for value in inputs]
        for value in inputs:
            drop_if_unread(value)
    return removed
