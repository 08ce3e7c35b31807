"""Near misses: an instance with one thing changed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from matcher.fuzz.graphs.build import apply, remake, substitute
from matcher.fuzz.graphs.formula import (
    BOOL,
    FLOATS,
    INT64,
    Apply,
    DiscardError,
    Leaf,
    Value,
    data_of,
    in_order,
    is_constant,
    leaf,
    literal,
    operands_of,
)
from matcher.fuzz.graphs.schemas import schema
from matcher.fuzz.values.settings import draw_setting, is_setting
from matcher.fuzz.values.tensors import Values
from matcher.ops.sampling.choices import Choices
from matcher.ops.sampling.site import Site

V = TypeVar("V", bound=Value)
Outputs = tuple[Value, ...]

_LOOKALIKES = (
    ("Add", "Sub", "Mul", "Div"),
    ("Tanh", "Sigmoid", "Erf", "Relu", "Exp"),
    ("ReduceMean", "ReduceSum", "ReduceMax"),
    ("Softmax", "LogSoftmax"),
    ("Max", "Min"),
)
_AXES = {"axis", "axes", "perm"}


@dataclass(frozen=True)
class NearMiss:
    change: str
    outputs: Outputs


def near_miss(roots: Sequence[Value], choices: Choices, values: Values) -> NearMiss | None:
    mutator = _Mutator(tuple(roots), choices, values)
    for change, mutation in choices.in_turn("change", mutator.mutations()):
        try:
            with choices.at(change):
                return NearMiss(change, mutation())
        except DiscardError:
            continue
    return None


class _Mutator:
    def __init__(self, roots: Outputs, choices: Choices, values: Values) -> None:
        self._roots, self._choices, self._values = roots, choices, values
        self._nodes = [value for value in in_order(roots) if isinstance(value, Apply)]
        self._leaves = [value for value in in_order(roots) if isinstance(value, Leaf)]

    def mutations(self) -> list[tuple[str, Callable[[], Outputs]]]:
        return [
            ("another constant", self._constant),
            ("another axis", self._axis),
            ("another attribute", self._attribute),
            ("an attribute left out", self._left_out),
            ("another operand order", self._order),
            ("another broadcast", self._broadcast),
            ("an outside reader", self._reader),
            ("another operand", self._operand),
            ("another op", self._lookalike),
            ("a weight that can be fed", self._fed_weight),
        ]

    def _one(self, among: Sequence[V], fits: Callable[[V], object]) -> V:
        if not (fitting := [value for value in among if fits(value)]):
            raise DiscardError
        return self._choices.vary("where", fitting)

    def _with(self, old: Value, new: Value) -> Outputs:
        return substitute(self._roots, lambda was, now: new if was is old else now)

    def _remade(self, node: Apply, **settings: object) -> Outputs:
        return self._with(node, remake(node, settings={**node.settings, **settings}))

    def _constant(self) -> Outputs:
        old = self._one(self._leaves, lambda value: value.role == "literal" and value.data.size)
        if old.dtype not in FLOATS:
            data = old.data.copy()
            data.flat[self._choices.below(data.size)] ^= 1
            return self._with(old, literal(data, old.dtype))
        factor = self._choices.pick((2, 1.02, 1.002, 0.9995, -1))
        return self._with(
            old, literal(np.where(old.data == 0, factor - 1, old.data.astype(float) * factor), old.dtype)
        )

    def _axis(self) -> Outputs:
        node = self._one(self._nodes, lambda node: node.settings.keys() & _AXES)
        name = min(node.settings.keys() & _AXES)
        rank = len(operands_of(node)[0].shape)
        axis = self._choices.below(2 * rank) - rank
        new: Any = {"axis": axis, "axes": (axis,), "perm": tuple(self._choices.shuffled(range(rank)))}[name]
        if isinstance(old := node.settings[name], Value) or np.array_equal(old, new):
            raise DiscardError
        if self._choices.one_in(2):
            return self._remade(node, **{name: new})

        def everywhere(was: Value, now: Value) -> Value:
            if isinstance(now, Apply) and np.array_equal(now.settings.get(name, ()), old):
                return remake(now, settings={**now.settings, name: new})
            return now

        return substitute(self._roots, everywhere)

    def _attribute(self) -> Outputs:
        def names(node: Apply) -> list[str]:
            return sorted(schema(node.op, node.domain).attributes.keys() - {"to", "perm"})

        node = self._one(self._nodes, names)
        name = self._choices.vary(node.op, names(node))
        known = {key: data for key, given in node.settings.items() if (data := data_of(given)) is not None}
        site = Site(self._choices, self._values.scalar, node.shape, [operands_of(node)[0].shape], known)
        new = draw_setting(node.full_name, name, site)
        if new is None or np.array_equal(new, known.get(name, ())):
            raise DiscardError
        return self._remade(node, **{name: new})

    def _left_out(self) -> Outputs:
        node = self._one(self._nodes, lambda node: node.settings)
        name = self._choices.vary(node.op, sorted(node.settings))
        kept = {key: given for key, given in node.settings.items() if key != name}
        return self._with(node, remake(node, settings=kept))

    def _order(self) -> Outputs:
        ordered = ("Sub", "Div", "Pow", "MatMul", "Where", "Less", "Greater", "Concat")
        node = self._one(self._nodes, lambda node: node.op in ordered and not node.domain)
        return self._with(node, remake(node, inputs=(*node.inputs[:-2], *node.inputs[:-3:-1])))

    def _broadcast(self) -> Outputs:
        around = self._roots[0].shape
        old = self._one(
            self._leaves, lambda value: value.dtype in FLOATS and len(value.shape) < max(len(around), 2)
        )
        shapes = (
            (*around[-2:-1], 1),
            around[-1:],
            around,
            (1,) * (len(around) + 1),
            (1,),
            (*old.shape, 1),
            (2, *around),
        )
        if (shape := self._choices.vary("shape", shapes)) == old.shape:
            raise DiscardError
        if old.role != "literal" and old.data.size > 1:
            return self._with(old, self._values.tensor(old.name, old.role, old.dtype, shape))
        data = np.resize(old.data, shape)
        if data.size > 1 and self._choices.one_in(2):
            data.flat[-1] += 1
        return self._with(
            old, leaf(old.name or "c", "weight" if is_constant(old) else old.role, data, old.dtype)
        )

    def _reader(self) -> Outputs:
        inner = [node for node in self._nodes if node not in self._roots and not node.results]
        node = self._one(inner, lambda node: node.dtype in FLOATS)
        kind = self._choices.below(4)
        if kind == 3:  # a path that leaves the group and comes back, if the rule takes the Add
            return (apply("Add", self._roots[0], apply("CumSum", node, literal(-1, INT64))), *self._roots[1:])
        in_a_body = Apply(node.dtype, node.shape, "If", (leaf("branch", "input", True, BOOL), node))
        return *self._roots, (node, apply("Neg", node), in_a_body)[kind]

    def _operand(self) -> Outputs:
        node = self._one(self._nodes, lambda node: node.inputs)
        at = self._choices.below(len(node.inputs))
        old = node.inputs[at]
        name = schema(node.op, node.domain).input(at).name
        if old is None or old.dtype not in FLOATS or is_setting(node.full_name, name):
            raise DiscardError
        new = self._values.tensor("other", "weight" if is_constant(old) else "input", old.dtype, old.shape)
        return self._with(node, replace(node, inputs=(*node.inputs[:at], new, *node.inputs[at + 1 :])))

    def _lookalike(self) -> Outputs:
        kin = {op: [other for other in family if other != op] for family in _LOOKALIKES for op in family}
        node = self._one(self._nodes, lambda node: node.dtype in FLOATS and node.op in kin)
        return self._with(node, remake(node, op=self._choices.pick(kin[node.op])))

    def _fed_weight(self) -> Outputs:
        old = self._one(self._leaves, lambda value: value.dtype in FLOATS and is_constant(value))
        return self._with(old, replace(old, name=old.name or "c", role="default"))
