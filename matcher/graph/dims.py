"""Integers that are known only at run time, as polynomials over opaque atoms."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import count
from operator import mul
from typing import TypeAlias

_serial = count()
_MAX_TERMS = 16  # a longer polynomial becomes one atom, so arithmetic stays cheap


class Atom:
    """One unknown that is never negative. It equals only itself."""

    def __init__(self, label: str = "?", broadcast_of: frozenset[Dim] = frozenset()) -> None:
        self.serial = next(_serial)
        self.label = label
        self.broadcast_of = broadcast_of


Monomial: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True, slots=True)
class Symbolic:
    """A polynomial that is not a plain integer: pairs of monomial and non-zero coefficient."""

    terms: frozenset[tuple[Monomial, int]]

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms, *terms_of(other)])

    def __mul__(self, other: Dim) -> Dim:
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


def as_atom(dim: Dim) -> Atom | None:
    if isinstance(dim, Symbolic) and len(dim.terms) == 1:
        [(monomial, factor)] = dim.terms
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def is_unwieldy(dim: Dim) -> bool:
    return isinstance(dim, Symbolic) and sum(len(monomial) + 1 for monomial, _ in dim.terms) > _MAX_TERMS


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = reduce(mul, dims, 1)
    return result


def never_negative(dim: Dim) -> bool:
    return all(factor >= 0 for _, factor in terms_of(dim))


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """`dividend / divisor` where that is a polynomial, for a divisor that is not zero."""
    if divisor == 0:
        return None
    if isinstance(divisor, Symbolic) and len(divisor.terms) > 1:
        return _quotient_by_sum(dividend, divisor)
    [(atoms, factor)] = terms_of(divisor)
    quotient = []
    for monomial, coefficient in terms_of(dividend):
        rest = list(monomial)
        for atom in atoms:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % factor:
            return None
        quotient.append((tuple(rest), coefficient // factor))
    return _collect(quotient)


def _quotient_by_sum(dividend: Dim, divisor: Symbolic) -> Dim | None:
    """Find a quotient of one term, which is what shapes need."""
    leading = _collect([max(divisor.terms, key=lambda term: [atom.serial for atom in term[0]])])
    for term in terms_of(dividend):
        candidate = exact_quotient(_collect([term]), leading)
        if candidate is not None and divisor * candidate == dividend:
            return candidate
    return None
