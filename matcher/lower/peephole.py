"""Sequences that have one instruction of their own: GELU, swish, norms and softmax.

Sums and products are compared as polynomials, so their order and grouping do not matter.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from matcher.lower.terms import Term, Terms, bits_of

Monomial: TypeAlias = tuple[Term, ...]
Polynomial: TypeAlias = dict[Monomial, float]

_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "neg"})
_DEPTH = 7
_MAX_MONOMIALS = 8
_TOLERANCE = 1e-6  # for constants that were rounded to float32 along different routes
_TANH_SLOPE = math.sqrt(2 / math.pi)


def shortened(terms: Terms, term: Term) -> Term:
    """`term`, or the same value from one of those instructions."""
    if term.op == "where":
        return _guarded_softmax(terms, term) or term
    if term.op == "div" and (softmax := _softmax(terms, term)):
        return softmax
    if term.op in _ARITHMETIC:
        for core in _within_reach(term):
            if core.op == "sqrt" and (norm := _norm(terms, term, core)):
                return norm
            if core.op in ("erf", "tanh", "sigmoid") and (activation := _activation(terms, term, core)):
                return activation
    return term


def _within_reach(term: Term) -> Iterator[Term]:
    """`term`, and what it is made from by a few steps of arithmetic."""
    level = [term]
    for _ in range(_DEPTH):
        yield from level
        level = list(dict.fromkeys(x for above in level if above.op in _ARITHMETIC for x in above.operands))


def _monomial(*factors: Term) -> Monomial:
    return tuple(sorted(factors, key=id))


def _expanded(
    term: Term, variables: set[Term], divisor: Term | None = None, depth: int = _DEPTH
) -> Polynomial:
    """What does not depend on `variables` stays whole. In the result, `divisor` stands for its inverse."""
    if term.scalar is not None:
        return {(): term.scalar}
    if term is divisor:
        return {(term,): math.nan}  # equal to nothing
    if term in variables or term.op not in _ARITHMETIC or not depth:
        return {(term,): 1.0}
    left, right = (_expanded(term.operands[i], variables, divisor, depth - 1) for i in (0, -1))
    if term.op == "div" and term.operands[1] is divisor:
        right = {(term.operands[1],): 1.0}
    elif term.op == "div":
        if not term.operands[1].scalar:
            return {(term,): 1.0}
        right = {(): 1 / right[()]}

    result: Polynomial = defaultdict(float)
    if term.op in ("mul", "div"):
        for a, x in left.items():
            for b, y in right.items():
                result[_monomial(*a, *b)] += x * y
    else:
        result.update({} if term.op == "neg" else left)
        for b, y in right.items():
            result[b] += y if term.op == "add" else -y
    relevant = any(factor in variables or factor is divisor for monomial in result for factor in monomial)
    if not relevant or len(result) > _MAX_MONOMIALS:
        return {(term,): 1.0}
    return {monomial: factor for monomial, factor in result.items() if monomial or factor}


def _same(found: Polynomial, wanted: Mapping[Monomial, float]) -> bool:
    return len(found) == len(wanted) and all(
        math.isclose(found.get(_monomial(*monomial), math.nan), factor, rel_tol=_TOLERANCE)
        for monomial, factor in wanted.items()
    )


def _activation(terms: Terms, term: Term, core: Term) -> Term | None:
    for x in _within_reach(core.operands[0]):
        inner, outer = _expanded(core.operands[0], {x}), _expanded(term, {x, core})
        if core.op == "sigmoid":
            if inner.keys() == {(x,)} and _same(outer, {(x, core): 1}):
                return terms.make("swish", x, inner[(x,)])
            continue
        for sign in (1, -1):  # both functions are odd, which Erfc's spelling uses
            cubic: Polynomial = {(x,): sign * _TANH_SLOPE, (x, x, x): sign * _TANH_SLOPE * 0.044715}
            wanted: Polynomial = cubic if core.op == "tanh" else {(x,): sign * math.sqrt(0.5)}
            if _same(inner, wanted) and _same(outer, {(x,): 0.5, (x, core): sign * 0.5}):
                return terms.make(f"gelu_{core.op}", x)
    return None


def _keeps_axes(term: Term, op: str) -> bool:
    return term.op == op and term.numbers[1] == 1


def _norm(terms: Terms, term: Term, root: Term) -> Term | None:
    total = root.operands[0]
    if total.op != "add":
        return None
    variance, epsilon = sorted(total.operands, key=lambda operand: operand.scalar is not None)
    if epsilon.scalar is None or not _keeps_axes(variance, "reduce_mean"):
        return None
    square = variance.operands[0]
    if square.op != "mul" or square.operands[0] is not square.operands[1]:
        return None
    x = square.operands[0]
    forms = [("rms_norm", x, {x: 1})]
    if x.op == "sub" and x.operands[1] is terms.make("reduce_mean", x.operands[0], numbers=variance.numbers):
        forms.insert(0, ("layer_norm", x.operands[0], {x.operands[0]: 1, x.operands[1]: -1}))

    for op, operand, signs in forms:
        found = _expanded(term, set(signs), root)
        shift = [monomial for monomial in found if root not in monomial]
        scale = [
            factor
            for monomial in found
            if operand in monomial
            for factor in monomial
            if factor not in (operand, root)
        ]
        wanted = {(part, root, *scale): sign for part, sign in signs.items()}
        if any(len(monomial) != 1 for monomial in shift) or not _same(
            found, wanted | dict.fromkeys(shift, 1)
        ):
            continue
        result = terms.make(op, operand, numbers=[bits_of(epsilon.scalar), *variance.numbers[1:]])
        for factor in scale:
            result = terms.make("mul", result, factor)
        for (addend,) in shift:
            result = terms.make("add", result, addend)
        return result
    return None


def _softmax(terms: Terms, quotient: Term) -> Term | None:
    powers, total = quotient.operands
    if powers.op != "exp" or not _keeps_axes(total, "reduce_sum") or total.operands[0] is not powers:
        return None
    shifted = powers.operands[0]
    if shifted.op != "sub":
        return None
    x, peak = shifted.operands
    if peak is not terms.make("reduce_max", x, numbers=total.numbers):
        return None
    return terms.make("softmax", x, numbers=total.numbers)


def _guarded_softmax(terms: Terms, choice: Term) -> Term | None:
    condition, zero, weights = choice.operands
    if weights.op == "softmax" and zero.scalar == 0 and condition is terms.make("unequal", weights, weights):
        return terms.make("softmax_or_zero", *weights.operands, numbers=weights.numbers)
    return None
