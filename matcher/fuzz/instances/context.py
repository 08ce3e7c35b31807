"""What the parts of a formula share while it is generated."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

from matcher.fuzz.graphs.formula import DiscardError, Value
from matcher.fuzz.graphs.schemas import schema
from matcher.fuzz.instances.bindings import Bindings, Request
from matcher.fuzz.instances.conditions import Solver
from matcher.fuzz.values.tensors import Values
from matcher.ops import op_named
from matcher.ops.sampling.choices import Choices
from matcher.ops.sampling.site import PartialShape
from patterns import pattern as p
from patterns.builtins import ELEMENT_TYPES
from patterns.evaluation import UnprovenError, evaluate


class Context(ABC):
    """Its methods raise DiscardError if the choices give no formula."""

    def __init__(
        self, choices: Choices, values: Values, conditions: Sequence[p.Condition], opset: int | None
    ) -> None:
        self.solver = Solver(conditions, values.boundaries.sizes, choices)
        self.choices, self.values, self.opset, self.bound = choices, values, opset, Bindings()
        self.may_idle: Collection[p.Pattern] = ()  # ops that are matched even if they change nothing
        self._types: dict[p.Pattern, int | None] = {}  # a part may be shared many times over
        self.must_run = True  # or else it is enough that ONNX's inference accepts an op

    @abstractmethod
    def value(self, pattern: p.Pattern, want: Request) -> Value: ...

    def is_absent(self, pattern: p.Pattern | None) -> bool:
        if not isinstance(pattern, p.Optional):
            return False
        if pattern.slot not in self.bound.present:
            holds_a_place = pattern.slot.name == "_" or p.is_none(pattern.present)
            with self.choices.at(pattern.span):
                options = (
                    (False, True)[: 2 - p.is_none(pattern.present)] if holds_a_place else (True, True, False)
                )
                self.bound.present[pattern.slot] = self.choices.vary("present", options)
        return not self.bound.present[pattern.slot]

    def computed(self, pattern: p.Literal | p.Computed) -> Any:
        if isinstance(pattern, p.Literal):
            return pattern.value
        for slot in sorted(pattern.dimensions - self.bound.sizes.keys(), key=lambda slot: slot.name):
            self.bound.sizes[slot] = self.choices.size()
        self.bound.pinned |= {size for value in self.bound.values.values() for size in value.shape}
        try:
            return evaluate(pattern, self.bound.facts())
        except UnprovenError:
            raise DiscardError(f"'{pattern.span.text}' cannot be computed") from None

    def foreseen_type(self, pattern: p.Pattern | None) -> int | None:
        """The type that a pattern settles, seen without making it."""
        match pattern:
            case p.Named() if pattern.slot in self.bound.values:
                return self.bound.values[pattern.slot].dtype
            case p.Named():
                types = {frozenset(guard.words & ELEMENT_TYPES.keys()) for guard in pattern.guards}
                words = types.pop() if len(types) == 1 else ()
                return ELEMENT_TYPES[min(words)] if words else self.foreseen_type(pattern.inner)
            case p.Op(settings={"to": p.Literal(value=int() as dtype)}):
                return dtype
            case p.Op():
                declared = schema(pattern.op, pattern.domain)
                if len(declared.result.types) == 1:
                    return declared.result.types[0]
                alike = (
                    x
                    for at, x in enumerate(pattern.inputs)
                    if declared.input(at).variable == declared.result.variable
                )
                if pattern not in self._types:
                    self._types[pattern] = next(filter(None, map(self.foreseen_type, alike)), None)
                return self._types[pattern]
        return None

    def partial_shape(self, pattern: p.Pattern | None) -> PartialShape | None:
        """What a pattern settles of its value's shape, seen without making it."""
        match pattern:
            case p.Named() if pattern.slot in self.bound.values:
                return self.bound.values[pattern.slot].shape
            case p.Named():
                fixed = (
                    guard for guard in pattern.guards if guard.shape is not None and "..." not in guard.shape
                )
                return next(
                    (self.bound.partial_shape(guard, 0) for guard in fixed), None
                ) or self.partial_shape(pattern.inner)
            case p.Choice():
                return self.partial_shape(self.choices.pick(pattern.options))
            case p.Op(op="Transpose", settings={"perm": p.Literal(value=tuple() as order)}):
                inner = self.partial_shape(pattern.inputs[0]) or ()
                return tuple(
                    inner[axis] if isinstance(axis, int) and axis < len(inner) else None for axis in order
                )
            case p.Op() if pattern.op in ("MatMul", "Softmax") or op_named(pattern.op).elementwise:
                ranks = (len(self.partial_shape(given) or ()) for given in pattern.inputs)
                return (None,) * max(ranks, default=0) or None
        return None
