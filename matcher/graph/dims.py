"""Integers that are known only at run time, as polynomials over opaque atoms."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import count
from operator import mul
from typing import TypeAlias

import onnx_ir as ir

_serial = count()
_MAX_TERMS = 16  # a longer polynomial becomes one atom, so arithmetic stays cheap


class Atom:
    """One unknown that is never negative. It equals only itself.

    It is the length of an axis of some value (`axis_of`), or a function of other dimensions
    (`function` of `operands`). Either way a graph can compute it.
    """

    def __init__(self, label: str = "?", function: str = "", operands: tuple[Dim, ...] = ()) -> None:
        self.serial = next(_serial)
        self.label = label
        self.function = function
        self.operands = operands
        self.axis_of: tuple[ir.Value, int] | None = None
        self.declared: Dim | None = None  # what it equals if inputs keep to their dimension names
        self.hinted = False  # whether `declared` also rests on a shape that nothing checks
        self.derived: dict[object, Dim] = {}  # functions of this atom, so that each exists once


Monomial: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True, slots=True)
class Symbolic:
    """A polynomial that is not a plain integer: pairs of monomial and non-zero coefficient."""

    terms: frozenset[tuple[Monomial, int]]

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms, *terms_of(other)]) if other else self

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else 0
            return Symbolic(frozenset([(monomial, factor * other) for monomial, factor in self.terms]))
        return _collect(
            (tuple(sorted(left + right, key=lambda atom: atom.serial)), a * b)
            for left, a in self.terms
            for right, b in terms_of(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __repr__(self) -> str:
        parts = (
            "*".join([str(factor)] * (factor != 1 or not atoms) + [atom.label for atom in atoms])
            for atoms, factor in self.terms
        )
        return "+".join(sorted(parts))


Dim: TypeAlias = int | Symbolic


def terms_of(dim: Dim) -> Iterable[tuple[Monomial, int]]:
    return dim.terms if isinstance(dim, Symbolic) else [((), dim)]


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    total: dict[Monomial, int] = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
    kept = frozenset(term for term in total.items() if term[1])
    return Symbolic(kept) if any(monomial for monomial, _ in kept) else total.get((), 0)


def of_atom(atom: Atom) -> Symbolic:
    return Symbolic(frozenset([((atom,), 1)]))


def unknown(label: str = "?") -> Symbolic:
    return of_atom(Atom(label))


def atoms_of(dim: Dim) -> list[Atom]:
    return [atom for monomial, _ in terms_of(dim) for atom in monomial]


def as_atom(dim: Dim) -> Atom | None:
    if isinstance(dim, Symbolic) and len(dim.terms) == 1:
        [(monomial, factor)] = dim.terms
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def is_unwieldy(dim: Dim) -> bool:
    if isinstance(dim, int):
        return False
    length = 0
    for monomial, _ in dim.terms:
        length += len(monomial) + 1
    return length > _MAX_TERMS


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = reduce(mul, dims, 1)
    return result


def never_negative(dim: Dim) -> bool:
    return dim >= 0 if isinstance(dim, int) else all(factor >= 0 for _, factor in dim.terms)


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """`dividend / divisor` where that is a polynomial, for a divisor that is not zero."""
    if divisor == 0:
        return None
    if isinstance(divisor, Symbolic) and len(divisor.terms) > 1:
        return _quotient_by_sum(dividend, divisor)
    [(atoms, factor)] = terms_of(divisor)
    terms = []
    for monomial, coefficient in terms_of(dividend):
        rest = list(monomial)
        for atom in atoms:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % factor:
            return None
        terms.append((tuple(rest), coefficient // factor))
    return _collect(terms)


def _quotient_by_sum(dividend: Dim, divisor: Symbolic) -> Dim | None:
    """Find a quotient of one term, which is what shapes need."""
    leading = _collect([max(divisor.terms, key=lambda term: [atom.serial for atom in term[0]])])
    for term in terms_of(dividend):
        candidate = exact_quotient(_collect([term]), leading)
        if candidate is not None and divisor * candidate == dividend:
            return candidate
    return None


def _apply(function: str, operands: tuple[Dim, ...], ordered: bool) -> Dim:
    newest = max((atom for operand in operands for atom in atoms_of(operand)), key=lambda atom: atom.serial)
    key = (function, operands if ordered else frozenset(operands))
    if key not in newest.derived:
        atom = Atom("?", function, operands)
        newest.derived[key] = of_atom(atom)
        if (declared := tuple(map(as_declared, operands))) != operands:
            atom.declared = reduce(_FUNCTIONS[function], declared)
            atom.hinted = any(inner.hinted for operand in operands for inner in atoms_of(operand))
    return newest.derived[key]


def _members(function: str, dim: Dim) -> tuple[Dim, ...]:
    atom = as_atom(dim)
    return atom.operands if atom and atom.function == function else (dim,)


def _merge(function: str, left: Dim, right: Dim) -> Dim:
    """Apply a function that is associative, commutative and idempotent."""
    members = tuple(dict.fromkeys(_members(function, left) + _members(function, right)))
    if function == "broadcast":
        members = tuple(member for member in members if not _is_capped(member, members))
    if len(members) > _MAX_TERMS:
        members = (left, right)
    return members[0] if len(members) == 1 else _apply(function, members, ordered=False)


def _is_capped(dim: Dim, others: tuple[Dim, ...]) -> bool:
    """Whether `dim` is min(n, c), for a constant c >= 1 and an n that `others` broadcast to or beyond.

    It then adds nothing to them: it is n, or else n > c >= 1 and the op succeeds only if c is 1.
    """
    operands = _members("min", dim)
    lengths = [operand for operand in operands if not (isinstance(operand, int) and operand >= 1)]
    return len(operands) > len(lengths) == 1 and set(_members("broadcast", lengths[0])) <= set(others)


def broadcast(left: Dim, right: Dim) -> Dim:
    """The result's length, given that the op succeeds."""
    if left is right or left == 1 or left == right:
        return right
    if right == 1 or isinstance(left, int):
        return left
    return right if isinstance(right, int) else _merge("broadcast", left, right)


def smaller(left: Dim, right: Dim) -> Dim:
    """Like `larger` and `quotient`, this is for operands that are never negative."""
    if never_negative(right - left):
        return left
    return right if never_negative(left - right) else _merge("min", left, right)


def larger(left: Dim, right: Dim) -> Dim:
    if never_negative(right - left):
        return right
    return left if never_negative(left - right) else _merge("max", left, right)


def quotient(dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // max(divisor, 1)
    exact = exact_quotient(dividend, divisor)
    return _apply("quotient", (dividend, divisor), ordered=True) if exact is None else exact


_FUNCTIONS = {"broadcast": broadcast, "min": smaller, "max": larger, "quotient": quotient}


def quotient_of_products(dividends: Iterable[Dim], divisors: Iterable[Dim]) -> Dim:
    """Most factors of two shapes cancel, which is far cheaper than multiplying them out."""
    above, below = list(dividends), []
    for divisor in divisors:
        if isinstance(divisor, Symbolic) and divisor in above:
            above.remove(divisor)
        else:
            below.append(divisor)
    return quotient(product(above), product(below))


def as_declared(dim: Dim, hints: bool = True) -> Dim:
    """`dim`, taking input axes of the same name to be equal, and with `hints`, declared shapes to be true.

    ONNX says that they are, so guards rely on it. onnxruntime does not enforce it, so normalization does not.
    """
    if isinstance(dim, int):
        return dim

    def declared(atom: Atom) -> Dim:
        return of_atom(atom) if atom.declared is None or (atom.hinted and not hints) else atom.declared

    total: Dim = 0
    for monomial, factor in dim.terms:
        total += factor * product(map(declared, monomial))
    return total
