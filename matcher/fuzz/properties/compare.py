"""When a new result is wrong: it is far from the original's, and as far from what exact arithmetic gives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from matcher.fuzz.properties.bounded import Bounded, distance, format_of
from matcher.fuzz.properties.reference import Arithmetic
from matcher.fuzz.values.probes import Probe
from matcher.graph.facts import Array

MARGIN = 4  # on the first-order bounds
_STABILITY = 16  # times the original's error on rounded inputs: how much less accurate a new formula may be
_GROSS, _GROSS_IN_16_BITS = 2.0**-10, 2.0**-5
_SLIGHT = 128  # units of rounding, of the largest element
_SHOWN = 3


@dataclass(frozen=True)
class Result:
    """One output, as onnxruntime gave it and as the reference computes it when it is asked."""

    ran: Array
    reference: Callable[[Arithmetic], Bounded]

    @property
    def value(self) -> Array:
        return Bounded.exact(self.ran).value


def beyond(left: Array, right: Array, error: Array) -> Array:
    return np.asarray(distance(left, right) > MARGIN * error)


def is_telling(result: Bounded) -> bool:
    """Whether any element is a number of which something is known."""
    return bool(np.isfinite(result.error + result.value).any())


def tolerated(value: Array, tolerance: float) -> Array:
    return np.asarray(tolerance * np.maximum(_size(value), 1))


def _size(value: Array) -> Array:
    return np.asarray(np.where(np.isfinite(value), np.abs(value, dtype=float), 0))


def _gross_share(like: Array) -> float:
    return _GROSS if like.dtype.itemsize > 2 else _GROSS_IN_16_BITS


def _differ(old: Array, new: Array, probe: Probe, allowed: Array | float = 0) -> Array:
    """Two results that are not finite are both undefined, unless the probe asks that an infinity stay."""
    if old.dtype.kind != "f":
        return np.asarray(old != new)
    finite = np.isfinite(old), np.isfinite(new)
    lost = (finite[0] != finite[1]) | (probe.infinities & np.isinf(old) & (old != new))
    if probe.spreads and np.isnan(old).any():
        lost = lost & finite[1]
    return np.where(finite[0] & finite[1], np.abs(np.subtract(old, new, dtype=float)) > allowed, lost)


def suspects(old: Array, new: Array, probe: Probe, alone: bool = False) -> Array:
    """Where two runs differ enough to ask the reference. `alone` says that no element bears on another."""
    if old.dtype.kind != "f":
        return np.asarray(old != new)
    size = _size(old)
    slight = _SLIGHT * format_of(old.dtype).unit * (size if alone else size.max(initial=0))
    return _differ(old, new, probe, np.minimum(_gross_share(old) * size, slight))


def wrong_elements(old: Result, new: Result, probe: Probe, tolerance: float, stable: bool) -> Array:
    """With `stable`, the new formula must also be about as accurate as the original."""
    exact = old.reference(Arithmetic.bounded)
    allowed = tolerated(exact.value, tolerance)
    gap = distance(new.value, old.value)
    # Where onnxruntime reads the standard in another way, as for NaN in Max, it is right too.
    miss = np.minimum(gap, distance(new.value, exact.value)) - allowed
    differs = _differ(old.ran, new.ran, probe, allowed)
    is_off = differs & (miss > MARGIN * exact.error)
    is_gross = _differ(old.ran, new.ran, probe, allowed + _gross_share(old.ran) * _size(old.ran))
    if not (is_off.any() or (probe.poles and (is_gross & np.isinf(exact.error)).any())):
        return np.asarray(is_off)
    own = new.reference(Arithmetic.bounded)
    error = exact.error + own.error
    # onnxruntime's approximations give way at extremes and in float64, so there the formulas must differ too.
    is_ordinary = probe.poles and old.ran.dtype != np.float64
    wrong = is_off & (miss > MARGIN * error) & (is_ordinary | beyond(own.value, exact.value, error))
    if probe.poles and not exact.strayed:
        # No bound holds at a pole or a tie. It counts if each side gives what it gives in exact arithmetic.
        is_plain = (np.isinf(gap) | (not (exact.rough or own.rough))) & (old.ran.dtype != np.float64)
        wrong |= (
            is_gross
            & np.isinf(error)
            & (is_plain | probe.flips)
            & _is_steady(old, gap)
            & _is_steady(new, gap)
        )
    if probe.overflows and stable:
        is_sure = exact.error <= _gross_share(old.ran) * np.maximum(np.abs(exact.value), _GROSS)
        wrong |= is_off & is_sure & np.isfinite(old.value + exact.value) & ~np.isfinite(new.value)
    if stable and not wrong.any():
        wrong |= _is_unstable(old, new, np.where(is_off & np.isfinite(new.value), miss, 0), allowed)
    return np.asarray(wrong)


def _is_steady(result: Result, gap: Array) -> Array:
    reference = result.reference(Arithmetic.bounded)
    slack = np.where(np.isfinite(gap), gap / 8, _GROSS * _size(result.value))
    is_meant = np.isfinite(result.value) | (not reference.strayed)
    return np.asarray(is_meant & (distance(result.value, reference.value) <= slack))


def _is_unstable(old: Result, new: Result, miss: Array, allowed: Array) -> Array:
    """The formula is to blame, and not a kernel, if it also misses with ops that round correctly."""
    exact = old.reference(Arithmetic.bounded)
    if not (miss > _STABILITY * exact.error).any():
        return np.zeros(miss.shape, bool)
    error = old.reference(Arithmetic.backward).error
    if old.ran.dtype.kind == "f":
        error = error + format_of(old.ran.dtype).unit * _size(exact.value) + format_of(old.ran.dtype).tiny
    error = _STABILITY * np.where(
        np.isinf(error) & (exact.error == 0), _GROSS * _size(exact.value) * (old.ran.dtype.kind == "f"), error
    )
    ideal = new.reference(Arithmetic.ideal)
    slack = allowed + MARGIN * np.where(np.isfinite(ideal.error) | ideal.estimated, ideal.error, 0)
    return np.asarray((miss > error) & (distance(ideal.value, exact.value) > error + slack))


def described(wrong: Array, left: Array, right: Array, one: str, other: str) -> list[str]:
    def text(number: Array) -> str:
        return f"{float(number):.9g}" if number.dtype.kind == "f" else str(int(number))

    lines = [
        f"at {list(place)} {one} gives {text(left[place])}, {other} {text(right[place])}"
        for place in map(tuple, np.argwhere(wrong)[:_SHOWN].tolist())
    ]
    return lines + [f"{wrong.sum():,} of {wrong.size:,} elements differ"] * int(wrong.sum() > _SHOWN)
