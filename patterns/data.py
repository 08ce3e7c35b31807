"""What conditions and attributes compute with: numbers, strings, lists, tensors and dimensions.

A list is a tuple, and a tensor is an array. Anything else stands for a size that is known only at run
time: it has `+`, `-` and `*`, and equals what it is proven to equal.
"""

from collections.abc import Callable
from typing import Any

import numpy as np


class UnprovenError(ValueError):
    """The match does not determine this. A condition then neither holds nor fails."""


class Axis(int):
    """Counts from the front, and equals its count from the end too. `rank` is 0 if it is unknown."""

    rank: int

    def __new__(cls, axis: int, rank: int) -> "Axis":
        self = super().__new__(cls, axis + rank if axis < 0 else axis)
        self.rank = rank
        return self


def as_axes(data: tuple[int, ...], rank: int) -> tuple[Axis, ...]:
    return tuple(sorted(Axis(axis, rank) for axis in data))


def is_many(data: Any) -> bool:
    return isinstance(data, tuple | np.ndarray)


def is_symbol(data: Any) -> bool:
    return data is not None and not isinstance(data, int | float | str | tuple | np.ndarray)


def plain(data: Any) -> Any:
    """Lists and arrays as tuples."""
    data = data.tolist() if isinstance(data, np.ndarray | np.generic) else data
    return tuple(map(plain, data)) if isinstance(data, list | tuple) else data


def from_array(array: Any) -> Any:
    """A number, or a list if it holds whole numbers or dimensions. Other tensors stay arrays."""
    array = np.asarray(array)
    is_list = array.dtype.kind == "O" or (array.ndim == 1 and array.dtype.kind in "iub" and array.size <= 64)
    return plain(array) if is_list or not array.ndim else array


def single(data: Any) -> Any:
    """The element of a list or tensor that has only one."""
    while is_many(data) and len(data) == 1:
        data = plain(data[0])
    return data


def number(data: Any) -> Any:
    if is_symbol(data) or (isinstance(data, Axis) and data < 0):
        raise UnprovenError(f"{data} is not fixed")
    if not isinstance(data, int | float):
        raise TypeError("it needs numbers")
    return data


def whole(data: Any) -> int:
    if (found := number(single(data))) != int(found):
        raise ValueError(f"{found} is not a whole number")
    return int(found)


def items(data: Any) -> tuple[Any, ...]:
    """A single value counts as a list of one."""
    if data is None:
        return ()
    return tuple(plain(data)) if is_many(data) else (data,)


def truth(data: Any) -> bool:
    """Several elements hold if all do."""
    if isinstance(data, tuple):
        return all(map(truth, data))
    return bool(data.all() if isinstance(data, np.ndarray) else data is not None and number(data))


def elementwise(scalar: Callable[..., Any], tensor: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """`tensor` does for weights what `scalar` does for each element."""

    def apply(*operands: Any) -> Any:
        if not any(map(is_many, operands)):
            return scalar(*operands)
        with np.errstate(all="ignore"):
            if tensor and any(isinstance(operand, np.ndarray) for operand in operands):
                return from_array(tensor(*map(_widened, operands)))
            arrays = [np.array(operand, object) for operand in operands]
            return from_array(np.frompyfunc(scalar, len(arrays), 1)(*arrays))

    return apply


def _widened(data: Any) -> Any:
    """Small types would overflow or wrap."""
    if not isinstance(data, np.ndarray) or data.itemsize >= 4:
        return data
    return data.astype(np.int64 if data.dtype.kind in "iub" else np.float32)


def _same(left: Any, right: Any) -> bool:
    if left == right:
        return True
    if left is None or right is None:
        return False
    for one, other in ((left, right), (right, left)):
        if is_symbol(one):
            raise UnprovenError(f"{left} may or may not be {right}")
        if isinstance(one, Axis) and isinstance(other, int) and (one < 0) != (other < 0):
            if not one.rank:
                raise UnprovenError("the rank is unknown")
            return one == other + one.rank
        # Attributes and most constants are float32, in which 0.1 is not the literal 0.1.
        fits = isinstance(one, float) and isinstance(other, float) and 1e-37 < abs(other) < 1e38
        if fits and one == float(np.float32(other)):
            return True
    return False


def any_of(tests: Any) -> bool:
    """True if one is proven, whatever the others are."""
    doubt = None
    for test in tests:
        try:
            if test():
                return True
        except UnprovenError as error:
            doubt = error
    if doubt:
        raise doubt
    return False


def equal(left: Any, right: Any) -> Any:
    """Two lists compare as wholes."""
    if left is None or right is None:
        return left is right
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return np.array_equal(left, right)
    if not (is_many(left) and is_many(right)):
        return elementwise(_same, np.equal)(left, right)
    left, right = plain(left), plain(right)
    left, right = _as_axes_of(right, left), _as_axes_of(left, right)
    differences = (lambda a=a, b=b: not truth(equal(a, b)) for a, b in zip(left, right, strict=False))
    return len(left) == len(right) and not any_of(differences)


def _as_axes_of(axes: tuple[Any, ...], other: tuple[Any, ...]) -> Any:
    """Beside a sorted set of axes, plain numbers are one too."""
    if not axes or not all(isinstance(axis, Axis) for axis in axes) or list(axes) != sorted(axes):
        return other
    return as_axes(other, axes[0].rank) if all(type(axis) is int for axis in other) else other


def unequal(left: Any, right: Any) -> Any:
    return elementwise(lambda same: not same, np.logical_not)(equal(left, right))
