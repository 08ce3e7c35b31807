"""The operands and settings of one op in a pattern, each drawn to fit those before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from matcher.fuzz.graphs.build import make
from matcher.fuzz.graphs.formula import (
    BOOL,
    DOUBLE,
    FLOAT,
    FLOATS,
    HALF,
    INT64,
    Apply,
    DiscardError,
    Value,
    data_of,
    in_order,
    is_constant,
    leaf,
    setting_type,
    type_text,
)
from matcher.fuzz.graphs.schemas import Formal, newest_opset, schema
from matcher.fuzz.instances.bindings import Request
from matcher.fuzz.instances.context import Context
from matcher.fuzz.instances.setting_data import SettingData, is_whole
from matcher.fuzz.values.settings import draw_setting, is_setting
from matcher.graph.operands import input_names, schema_of
from matcher.ops import defaults, op_named
from matcher.ops.sampling.site import Site
from patterns import pattern as p

CAST_TYPES = (FLOAT, HALF, DOUBLE, INT64, TensorProto.INT32, TensorProto.INT8, TensorProto.UINT8, BOOL)
# These shape the first operand, or the later ones, and so are settled before them.
_BEFORE_OPERANDS = ("perm", "transA", "transB", "to", "equation")
_AFTER_THE_FIRST = ("axis", "axes", "group", "num_heads", "kv_num_heads")
_BEFORE_THE_REST = ("kernel_shape", "auto_pad", "strides", "dilations", "allowzero", "steps", "starts")


class Step(p.Op):
    """An op that a `then` adds."""


@dataclass(frozen=True, eq=False)
class Given(p.Pattern):
    """A value that is made already."""

    value: Value


def make_node(context: Context, op: p.Op, want: Request, results: int = 0) -> Apply:
    with context.choices.at(op.span):
        node = _Arguments(context, op, want, results).node()
    context.bound.nodes += (node,)
    return node


def _is_number(pattern: p.Pattern | None) -> bool:
    return isinstance(pattern, p.Literal | p.Computed)


def _innermost(pattern: p.Pattern | None) -> p.Pattern | None:
    while isinstance(pattern, p.Named | p.Optional | p.Spread):
        (pattern,) = p.children(pattern)
    return pattern


class _Arguments:
    def __init__(self, context: Context, op: p.Op, want: Request, results: int) -> None:
        self._context, self._choices = context, context.choices
        self._op, self._want, self._results = op, want, results
        self._schema = schema(op.op, op.domain)
        self._name = f"{op.domain}.{op.op}" if op.domain else op.op
        self._sampler = op_named(self._name).sampler
        self._runs: dict[p.Slot, range] = {}
        self._patterns = self._input_patterns()
        self._open = {**self._unmentioned(), **op.settings}  # the settings that are yet to be settled
        self._settings: dict[str, Any] = {}
        self._known: dict[str, Any] = {}
        self._earlier: list[Value] = []
        self._data = SettingData(context, op, self._earlier)
        self._types: dict[str, int] = {}
        self._model = self._earlier_of_the_kind()

    def node(self) -> Apply:
        op, inputs = self._op, list[Value | None]([None] * len(self._patterns))
        self._preview()
        self._settle(_BEFORE_OPERANDS)
        self._choose_types()
        # Numbers take their type from the tensors, and a condition takes its shape from them.
        order = sorted(
            (at for at, pattern in enumerate(self._patterns) if pattern),
            key=lambda at: (_is_number(self._patterns[at]), self._schema.input(at).types == (BOOL,)),
        )
        for at in order:
            inputs[at] = self._operand(at)
            self._settle(_AFTER_THE_FIRST)
        if not self._earlier:
            raise DiscardError(f"{op.op} reads nothing, so it is folded before rules are matched")
        self._settle([*_BEFORE_THE_REST, *self._open])
        self._bind(inputs)
        derived = self._known.get("auto_pad", "").startswith("SAME")
        if derived and not isinstance(op.settings.get("pads"), p.Anything | None):
            raise DiscardError(f"{op.op} has no 'pads' where 'auto_pad' decides them")
        if op.op == "Split" and not self._settings.keys() & {"split", "num_outputs"} and not inputs[1:]:
            self._settings["num_outputs"] = self._results or 2  # which older opsets leave unsaid
        may_idle, must_run = op in self._context.may_idle, self._context.must_run
        made = make(op.op, inputs, self._without_implied(), op.domain, self._results, may_idle, must_run)
        if not self._sampler.fits(self._site(without="input")):
            raise DiscardError(f"{op.op} cannot take {type_text(self._earlier[0])} with its settings")
        if self._name in ("Shape", "Size"):
            self._context.bound.measured |= set(in_order(self._earlier))
        return replace(made, sealed=True) if isinstance(op, Step) else replace(made, required=True)

    def _without_implied(self) -> dict[str, Any]:
        """Exporters leave out what has its default, and must leave out `pads` beside `auto_pad`."""
        shapes, padded = [x.shape for x in self._earlier], self._known.get("auto_pad", "NOTSET") != "NOTSET"
        implied = {**defaults(self._name, newest_opset()), **self._sampler.implied(shapes), "axis": None}
        return {
            name: given
            for name, given in self._settings.items()
            if (data := data_of(given)) is None
            or data != implied.get(name)
            or not ((name == "pads" and padded) or self._choices.one_in(2))
        }

    def _input_patterns(self) -> list[p.Pattern | None]:
        op, declared, context = self._op, self._schema, self._context
        patterns: list[p.Pattern | None] = []
        for given in op.inputs:
            patterns += self._run(given, len(patterns)) if isinstance(given, p.Spread) else [given]
        patterns = [self._or_none(given) for given in patterns]
        most = max(declared.least, 2 + self._choices.below(2) if declared.variadic else len(declared.inputs))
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
                context.bound.present.setdefault(given.slot, True)
            elif (at >= declared.least or op.domain) and context.is_absent(given):
                patterns[at] = None
        while patterns and patterns[-1] is None:
            patterns.pop()
        return patterns

    def _or_none(self, pattern: p.Pattern | None) -> p.Pattern | None:
        if not (isinstance(pattern, p.Choice) and any(map(p.is_none, pattern.options))):
            return pattern
        with self._choices.at(pattern.span):
            return None if p.is_none(chosen := self._choices.vary("alternative", pattern.options)) else chosen

    def _run(self, spread: p.Spread, start: int) -> list[p.Pattern | None]:
        named = spread.inner if isinstance(spread.inner, p.Named) else None
        if named and named.slot in self._context.bound.data:
            return [Given(spread.span, value) for value in self._context.bound.data[named.slot]]
        with self._choices.at(spread.span):
            count = self._choices.vary("run", (2, 1, 3) if len(self._op.inputs) == 1 else (1, 0, 2))
        if named is None:
            return [p.Anything(spread.span)] * count
        self._runs[named.slot] = range(start, start + count)
        return [replace(named, slot=p.Slot(named.slot.name)) for _ in range(count)]

    def _unmentioned(self) -> dict[str, p.Pattern]:
        """The settings that `...` or `...rest` leaves open, and that this node has."""
        op, declared, opset = self._op, self._schema, self._context.opset
        if op.rest in self._context.bound.data:
            given = self._context.bound.data[op.rest].items()
            return {name: p.Literal(op.span, data) for name, data in given if name in declared.attributes}
        names = sorted(declared.attributes.keys() - op.settings.keys()) if op.open_ended or op.rest else []
        if opset and not op.domain and (older := schema_of(op.op, opset)):
            names = [name for name in names if name in older.attributes or name in input_names(op.op, opset)]
        needed = declared.required.union(self._sampler.needs) | {
            formal.name for formal in declared.inputs[: declared.least]
        }
        # A fixed `output_shape` hides the other attributes.
        return {
            name: p.Anything(op.span)
            for name in names
            if name in needed or self._sometimes(name, 5, likely=name != "output_shape" and not op.domain)
        }

    def _sometimes(self, name: str, one_in: int, likely: bool) -> bool:
        """Whether something optional is there. onnxruntime's own ops have much, and refuse most of it."""
        one_in *= 3 if self._op.domain else 1
        return self._choices.vary(f"has {name}", (False, *[likely] * (one_in - 2), True))

    def _earlier_of_the_kind(self) -> Apply | None:
        """A node that gave the wanted shape. Doing as it did is the likeliest way to give that again."""
        if op_named(self._name).elementwise:
            return None
        alike = (
            node
            for node in self._context.bound.nodes
            if (node.op, node.shape, len(node.inputs)) == (self._op.op, self._want.shape, len(self._patterns))
        )
        return model if (model := next(alike, None)) and self._choices.below(3) < 2 else None

    def _preview(self) -> None:
        """Note the constants that are settled before any operand is made, and the lengths of lists."""
        names = [self._schema.input(at).name for at in range(len(self._patterns))]
        for name, pattern in {**dict(zip(names, self._patterns, strict=True)), **self._open}.items():
            if isinstance(pattern, p.Choice) and all(
                isinstance(option, p.Literal) for option in pattern.options
            ):
                with self._choices.at(pattern.span):
                    pattern = self._choices.vary("alternative", pattern.options)
                if name in self._open:
                    self._open[name] = pattern
                else:
                    self._patterns[names.index(name)] = pattern
            if (data := self._data.foreseen(pattern)) is not None and (
                name in self._open or is_setting(self._name, name)
            ):
                self._known[name] = data

    def _choose_types(self) -> None:
        declared, want = self._schema, self._want
        if want.dtype in declared.result.types and self._name != "QuantizeLinear":
            self._types[declared.result.variable] = want.dtype
        for at, pattern in enumerate(self._patterns):
            formal = declared.input(at)
            if (
                formal.variable not in self._types
                and (dtype := self._context.foreseen_type(pattern)) in formal.types
            ):
                self._types[formal.variable] = dtype
        if self._name not in ("Cast", "CastLike") or "T1" in self._types:
            return
        to, source = self._known.get("to", want.dtype), _innermost(self._patterns[0])
        is_free = isinstance(source, p.Anything) or (isinstance(source, p.Op) and source.op == "Cast")
        if is_free and not isinstance(self._op, Step):
            options = [dtype for dtype in CAST_TYPES if dtype != to]
        else:
            options = [FLOAT] if to != FLOAT else [HALF, DOUBLE]
        self._types["T1"] = self._choices.vary("from", options)
        self._types["T1"] = self._choices.edge("type", CAST_TYPES) or self._types["T1"]

    def _operand(self, at: int) -> Value:
        formal, pattern = self._schema.input(at), self._patterns[at]
        assert pattern is not None
        if not formal.types:
            raise DiscardError(
                f"the fuzzer makes no value of the type that {self._op.op} takes as its {formal.name}"
            )
        want = self._operand_want(formal, at)
        if isinstance(pattern, p.Items) or (
            isinstance(pattern, p.Computed) and pattern.function == "List" and want.data
        ):
            made: Value = leaf("", "literal", self._data.datum(formal.name, pattern, want.data), want.dtype)
        else:
            made = self._context.value(pattern, want)
        self._types[formal.variable] = made.dtype
        self._earlier.append(made)
        if is_setting(self._name, formal.name) and (data := data_of(made)) is not None:
            self._known[formal.name] = data
        return made

    def _operand_want(self, formal: Formal, at: int) -> Request:
        op, wanted, earlier = self._name, self._want, self._earlier
        dtype = self._types.get(formal.variable) or self._usual_type(formal)
        want = Request(dtype, wanted.shape, positive=formal.name.endswith("var"))
        if op == "Shape" and wanted.data:
            self._known["whole sizes"] = True
            return replace(want, shape=tuple(abs(size) or 1 for size in wanted.data()), exact=True)
        if earlier and is_setting(self._name, formal.name):
            if any(isinstance(part, p.Op) for part in p.walk(self._patterns[at] or self._op)):
                self._known["whole sizes"] = True
            return replace(want, shape=(), data=partial(self._draw, formal.name))
        if earlier and formal.name == "indices" and isinstance(self._op, Step):
            bound = min(earlier[0].shape, default=1)
            return replace(want, data=lambda: self._context.values.indices((), bound))
        if self._model and (like := self._model.inputs[at]):
            want = replace(want, shape=like.shape, exact=True)
        elif earlier:
            want = replace(want, shape=self._sampler.later(self._site(), formal.name))
        else:
            want = replace(want, shape=self._sampler.first(self._site()))
        want = replace(want, exact=want.exact or "num_heads" in self._schema.required)
        if formal.name == "position_ids":
            want = replace(want, data=partial(np.zeros, want.shape))
        if earlier and formal.name == "indices":
            sizes, axis = earlier[0].shape, {**defaults(op, newest_opset()), **self._known}.get("axis")
            has_axis = isinstance(axis, int) and -len(sizes) <= axis < len(sizes)
            want = replace(want, extent=sizes[axis or 0] if has_axis else min(sizes, default=1))
        elif not earlier and op_named(op).elementwise and want.dtype not in (BOOL, *FLOATS):
            want = replace(want, extent=wanted.extent)
        return replace(want, beside="" if all(map(is_constant, earlier)) else op)

    def _usual_type(self, formal: Formal) -> int:
        if FLOAT in formal.types and (other := self._choices.edge("type", formal.types[:0:-1])):
            return other
        if self._want.dtype in formal.types and self._want.dtype in FLOATS:
            return self._want.dtype
        eight_bits = [dtype for dtype in (TensorProto.UINT8, TensorProto.INT8) if dtype in formal.types]
        is_quantized = eight_bits and formal.types[0] != BOOL and FLOAT not in formal.types
        return self._choices.vary("type", eight_bits) if is_quantized else formal.types[0]

    def _site(self, without: str = "") -> Site:
        context, want, patterns = self._context, self._want, dict(enumerate(self._patterns))
        known = {key: data for key, data in self._known.items() if is_whole(data) or not without}
        previous = next((node.settings for node in context.bound.nodes[::-1] if node.op == self._op.op), {})
        return Site(
            self._choices,
            partial(context.values.scalar, is_setting=True),
            self._want.shape,
            [value.shape for value in self._earlier],
            {key: data for key, data in known.items() if key != without},
            [self._schema.input(at).name for at, pattern in patterns.items() if pattern],
            lambda at: context.partial_shape(patterns.get(at)),
            context.bound.partial_shape(want.guard, len(want.shape)) if want.guard else None,
            self._results,
            isinstance(self._op, Step),
            {name: data_of(given) for name, given in previous.items()},
        )

    def _draw(self, name: str) -> Any:
        if name == "to":
            return self._want.dtype
        if self._model and name in self._model.settings and self._choices.below(4) < 3:
            return data_of(self._model.settings[name])
        site, listed = self._site(without=name), self._known.get(name)
        if not site.shapes:  # the wanted shape stands for the operand
            rank = len((name == "perm" and listed) or site.foreseen(0) or site.want)
            site = replace(site, shapes=[site.wanted(rank)])
        if name == "shape" and listed:
            site = replace(site, sketch=tuple(size if size and size > 0 else None for size in listed))
        # Under the name of the setting, since those of a `...` share their place in the rule.
        with self._choices.at((self._op.span, name)):
            return draw_setting(self._name, name, site)

    def _settle(self, names: Sequence[str]) -> None:
        for name in names:
            pattern = self._open.get(name)
            reads_operands = pattern and any(isinstance(part, p.Computed) for part in p.walk(pattern))
            if pattern is None or (
                reads_operands and not self._earlier and self._data.foreseen(pattern) is None
            ):
                continue
            del self._open[name]
            with self._choices.at(pattern.span):
                given = self._setting(name, pattern)
            if given is None:
                self._known.pop(name, None)
                continue
            self._settings[name] = given
            if (data := data_of(given)) is not None:
                self._known[name] = data

    def _setting(self, name: str, pattern: p.Pattern) -> Any:
        """Plain data, or a value where the setting is an input that other ops of the formula may read."""
        context, free = self._context, partial(self._draw, name)
        if isinstance(pattern, p.Optional):
            return None if context.is_absent(pattern) else self._setting(name, pattern.present)
        kind = self._schema.attributes.get(name, "FLOAT")
        is_input = any(formal.name == name for formal in self._schema.inputs)
        is_computed = isinstance(_innermost(pattern), p.Op | p.Result)
        if not is_computed and not (kind == "FLOAT" and isinstance(pattern, p.Named)):
            return self._data.datum(name, pattern, free)
        first = self._earlier[0] if self._earlier else None
        dtype = FLOAT if self._op.domain else setting_type(self._op.op, name, first)
        made = context.value(pattern, Request(dtype, (), data=free))
        return made if (is_input and made.dtype == dtype) or not is_constant(made) else data_of(made)

    def _bind(self, inputs: Sequence[Value | None]) -> None:
        bound, op = self._context.bound, self._op
        for slot, run in self._runs.items():
            bound.data[slot] = tuple(inputs[at] for at in run)
        if op.rest:
            unmentioned = {name: data for name, data in self._settings.items() if name not in op.settings}
            bound.data.setdefault(op.rest, unmentioned)
