"""How far one result is from another."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from matcher.graph.facts import Array
from matcher.verify.inputs.arrays import flatten

_BLOCK = 2**16  # elements that are widened at a time
_SIZES = ("peak", "rms", "unequal", "max_absolute", "max_relative")
MASKING = 1e30  # larger values stand for infinity, and say nothing of a tensor's scale
_VANISHING = 1e-30  # smaller ones may be flushed to zero


@dataclass(frozen=True)
class Distance:
    """`peak` and `rms` take each error as a share of its element's magnitude plus the typical one.

    So neither an element near zero nor a few huge ones decide what counts as small.
    """

    peak: float = 0.0
    rms: float = 0.0
    unequal: int = 0  # integers, strings, NaNs and infinities that differ
    max_absolute: float = 0.0
    max_relative: float = 0.0  # to the largest magnitude of the expected result
    fits: bool = True  # it has the expected type and shape
    worst: str = ""  # such as "has 1 instead of 2 at [0, 3]"

    def __or__(self, other: "Distance") -> "Distance":
        """The worse of the two in each respect."""
        worse = max(self, other, key=lambda each: (not each.fits, each.unequal, each.peak))
        return replace(worse, **{size: max(getattr(self, size), getattr(other, size)) for size in _SIZES})


def paired(actual: Any, expected: Any) -> list[tuple[Array, Array]] | None:
    """The tensors of two results, which may be sequences or maps. None if their number differs."""
    got, wanted = flatten({"": actual}), flatten({"": expected})
    return [(got[part], wanted[part]) for part in wanted] if got.keys() == wanted.keys() else None


def distance(actual: Any, expected: Any) -> Distance:
    """NaN equals NaN, and an infinity equals itself."""
    if (pairs := paired(actual, expected)) is None:
        return _misfit("holds another number of tensors")
    return reduce(Distance.__or__, (_between(*pair) for pair in pairs), Distance())


def typical_magnitude(array: Array) -> float:
    """The median of the elements that are not zero, or more if most of them are all but zero."""
    magnitudes = np.abs(array.ravel()[:: array.size // _BLOCK | 1].astype(np.float64))
    magnitudes = magnitudes[(magnitudes > 0) & (magnitudes < MASKING)]
    if not magnitudes.size:
        return 1.0
    median, high = np.quantile(magnitudes, [0.5, 0.75])
    return float(max(median, high / 100, _VANISHING))


def errors_in_blocks(actual: Array, expected: Array) -> Iterator[tuple[int, Array, Array]]:
    """Where each block starts, its errors, and its magnitudes. A wrong NaN is infinitely far off."""
    for start in range(0, expected.size, _BLOCK):
        got, want = (array.ravel()[start : start + _BLOCK].astype(np.float64) for array in (actual, expected))
        with np.errstate(all="ignore"):
            error = np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf)
        error[(got == want) | (np.isnan(got) & np.isnan(want))] = 0
        yield start, error, np.where(np.isfinite(want), np.abs(want), 0)


def _misfit(how: str) -> Distance:
    return Distance(max_absolute=math.inf, max_relative=math.inf, fits=False, worst=how)


def _between(actual: Array, expected: Array) -> Distance:
    kind = expected.dtype.kind
    if actual.shape != expected.shape or not (
        actual.dtype == expected.dtype or actual.dtype.kind == kind == "U"
    ):
        found, wanted = (f"{array.dtype.name}{list(array.shape)}" for array in (actual, expected))
        return _misfit(f"is {found} instead of {wanted}")
    if np.array_equal(actual, expected, equal_nan=kind == "f"):
        return Distance()
    different = np.empty(0, np.intp) if kind == "f" else np.flatnonzero(actual != expected)
    if kind == "U":
        worst = _element(actual, expected, different[0])
        return Distance(0, 0, different.size, math.inf, math.inf, worst=worst)

    typical, unequal = typical_magnitude(expected), different.size
    peak = squares = largest = scale = 0.0
    places = [(0.0, int(place)) for place in different[:1]]
    for start, error, magnitude in errors_in_blocks(actual, expected):
        shares = error / (magnitude + typical)
        places.append((shares.max(), start + int(shares.argmax())))
        finite = shares[np.isfinite(shares)]
        unequal += shares.size - finite.size
        peak, squares = max(peak, finite.max(initial=0)), squares + np.square(finite).sum()
        largest, scale = max(largest, error.max()), max(scale, magnitude.max())
    worst = _element(actual, expected, max(places, key=lambda place: place[0])[1])
    relative = float(largest / scale) if scale else math.inf
    rms = math.sqrt(squares / expected.size)
    return Distance(float(peak), rms, unequal, float(largest), relative, worst=worst)


def _element(actual: Array, expected: Array, position: int) -> str:
    place = np.unravel_index(position, expected.shape)
    got, want = (array[place].item() for array in (actual, expected))
    pair = f"{got:.7g} instead of {want:.7g}" if isinstance(want, float) else f"{got!r} instead of {want!r}"
    return f"has {pair} at {[int(index) for index in place]}"
