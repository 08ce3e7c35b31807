"""Elementwise ops on the symbolic integers that shapes are computed from. None stands for unknown."""

from collections.abc import Callable
from functools import reduce

from matcher.graph import dims
from matcher.graph.dims import Dim


def less(left: Dim, right: Dim) -> int | None:
    return 1 if dims.never_negative(right - left - 1) else 0 if dims.never_negative(left - right) else None


def less_or_equal(left: Dim, right: Dim) -> int | None:
    return negate(less(right, left))


def equal(left: Dim, right: Dim) -> int | None:
    return 1 if left == right else 0 if less(left, right) or less(right, left) else None


def negate(truth: Dim | None) -> int | None:
    return 1 - truth if isinstance(truth, int) else None


def is_not_zero(operand: Dim) -> int | None:
    return negate(equal(operand, 0))


def absolute(operand: Dim) -> Dim | None:
    return operand if dims.never_negative(operand) else None


def where(truth: Dim, left: Dim, right: Dim) -> Dim | None:
    return (left if truth else right) if isinstance(truth, int) else None


def _unsigned(function: Callable[[Dim, Dim], Dim]) -> Callable[..., Dim | None]:
    return lambda *items: reduce(function, items) if all(map(dims.never_negative, items)) else None


def _quotient(left: Dim, right: Dim) -> Dim:
    if right == 0:
        raise ZeroDivisionError
    return dims.quotient(left, right)


quotient = _unsigned(_quotient)
remainder = _unsigned(lambda left, right: left - _quotient(left, right) * right)
smallest = _unsigned(dims.smaller)
largest = _unsigned(dims.larger)
