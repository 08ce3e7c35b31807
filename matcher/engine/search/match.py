"""One instance of a rule."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from matcher.engine.search.state import Respelling
from patterns import pattern as p


@dataclass(eq=False, slots=True)
class Match:
    """`core` is what the formula names. A group may add `slack` before it and `growth` after `root`."""

    rule: p.Rule
    root: ir.Value
    core: frozenset[ir.Node]
    slack: frozenset[ir.Node]
    growth: tuple[p.Then, ...]
    bindings: Mapping[p.Slot, Any]
    respellings: tuple[Respelling, ...]
    exact: bool  # whether the bindings mean just what the formula says
    other_roots: tuple[ir.Value, ...] = ()

    @property
    def roots(self) -> tuple[ir.Value, ...]:
        return (self.root, *self.other_roots)

    @property
    def root_node(self) -> ir.Node:
        node = self.root.producer()
        assert node is not None
        return node
