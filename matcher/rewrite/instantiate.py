"""Write a pattern out as new nodes, from the bindings of a match."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.engine.search.conditions import OperandFacts, as_known, facts_of
from matcher.engine.search.operands import Known, Operand, Rest
from matcher.engine.search.terms import virtual_term
from matcher.graph.builder import Builder, BuildError
from matcher.graph.dims import Symbolic
from matcher.graph.operands import schema_of
from matcher.normalize.inference import infer
from matcher.rewrite.constants import constant_of, folded, is_small, release_inputs
from matcher.rewrite.lengths import lengths_as_value
from matcher.rewrite.spelling import formal_types, typed, write_op
from patterns import pattern as p
from patterns.data import UnprovenError, items, plain
from patterns.evaluation import evaluate
from patterns.functions import ARITHMETIC

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


class Instantiator:
    """Raises BuildError for what the bindings do not determine. None stands for an absent operand.

    A `replacement` is that of `emit` or `rewrite`: there `_` is absent, and of alternatives the first that
    can be built is taken. The values in `replaced` are built anew where the pattern names them.
    """

    def __init__(
        self,
        builder: Builder,
        bindings: Mapping[p.Slot, Any],
        dtype: ir.DataType | None,
        replaced: Sequence[ir.Value] = (),
        replacement: bool = False,
    ) -> None:
        self._builder, self._replacement = builder, replacement
        self._facts = facts_of(bindings, builder.opset)
        gone = {id(thing) for value in replaced for thing in (value, value.producer())}
        self._bindings = {slot: bound for slot, bound in bindings.items() if id(bound) not in gone}
        self._results: dict[p.Slot, Sequence[ir.Value]] = {}
        self._real_values: dict[Operand, ir.Value] = {}
        self._dtype = dtype or ir.DataType.FLOAT  # of a literal with no tensor beside it

    def value(self, pattern: p.Pattern, dtype: ir.DataType | None = None) -> ir.Value:
        if (operand := self._operand(pattern)) is None:
            raise BuildError(f"'{pattern.span.text}' is absent")
        return self._tensor(operand, dtype or self._dtype)

    def _operand(self, pattern: p.Pattern) -> Operand | None:
        match pattern:
            case p.Anything() if self._replacement:
                return None
            case p.Computed(function="If"):
                holds = self._computed(p.Computed(pattern.arguments[0].span, "all", pattern.arguments[:1]))
                return self._operand(pattern.arguments[1 if holds == Known(True) else 2])
            case p.Literal() | p.Computed() | p.Items():
                return self._computed(pattern)
            case p.Optional() if self._replacement or not isinstance(pattern.present, p.Anything):
                return (
                    self._operand(pattern.present)
                    if self._left_out(pattern) is None
                    else self._default(pattern)
                )
            case p.Named() if pattern.slot in self._bindings or not isinstance(pattern.inner, p.Anything):
                if pattern.slot not in self._bindings:
                    self._bindings[pattern.slot] = self._operand(pattern.inner)
                return self._real(self._bindings[pattern.slot])
            case p.Choice():
                return self._first_of(pattern.options if self._replacement else pattern.options[:1])
            case p.Result():
                return self._result(pattern)
            case p.Op(open_ended=False):
                return self._op(pattern)
        name = pattern.slot.name if isinstance(pattern, p.Named) else pattern.span.text
        raise BuildError(f"the match does not determine '{name}'")

    def _computed(self, pattern: p.Pattern) -> Operand | None:
        try:
            found = evaluate(pattern, self._facts)
        except UnprovenError as error:
            raise BuildError(f"'{pattern.span.text}' cannot be computed: {error}") from None
        if found is None or isinstance(found, np.ndarray):
            return None if found is None else Known(found)
        if any(isinstance(item, OperandFacts) for item in items(found)):
            return Known(tuple(getattr(item, "operand", item) for item in found))
        return as_known(found)

    def _first_of(self, options: Sequence[p.Pattern]) -> Operand | None:
        try:
            return self._operand(options[0])
        except BuildError:
            if len(options) == 1:
                raise
        return self._first_of(options[1:])

    def _result(self, result: p.Result) -> ir.Value:
        if isinstance(node := self._bindings.get(result.slot), ir.Node) and result.index < len(node.outputs):
            return node.outputs[result.index]
        if result.slot not in self._results:
            self._results[result.slot] = self._written(result.op, result.count)
        return self._results[result.slot][result.index]

    def _left_out(self, pattern: p.Pattern | None) -> p.Literal | None:
        """The default of an optional operand that is absent. A multiple of an absent 0 is absent too."""
        match pattern:
            case p.Optional() if not self._bindings.get(pattern.slot):
                return (
                    pattern.default
                    if self._replacement or not isinstance(pattern.present, p.Anything)
                    else None
                )
            case p.Named() if pattern.slot not in self._bindings:
                return self._left_out(pattern.inner)
            case p.Op(op="Mul" | "Div" | "Neg", domain=""):
                factors = (
                    self._left_out(given) for given in pattern.inputs[: 2 if pattern.op == "Mul" else 1]
                )
                return next((factor for factor in factors if factor and factor.value == 0), None)
        return None

    def _default(self, optional: p.Optional) -> Known | None:
        """In the shape of its guard, where that is fixed."""
        if (default := optional.default.value) is None:
            return None
        named = (part for part in p.walk(optional.present) if isinstance(part, p.Named))
        for shape in (guard.shape for part in named for guard in part.guards if guard.shape):
            sizes: list[Any] = [
                self._bindings.get(axis) if isinstance(axis, p.Slot) else axis for axis in shape
            ]
            if all(isinstance(size, int) for size in sizes):
                return Known(np.full(sizes, default))
        return Known(default)

    def _real(self, operand: Operand | Rest | None) -> Operand | None:
        if isinstance(operand, Rest):
            raise BuildError("attributes are passed on with '...' before their name")
        if operand is None or (term := virtual_term(operand)) is None:
            return operand
        if operand not in self._real_values:
            inputs = [self._real(given) for given in term.inputs]
            self._real_values[operand] = self._node(term.op, inputs, term.given)[0]
        return self._real_values[operand]

    def _op(self, op: p.Op) -> Operand | None:
        if op.domain or op.op not in ARITHMETIC:
            passes_absence = not op.domain and op.inputs and self._is_none(op.inputs[0])
            return None if passes_absence else self._written(op, 1)[0]
        for position in (1, 0) if op.op in ("Add", "Mul") else (1,) if op.op in _NEUTRAL else ():
            left_out, other = self._left_out(op.inputs[position]), op.inputs[1 - position]
            if other and left_out and left_out.value == _NEUTRAL[op.op]:
                return self._operand(other)
        operands = [self._operand(given) for given in op.inputs if given]
        if any(operand is None for operand in operands):
            return None
        if all(isinstance(operand, Known) for operand in operands):
            facts = [OperandFacts(operand).contents() for operand in operands if operand]
            return self._computed(
                p.Computed(op.span, op.op, tuple(p.Literal(op.span, data) for data in facts))
            )
        return self._node(op.op, operands, {})[0]

    def _is_none(self, pattern: p.Pattern | None) -> bool:
        """Whether this is an absent operand with no default, or is made from one."""
        if isinstance(pattern, p.Op) and not pattern.domain:
            return any(map(self._is_none, pattern.inputs if pattern.op in ARITHMETIC else pattern.inputs[:1]))
        return p.is_none(self._left_out(pattern))

    def _written(self, op: p.Op, results: int) -> Sequence[ir.Value]:
        schema = None if op.domain else schema_of(op.op, self._builder.opset)
        inputs: list[Operand | None] = []
        for position, given in enumerate(op.inputs):
            required = schema is not None and position < schema.min_input
            if isinstance(given, p.Spread):
                inputs += self._run(given)
            else:
                inputs.append(
                    self._operand(given) if given and (required or not self._left_out(given)) else None
                )
        if schema is not None and schema.max_input > len(schema.inputs):  # variadic, so there are no gaps
            inputs = [given for given in inputs if given is not None]
        rest = self._bindings.get(op.rest) if op.rest else Rest.of({})
        if not isinstance(rest, Rest):
            raise BuildError(f"the match does not determine the attributes of {op.op}")
        settings = {
            **rest.settings,
            **{name: _plain(self._setting(value)) for name, value in op.settings.items()},
        }
        present = {name: setting for name, setting in settings.items() if setting is not None}
        return self._node(op.op, inputs, present, op.domain, results)

    def _run(self, spread: p.Spread) -> list[Operand]:
        run = self._operand(spread.inner)
        if not isinstance(run, Known) or not isinstance(run.data, tuple):
            raise BuildError(f"'{spread.inner.span.text}' is no run of inputs")
        return [item if isinstance(item, ir.Value) else Known(item) for item in run.data]

    def _setting(self, pattern: p.Pattern) -> Operand | None:
        if isinstance(pattern, p.Computed) and pattern.function in ARITHMETIC:
            try:
                return self._lengths(self._computed(pattern))
            except BuildError:  # its operands may be ops
                pattern = p.Op(pattern.span, pattern.function, pattern.arguments)
        return self._lengths(self._operand(pattern))

    def _lengths(self, operand: Operand | None) -> Operand | None:
        """Sizes that vary are computed at run time."""
        if isinstance(operand, Known) and not isinstance(operand.data, np.ndarray):
            varies = any(isinstance(item, Symbolic) for item in items(operand.data))
            return lengths_as_value(self._builder, plain(operand.data)) if varies else operand
        return operand

    def _node(
        self,
        op: str,
        inputs: Sequence[Operand | None],
        settings: Mapping[str, Operand],
        domain: str = "",
        results: int = 1,
    ) -> Sequence[ir.Value]:
        values = [
            self._tensor(given, self._type_at(op, domain, inputs, position)) if given else None
            for position, given in enumerate(inputs)
        ]
        node = write_op(self._builder, op, values, settings, domain, results)
        infer(node, self._builder.opset)
        if not is_small(node) or (constants := folded(node, self._builder)) is None:
            return node.outputs
        release_inputs(self._builder.nodes.pop())
        return constants

    def _type_at(self, op: str, domain: str, inputs: Sequence[Operand | None], position: int) -> ir.DataType:
        """The type of a literal: that of its siblings, or the one that the op asks for."""
        given = inputs[position]
        known = {
            at: value.dtype for at, value in enumerate(inputs) if isinstance(value, ir.Value) and value.dtype
        }
        beside = next(iter(known.values()), self._dtype)
        variable, types = formal_types(domain, op, position, self._builder.opset)
        if not isinstance(given, Known) or not types:
            return beside
        for at, dtype in known.items():
            if formal_types(domain, op, at, self._builder.opset)[0] == variable:
                return dtype
        whole_types = [name for name in ("int64", "int32") if f"tensor({name})" in types]
        if len(types) == 1 and (name := next(iter(types))).startswith("tensor("):
            return ir.DataType[name[len("tensor(") : -1].upper()]
        if whole_types and "tensor(float)" not in types:
            return ir.DataType[whole_types[0].upper()]
        is_whole = not isinstance(given.data, np.ndarray) and all(
            isinstance(item, int | Symbolic) for item in items(given.data)
        )
        if is_whole and "int64" in whole_types and (isinstance(given.data, tuple) or op in ("Cast", "Range")):
            return ir.DataType.INT64
        return given.dtype or (beside if domain or op == "Pow" else self._dtype)

    def _tensor(self, operand: Operand, dtype: ir.DataType) -> ir.Value:
        if isinstance(operand, ir.Value):
            return operand
        if isinstance(lengths := self._lengths(operand), ir.Value):
            return (
                lengths
                if dtype == lengths.dtype
                else self._node("Cast", [lengths], {"to": Known(int(dtype))})[0]
            )
        data = np.mod(np.array(operand.data, np.int64), operand.rank) if operand.rank else operand.data
        return constant_of(self._builder.graph, typed(data, dtype))


def _plain(setting: Operand | None) -> Operand | None:
    return replace(setting, data=plain(setting.data)) if isinstance(setting, Known) else setting
