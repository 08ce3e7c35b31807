"""A rewrite that gives back what it matched is skipped, and rewrites that go in a circle are an error."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import permutations

import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.engine.search.operands import Operand, data_of, equals_literal
from matcher.engine.search.settings import settings_of
from matcher.graph.builder import BuildError
from matcher.graph.facts import shape_of
from matcher.graph.fields import Field
from matcher.graph.operands import input_names
from matcher.ops import op_of
from patterns import Diagnostic, Rule, RuleError, ops
from patterns import pattern as p

MAX_GENERATIONS = 64  # of rewrites that take only what rewrites have made
MAX_GROWTH = 32  # times the nodes that a graph had
_SPARE_NODES = 1000
_MAX_PERMUTED = 4

Lineage = tuple[Rule, ...]
LINEAGE = Field[Lineage]("lineage", ())


def check_changes_something(
    match: Match, new: Sequence[ir.Value], nodes: Collection[ir.Node], opset: int
) -> None:
    root, result = match.root_node, new[0].producer()
    # The engine reads a Gemm as `x @ w + b`. To write that as a Gemm is no step forward.
    is_named = any(isinstance(part, p.Op) and part.op == root.op_type for part in p.walk(match.rule.pattern))
    if (
        len(match.core) == 1
        and not is_named
        and result in nodes
        and result
        and result.op_type == root.op_type
    ):
        raise BuildError(f"it is one {root.op_type} already")

    @cache
    def same(old: ir.Value | None, made: ir.Value | None) -> bool:
        if old is None or made is None:
            return old is made
        node, twin = old.producer(), made.producer()
        if node is None or twin is None or twin not in nodes:
            return _same_operand(old, made) and (old.dtype, shape_of(old)) == (made.dtype, shape_of(made))
        if node.op_identifier() != twin.op_identifier() or old.index() != made.index():
            return False
        (ours, operands), (theirs, others) = _parts(node, opset), _parts(twin, opset)
        if len(operands) != len(others) or ours.keys() != theirs.keys():
            return False
        orders = (
            permutations(others) if op_of(node).commutative and len(others) <= _MAX_PERMUTED else [others]
        )
        return all(_same_operand(ours[name], theirs[name]) for name in ours) and any(
            all(map(same, operands, order)) for order in orders
        )

    if all(map(same, match.roots, new)):
        raise BuildError("it would change nothing")


def _parts(node: ir.Node, opset: int) -> tuple[dict[str, Operand], list[ir.Value | None]]:
    settings, changed = settings_of(node, opset)
    names = input_names(node.op_type, opset) if not node.domain else ()
    signature = ops.signature(node.op_type)
    inputs = [
        v
        for at, v in enumerate(node.inputs)
        if not (signature and signature.attributes.keys() & names[at : at + 1])
    ]
    while inputs and inputs[-1] is None:
        inputs.pop()
    return {name: settings[name] for name in changed}, inputs


def _same_operand(old: Operand, made: Operand) -> bool:
    return old is made or equals_literal(old, data_of(made))


def lineage_after(rule: Rule, removed: Iterable[ir.Node]) -> Lineage:
    """The rules that have led here since a node of the file was last used up. Raises RuleError on a circle.

    A rewrite always removes a node whose lineage is one shorter than that of the nodes that it adds, so
    a bound on lineages ends all rewriting, and yet a chain of any length can be folded link by link.
    """
    lineage = (*min(map(LINEAGE.of, removed), key=len, default=()), rule)
    if len(lineage) > MAX_GENERATIONS:
        raise endless(
            lineage[MAX_GENERATIONS // 2 :], f"there is no end after {MAX_GENERATIONS} rewrites of one node"
        )
    return lineage


def check_growth(lineage: Lineage, before: int, now: int) -> None:
    if now > MAX_GROWTH * before + _SPARE_NODES:
        raise endless(lineage[len(lineage) // 2 :], f"the graph has grown from {before} to {now} nodes")


def endless(circle: Lineage, evidence: str) -> RuleError:
    rules = sorted(set(circle), key=lambda rule: rule.name)
    *others, last = (f"'{rule.name}'" for rule in rules)
    cause = (
        f"rules {', '.join(others)} and {last} undo each other"
        if others
        else f"rule {last} matches its own result"
    )
    return RuleError(
        Diagnostic(rule.head, f"{cause}: {evidence}; add a 'where' that stops it") for rule in rules
    )
