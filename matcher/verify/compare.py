"""How far one result is from another, and how far it may be."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from matcher.graph.facts import Array
from matcher.verify.rounding import Rounding

RTOL, ATOL = 1e-3, 1e-4


class _Shares(NamedTuple):
    """Errors as shares of the output's scale."""

    rms: float  # of its root mean square
    peak: float  # of its largest magnitude
    because: str


# A flipped rounding moves a value by a step, whatever that value's own size, so these go by scale.
_LOOSER = {
    Rounding.FLOAT16: _Shares(0.01, 0.02, "float16 rounding"),
    Rounding.BFLOAT16: _Shares(0.05, 0.10, "bfloat16 rounding"),
    # Flips breed flips: a change of 1e-5 in quantized MiniLM moves its output by 13% RMS.
    Rounding.QUANTIZED: _Shares(0.40, 0.50, "quantized activations"),
}


@dataclass(frozen=True)
class Difference:
    max_absolute: float = 0.0
    max_relative: float = 0.0  # to the largest magnitude of the expected result
    rounding: Rounding = Rounding.NONE  # whose bound it took to pass
    fault: str | None = None


def bound_text(rounding: Rounding) -> str:
    if rounding == Rounding.NONE:
        return f"rtol {RTOL:g}, atol {ATOL:g}"
    rms, peak, because = _LOOSER[rounding]
    return (
        f"the bound for {because} (RMS error {rms:.0%} of the RMS, any error {peak:.0%} of the largest value)"
    )


def compare(actual: Array, expected: Array, rounding: Rounding = Rounding.NONE) -> Difference:
    """The strict bound is tried first. NaN equals NaN, and an infinity equals itself."""
    if actual.shape != expected.shape or not _same_type(actual, expected):
        found, wanted = (f"{array.dtype.name}{list(array.shape)}" for array in (actual, expected))
        return Difference(np.inf, np.inf, fault=f"is {found} instead of {wanted}")
    inexact = expected.dtype.kind in "fc"
    if np.array_equal(actual, expected, equal_nan=inexact):
        return Difference()
    if expected.dtype.kind in "US":
        return Difference(np.inf, np.inf, fault=_worst_of(actual != expected, actual, expected))

    with np.errstate(all="ignore"):
        wide = np.promote_types(expected.dtype, np.float64)
        got, want = actual.astype(wide), expected.astype(wide)
        finite = np.isfinite(want)
        same = (got == want) | (np.isnan(got) & np.isnan(want))
        error = np.where(same, 0, np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf))
        magnitude = np.where(finite, np.abs(want), 0)
        largest, scale = float(error.max()), float(magnitude.max())
        errors = (largest, largest / scale if scale else np.inf)
        wrong = error > ATOL + RTOL * magnitude if inexact else actual != expected
        if not wrong.any():
            return Difference(*errors)
        if shares := _LOOSER.get(rounding):
            if inexact:
                rms_error, rms = (float(np.sqrt(np.mean(np.square(part)))) for part in (error, magnitude))
                passes = largest <= ATOL + shares.peak * scale and rms_error <= ATOL + shares.rms * rms
            else:  # such as an ArgMax, where a near tie may go the other way
                passes = bool(wrong.mean() <= shares.rms)
            if passes:
                return Difference(*errors, rounding)
    return Difference(*errors, rounding, _worst_of(wrong, actual, expected, error))


def _same_type(actual: Array, expected: Array) -> bool:
    return actual.dtype == expected.dtype or actual.dtype.kind == expected.dtype.kind == "U"


def _worst_of(wrong: Array, actual: Array, expected: Array, error: Array | None = None) -> str:
    worst = np.unravel_index(np.argmax(wrong if error is None else np.where(wrong, error, -1)), wrong.shape)
    got, want = (array[worst].item() for array in (actual, expected))
    pair = f"{got:.7g} instead of {want:.7g}" if isinstance(want, float) else f"{got!r} instead of {want!r}"
    place = [int(index) for index in worst]
    return f"has {pair} at {place} ({wrong.sum():,} of {wrong.size:,} elements are off)"
