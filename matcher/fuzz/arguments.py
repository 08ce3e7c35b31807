"""The operands and settings of one op in a pattern, each drawn to fit those before it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import TensorProto

from matcher.fuzz import attention_hints, hints, open_settings
from matcher.fuzz.bindings import Want
from matcher.fuzz.build import make
from matcher.fuzz.formula import (
    BOOL,
    DOUBLE,
    FLOAT,
    FLOATS,
    HALF,
    INT64,
    Apply,
    MisfitError,
    Shape,
    Value,
    data_of,
    in_order,
    is_constant,
    leaf,
    setting_type,
)
from matcher.fuzz.schemas import Formal, schema
from matcher.fuzz.setting_data import SettingData, is_whole
from matcher.graph.operands import input_names, schema_of
from matcher.ops import op_named
from patterns import pattern as p

if TYPE_CHECKING:
    from matcher.fuzz.generate import Generator

CAST_TYPES = (FLOAT, HALF, DOUBLE, INT64, TensorProto.INT32, TensorProto.INT8, TensorProto.UINT8, BOOL)


class Step(p.Op):
    """An op that a `then` adds."""


@dataclass(frozen=True, eq=False)
class Given(p.Pattern):
    """A value that is made already."""

    value: Value


def make_node(generator: Generator, op: p.Op, want: Want, results: int = 0) -> Apply:
    with generator.dice.at(op.span):
        node = _Arguments(generator, op, want, results).node()
    generator.bound.nodes += (node,)
    return node


def _is_number(pattern: p.Pattern | None) -> bool:
    return isinstance(pattern, p.Literal | p.Computed)


def _innermost(pattern: p.Pattern | None) -> p.Pattern | None:
    while isinstance(pattern, p.Named | p.Optional | p.Spread):
        (pattern,) = p.children(pattern)
    return pattern


class _Arguments:
    def __init__(self, generator: Generator, op: p.Op, want: Want, results: int) -> None:
        self._generator, self._dice = generator, generator.dice
        self._op, self._want, self._results = op, want, results
        self._schema = schema(op.op, op.domain)
        self._name = f"{op.domain}.{op.op}" if op.domain else op.op
        self._runs: dict[p.Slot, range] = {}
        self._patterns = self._input_patterns()
        self._open = {**self._unmentioned(), **op.settings}  # the settings that are yet to be settled
        self._settings: dict[str, Any] = {}
        self._known: dict[str, Any] = {}
        self._earlier: list[Value] = []
        self._data = SettingData(generator, op, self._earlier)
        self._types: dict[str, int] = {}
        self._model = self._earlier_of_the_kind()

    def node(self) -> Apply:
        op, inputs = self._op, list[Value | None]([None] * len(self._patterns))
        self._preview()
        self._settle(open_settings.BEFORE_OPERANDS)
        self._choose_types()
        # Numbers take their type from the tensors, and a condition takes its shape from them.
        order = sorted(
            (at for at, pattern in enumerate(self._patterns) if pattern),
            key=lambda at: (_is_number(self._patterns[at]), self._schema.input(at).types == (BOOL,)),
        )
        for at in order:
            inputs[at] = self._operand(at)
            self._settle(open_settings.AFTER_THE_FIRST)
        if not self._earlier:
            raise MisfitError(f"{op.op} reads nothing, so it is folded before rules are matched")
        if op.op in hints.CONVOLUTIONS and self._earlier[1:]:
            self._known["window"] = self._earlier[1].shape[2:]
        self._settle(open_settings.in_drawing_order(list(self._open)))
        self._bind(inputs)
        derived = self._known.get("auto_pad", "").startswith("SAME")
        if derived and not isinstance(op.settings.get("pads"), p.Anything | None):
            raise MisfitError(f"{op.op} has no 'pads' where 'auto_pad' decides them")
        first = self._earlier[0].shape
        settings = open_settings.without_implied(self._name, self._settings, first, self._known, self._dice)
        made = make(
            op.op,
            inputs,
            settings,
            op.domain,
            self._results,
            op in self._generator.may_idle,
            self._generator.must_run,
        )
        if self._name in ("Shape", "Size"):
            self._generator.bound.measured |= set(in_order(self._earlier))
        return replace(made, sealed=True) if isinstance(op, Step) else replace(made, required=True)

    def _input_patterns(self) -> list[p.Pattern | None]:
        op, declared, generator = self._op, self._schema, self._generator
        patterns: list[p.Pattern | None] = []
        for given in op.inputs:
            patterns += self._run(given, len(patterns)) if isinstance(given, p.Spread) else [given]
        patterns = [self._or_none(given) for given in patterns]
        most = max(declared.least, 2 + self._dice.below(2) if declared.variadic else len(declared.inputs))
        for at in range(len(patterns), most if op.open_ended else 0):
            name = declared.input(at).name
            needed = not declared.input(at).optional and (
                at < declared.least or not (declared.variadic and op.domain)
            )
            is_there = name not in declared.attributes and (
                needed or self._sometimes(name, 3, likely=name in ("key", "value"))
            )
            patterns.append(p.Anything(op.span) if is_there else None)
        for at, given in enumerate(patterns):
            has_value = isinstance(given, p.Optional) and not p.is_none(given.default)
            needed = at < declared.least and not (has_value and op_named(self._name).elementwise)
            if isinstance(given, p.Optional) and (needed or (declared.variadic and not op.domain)):
                generator.bound.present.setdefault(given.slot, True)
            elif (at >= declared.least or op.domain) and generator.is_absent(given):
                patterns[at] = None
        while patterns and patterns[-1] is None:
            patterns.pop()
        return patterns

    def _or_none(self, pattern: p.Pattern | None) -> p.Pattern | None:
        if not (isinstance(pattern, p.Choice) and any(map(p.is_none, pattern.options))):
            return pattern
        with self._dice.at(pattern.span):
            return None if p.is_none(chosen := self._dice.vary("alternative", pattern.options)) else chosen

    def _run(self, spread: p.Spread, start: int) -> list[p.Pattern | None]:
        named = spread.inner if isinstance(spread.inner, p.Named) else None
        if named and named.slot in self._generator.bound.data:
            return [Given(spread.span, value) for value in self._generator.bound.data[named.slot]]
        with self._dice.at(spread.span):
            count = self._dice.vary("run", (2, 1, 3) if len(self._op.inputs) == 1 else (1, 0, 2))
        if named is None:
            return [p.Anything(spread.span)] * count
        self._runs[named.slot] = range(start, start + count)
        return [replace(named, slot=p.Slot(named.slot.name)) for _ in range(count)]

    def _unmentioned(self) -> dict[str, p.Pattern]:
        """The settings that `...` or `...rest` leaves open, and that this node has."""
        op, declared, opset = self._op, self._schema, self._generator.opset
        if op.rest in self._generator.bound.data:
            given = self._generator.bound.data[op.rest].items()
            return {name: p.Literal(op.span, data) for name, data in given if name in declared.attributes}
        names = sorted(declared.attributes.keys() - op.settings.keys()) if op.open_ended or op.rest else []
        if opset and not op.domain and (older := schema_of(op.op, opset)):
            names = [name for name in names if name in older.attributes or name in input_names(op.op, opset)]
        needed = declared.required | {formal.name for formal in declared.inputs[: declared.least]}
        # A fixed `output_shape` hides the other attributes.
        return {
            name: p.Anything(op.span)
            for name in names
            if name in needed or self._sometimes(name, 5, likely=name != "output_shape" and not op.domain)
        }

    def _sometimes(self, name: str, one_in: int, likely: bool) -> bool:
        """Whether something optional is there. onnxruntime's own ops have much, and refuse most of it."""
        one_in *= 3 if self._op.domain else 1
        return self._dice.vary(f"has {name}", (False, *[likely] * (one_in - 2), True))

    def _earlier_of_the_kind(self) -> Apply | None:
        """A node that gave the wanted shape. Doing as it did is the likeliest way to give that again."""
        if op_named(self._name).elementwise:
            return None
        alike = (
            node
            for node in self._generator.bound.nodes
            if (node.op, node.shape, len(node.inputs)) == (self._op.op, self._want.shape, len(self._patterns))
        )
        return model if (model := next(alike, None)) and self._dice.below(3) < 2 else None

    def _preview(self) -> None:
        """Note the constants that are settled before any operand is made, and the lengths of lists."""
        names = [self._schema.input(at).name for at in range(len(self._patterns))]
        for name, pattern in {**dict(zip(names, self._patterns, strict=True)), **self._open}.items():
            if isinstance(pattern, p.Choice) and all(
                isinstance(option, p.Literal) for option in pattern.options
            ):
                with self._dice.at(pattern.span):
                    pattern = self._dice.vary("alternative", pattern.options)
                if name in self._open:
                    self._open[name] = pattern
                else:
                    self._patterns[names.index(name)] = pattern
            if (data := self._data.foreseen(pattern)) is not None and (
                name in self._open or open_settings.is_drawn(name)
            ):
                self._known[name] = data

    def _choose_types(self) -> None:
        declared, want = self._schema, self._want
        if want.dtype in declared.result.types and self._name != "QuantizeLinear":
            self._types[declared.result.variable] = want.dtype
        if self._name not in ("Cast", "CastLike"):
            return
        to, source = self._known.get("to", want.dtype), _innermost(self._patterns[0])
        is_free = isinstance(source, p.Anything) or (isinstance(source, p.Op) and source.op == "Cast")
        if is_free and not isinstance(self._op, Step):
            options = [dtype for dtype in CAST_TYPES if dtype != to]
        else:
            options = [FLOAT] if to != FLOAT else [HALF, DOUBLE]
        self._types["T1"] = self._dice.vary("from", options)

    def _operand(self, at: int) -> Value:
        formal, pattern = self._schema.input(at), self._patterns[at]
        assert pattern is not None
        if not formal.types:
            raise MisfitError(
                f"the fuzzer makes no value of the type that {self._op.op} takes as its {formal.name}"
            )
        want = self._operand_want(formal, at)
        if isinstance(pattern, p.Items) or (
            isinstance(pattern, p.Computed) and pattern.function == "List" and want.data
        ):
            made: Value = leaf("", "literal", self._data.datum(formal.name, pattern, want.data), want.dtype)
        else:
            made = self._generator.value(pattern, want)
        self._types[formal.variable] = made.dtype
        self._earlier.append(made)
        if formal.name == "past_key" and len(made.shape) == 4:
            self._known["cached"] = made.shape[2]
        if open_settings.is_drawn(formal.name) and (data := data_of(made)) is not None:
            self._known[formal.name] = data
        return made

    def _operand_want(self, formal: Formal, at: int) -> Want:
        op, wanted, earlier = self._name, self._want, self._earlier
        dtype = self._types.get(formal.variable) or self._usual_type(formal)
        want = Want(dtype, wanted.shape, positive=formal.name.endswith("var"))
        if op == "Shape" and wanted.data:
            self._known["whole sizes"] = True
            return replace(want, shape=tuple(abs(size) or 1 for size in wanted.data()), exact=True)
        if earlier and open_settings.is_drawn(formal.name):
            if any(isinstance(part, p.Op) for part in p.walk(self._patterns[at] or self._op)):
                self._known["whole sizes"] = True
            return replace(want, shape=(), data=partial(self._draw, formal.name))
        if earlier and formal.name == "indices" and isinstance(self._op, Step):
            bound = min(earlier[0].shape, default=1)
            return replace(want, data=lambda: self._generator.values.indices((), bound))
        if self._model and (like := self._model.inputs[at]):
            want = replace(want, shape=like.shape, exact=True)
        elif (
            attention_hints.takes_heads(self._op.op, self._op.domain)
            and (shape := self._by_heads(formal)) is not None
        ):
            want = replace(want, shape=shape, exact=True)
        elif earlier:
            want = replace(
                want,
                shape=hints.later_operand(op, formal.name, wanted.shape, earlier, self._known, self._dice),
            )
        else:
            outline = None if op_named(op).elementwise else self._outline(at)
            want = replace(
                want, shape=hints.first_operand(op, wanted.shape, self._known, outline, self._dice)
            )
        if formal.name == "position_ids":
            want = replace(want, data=partial(np.zeros, want.shape))
        if earlier and formal.name == "indices":
            want = replace(want, extent=min(earlier[0].shape, default=1))
        return replace(want, beside="" if all(map(is_constant, earlier)) else op)

    def _by_heads(self, formal: Formal) -> Shape | None:
        if self._earlier:
            return attention_hints.later_operand(formal.name, self._earlier, self._known)
        given = {self._schema.input(at).name for at, pattern in enumerate(self._patterns) if pattern}
        self._known["cached"] = attention_hints.PAST * ("past_key" in given)
        self._known["packed"] = "kv_num_heads" in self._schema.attributes and "key" not in given
        rows = hints.with_rank(self._want.shape, 3, self._dice)
        return attention_hints.queries(self._op.op, self._op.domain, rows)

    def _usual_type(self, formal: Formal) -> int:
        if self._want.dtype in formal.types and self._want.dtype in FLOATS:
            return self._want.dtype
        eight_bits = [dtype for dtype in (TensorProto.UINT8, TensorProto.INT8) if dtype in formal.types]
        is_quantized = eight_bits and formal.types[0] != BOOL and FLOAT not in formal.types
        return self._dice.vary("type", eight_bits) if is_quantized else formal.types[0]

    def _outline(self, at: int) -> hints.Outline | None:
        """A filter has the rank of its image."""
        patterns = self._patterns[:2] if hints.is_windowed(self._op.op) else self._patterns[at : at + 1]
        return next(filter(None, map(self._generator.outline, patterns)), None)

    def _draw(self, name: str) -> Any:
        if name == "to":
            return self._want.dtype
        if self._model and name in self._model.settings and self._dice.below(4) < 3:
            return data_of(self._model.settings[name])
        generator, want = self._generator, self._want
        first = self._earlier[0].shape if self._earlier else want.shape
        if not self._earlier and (outline := generator.outline(self._patterns[0])):
            first = hints.with_rank(first, len(outline), self._dice)
        listed = self._known.get(name)
        outline = (
            tuple(size if size and size > 0 else None for size in listed)
            if name == "shape" and listed
            else None
        )
        site = open_settings.Site(
            self._op.op,
            self._op.domain,
            hints.with_rank(first, len(listed), self._dice) if name == "perm" and listed else first,
            want.shape,
            {key: data for key, data in self._known.items() if key != name and is_whole(data)},
            self._dice,
            generator.values,
            outline or want.outline,
            self._results,
            isinstance(self._op, Step),
            next((node for node in generator.bound.nodes[::-1] if node.op == self._op.op), None),
        )
        # Under the name of the setting, since those of a `...` share their place in the rule.
        with self._dice.at((self._op.span, name)):
            return open_settings.draw(name, site)

    def _settle(self, names: Sequence[str]) -> None:
        for name in names:
            pattern = self._open.get(name)
            reads_operands = pattern and any(isinstance(part, p.Computed) for part in p.walk(pattern))
            if pattern is None or (
                reads_operands and not self._earlier and self._data.foreseen(pattern) is None
            ):
                continue
            del self._open[name]
            with self._dice.at(pattern.span):
                given = self._setting(name, pattern)
            if given is None:
                self._known.pop(name, None)
                continue
            self._settings[name] = given
            if (data := data_of(given)) is not None:
                self._known[name] = data

    def _setting(self, name: str, pattern: p.Pattern) -> Any:
        """Plain data, or a value where the setting is an input that other ops of the formula may read."""
        generator, free = self._generator, partial(self._draw, name)
        if isinstance(pattern, p.Optional):
            return None if generator.is_absent(pattern) else self._setting(name, pattern.present)
        kind = self._schema.attributes.get(name, "FLOAT")
        is_input = any(formal.name == name for formal in self._schema.inputs)
        is_computed = isinstance(_innermost(pattern), p.Op | p.Result)
        if not is_computed and not (kind == "FLOAT" and isinstance(pattern, p.Named)):
            return self._data.datum(name, pattern, free)
        first = self._earlier[0] if self._earlier else None
        dtype = FLOAT if self._op.domain else setting_type(self._op.op, name, first)
        made = generator.value(pattern, Want(dtype, (), data=free))
        return made if (is_input and made.dtype == dtype) or not is_constant(made) else data_of(made)

    def _bind(self, inputs: Sequence[Value | None]) -> None:
        bound, op = self._generator.bound, self._op
        for slot, run in self._runs.items():
            bound.data[slot] = tuple(inputs[at] for at in run)
        if op.rest:
            unmentioned = {name: data for name, data in self._settings.items() if name not in op.settings}
            bound.data.setdefault(op.rest, unmentioned)
