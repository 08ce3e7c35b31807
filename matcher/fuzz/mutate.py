"""Near misses: an instance with one thing changed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from matcher.fuzz import hints
from matcher.fuzz.dice import Dice
from matcher.fuzz.formula import (
    BOOL,
    FLOATS,
    INT64,
    Apply,
    Leaf,
    MisfitError,
    Value,
    apply,
    in_order,
    is_constant,
    leaf,
    literal,
    make,
    newest_schema,
    substitute,
)
from matcher.fuzz.values import Values

_LOOKALIKES = (
    ("Add", "Sub", "Mul", "Div"),
    ("Tanh", "Sigmoid", "Erf", "Relu", "Exp"),
    ("ReduceMean", "ReduceSum", "ReduceMax"),
    ("Softmax", "LogSoftmax"),
    ("Max", "Min"),
)


@dataclass(frozen=True)
class NearMiss:
    change: str
    outputs: tuple[Value, ...]


def near_miss(root: Value, dice: Dice, values: Values) -> NearMiss | None:
    mutator = _Mutator(root, dice, values)
    for change, mutation in dice.rotated(mutator.mutations()):
        try:
            return NearMiss(change, mutation())
        except MisfitError:
            continue
    return None


class _Mutator:
    def __init__(self, root: Value, dice: Dice, values: Values) -> None:
        self._root, self._dice, self._values = root, dice, values
        self._nodes = [value for value in in_order([root]) if isinstance(value, Apply)]
        self._leaves = [
            value for value in in_order([root]) if isinstance(value, Leaf) and value.dtype in FLOATS
        ]

    def mutations(self) -> list[tuple[str, Callable[[], tuple[Value, ...]]]]:
        return [
            ("another constant", self._constant),
            ("another axis", self._axis),
            ("another attribute", self._attribute),
            ("another operand order", self._order),
            ("another broadcast", self._broadcast),
            ("an outside reader", self._reader),
            ("another operand", self._operand),
            ("another op", self._lookalike),
            ("a weight that can be fed", self._fed_weight),
        ]

    def _node(self, fits: Callable[[Apply], object]) -> Apply:
        if not (nodes := [node for node in self._nodes if fits(node)]):
            raise MisfitError
        return self._dice.pick(nodes)

    def _leaf(self, fits: Callable[[Leaf], object]) -> Leaf:
        if not (leaves := [value for value in self._leaves if fits(value)]):
            raise MisfitError
        return self._dice.pick(leaves)

    def _with(self, old: Value, new: Value) -> tuple[Value, ...]:
        return (substitute(self._root, lambda was, now: new if was is old else now)[self._root],)

    def _remade(self, node: Apply, **settings: object) -> tuple[Value, ...]:
        return self._with(node, make(node.op, node.inputs, {**node.settings, **settings}, node.domain))

    def _constant(self) -> tuple[Value, ...]:
        old = self._leaf(lambda value: value.role == "literal")
        factor = self._dice.pick((2, 1.02, 1.002, 0.9995, -1))
        data = np.where(old.data == 0, factor - 1, old.data.astype(float) * factor)
        return self._with(old, literal(data, old.dtype))

    def _axis(self) -> tuple[Value, ...]:
        node = self._node(lambda node: node.settings.keys() & {"axis", "axes", "perm"})
        name = min(node.settings.keys() & {"axis", "axes", "perm"})
        rank = len(node.inputs[0].shape) if node.inputs[0] else 0
        axis = -1 - self._dice.below(rank)
        new: Any = {"axis": axis, "axes": (axis,), "perm": tuple(self._dice.shuffled(range(rank)))}[name]
        if isinstance(old := node.settings[name], Value) or np.array_equal(old, new):
            raise MisfitError
        if self._dice.one_in(2):
            return self._remade(node, **{name: new})

        def everywhere(was: Value, now: Value) -> Value:
            if isinstance(now, Apply) and np.array_equal(now.settings.get(name, ()), old):
                return make(now.op, now.inputs, {**now.settings, name: new}, now.domain)
            return now

        return (substitute(self._root, everywhere)[self._root],)

    def _attribute(self) -> tuple[Value, ...]:
        def names(node: Apply) -> list[str]:
            schema = None if node.domain else newest_schema(node.op)
            return sorted(set(schema.attributes if schema else ()) - {"to", "perm"})

        node = self._node(names)
        name, shape = self._dice.pick(names(node)), node.inputs[0].shape if node.inputs[0] else ()
        new = hints.free_data(node.op, name, shape, node.shape, self._dice, self._values)
        if new is None or np.array_equal(new, node.settings.get(name, ())):
            raise MisfitError
        return self._remade(node, **{name: new})

    def _order(self) -> tuple[Value, ...]:
        node = self._node(lambda node: node.op in ("Sub", "Div", "Pow", "MatMul", "Where", "Less", "Greater"))
        return self._with(node, make(node.op, (*node.inputs[:-2], *node.inputs[:-3:-1]), node.settings))

    def _broadcast(self) -> tuple[Value, ...]:
        old = self._leaf(lambda value: len(value.shape) < max(len(self._root.shape), 2))
        around = self._root.shape
        shapes = ((*around[-2:-1], 1), around[-1:], around, (1,) * (len(around) + 1), (1,), (*old.shape, 1))
        if (shape := self._dice.pick(shapes)) == old.shape:
            raise MisfitError
        if old.role != "literal":
            return self._with(old, self._values.tensor(old.name, old.role, old.dtype, shape))
        data = np.resize(old.data, shape)
        if data.size > 1 and self._dice.one_in(2):
            data.flat[-1] += 1
        return self._with(old, leaf("c", "weight", data, old.dtype))

    def _reader(self) -> tuple[Value, ...]:
        node = self._node(lambda node: node is not self._root and node.dtype in FLOATS)
        kind = self._dice.below(4)
        if kind == 3:  # a path that leaves the group and comes back, if the rule takes the Add
            return (apply("Add", self._root, apply("CumSum", node, literal(-1, INT64))),)
        in_a_body = Apply(node.dtype, node.shape, "If", (leaf("branch", "input", True, BOOL), node))
        return self._root, (node, apply("Neg", node), in_a_body)[kind]

    def _operand(self) -> tuple[Value, ...]:
        node = self._node(lambda node: node.inputs)
        at = self._dice.below(len(node.inputs))
        if (old := node.inputs[at]) is None or old.dtype not in FLOATS:
            raise MisfitError
        new = self._values.tensor("other", "weight" if is_constant(old) else "input", old.dtype, old.shape)
        return self._with(node, replace(node, inputs=(*node.inputs[:at], new, *node.inputs[at + 1 :])))

    def _lookalike(self) -> tuple[Value, ...]:
        node = self._node(lambda node: node.dtype in FLOATS and any(node.op in kin for kin in _LOOKALIKES))
        others = [op for kin in _LOOKALIKES if node.op in kin for op in kin if op != node.op]
        return self._with(node, make(self._dice.pick(others), node.inputs, node.settings))

    def _fed_weight(self) -> tuple[Value, ...]:
        old = self._leaf(is_constant)
        return self._with(old, replace(old, name=old.name or "c", role="default"))
