"""Patterns to matchers."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

from matcher.engine.search.algebra import MAX_POWER, PRODUCT_OPS, SUM_OPS, AlgebraMatcher, ByTypeMatcher, Part
from matcher.engine.search.matchers import (
    AnyMatcher,
    ChoiceMatcher,
    ConstantMatcher,
    ItemsMatcher,
    Matcher,
    NamedMatcher,
    OpMatcher,
    OptionalMatcher,
    ResultMatcher,
)
from matcher.engine.search.memo import RecallingMatcher, slots_in
from matcher.engine.search.repetition import RepetitionMatcher
from patterns import pattern as p

_MAX_FLAT_FORMS = 32  # past this, a `|` inside a sum or product stays one term or factor


@dataclass(frozen=True)
class Entry:
    """One way into a rule: a matcher for its seed, and the `then`s that grow the seed forwards."""

    rule: p.Rule
    seed: Matcher
    growth: tuple[p.Then, ...]
    later: Mapping[p.Pattern, Matcher]  # of the other roots, and of the patterns of `is`


@lru_cache(maxsize=4096)
def compile_rule(rule: p.Rule) -> tuple[Entry, ...]:
    compiler = _Compiler()
    subjects = (condition.subject for condition in rule.conditions if condition.subject)
    later = {pattern: compiler.matcher(pattern) for pattern in (*rule.other_roots, *subjects)}
    # What is replaced, or has several roots, ends at its roots.
    seeds = [(rule.pattern, ())] if rule.other_roots or rule.rewrites else _spine(rule.pattern, ())
    return tuple(Entry(rule, compiler.matcher(seed), growth, later) for seed, growth in seeds)


def _spine(pattern: p.Pattern, growth: tuple[p.Then, ...]) -> Iterator[tuple[p.Pattern, tuple[p.Then, ...]]]:
    if isinstance(pattern, p.Choice) and not pattern.same:
        for option in pattern.options:
            yield from _spine(option, growth)
    elif not isinstance(pattern, p.Then):
        yield pattern, growth
    elif any(isinstance(part, p.Op | p.Then) for part in p.walk(pattern.seed)):
        yield from _spine(pattern.seed, (pattern, *growth))
    else:  # a bare name has no node to start from, so the first step is the seed
        rest = replace(pattern, least=0, most=pattern.most and pattern.most - 1)
        yield replace(pattern, most=1), (rest, *growth)


def _is_free(pattern: p.Pattern) -> bool:
    if isinstance(pattern, p.Named):
        return not pattern.shared and not pattern.guards and _is_free(pattern.inner)
    return isinstance(pattern, p.Anything)


@dataclass(frozen=True)
class _Flat:
    """A sum or product: signed parts and, if it has numbers, their total."""

    parts: tuple[tuple[p.Pattern, int], ...] = ()
    literal: float | None = None

    def joined(self, other: "_Flat", is_sum: bool) -> "_Flat":
        numbers = [flat.literal for flat in (self, other) if flat.literal is not None]
        return _Flat(self.parts + other.parts, (sum if is_sum else math.prod)(numbers) if numbers else None)


def _is_arithmetic(pattern: p.Pattern, is_sum: bool) -> bool:
    if not isinstance(pattern, p.Op) or pattern.domain or pattern.open_ended or pattern.rest:
        return False
    if any(isinstance(given, p.Spread) for given in pattern.inputs):
        return False
    if pattern.op == "Pow":
        power = pattern.inputs[1].value if isinstance(pattern.inputs[1], p.Literal) else None
        return not is_sum and (
            power in (0.5, -0.5) or (power != 0 and power in range(-MAX_POWER, MAX_POWER + 1))
        )
    return pattern.op in (SUM_OPS if is_sum else PRODUCT_OPS)


def _signed_operands(op: p.Op, is_sum: bool) -> list[tuple[p.Pattern, int]]:
    operands = [operand for operand in op.inputs if operand is not None]
    if op.op == "Neg":
        return [(operands[0], -1)] if is_sum else [(operands[0], 1), (p.Literal(op.span, -1), 1)]
    if op.op == "Pow":
        base, power = operands[0], operands[1].value  # type: ignore[attr-defined]
        sign = 1 if power > 0 else -1
        if abs(power) == 0.5:
            return [(p.Op(op.span, "Sqrt", (base,)), sign)]
        return [(p.Named(base.span, p.Slot("base"), base), sign)] * int(abs(power))
    flips = {"Sub": (1, -1), "Div": (1, -1), "Reciprocal": (-1,)}.get(op.op, (1,) * len(operands))
    return list(zip(operands, flips, strict=True))


def _flat_forms(pattern: p.Pattern, sign: int, is_sum: bool, floats: bool) -> list[_Flat]:
    whole = [_Flat(((pattern, sign),))]
    if isinstance(pattern, p.Literal) and isinstance(pattern.value, int | float):
        number = pattern.value
        if is_sum or sign > 0 or number:
            return [_Flat(literal=sign * number if is_sum else number if sign > 0 else 1 / number)]
    if (
        isinstance(pattern, p.Op)
        and _is_arithmetic(pattern, is_sum)
        and (floats or not _needs_floats(pattern))
    ):
        forms = [
            _flat_forms(inner, sign * flip, is_sum, floats)
            for inner, flip in _signed_operands(pattern, is_sum)
        ]
        if math.prod(map(len, forms)) > _MAX_FLAT_FORMS:
            forms = [
                found if len(found) == 1 else [_Flat(((inner, sign * flip),))]
                for found, (inner, flip) in zip(forms, _signed_operands(pattern, is_sum), strict=True)
            ]
        flats = [_Flat()]
        for options in forms:
            flats = [flat.joined(option, is_sum) for flat, option in product(flats, options)]
        return flats
    if isinstance(pattern, p.Choice):
        # A later spelling of a `~` stays whole, because its value is replaced.
        opened = pattern.options[:1] if pattern.same else pattern.options
        forms = [_flat_forms(option, sign, is_sum, floats) for option in opened]
        regrouped = [
            (option, flats)
            for option, flats in zip(opened, forms, strict=True)
            if flats != [_Flat(((option, sign),))]
        ]
        if not regrouped or sum(len(flats) for _, flats in regrouped) >= _MAX_FLAT_FORMS:
            return whole
        others = tuple(option for option in pattern.options if pattern.same or option not in dict(regrouped))
        rest = [_Flat(((replace(pattern, options=others), sign),))] if others else []
        return [flat for _, flats in regrouped for flat in flats] + rest
    return whole


def _needs_floats(op: p.Op) -> bool:
    return op.op in ("Div", "Reciprocal", "Pow")


def _kind(pattern: p.Pattern) -> Hashable:
    """Equal for patterns that accept the same values and differ only in names used nowhere else."""
    match pattern:
        case p.Anything():
            return "_"
        case p.Literal():
            return ("literal", pattern.value)
        case p.Named(shared=False):
            return (_kind(pattern.inner), tuple((guard.words, guard.shape) for guard in pattern.guards))
        case p.Op():
            operands = tuple(operand and _kind(operand) for operand in pattern.inputs)
            settings = frozenset((name, _kind(value)) for name, value in pattern.settings.items())
            return (pattern.domain, pattern.op, pattern.open_ended, pattern.rest, operands, settings)
    return pattern


class _Compiler:
    def __init__(self) -> None:
        self._compiled: dict[p.Pattern, Matcher] = {}

    def matcher(self, pattern: p.Pattern) -> Matcher:
        if pattern not in self._compiled:
            self._compiled[pattern] = self._compile(pattern)
        return self._compiled[pattern]

    def _compile(self, pattern: p.Pattern) -> Matcher:
        match pattern:
            case p.Literal() | p.Computed():
                return ConstantMatcher(pattern)
            case p.Named():
                inner = self.matcher(pattern.inner)
                if isinstance(pattern.inner, p.Op | p.Choice | p.Then):
                    inner = RecallingMatcher(inner, slots_in(pattern.inner))
                return NamedMatcher(pattern, inner)
            case p.Optional():
                return OptionalMatcher(pattern, self.matcher(pattern.present))
            case p.Choice():
                return ChoiceMatcher(pattern, [self.matcher(option) for option in pattern.options])
            case p.Then(seed=p.Choice(same=False) as seeds) if any(map(_is_free, seeds.options)):
                return self.matcher(
                    replace(seeds, options=tuple(replace(pattern, seed=s) for s in seeds.options))
                )
            case p.Then():
                return RepetitionMatcher(pattern, self.matcher(pattern.seed), _is_free(pattern.seed))
            case p.Op():
                return self._op(pattern)
            case p.Items():
                return ItemsMatcher(pattern, [self.matcher(item) for item in pattern.items])
            case p.Spread():
                return self.matcher(pattern.inner)
            case p.Result():
                return ResultMatcher(pattern, self.matcher(pattern.op))
        return AnyMatcher(pattern.span)

    def _op(self, op: p.Op) -> Matcher:
        if _is_arithmetic(op, is_sum=False):
            floats = self._algebra(op, is_sum=False, floats=True)
            others = self._as_is(op) if _needs_floats(op) else self._algebra(op, is_sum=False, floats=False)
            return ByTypeMatcher(floats, others)
        return (
            self._algebra(op, is_sum=True, floats=True)
            if _is_arithmetic(op, is_sum=True)
            else self._as_is(op)
        )

    def _as_is(self, op: p.Op) -> Matcher:
        inputs = [self.matcher(operand) if operand else None for operand in op.inputs]
        return OpMatcher(op, inputs, {name: self.matcher(value) for name, value in op.settings.items()})

    def _algebra(self, op: p.Op, is_sum: bool, floats: bool) -> Matcher:
        options: list[Matcher] = []
        for flat in _flat_forms(op, 1, is_sum, floats):
            kinds: dict[Hashable, list[Part]] = {}
            for pattern, sign in flat.parts:
                part = Part(
                    self.matcher(pattern),
                    sign,
                    self._negated(pattern) if is_sum else None,
                    _is_optional(pattern),
                )
                kinds.setdefault((_kind(pattern), sign), []).append(part)
            options.append(AlgebraMatcher(op.span, is_sum, list(kinds.values()), flat.literal))
        return options[0] if len(options) == 1 else ChoiceMatcher(p.Choice(op.span, (op,)), options)

    def _negated(self, pattern: p.Pattern) -> Matcher:
        """`a - 2 * b` is also `a + -2 * b`."""
        return self._algebra(p.Op(pattern.span, "Neg", (pattern,)), is_sum=False, floats=True)


def _is_optional(pattern: p.Pattern) -> bool:
    if isinstance(pattern, p.Choice):
        return any(map(_is_optional, pattern.options))
    return isinstance(pattern, p.Optional)
