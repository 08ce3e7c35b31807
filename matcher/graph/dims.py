"""Integers that are known only at run time, as polynomials over opaque atoms."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import count
from operator import attrgetter, mul
from typing import TypeAlias

import onnx_ir as ir

_serial = count()
_MAX_TERMS = 16  # a longer polynomial becomes one atom, so arithmetic stays cheap
_MAX_PROOF_DEPTH = 4  # of functions inside functions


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
        self.usual: Dim | None = None  # what it equals unless a Reshape of an empty tensor copies a length
        self.declared: Dim | None = None  # what it equals if the file's names and shapes are true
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

    @property
    def declared(self) -> Dim:
        """For the rules' function of that name."""
        return as_declared(self)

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
        if function == "if_zero":
            atom.declared = as_declared(operands[-1])
        elif (declared := tuple(map(as_declared, operands))) != operands:
            atom.declared = reduce(_FUNCTIONS[function], declared)
            if (usual := tuple(map(as_usual, operands))) != operands:
                atom.usual = reduce(_FUNCTIONS[function], usual)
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


def if_zero(test: Dim, then: Dim, otherwise: Dim) -> Dim:
    """`as_declared` takes it to be `otherwise`."""
    if never_negative(test - 1) or then == otherwise:
        return otherwise
    return then if test == 0 else _apply("if_zero", (test, then, otherwise), ordered=True)


def or_copied(size: Dim, copied: Dim, only_if_empty: bool) -> Dim:
    """A length in a Reshape's target. `only_if_empty` if the input has no elements wherever `size` is 0."""
    result = if_zero(size, copied, size)
    if only_if_empty and result != size and (atom := as_atom(result)):
        atom.usual = as_usual(size)
    return result


def vanishes_with(dim: Dim, other: Dim, depth: int = _MAX_PROOF_DEPTH) -> bool:
    """Whether `dim` is proven to be 0 wherever `other` is, for an `other` that is never negative."""
    if dim in (0, other) or never_negative(other - 1):
        return True
    if isinstance(dim, int) or not depth:
        return False
    if (cause := as_atom(other)) is None:  # each of its terms is then 0, through one of its factors
        terms = [map(of_atom, atoms) for atoms, _ in terms_of(other)]
        return any(all(vanishes_with(dim, factor, depth) for factor in term) for term in terms)
    if cause.function in ("broadcast", "min", "max"):
        causes = (vanishes_with(dim, operand, depth - 1) for operand in cause.operands)
        if any(causes) if cause.function == "max" else all(causes):
            return True
    if (effect := as_atom(dim)) is None:
        terms = [map(of_atom, atoms) for atoms, _ in dim.terms]
        return all(any(vanishes_with(factor, other, depth) for factor in term) for term in terms)
    if effect.function == "if_zero":
        return all(vanishes_with(branch, other, depth - 1) for branch in effect.operands[1:])
    operands = {"broadcast": effect.operands, "min": effect.operands, "quotient": effect.operands[:1]}
    return any(vanishes_with(operand, other, depth - 1) for operand in operands.get(effect.function, ()))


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


def _replaced(dim: Dim, replacement: Callable[[Atom], Dim | None]) -> Dim:
    if isinstance(dim, int) or all(replacement(atom) is None for atom in atoms_of(dim)):
        return dim
    total: Dim = 0
    for monomial, factor in dim.terms:
        total += factor * product(of_atom(a) if (new := replacement(a)) is None else new for a in monomial)
    return total


def as_usual(dim: Dim) -> Dim:
    """`dim`, except that an empty tensor may have its zeros on other axes. Replacements go by this."""
    return _replaced(dim, attrgetter("usual"))


def as_declared(dim: Dim) -> Dim:
    """`dim`, taking input axes of one name to be equal, declared shapes to be true, and lengths not to be 0.

    onnxruntime enforces none of that. So this may choose a group, but must not change what is computed.
    """
    return _replaced(dim, attrgetter("declared"))
