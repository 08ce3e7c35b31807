"""Prove with z3 that a rule over integers and booleans holds for all values, or find values where it fails.

Only a rule that works element by element is translated, so that one element stands for all. Whatever the
translation is not sure of ends it: a missing proof costs nothing, and a false one everything.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import z3
from onnx import TensorProto

from matcher.fuzz.graphs.formula import BOOL, INT64
from matcher.fuzz.graphs.schemas import schema
from matcher.fuzz.instances.conditions import clauses_in
from matcher.fuzz.properties.shape_proof import prove_for_all_sizes
from matcher.fuzz.properties.solving import ORDER, RING, UntranslatableError, require, solver
from matcher.fuzz.values.boundaries import type_limits
from matcher.fuzz.values.tensors import Witness
from patterns import pattern as p
from patterns.builtins import ELEMENT_TYPES

_BITS: dict[int, int] = {BOOL: 1, TensorProto.INT8: 8, TensorProto.UINT8: 8, TensorProto.INT32: 32, INT64: 64}
_UNSIGNED = (BOOL, TensorProto.UINT8)
_MOST_PARTS = 2000
_WIDE = 130  # bits of a number in a condition, which hold any product of two values
_BITWISE: dict[str, Callable[..., Any]] = {
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Not": operator.invert,
}


@dataclass
class Proof:
    """`assumed` is None unless the rule is proved. A witness counts only once onnxruntime shows it."""

    assumed: list[str] | None = None
    witnesses: list[tuple[int, Witness]] = field(default_factory=list)  # with the type of the result


def prove(rule: p.Rule) -> Proof:
    """A name without a type could be a float, so it is given some, in search of a witness alone."""
    proof = Proof()
    for guess in (None, TensorProto.INT32, TensorProto.INT8, TensorProto.UINT8, BOOL):
        with suppress(UntranslatableError, RecursionError):
            translation = _Translation(guess)
            search = solver()
            dtype, refutation = translation.refutation(rule)
            if (verdict := search.check(refutation)) == z3.sat:
                proof.witnesses.append((dtype, translation.witness(search.model())))
            if guess is None:
                proof.assumed = translation.assumptions() if verdict == z3.unsat else None
                break
    proof.assumed = prove_for_all_sizes(rule) or proof.assumed
    return proof


@dataclass(frozen=True)
class _Term:
    dtype: int
    bits: Any

    def widened(self, width: int) -> Any:
        more = width - self.bits.size()
        if more < 0:
            return z3.Extract(width - 1, 0, self.bits)
        return (z3.ZeroExt if self.dtype in _UNSIGNED else z3.SignExt)(more, self.bits)


def _flag(test: Any) -> _Term:
    return _Term(BOOL, z3.If(test, z3.BitVecVal(1, 1), z3.BitVecVal(0, 1)))


def _names(pattern: p.Pattern) -> set[p.Slot]:
    return {part.slot for part in p.walk(pattern) if isinstance(part, p.Named)}


class _Translation:
    def __init__(self, guess: int | None) -> None:
        self._guess, self._parts, self._replacing = guess, 0, False
        self._named: dict[p.Slot, tuple[p.Named, _Term]] = {}
        self._single: set[p.Slot] = set()  # constants of one element, which is all that conditions may read
        self._defined: list[Any] = []  # no division so far traps
        self._exact: list[Any] = []  # no number that the engine has computed so far has wrapped or rounded
        self._claims: list[Any] = []
        self._ops: set[str] = set()

    def refutation(self, rule: p.Rule) -> tuple[int, Any]:
        """What is true of values that the rule gets wrong."""
        require(not (rule.other_roots or rule.tolerance or rule.with_body))
        before = self._term(rule.pattern)
        given, self._defined, self._replacing = self._defined, [], True
        require(not (self._claims and given) and (self._claims or rule.replacements))
        for replacement in rule.replacements:
            after = self._term(replacement, before.dtype)
            require(after.dtype == before.dtype)
            self._claims.append(after.bits == before.bits)
        goal = z3.And(*self._claims, *self._defined, *self._exact)
        return before.dtype, z3.And(*given, *self._hypotheses(rule.conditions), z3.Not(goal))

    def assumptions(self) -> list[str]:
        return [
            *["integers wrap around on overflow"] * bool(self._ops & {*RING, "Abs", "Cast"}),
            *["the original divides neither by 0 nor the lowest integer by -1"]
            * bool(self._ops & {"Div", "Mod"}),
            "each op computes what ONNX specifies",
            "both sides have the same shape, which was only tested",
        ]

    def witness(self, model: Any) -> Witness:
        return {
            slot: (term.dtype, model.eval(term.widened(_WIDE), model_completion=True).as_signed_long())
            for slot, (named, term) in self._named.items()
            if isinstance(named.inner, p.Anything)
        }

    def _hypotheses(self, conditions: Sequence[p.Condition]) -> Iterator[Any]:
        """To leave one out only makes the proof harder."""
        for where in conditions:
            for clause in [] if where.subject or where.within else clauses_in(where.test):
                self._exact = []
                with suppress(UntranslatableError):
                    test = self._truth(clause, given=True)
                    yield z3.Implies(z3.And(*self._exact), test)

    # Formulas.

    def _term(self, pattern: p.Pattern | None, like: int | None = None) -> _Term:
        """`like` is the type that the reader demands."""
        self._parts += 1
        require(self._parts < _MOST_PARTS)
        match pattern:
            case p.Named():
                return self._name(pattern, like)
            case p.Computed(function="If", arguments=(test, yes, no)) if self._replacing:
                first, second = self._alike([yes, no], like)
                return _Term(first.dtype, z3.If(self._truth(test), first.bits, second.bits))
            case p.Literal(value=int() | float() as number) if like in _BITS:
                low, high = (0, 1) if like == BOOL else type_limits(like)[::-1]
                require(
                    low <= number <= high
                    and number == int(number)
                    and (isinstance(number, int) or abs(number) < 2**53)
                )
                return _Term(like, z3.BitVecVal(int(number), _BITS[like]))
            case p.Computed() if self._replacing and like in _BITS and like != BOOL:
                return _Term(like, z3.Extract(_BITS[like] - 1, 0, self._number(pattern)))
            case p.Choice() if not self._replacing:
                require(all(_names(option) == _names(pattern) for option in pattern.options))
                # A division in one alternative says nothing of the values in another.
                require(not any(isinstance(x, p.Op) and x.op in ("Div", "Mod") for x in p.walk(pattern)))
                first, *others = self._alike(pattern.options, like)
                self._claims += [first.bits == other.bits for other in others if pattern.same]
                chosen = reduce(lambda a, b: z3.If(z3.FreshBool(), a, b), (x.bits for x in (first, *others)))
                return _Term(first.dtype, chosen)
            case p.Op(domain="", open_ended=False, rest=None):
                self._ops.add(pattern.op)
                return self._op(pattern, like)
        raise UntranslatableError

    def _name(self, named: p.Named, like: int | None) -> _Term:
        types = {ELEMENT_TYPES[word] for guard in named.guards for word in guard.words & ELEMENT_TYPES.keys()}
        is_typed = len(types) == 1 and all(guard.words & ELEMENT_TYPES.keys() for guard in named.guards)
        require(is_typed or not (types or any("float" in guard.words for guard in named.guards)))
        if named.slot not in self._named:
            dtype = min(types) if is_typed else like
            if isinstance(named.inner, p.Anything):
                dtype = dtype or self._guess or 0
                require(dtype in _BITS and not self._replacing)
                term = _Term(dtype, z3.FreshConst(z3.BitVecSort(_BITS[dtype])))
                if named.guards and all("const" in guard.words for guard in named.guards):
                    self._single.add(named.slot)
            else:
                require(not isinstance(named.inner, p.Literal | p.Computed))
                term = self._term(named.inner, dtype)
            self._named[named.slot] = named, term
        first, term = self._named[named.slot]
        require(first is named and (not is_typed or term.dtype == min(types)))
        return term

    def _alike(self, patterns: Sequence[p.Pattern | None], like: int | None) -> list[_Term]:
        """Operands of one type. Those that can tell it go first."""
        guess, terms = self._guess, dict[int, _Term]()
        for self._guess in (None, None, guess, guess):
            for at, pattern in enumerate(patterns):
                with suppress(UntranslatableError):
                    terms[at] = terms.get(at) or self._term(pattern, like)
                    like = like or terms[at].dtype
        self._guess = guess
        require(len(terms) == len(patterns) and all(term.dtype == like for term in terms.values()))
        return [terms[at] for at in range(len(patterns))]

    def _op(self, op: p.Op, like: int | None) -> _Term:
        name, settings = op.op, op.settings
        if self._replacing and name not in RING and not any(map(self._varies, op.inputs)):
            # Between numbers the engine computes, and neither wraps nor truncates.
            require(name != "Div" and all(isinstance(given, p.Named) for given in op.inputs))
        if name == "Cast":
            to = _setting(settings, "to", 0)
            require(to in _BITS)
            source = self._term(op.inputs[0])
            return _flag(source.bits != 0) if to == BOOL else _Term(to, source.widened(_BITS[to]))
        if name == "Where":
            (test,), (yes, no) = self._alike(op.inputs[:1], BOOL), self._alike(op.inputs[1:], like)
            return _Term(yes.dtype, z3.If(test.bits == 1, yes.bits, no.bits))
        inputs, allowed = list(op.inputs), schema(name).input(0).types
        if name == "Clip":
            require(settings.keys() == {"min", "max"})
            inputs, settings = [inputs[0], settings["min"], settings["max"]], {}
        fmod = _setting(settings, "fmod", 0)
        terms = self._alike(inputs, BOOL if allowed == (BOOL,) else None if name in ORDER else like)
        dtype, (x, *rest) = terms[0].dtype, (term.bits for term in terms)
        require(dtype in allowed)
        less = z3.ULT if dtype in _UNSIGNED else operator.lt
        zero = z3.BitVecVal(0, _BITS[dtype])
        if name in ORDER:
            return _flag(ORDER[name](*(term.widened(_BITS[dtype] + 1) for term in terms)))
        if name in ("Div", "Mod"):
            wraps = dtype not in _UNSIGNED and z3.And(x == type_limits(dtype)[1], rest[0] == -1)
            self._defined += [rest[0] != 0, z3.Not(wraps)]

        def larger(a: Any, b: Any) -> Any:
            return z3.If(less(a, b), b, a)

        def smaller(a: Any, b: Any) -> Any:
            return z3.If(less(a, b), a, b)

        meanings: dict[str, Callable[..., Any]] = {
            **RING,
            **_BITWISE,
            **{f"Bitwise{word}": meaning for word, meaning in _BITWISE.items()},
            "Div": z3.UDiv if dtype in _UNSIGNED else operator.truediv,
            "Mod": z3.URem if dtype in _UNSIGNED else z3.SRem if fmod else operator.mod,
            "Max": lambda *xs: reduce(larger, xs),
            "Min": lambda *xs: reduce(smaller, xs),
            "Clip": lambda a, low, high: smaller(larger(a, low), high),
            "Relu": lambda a: larger(a, zero),
            "Abs": lambda a: z3.If(less(a, zero), -a, a),
            "Sign": lambda a: z3.If(less(a, zero), zero - 1, z3.If(a == 0, zero, zero + 1)),
        }
        require(name in meanings)
        return _Term(dtype, meanings[name](x, *rest))

    def _varies(self, pattern: p.Pattern | None) -> bool:
        """Whether it is surely a tensor, and no number that the engine computes with."""
        if isinstance(pattern, p.Named):
            is_leaf = isinstance(pattern.inner, p.Anything)
            return pattern.slot not in self._single if is_leaf else self._varies(pattern.inner)
        return isinstance(pattern, p.Op) and any(map(self._varies, pattern.inputs))

    # Conditions, and the numbers that a replacement computes.

    def _truth(self, test: p.Pattern, given: bool = False) -> Any:
        """Two equal numbers of different ranks may count as unequal, which matters unless it is `given`."""
        match test:
            case p.Computed(function="And" | "Or"):
                return (z3.And if test.function == "And" else z3.Or)(*map(self._truth, test.arguments))
            case p.Computed(function="not", arguments=(inner,)):
                return z3.Not(self._truth(inner))
            case p.Computed(function="In", arguments=(item, p.Literal(value=tuple() as among))):
                return z3.Or(
                    *(self._number(item) == self._side(p.Literal(test.span, each)) for each in among)
                )
            case p.Computed() if test.function in ORDER:
                has_literal = any(isinstance(side, p.Literal) for side in test.arguments)
                require(has_literal or test.function not in ("NotEqual", *["Equal"] * (not given)))
                return ORDER[test.function](*map(self._side, test.arguments))
        raise UntranslatableError

    def _side(self, pattern: p.Pattern) -> Any:
        match pattern:
            case p.Literal(value=float() as number) if abs(number) < 2**52 and number.is_integer():
                return z3.BitVecVal(int(number), _WIDE)
        return self._number(pattern)

    def _number(self, pattern: p.Pattern) -> Any:
        match pattern:
            case p.Literal(value=int() as number) if abs(number) <= 2**63:
                return z3.BitVecVal(number, _WIDE)
            case p.Named() if pattern.slot in self._single and self._named[pattern.slot][1].dtype != BOOL:
                return self._named[pattern.slot][1].widened(_WIDE)
            case p.Op(domain="", op=name) | p.Computed(function=name):
                operands = [self._number(part) for part in p.operands(pattern)]
            case _:
                raise UntranslatableError
        if name in ("FloorDiv", "Mod"):
            self._exact.append(operands[1] != 0)
        meanings: dict[str, Callable[..., Any]] = {
            **RING,
            "Mod": operator.mod,
            "FloorDiv": lambda a, b: (a - a % b) / b,
            "abs": lambda a: z3.If(a < 0, -a, a),
            "max": lambda *xs: reduce(lambda a, b: z3.If(a < b, b, a), xs),
            "min": lambda *xs: reduce(lambda a, b: z3.If(a < b, a, b), xs),
        }
        require(name in meanings)
        # The engine computes on arrays in their own type, but in no fewer than 32 bits.
        widths = [_BITS[self._named[slot][1].dtype] for slot in self._single]
        limit = 2 ** (max(min(widths, default=64), 32) - 1)
        result = meanings[name](*operands)
        self._exact.append(z3.And(-limit <= result, result < limit))
        return result


def _setting(settings: Mapping[str, p.Pattern], name: str, default: int) -> int:
    """An op's only setting."""
    given = settings.get(name)
    require(settings.keys() <= {name})
    if given is None:
        return default
    if isinstance(given, p.Literal) and isinstance(given.value, int):
        return given.value
    raise UntranslatableError
