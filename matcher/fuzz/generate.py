"""From a pattern to one concrete formula that it describes.

A wanted type and shape flow down the pattern, and each operand adapts to those made before it.
Guards are judged here anew and not by the engine, which is what is under test.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import onnx

from matcher.fuzz import hints
from matcher.fuzz.dice import Dice
from matcher.fuzz.formula import (
    BOOL,
    DOUBLE,
    FLOAT,
    FLOATS,
    HALF,
    INT64,
    MAX_ELEMENTS,
    Apply,
    Leaf,
    MisfitError,
    Shape,
    Value,
    attribute_kind,
    in_order,
    is_constant,
    leaf,
    literal,
    make,
    newest_opset,
    newest_schema,
    sealed,
    type_text,
)
from matcher.fuzz.values import Values
from matcher.graph.operands import schema_of
from patterns import ops
from patterns import pattern as p
from patterns.builtins import ELEMENT_TYPES

_MAX_PARTS = 3000  # visited for one formula, with all backtracking
# After other ops, such as Slice, a dynamic size may be one that no guard can prove.
_KEEP_SIZES = ops.CLASSES["Elementwise"] | ops.CLASSES["Reduction"] | {"MatMul", "Gemm", "Transpose"}
_USUAL_STEPS = ("Relu", "Add", "Mul", "Reshape", "Transpose", "Sub", "Div", "Tanh", "Where")
_STEP_SETTINGS = ("axes", "axis", "perm", "to", "alpha", "min", "max", "fmod", "num_outputs")


@dataclass(frozen=True)
class Claim:
    """Two spellings of a `~`, on the same operands."""

    choice: p.Choice
    first: Value
    other: Value


@dataclass(frozen=True)
class Instance:
    root: Apply
    claims: tuple[Claim, ...]
    pinned: frozenset[int]  # sizes that a guard must be able to prove


@dataclass(frozen=True)
class _Want:
    dtype: int
    shape: Shape
    name: str = "t"
    words: frozenset[str] = frozenset()
    beside: str = ""  # the op in which an earlier operand is computed, so that this one may be a weight
    exact: bool = False  # a guard gave the shape
    data: Callable[[], Any] | None = None  # for a setting, or an input that is like one
    extent: int | None = None  # of the axis that it indexes


@dataclass
class _Bindings:
    values: dict[p.Slot, Value] = field(default_factory=dict)
    sizes: dict[p.Slot, int] = field(default_factory=dict)
    present: dict[p.Slot, bool] = field(default_factory=dict)
    claims: tuple[Claim, ...] = ()
    pinned: frozenset[int] = frozenset()

    def copy(self) -> "_Bindings":
        return replace(self, values=dict(self.values), sizes=dict(self.sizes), present=dict(self.present))


class _Step(p.Op):
    """An op that a `then` adds."""


def generate(pattern: p.Pattern, dice: Dice, values: Values, dtype: int, shape: Shape) -> Instance:
    """Raises MisfitError if these choices give none."""
    generator = _Generator(dice, values)
    root = generator.value(pattern, _Want(dtype, shape))
    if not isinstance(root, Apply):
        raise MisfitError("no op is left")
    return Instance(root, generator.bound.claims, generator.bound.pinned)


@cache
def _allowed(types: frozenset[str]) -> list[int]:
    order = (FLOAT, BOOL, INT64, *ELEMENT_TYPES.values())
    return [code for code in order if f"tensor({onnx.TensorProto.DataType.Name(code).lower()})" in types]


@cache
def _formals(op: str) -> tuple[list[tuple[str, str, list[int]]], str, list[int]]:
    """Each input's name, type variable and types; then the result's variable and types."""
    schema = newest_schema(op)
    assert schema is not None
    inputs = [(formal.name, formal.type_str, _allowed(frozenset(formal.types))) for formal in schema.inputs]
    return inputs, schema.outputs[0].type_str, _allowed(frozenset(schema.outputs[0].types))


@cache
def _steps(names: frozenset[str], dtype: int) -> list[str]:
    usable = [op for op in sorted(names) if schema_of(op, newest_opset()) and _formals(op)[0]]
    fitting = [op for op in usable if dtype in _formals(op)[2]] or usable
    return [op for op in _USUAL_STEPS if op in fitting] * (1 + len(fitting) // 20) + fitting


def _is_number(pattern: p.Pattern | None) -> bool:
    return isinstance(pattern, p.Literal | p.Computed)


def _holds(word: str, value: Value) -> bool:
    single = all(size == 1 for size in value.shape)
    return {
        "const": is_constant(value) and single,
        "weight": is_constant(value),
        "scalar": single,
        "computed": not is_constant(value),
        "axes": is_constant(value) and value.dtype == INT64 and len(value.shape) == 1,
        "float": value.dtype in FLOATS,
    }.get(word, value.dtype == ELEMENT_TYPES.get(word))


def _axes_of(guard: p.Guard, rank: int) -> list[int | p.Slot | str]:
    axes = list(guard.shape or ())
    if "..." in axes:
        axes[axes.index("...") : axes.index("...") + 1] = ["_"] * (rank - len(axes) + 1)
    return axes


class _Generator:
    def __init__(self, dice: Dice, values: Values) -> None:
        self._dice, self._values = dice, values
        self.bound = _Bindings()
        self._parts = 0

    def value(self, pattern: p.Pattern, want: _Want) -> Value:
        self._parts += 1
        match pattern:
            case p.Literal() | p.Computed():
                return self._literal(self._data(pattern), want.dtype)
            case p.Optional():
                return self.value(pattern.default if self._is_absent(pattern) else pattern.present, want)
            case p.Named():
                if pattern.slot not in self.bound.values:
                    guards = self._dice.rotated(pattern.guards or [None])
                    made = self._first_fit(partial(self._named, pattern, guard, want) for guard in guards)
                    self.bound.values[pattern.slot] = made
                return self.bound.values[pattern.slot]
            case p.Choice(same=True):
                return self._spellings(pattern, want)
            case p.Choice():
                options = self._dice.rotated(pattern.options)
                return self._first_fit(partial(self.value, option, want) for option in options)
            case p.Then():
                more = min(self._dice.pick((0, 0, 0, 1, 1, 2, 3)), (pattern.most or 9) - pattern.least)
                counts = (pattern.least + more, *[pattern.least] * (3 if pattern.least else int(more > 0)))
                return self._first_fit(partial(self._then, pattern, count, want) for count in counts)
            case p.Op():
                return self._op(pattern, want)
        return self._leaf(want)

    def _first_fit(self, attempts: Iterable[Callable[[], Value]]) -> Value:
        faults = []
        for attempt in attempts:
            before = self.bound.copy()
            try:
                return attempt()
            except MisfitError as fault:
                self.bound = before
                faults.append(fault)
                if self._parts > _MAX_PARTS:
                    break
        raise faults[0]

    def _is_absent(self, pattern: p.Pattern | None) -> bool:
        if not isinstance(pattern, p.Optional):
            return False
        if pattern.slot not in self.bound.present:
            self.bound.present[pattern.slot] = not self._dice.one_in(3)
        return not self.bound.present[pattern.slot]

    def _data(self, pattern: p.Literal | p.Computed) -> p.Data:
        if isinstance(pattern, p.Literal):
            return pattern.value
        for slot in sorted(pattern.dimensions - self.bound.sizes.keys(), key=lambda slot: slot.name):
            self.bound.sizes[slot] = self._dice.size()
        try:
            return pattern.evaluate(self.bound.sizes)
        except (ArithmeticError, ValueError):
            raise MisfitError(f"'{pattern.span.text}' cannot be computed") from None

    def _literal(self, data: Any, dtype: int) -> Leaf:
        try:
            made = literal(data, dtype)
            fits = np.allclose(made.data.astype(float), data, rtol=2**-8 * (dtype in FLOATS), atol=0)
        except (TypeError, ValueError, OverflowError):
            fits = False
        if not fits:
            raise MisfitError(f"{data!r} is not a value of the tensor's type")
        return made

    def _leaf(self, want: _Want) -> Leaf:
        dice, words = self._dice, want.words
        if want.data and "computed" not in words and (data := want.data()) is not None:
            return leaf(want.name, "weight", data, want.dtype)
        if want.extent is not None:
            shape = () if words & {"const", "scalar"} and not want.exact else want.shape
            role = "weight" if words & {"const", "weight"} else "input"
            return leaf(want.name, role, self._values.indices(shape, want.extent), want.dtype)
        if "axes" in words:
            return leaf(want.name, "weight", [-1], INT64)
        single = bool(words & {"const", "scalar"})
        if words & {"const", "weight", "computed"}:
            weight = "computed" not in words
        else:
            weight = not dice.one_in(4) if single else bool(want.beside) and dice.one_in(3)
        role, shape = "weight" if weight else "input", want.shape
        if single:
            shape = shape if want.exact else dice.pick(((), (), (1,)))
            return leaf(want.name, role, np.full(shape, self._values.scalar()), want.dtype)
        if not want.exact and want.beside in ops.CLASSES["Elementwise"]:
            shape = hints.narrowed(shape, dice, weight)
        elif not want.exact and want.beside == "MatMul" and weight != dice.one_in(5):
            shape = shape[-2:]
        if math.prod(shape) > MAX_ELEMENTS:
            raise MisfitError(f"'{want.name}' is too large a tensor")
        return self._values.tensor(want.name, role, want.dtype, shape)

    def _named(self, named: p.Named, guard: p.Guard | None, want: _Want) -> Value:
        name = named.slot.name
        inner = replace(want, name=name)
        made = self.value(named.inner, self._guarded(guard, inner) if guard else inner)
        if guard and not self._satisfies(guard, made):
            raise MisfitError(f"'{name}' is {type_text(made)}, against its guard '{guard.span.text}'")
        return sealed(made, name)

    def _guarded(self, guard: p.Guard, want: _Want) -> _Want:
        dtype = FLOAT if "float" in guard.words and want.dtype not in FLOATS else want.dtype
        dtype = next((ELEMENT_TYPES[word] for word in sorted(guard.words) if word in ELEMENT_TYPES), dtype)
        want = replace(want, dtype=dtype, words=want.words | guard.words)
        if guard.shape is None:
            return want
        axes = _axes_of(guard, len(want.shape))
        sizes, shape = dict(self.bound.sizes), []
        for axis, size in zip(axes, hints.with_rank(want.shape, len(axes), self._dice), strict=True):
            size = 1 if want.words & {"const", "scalar"} else size
            if isinstance(axis, p.Slot):
                size = sizes.setdefault(axis, size)
            shape.append(axis if isinstance(axis, int) else size)
        return replace(want, shape=tuple(shape), exact=True)

    def _satisfies(self, guard: p.Guard, value: Value) -> bool:
        if not all(_holds(word, value) for word in guard.words):
            return False
        if guard.shape is None:
            return True
        if len(axes := _axes_of(guard, len(value.shape))) != len(value.shape):
            return False
        upstream = in_order([value])
        if set(axes) - {"_"} and any(isinstance(v, Apply) and v.op not in _KEEP_SIZES for v in upstream):
            self.bound.pinned |= {size for part in upstream for size in part.shape}
        for axis, size in zip(axes, value.shape, strict=True):
            if axis != "_":
                self.bound.pinned |= {size}
                if (self.bound.sizes.setdefault(axis, size) if isinstance(axis, p.Slot) else axis) != size:
                    return False
        return True

    def _spellings(self, choice: p.Choice, want: _Want) -> Value:
        chosen = self._dice.below(len(choice.options))
        made = {chosen: self.value(choice.options[chosen], want)}
        for position in [0] if chosen else range(1, len(choice.options)):
            try:
                made[position] = self._first_fit([partial(self.value, choice.options[position], want)])
            except MisfitError:
                continue
            self.bound.claims += (Claim(choice, made[0], made[position or chosen]),)
        return sealed(made[chosen]) if chosen else made[0]

    def _then(self, then: p.Then, count: int, want: _Want) -> Value:
        chain: p.Pattern = p.Named(then.span, p.Slot(want.name), then.seed) if count else then.seed
        if count and not _steps(then.ops, want.dtype):
            raise MisfitError(f"no op can follow in '{then.span.text}'")
        for _ in range(count):
            op = self._dice.pick(_steps(then.ops, want.dtype))
            signature, schema = ops.signature(op), newest_schema(op)
            assert signature is not None and schema is not None
            arity = 2 if signature.max_inputs > 99 else signature.min_inputs
            inputs: list[p.Pattern | None] = [
                None if signature.setting_at(at) else p.Anything(then.span) for at in range(arity)
            ]
            places = (0, 1) if op in ("Add", "Sub", "Mul", "Div") else (1, 2) if op == "Where" else (0,)
            inputs[self._dice.pick(places)] = chain
            names = {
                *_STEP_SETTINGS,
                *signature.required,
                *signature.inputs[:arity],
            } & signature.attributes.keys()
            settings = {name: p.Anything(then.span) for name in sorted(names)}
            chain = _Step(then.span, op, tuple(inputs), settings)
        return sealed(self.value(chain, want))

    def _op(self, op: p.Op, want: _Want) -> Value:
        want = _Want(want.dtype, want.shape)
        if (shorter := self._without_absent(op)) is not None:
            return self.value(shorter, want)
        patterns = self._input_patterns(op)
        formals = [self._formal(op, at) for at in range(len(patterns))]
        known = self._known(
            {**op.settings, **{f[0]: given for f, given in zip(formals, patterns, strict=True)}}
        )
        settings = {name: known[name] for name in op.settings if name in known}
        types = {} if op.domain or want.dtype not in _formals(op.op)[2] else {_formals(op.op)[1]: want.dtype}
        if op.op in ("Cast", "CastLike") and want.dtype in FLOATS:
            to = known.get("to", want.dtype)
            types["T1"] = FLOAT if to != FLOAT else self._dice.pick((HALF, DOUBLE))
        inputs: list[Value | None] = [None] * len(patterns)
        earlier: list[Value] = []
        # Numbers take their type from the tensors, and a condition takes its shape from them.
        for at in sorted(
            range(len(patterns)), key=lambda at: (_is_number(patterns[at]), formals[at][2] == [BOOL])
        ):
            if (pattern := patterns[at]) is None:
                continue
            name, variable, allowed = formals[at]
            dtype = types.get(variable) or (
                want.dtype if want.dtype in allowed and want.dtype in FLOATS else allowed[0]
            )
            inner = self._operand_want(op.op, replace(want, dtype=dtype), earlier, known)
            if earlier and name == "indices" and not isinstance(op, _Step):
                inner = replace(inner, extent=min(earlier[0].shape, default=1))
            elif earlier and dtype == INT64 and FLOAT not in allowed:
                inner = replace(inner, data=partial(self._free, op.op, name, earlier[0], want))
            inputs[at] = made = self.value(pattern, inner)
            types[variable] = made.dtype
            earlier.append(made)
        for name, pattern in op.settings.items():
            if name not in settings and earlier:
                settings[name] = self._setting(op, name, pattern, earlier[0], want)
        settings = {name: given for name, given in settings.items() if given is not None}
        made = make(op.op, inputs, settings, op.domain)
        return replace(made, sealed=True) if isinstance(op, _Step) else replace(made, required=True)

    def _operand_want(self, op: str, want: _Want, earlier: list[Value], known: Mapping[str, Any]) -> _Want:
        if not earlier:
            return replace(want, shape=hints.first_operand(op, want.shape, known, self._dice))
        shape = hints.later_operand(op, want.shape, earlier, known, self._dice)
        return replace(want, shape=shape, beside="" if all(map(is_constant, earlier)) else op)

    def _without_absent(self, op: p.Op) -> p.Pattern | None:
        if op.domain or op.op not in ("Add", "Sub", "Mul", "Div") or len(op.inputs) != 2:
            return None
        for at in (1, 0):
            given, other = op.inputs[at], op.inputs[1 - at]
            neutral = int(op.op in ("Mul", "Div"))
            if isinstance(given, p.Optional) and given.default.value == neutral and self._is_absent(given):
                inverse = None if at else {"Sub": "Neg", "Div": "Reciprocal"}.get(op.op)
                return p.Op(op.span, inverse, (other,)) if inverse else other
        return None

    def _input_patterns(self, op: p.Op) -> list[p.Pattern | None]:
        signature = None if op.domain else ops.signature(op.op)
        least = signature.min_inputs if signature else 1
        patterns = list(op.inputs)
        for at in range(len(patterns), least if op.open_ended else 0):
            patterns.append(
                None if signature and signature.setting_at(at) in op.settings else p.Anything(op.span)
            )
        for at, given in enumerate(patterns):
            if at < least and isinstance(given, p.Optional) and op.op not in ops.CLASSES["Elementwise"]:
                self.bound.present.setdefault(given.slot, True)
            elif at >= least and self._is_absent(given):
                patterns[at] = None
        return patterns

    def _formal(self, op: p.Op, position: int) -> tuple[str, str, list[int]]:
        if op.domain:
            return f"input{position}", "T", [FLOAT]
        formals = _formals(op.op)[0]
        name, variable, allowed = formals[min(position, len(formals) - 1)]
        if not allowed:
            raise MisfitError(f"the fuzzer makes no value of the type that {op.op} takes as its {name}")
        return name, variable, allowed

    def _known(self, patterns: Mapping[str, p.Pattern | None]) -> dict[str, Any]:
        """The constants that are settled before any operand is made."""
        known = {}
        for name, pattern in patterns.items():
            if isinstance(pattern, p.Choice) and all(isinstance(o, p.Literal) for o in pattern.options):
                pattern = self._dice.pick(pattern.options)
            if isinstance(pattern, p.Literal):
                known[name] = pattern.value
        return known

    def _free(self, op: str, name: str, first: Value, want: _Want) -> Any:
        if name == "to":
            return want.dtype
        return hints.free_data(op, name, first.shape, want.shape, self._dice, self._values)

    def _setting(self, op: p.Op, name: str, pattern: p.Pattern, first: Value, want: _Want) -> Any:
        if isinstance(pattern, p.Literal | p.Computed):
            return self._data(pattern)
        if isinstance(pattern, p.Choice):
            return self._setting(op, name, self._dice.pick(pattern.options), first, want)
        free = self._free(op.op, name, first, want)
        if isinstance(pattern, p.Anything) or isinstance(free, str):
            return free
        kind = "" if op.domain else attribute_kind(op.op, name)
        if kind.startswith("INT") and free is None:
            free = 1
        dtype = INT64 if kind.startswith("INT") else first.dtype if name in ("min", "max") else FLOAT
        made = self.value(pattern, _Want(dtype, (), words=frozenset(["weight"]), data=lambda: free))
        stays_a_value = name in ("min", "max") or not is_constant(made)
        return made.data.tolist() if isinstance(made, Leaf) and not stays_a_value else made
