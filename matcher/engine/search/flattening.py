"""A pattern's sums and products as flat lists of signed parts."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

from matcher.engine.search.terms import MAX_POWER, PRODUCT_OPS, SUM_OPS
from patterns import pattern as p

_MAX_FLAT_FORMS = 32  # past this, a `|` inside a sum or product stays one term or factor
_CACHED = 4096  # a part occurs in many flat forms


@dataclass(frozen=True)
class Flat:
    """A sum or product: signed parts and, if it has numbers, their total."""

    parts: tuple[tuple[p.Pattern, int], ...] = ()
    literal: float | None = None

    def joined(self, other: "Flat", is_sum: bool) -> "Flat":
        numbers = [flat.literal for flat in (self, other) if flat.literal is not None]
        return Flat(self.parts + other.parts, (sum if is_sum else math.prod)(numbers) if numbers else None)


def is_arithmetic(pattern: p.Pattern, is_sum: bool) -> bool:
    if not isinstance(pattern, p.Op) or pattern.domain or pattern.open_ended or pattern.rest:
        return False
    if pattern.verbatim or any(isinstance(given, p.Spread) for given in pattern.inputs):
        return False
    if pattern.op == "Pow":
        power = pattern.inputs[1].value if isinstance(pattern.inputs[1], p.Literal) else None
        return not is_sum and (
            power in (0.5, -0.5) or (power != 0 and power in range(-MAX_POWER, MAX_POWER + 1))
        )
    return pattern.op in (SUM_OPS if is_sum else PRODUCT_OPS)


@lru_cache(maxsize=_CACHED)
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


@lru_cache(maxsize=_CACHED)
def flat_forms(pattern: p.Pattern, sign: int, is_sum: bool, floats: bool) -> list[Flat]:
    whole = [Flat(((pattern, sign),))]
    if isinstance(pattern, p.Literal) and isinstance(pattern.value, int | float):
        number = pattern.value
        if is_sum or sign > 0 or number:
            return [Flat(literal=sign * number if is_sum else number if sign > 0 else 1 / number)]
    if isinstance(pattern, p.Op) and is_arithmetic(pattern, is_sum) and (floats or not needs_floats(pattern)):
        forms = [
            flat_forms(inner, sign * flip, is_sum, floats)
            for inner, flip in _signed_operands(pattern, is_sum)
        ]
        if math.prod(map(len, forms)) > _MAX_FLAT_FORMS:
            forms = [
                found if len(found) == 1 else [Flat(((inner, sign * flip),))]
                for found, (inner, flip) in zip(forms, _signed_operands(pattern, is_sum), strict=True)
            ]
        flats = [Flat()]
        for options in forms:
            flats = [flat.joined(option, is_sum) for flat, option in product(flats, options)]
        return flats
    if isinstance(pattern, p.Choice):
        # A later spelling of a `~` stays whole, because its value is replaced.
        opened = pattern.options[:1] if pattern.same else pattern.options
        forms = [flat_forms(option, sign, is_sum, floats) for option in opened]
        regrouped = [
            (option, flats)
            for option, flats in zip(opened, forms, strict=True)
            if flats != [Flat(((option, sign),))]
        ]
        if not regrouped or sum(len(flats) for _, flats in regrouped) >= _MAX_FLAT_FORMS:
            return whole
        others = tuple(option for option in pattern.options if pattern.same or option not in dict(regrouped))
        rest = [Flat(((replace(pattern, options=others), sign),))] if others else []
        return [flat for _, flats in regrouped for flat in flats] + rest
    return whole


def needs_floats(op: p.Op) -> bool:
    return op.op in ("Div", "Reciprocal", "Pow")


@lru_cache(maxsize=_CACHED)
def kind_of(pattern: p.Pattern) -> Hashable:
    """Equal for patterns that accept the same values and differ only in names used nowhere else."""
    match pattern:
        case p.Anything():
            return "_"
        case p.Literal():
            return ("literal", pattern.value)
        case p.Named(shared=False):
            return (kind_of(pattern.inner), tuple((guard.words, guard.shape) for guard in pattern.guards))
        case p.Op(verbatim=False):
            operands = tuple(operand and kind_of(operand) for operand in pattern.inputs)
            settings = frozenset((name, kind_of(value)) for name, value in pattern.settings.items())
            return (pattern.domain, pattern.op, pattern.open_ended, pattern.rest, operands, settings)
    return pattern


def is_optional(pattern: p.Pattern) -> bool:
    if isinstance(pattern, p.Choice):
        return any(map(is_optional, pattern.options))
    return isinstance(pattern, p.Optional)
