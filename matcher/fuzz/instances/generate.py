"""From a pattern to one concrete formula that it describes.

A wanted type and shape flow down the pattern, and each operand adapts to those made before it.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from matcher.fuzz.graphs.formula import (
    BOOL,
    FLOAT,
    FLOATS,
    INT64,
    MAX_ELEMENTS,
    Apply,
    DiscardError,
    Leaf,
    Value,
    data_of,
    in_order,
    leaf,
    literal,
    part,
    sealed,
    type_text,
)
from matcher.fuzz.graphs.schemas import newest_opset, schema
from matcher.fuzz.instances.arguments import Given, Step, make_node
from matcher.fuzz.instances.bindings import Claim, Request
from matcher.fuzz.instances.context import Context
from matcher.fuzz.instances.edges import edge_shape
from matcher.fuzz.values.tensors import Values
from matcher.graph.operands import schema_of
from matcher.ops import op_named
from matcher.ops.sampling.choices import Choices
from matcher.ops.sampling.site import Shape, with_rank
from patterns import pattern as p
from patterns.builtins import ELEMENT_TYPES

T = TypeVar("T")

_MAX_PARTS = 1000  # visited for one formula, with all backtracking
_SHORT = 8  # items of a weight that a condition may spell out
_ROOMY = 1000  # elements
_PATIENCE = 5  # discards
_USUAL_STEPS = ("Relu", "Add", "Mul", "Reshape", "Transpose", "Sub", "Div", "Tanh", "Where")
_STEP_SETTINGS = ("axes", "axis", "perm", "to", "alpha", "min", "max", "fmod", "num_outputs")


@cache
def _steps(names: frozenset[str], dtype: int) -> list[str]:
    usable = [op for op in sorted(names) if schema_of(op, newest_opset()) and schema(op).inputs]
    fitting = [op for op in usable if dtype in schema(op).result.types] or usable
    return [op for op in _USUAL_STEPS if op in fitting] * (1 + len(fitting) // 20) + fitting


@lru_cache(maxsize=1024)
def _smallest(choice: p.Choice) -> int:
    """The position of the alternative with the fewest parts, among those of standard ops."""

    def cost(option: p.Pattern) -> tuple[bool, int]:
        return isinstance(option, p.Op) and bool(option.domain), sum(1 for _ in p.walk(option))

    return choice.options.index(min(choice.options, key=cost))


class Generator(Context):
    def __init__(
        self,
        choices: Choices,
        values: Values,
        conditions: Sequence[p.Condition] = (),
        opset: int | None = None,
    ) -> None:
        super().__init__(choices, values, conditions, opset)
        self.described: set[Value] = set()  # made for an `is`, and so no part of the match
        self._descriptions = {_slot_of(where.test): where for where in conditions if where.subject}
        self._parts = self._discards = 0

    @property
    def _hurried(self) -> bool:
        """A large pattern has little chance to fit if every part of it is adventurous."""
        return self._discards > _PATIENCE

    def value(self, pattern: p.Pattern, want: Request) -> Value:
        self._parts += 1
        with self.choices.at(pattern.span):
            return self._value(pattern, want)

    def _value(self, pattern: p.Pattern, want: Request) -> Value:
        match pattern:
            case Given():
                return pattern.value
            case p.Literal() | p.Computed():
                return self._literal(self.computed(pattern), want.dtype)
            case p.Items() | p.Spread():
                raise DiscardError(f"no tensor can be made of '{pattern.span.text}'")
            case p.Optional():
                return self.value(pattern.default if self.is_absent(pattern) else pattern.present, want)
            case p.Named():
                if pattern.slot in self.bound.data:
                    return self._literal(self.bound.data[pattern.slot], want.dtype)
                if pattern.slot not in self.bound.values:
                    guards = self.choices.in_turn("guard", pattern.guards or [None])
                    made = self.first_fit(partial(self._named, pattern, guard, want) for guard in guards)
                    self.bound.values[pattern.slot] = made
                return self.bound.values[pattern.slot]
            case p.Result():
                if pattern.slot not in self.bound.values:
                    node = self._retried(partial(make_node, self, pattern.op, want, pattern.count))
                    self.bound.values[pattern.slot] = node
                return part(self.bound.values[pattern.slot], pattern.index)
            case p.Choice(same=True):
                return self._spellings(pattern, want)
            case p.Choice():
                rather = _smallest(pattern) if self._hurried else None
                options = self.choices.in_turn("alternative", pattern.options, rather)
                return self.first_fit(partial(self.value, option, want) for option in options)
            case p.Then():
                return self._retried(partial(self._then, pattern, want), always=True)
            case p.Op():
                if (shorter := self._without_absent(pattern)) is not None:
                    return self.value(shorter, want)
                return self._retried(partial(make_node, self, pattern, want))
        return self._leaf(want)

    def first_fit(self, attempts: Iterable[Callable[[], T]]) -> T:
        faults = []
        for attempt in attempts:
            before, trace = self.bound.copy(), len(self.choices.trace)
            try:
                return attempt()
            except DiscardError as fault:
                self.bound = before
                self.choices.undo(trace)
                self._discards += 1
                faults.append(fault)
                if self._parts > _MAX_PARTS:
                    break
        raise faults[0]

    def _retried(self, attempt: Callable[[], T], always: bool = False) -> T:
        """Only the part nearest to the fault is drawn again, or the work would grow with each level."""
        before, trace, left = self.bound.copy(), len(self.choices.trace), self.choices.retries
        while True:
            try:
                return attempt()
            except DiscardError as fault:
                if (fault.retried and not always) or not left or self._parts > _MAX_PARTS:
                    fault.retried = True
                    raise
                self.bound, left = before.copy(), left - 1
                self._discards += 1
                self.choices.undo(trace)

    def _literal(self, data: Any, dtype: int) -> Leaf:
        try:
            made = literal(data, dtype)
            fits = np.allclose(made.data.astype(float), data, rtol=2**-8 * (dtype in FLOATS), atol=0)
        except (TypeError, ValueError, OverflowError):
            fits = False
        if not fits:
            raise DiscardError(f"{data!r} is not a value of the tensor's type")
        return made

    def _leaf(self, want: Request) -> Value:
        choices, words, values = self.choices, want.words, self.values
        if want.data and (data := want.data()) is not None:
            return leaf(
                want.name, "input" if "computed" in words else "weight", self._solved(want, data), want.dtype
            )
        if want.extent is not None:
            shape = () if words & {"const", "scalar"} and not want.exact else want.shape
            role = "weight" if words & {"const", "weight"} else "input"
            return leaf(want.name, role, values.indices(shape, want.extent), want.dtype)
        if "axes" in words:
            return leaf(want.name, "weight", self._solved(want, (-1,)), INT64)
        single = bool(words & {"const", "scalar"})
        if words & {"const", "weight", "computed"}:
            weight = "computed" not in words
        elif single or want.beside:
            weight = choices.vary("constant", (True, True, True, False) if single else (False, False, True))
        else:
            weight = False
        role, shape = "weight" if weight else "input", want.shape
        if want.slot and want.slot in values.witness:
            dtype, number = values.witness[want.slot]
            return leaf(want.name, role, np.full(() if single and not want.exact else shape, number), dtype)
        twins = [
            x
            for x in self.bound.values.values()
            if isinstance(x, Leaf) and (x.dtype, x.role) == (want.dtype, role)
        ]
        if twin := choices.edge("alias", twins[-2:]):
            return twin
        if single:
            shape = shape if want.exact else choices.pick(((), (), (1,)))
            shape = (
                not want.exact and choices.edge("shape", [(1,) * (len(want.shape) + more) for more in (0, 1)])
            ) or shape
            return leaf(
                want.name, role, np.full(shape, self._solved(want, values.scalar(want.dtype))), want.dtype
            )
        sampler = op_named(want.beside).sampler
        shape = shape if want.exact else sampler.varied(shape, choices, weight)
        shape = edge_shape(want, shape, values.boundaries, choices)
        if sampler.selects and want.dtype == BOOL and math.prod(shape) < 2 and "weight" not in words:
            role = "input"  # a Where on one constant is folded
        if math.prod(shape) > MAX_ELEMENTS:
            raise DiscardError(f"'{want.name}' is too large a tensor")
        made = values.tensor(want.name, role, want.dtype, shape, want.positive, want.beside)
        if weight and len(shape) == 1 and 0 < shape[0] <= _SHORT and want.dtype != BOOL:
            return leaf(want.name, role, self._solved(want, data_of(made)), want.dtype)
        return made

    def _solved(self, want: Request, data: Any) -> Any:
        return self.solver.data(self.bound, want.slot, data, want.dtype not in FLOATS) if want.slot else data

    def _named(self, named: p.Named, guard: p.Guard | None, want: Request) -> Value:
        name = named.slot.name
        inner = replace(want, name=name, slot=named.slot if isinstance(named.inner, p.Anything) else None)

        def attempt() -> Value:
            if guard:
                self._size_the_parts(named.inner, guard)
            asked = self._guarded(guard, inner) if guard else inner
            if not asked.data and not asked.words & {"const", "scalar"}:
                like = Value(asked.dtype, self._at_named_sizes(asked) if inner.slot else asked.shape)
                if (shape := self.solver.shape(self.bound, named.slot, guard, like)) != asked.shape:
                    sketch = asked.sketch if len(shape) == len(asked.shape) else None
                    asked = replace(asked, shape=shape, exact=True, sketch=sketch)
            made = self._described(named, asked)
            if guard and not self.bound.satisfy(guard, made):
                raise DiscardError(f"'{name}' is {type_text(made)}, against its guard '{guard.span.text}'")
            return sealed(made, name)

        return self._retried(attempt) if guard and p.children(named.inner) else attempt()

    def _size_the_parts(self, made: p.Pattern, guard: p.Guard) -> None:
        """An axis that is split as it comes leaves parts of size 1, which hide their order.

        So at times the parts get their sizes first, and the operand is made to hold them.
        """
        if not (isinstance(made, p.Op) and made.op == "Reshape" and guard.shape):
            return
        splits = len(guard.shape) > len(self.partial_shape(made.inputs[0]) or ())
        if splits and self.choices.vary("parts first", (False, True)):
            for axis in guard.shape:
                if isinstance(axis, p.Slot) and axis not in self.bound.sizes:
                    self.bound.sizes[axis] = self.choices.pick((2, 3))

    def _at_named_sizes(self, want: Request) -> Shape:
        """Where nothing fits, a first operand may need multiples of the numbers that the rule names."""
        sizes, choices = self.values.boundaries.sizes, self.choices
        if want.beside or not (self._discards and sizes) or not choices.one_in(3):
            return want.shape
        shape: list[int] = []
        for size, fixed in zip(
            want.shape[::-1], (want.sketch or [None] * len(want.shape))[::-1], strict=True
        ):
            if not fixed and math.prod(shape) > _ROOMY:
                size = min(size, 2)
            elif not fixed and choices.one_in(2):
                size = choices.pick(sizes) * choices.pick((1, 2))
            shape.insert(0, size)
        return tuple(shape)

    def _described(self, named: p.Named, want: Request) -> Value:
        """An open name that an `is` describes is mostly made so, and one that an `is not` does at times."""
        condition = self._descriptions.get(named.slot)
        if not (condition and condition.subject and isinstance(named.inner, p.Anything)):
            return self.value(named.inner, want)
        if self.choices.vary("described", (True, True, True, False)) == condition.negated:
            return self.value(named.inner, want)
        before = set(in_order(self.bound.values.values()))
        made = sealed(self.value(condition.subject, want), named.slot.name)
        self.described |= set(in_order([made])) - before
        return made

    def _guarded(self, guard: p.Guard, want: Request) -> Request:
        dtype = FLOAT if "float" in guard.words and want.dtype not in FLOATS else want.dtype
        dtype = next((ELEMENT_TYPES[word] for word in sorted(guard.words) if word in ELEMENT_TYPES), dtype)
        want = replace(want, dtype=dtype, words=want.words | guard.words)
        if guard.shape is None:
            return want
        sketch = self.bound.partial_shape(guard, len(want.shape))
        shape = with_rank(want.shape, len(sketch), self.choices)
        if want.words & {"const", "scalar"}:
            shape = (1,) * len(shape)
        elif not want.exact and op_named(want.beside).elementwise and self.choices.vary("ones", (0, 0, 0, 1)):
            shape = tuple(1 if self.choices.one_in(2) else size for size in shape)
        return replace(
            want,
            shape=self.bound.sized(guard, shape),
            exact=True,
            sketch=sketch,
            guard=guard,
        )

    def _spellings(self, choice: p.Choice, want: Request) -> Value:
        chosen = self.choices.vary("spelling", range(len(choice.options)))
        made = {chosen: self.value(choice.options[chosen], want)}
        for position in [0] if chosen else range(1, len(choice.options)):
            try:
                made[position] = self.first_fit([partial(self.value, choice.options[position], want)])
            except DiscardError:
                continue
            self.bound.claims += (Claim(choice, position or chosen, made[0], made[position or chosen]),)
        return sealed(made[chosen]) if chosen else made[0]

    def _then(self, then: p.Then, want: Request) -> Value:
        more = self.choices.vary("steps", (0, 0, 0, 1, 1, 2, 3), 0 if self._hurried else None)
        count = then.least + min(more, (then.most or 9) - then.least)
        chain: p.Pattern = p.Named(then.span, p.Slot(want.name), then.seed) if count else then.seed
        if count and not _steps(then.ops, want.dtype):
            raise DiscardError(f"no op can follow in '{then.span.text}'")
        for _ in range(count):
            op = self.choices.pick(_steps(then.ops, want.dtype))
            declared = schema(op)
            formals = [declared.input(at).name for at in range(2 if declared.variadic else declared.least)]
            inputs: list[p.Pattern | None] = [
                None if name in declared.attributes else p.Anything(then.span) for name in formals
            ]
            places = (0, 1) if op in ("Add", "Sub", "Mul", "Div") else (1, 2) if op == "Where" else (0,)
            inputs[self.choices.pick(places)] = chain
            names = {*_STEP_SETTINGS, *declared.required, *formals} & declared.attributes.keys()
            settings = {
                name: p.Anything(then.span) for name in sorted(names - {"axes"} if op == "Pad" else names)
            }
            chain = Step(then.span, op, tuple(inputs), settings)
        return sealed(self.value(chain, want))

    def _without_absent(self, op: p.Op) -> p.Pattern | None:
        if op.domain or op.op not in ("Add", "Sub", "Mul", "Div") or len(op.inputs) != 2:
            return None
        neutral = int(op.op in ("Mul", "Div"))
        for at in (1, 0):
            given, other = op.inputs[at], op.inputs[1 - at]
            if isinstance(given, p.Optional) and given.default.value == neutral and self.is_absent(given):
                inverse = None if at else {"Sub": "Neg", "Div": "Reciprocal"}.get(op.op)
                return p.Op(op.span, inverse, (other,)) if inverse else other
        return None


def _slot_of(pattern: p.Pattern) -> p.Slot | None:
    """That of the innermost name, which is the one that makes the value."""
    slot = None
    while isinstance(pattern, p.Named | p.Optional):
        slot = pattern.slot
        (pattern,) = p.children(pattern)
    return slot


def are_twins(left: Value, right: Value) -> bool:
    """Whether normalization would merge them."""
    if left is right or (isinstance(left, Leaf) and left.role != "input" and data_of(left) == data_of(right)):
        return True
    if not (isinstance(left, Apply) and isinstance(right, Apply)):
        return False
    if (left.op, len(left.inputs), left.settings.keys()) != (
        right.op,
        len(right.inputs),
        right.settings.keys(),
    ):
        return False
    pairs = [
        *zip(left.inputs, right.inputs, strict=True),
        *((v, right.settings[k]) for k, v in left.settings.items()),
    ]
    return all(are_twins(a, b) if isinstance(a, Value) and isinstance(b, Value) else a == b for a, b in pairs)
