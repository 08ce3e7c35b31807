"""One instance of a rule."""

from collections.abc import Callable, Iterator, Mapping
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


@dataclass(slots=True, eq=False)
class MappedBindings(Mapping[Any, Any]):
    """Another match's bindings, each moved when it is asked for. Those of most matches never are."""

    original: Mapping[Any, Any]
    move: Callable[[Any], Any]

    def __getitem__(self, slot: Any) -> Any:
        return self.move(self.original[slot])

    def __iter__(self) -> Iterator[Any]:
        return iter(self.original)

    def __len__(self) -> int:
        return len(self.original)
