"""A TensorFlow graph as linked nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from matcher.graph.facts import MAX_READ_ELEMENTS, Array
from matcher.graph.origin import Origin
from matcher.load.tensorflow.messages import Message
from matcher.load.tensorflow.tensors import Constant, numeric_type
from matcher.support.errors import InputError

IDENTITIES = frozenset(
    ["Identity", "RefIdentity", "StopGradient", "PreventGradient", "Snapshot", "EnsureShape", "CheckNumerics"]
)
VARIABLES = frozenset(["Variable", "VariableV2", "VarHandleOp"])
SWITCHES = frozenset(["Switch", "RefSwitch"])
MERGES = frozenset(["Merge", "RefMerge"])
IFS = frozenset(["If", "StatelessIf"])


class Ref(NamedTuple):
    """One output of a node."""

    node: Node
    port: int = 0


@dataclass(eq=False, repr=False, slots=True)
class Node:
    name: str  # unique: inside a function, the names of the calls come first
    op: str  # rewrites change this, but not the origin
    origin: Origin
    attributes: Mapping[str, Message]
    inputs: list[Ref] = field(default_factory=list)
    controls: list[Node] = field(default_factory=list)
    defect: str = ""  # why it cannot run, whatever its op

    def get(self, name: str, kind: str, default: Any = None) -> Any:
        """An attribute from the field `kind` (s, i, f, b, type, ...). Files may leave defaults out."""
        if name not in self.attributes:
            return default
        attribute = self.attributes[name]
        if attribute.WhichOneof("value") != kind:
            raise InputError(f"its attribute {name!r} is of the wrong kind")
        return attribute.s.decode(errors="replace") if kind == "s" else getattr(attribute, kind)

    def need(self, name: str, kind: str) -> Any:
        if name not in self.attributes:
            raise InputError(f"its attribute {name!r} is missing")
        return self.get(name, kind)

    def listed(self, name: str, kind: str) -> list[Any]:
        values = self.get(name, "list")
        return [] if values is None else list(getattr(values, kind))

    def forward(self, *inputs: Ref) -> None:
        """Become a node whose outputs are these values."""
        self.op, self.inputs = "IdentityN", list(inputs)

    def predecessors(self) -> Iterator[Node]:
        yield from (ref.node for ref in self.inputs)
        yield from self.controls


@contextmanager
def blaming(node: Node) -> Iterator[None]:
    """Say which node a fault is in."""
    try:
        yield
    except InputError as error:
        if type(error) is not InputError:
            raise
        raise InputError(f"node {node.name!r} ({node.origin.op}): {error}") from None


def source(ref: Ref, through: frozenset[str] = IDENTITIES) -> Ref:
    """Where a value is really made. The graph must have no cycle."""
    while not (node := ref.node).defect:
        if node.op in through and node.inputs:
            ref = node.inputs[0]
        elif node.op == "IdentityN" and ref.port < len(node.inputs):
            ref = node.inputs[ref.port]
        else:
            break
    return ref


def literal(ref: Ref) -> Array | None:
    """The value of a small numeric Const."""
    node = source(ref).node
    if node.op != "Const":
        return None
    with blaming(node):
        if numeric_type((tensor := node.need("value", "tensor")).dtype) is None:
            return None
        constant = Constant(tensor)
    return constant.array() if constant.size <= MAX_READ_ELEMENTS else None


def ancestors(roots: Iterable[Node], *, controls: bool) -> set[Node]:
    """The roots and all that they depend on."""
    found = set(roots)
    pending = list(found)
    while pending:
        node = pending.pop()
        for before in node.predecessors() if controls else (ref.node for ref in node.inputs):
            if before not in found:
                found.add(before)
                pending.append(before)
    return found


def in_order(nodes: Iterable[Node]) -> list[Node]:
    """Sort topologically, keeping the given order where it already is one."""
    done: dict[Node, None] = {}
    for root in nodes:
        path = {} if root in done else {root: root.predecessors()}
        stack = list(path)
        while stack:
            before = next((node for node in path[stack[-1]] if node not in done), None)
            if before is None:
                del path[stack[-1]]
                done[stack.pop()] = None
            elif before in path:
                raise InputError(f"node {before.name!r} depends on itself: the graph has a cycle")
            else:
                path[before] = before.predecessors()
                stack.append(before)
    return list(done)


def changes_variable(node: Node) -> bool:
    if node.op.startswith("ScatterNd"):  # alone, it makes a new tensor
        return node.op not in ("ScatterNd", "ScatterNdNonAliasingAdd")
    name = node.op.removeprefix("Resource").removeprefix("Sparse")
    return name.startswith(("Assign", "Apply", "Scatter", "StridedSliceAssign", "CountUpTo", "Rng"))
