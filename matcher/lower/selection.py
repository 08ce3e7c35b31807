"""Instruction selection: run the rules of `rules/lowering` on a group's body."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import onnx_ir as ir

from matcher.engine.rulebook import load_rules
from matcher.engine.search.find import Finder
from matcher.engine.search.match import Match
from matcher.engine.search.terms import Terms
from matcher.graph.builder import Builder, BuildError
from matcher.graph.facts import is_constant
from matcher.graph.region import Region
from matcher.lower.body import is_literal
from matcher.lower.context import FLOAT
from matcher.ops import op_of
from matcher.rewrite.replacement import abandon, build_replacement
from patterns import Rule


@cache
def lowering_rules() -> tuple[Rule, ...]:
    return load_rules("shipped:lowering")


class Selector:
    """Offers, for a value of the body, the nodes that a rule emits in place of those that compute it."""

    def __init__(self, region: Region, opset: int) -> None:
        self.read_weights = False  # whether a match depended on the numbers in a weight
        self._opset = opset
        self._builders: list[Builder] = []
        self._offered: dict[ir.Node, Match] = {}
        self._withdrawn: set[tuple[ir.Value, frozenset[ir.Node]]] = set()
        graph = region.nodes[-1].graph
        assert graph is not None
        self._finder = Finder(Terms(graph, opset, within=set(region.nodes)), lowering_rules())

    def replacement_for(self, value: ir.Value, at_least: int) -> list[ir.Node]:
        """From the largest match of `at_least` nodes. The last node gives the value. Empty if none fits."""
        matches = self._finder.matches_at(value)
        for match in sorted(matches, key=lambda match: (-len(match.core), -match.rule.priority)):
            if (
                len(match.core) >= at_least
                and (value, match.core) not in self._withdrawn
                and all(map(_keeps_float32, match.core))
                and (nodes := self._emitted(match))
            ):
                self._offered.update(dict.fromkeys(nodes, match))
                return nodes
        return []

    def withdraw(self, node: ir.Node) -> bool:
        """Offer no more what gave this node. False if it is one of the body's own."""
        if match := self._offered.get(node):
            self._withdrawn.add((match.root, match.core))
        return match is not None

    def _emitted(self, match: Match) -> list[ir.Node]:
        assert match.rule.emit is not None
        builder = Builder(ir.Graph([], [], nodes=[]), self._opset)
        self._builders.append(builder)
        try:
            build_replacement(match, match.rule.emit, match.root, builder)
        except BuildError:
            return []
        kept = {value for node in builder.nodes for value in node.inputs}
        absorbed = {value for node in match.core for value in node.inputs if value and value not in kept}
        self.read_weights |= any(is_constant(value) and not is_literal(value) for value in absorbed)
        return builder.nodes

    def detach(self) -> None:
        for builder in self._builders:
            abandon(builder)


@contextmanager
def selecting(region: Region, opset: int) -> Iterator[Selector]:
    """The emitted nodes read values of the model, which must not be left with these readers."""
    selector = Selector(region, opset)
    try:
        yield selector
    finally:
        selector.detach()


def _keeps_float32(node: ir.Node) -> bool:
    """A Cast inside a formula rounds, and the instruction would not."""
    return not op_of(node).casts or node.outputs[0].dtype == FLOAT
