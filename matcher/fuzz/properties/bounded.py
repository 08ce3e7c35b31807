"""Arithmetic in float64 that also bounds what rounding can do to each element.

A tolerance that follows the computation is tight where it is well conditioned, and wide only where
it cancels. An infinite error means that nothing is known: after an overflow, a pole or a near tie.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from matcher.graph.facts import Array
from matcher.ops.rounding import FLOATS, FloatFormat

EXACT = FloatFormat(2.0**-50, 1e-300, 1e300)  # float64, as the reference computes in it
SINGLE = FLOATS["float32"]


def format_of(dtype: np.dtype[Any]) -> FloatFormat:
    return EXACT if dtype == np.float64 else FLOATS.get(dtype.name, SINGLE)


@dataclass(frozen=True)
class Bounded:
    """Floats are held as float64, other types as they are."""

    value: Array
    error: Array
    # These are about its whole model.
    strayed: bool = False  # even float64 left its range, or an op's result is unspecified
    traps: bool = False  # it divides an integer by 0, or the lowest one by -1
    estimated: bool = False  # onnxruntime gave some of its floats
    rough: bool = False  # that, or it has 16-bit floats, so the value is no arbiter

    @classmethod
    def exact(cls, data: Any) -> "Bounded":
        array = np.asarray(data)
        return cls(array if array.dtype.kind in "biu" else array.astype(np.float64), np.zeros(array.shape))


def distance(left: Array, right: Array) -> Array:
    """0 between equal infinities and between NaNs, infinite between a NaN and a number."""
    left = np.asarray(left)
    gap = np.abs(np.subtract(left, right, dtype=np.float64))
    if left.dtype.kind in "iu":  # float64 cannot tell large neighbours apart
        gap = np.maximum(gap, left != right)
    if not (unordered := np.isnan(gap)).any():
        return np.asarray(gap)
    same = (left == right) | ((left != left) & (right != right))
    return np.where(unordered, np.where(same, 0, np.inf), gap)


def rounded(
    value: Array, error: Array, form: FloatFormat, units: float, operands: tuple[Bounded, ...]
) -> Bounded:
    value = np.asarray(value)
    if value.dtype.kind != "f":
        return Bounded(value, np.where(error > 0, np.inf, 0))
    size = np.abs(value)
    error = error + units * (form.unit * size + form.tiny)
    if not (ordinary := size + error <= form.huge).all():
        # A NaN is a result like any other. An infinity is one only if an operand brought it.
        brought = reduce(np.logical_or, (np.isinf(given.value) for given in operands))
        carried = np.isnan(value) | (np.isinf(value) & brought)
        error = np.where(ordinary, error, np.where(carried, 0, np.inf))
    return Bounded(value, np.asarray(error))


def pointwise(
    function: Callable[..., Any],
    operands: tuple[Bounded, ...],
    form: FloatFormat,
    units: float = 1,
    floor: float = 0,
) -> Bounded:
    """Tries the corners of the operands' bounds. `floor` is an absolute error, in units."""
    value = np.asarray(function(*(given.value for given in operands)))
    error = np.zeros(value.shape)
    ends = [
        (given.value - given.error, given.value + given.error)
        if given.value.dtype.kind == "f" and given.error.any()
        else (given.value,)
        for given in operands
    ]
    for corner in product(*ends) if any(len(pair) > 1 for pair in ends) else ():
        error = np.maximum(error, distance(function(*corner), value))
    unknown = np.isinf(error)
    for given in operands:
        unknown = unknown | np.isinf(given.error)
    return unless(unknown, rounded(value, error + floor * form.unit, form, units, operands))


def unless(unknown: Array, result: Bounded) -> Bounded:
    return Bounded(result.value, np.where(unknown, np.inf, result.error)) if np.any(unknown) else result


def near_zero(operand: Bounded) -> Array:
    return np.asarray(np.abs(operand.value) <= 4 * operand.error)


def summed(
    function: Callable[..., Any], operands: tuple[Bounded, ...], terms: int, form: FloatFormat
) -> Bounded:
    """For a function that adds up products of its operands' elements, in any order."""
    value = np.asarray(function(*(given.value for given in operands)))
    sizes = [np.abs(given.value) for given in operands]
    size = function(*sizes)
    widest = function(*(part + given.error for part, given in zip(sizes, operands, strict=True)))
    error = widest - size + (2 + math.sqrt(terms)) * (form.unit * widest + form.tiny)
    return Bounded(value, np.where(widest <= form.huge, error, np.inf))
