"""When two results differ, given what rounding can do to each."""

from dataclasses import dataclass

import numpy as np

from matcher.fuzz.properties.bounded import Bounded, distance
from matcher.fuzz.values.probes import Probe
from matcher.graph.facts import Array

_MARGIN = 4  # on the first-order bounds
_GROSS, _GROSS_IN_16_BITS = 2.0**-10, 2.0**-5
_SHOWN = 3


@dataclass(frozen=True)
class Result:
    """One output, as onnxruntime gave it and as the reference computes it."""

    ran: Array
    reference: Bounded

    @property
    def value(self) -> Array:
        return Bounded.exact(self.ran).value


def beyond(left: Array, right: Array, error: Array) -> Array:
    return np.asarray(distance(left, right) > _MARGIN * error)


def is_telling(result: Bounded) -> bool:
    """Whether any element is a number of which something is known."""
    return bool(np.isfinite(result.error + result.value).any())


def _gross_share(like: Array) -> float:
    return _GROSS if like.dtype.itemsize > 2 else _GROSS_IN_16_BITS


def gross(left: Array, right: Array) -> Array:
    """Where two runs plainly disagree. Two results that are both not finite are both undefined."""
    if left.dtype.kind != "f":
        return np.asarray(left != right)
    size = np.minimum(np.abs(left), np.abs(right)).astype(np.float64)
    finite = np.isfinite(left), np.isfinite(right)
    return np.where(
        finite[0] & finite[1], distance(left, right) > _gross_share(left) * size, finite[0] != finite[1]
    )


def outside_bounds(old: Result, new: Result) -> Array:
    """Where onnxruntime reads the standard in another way, as for NaN in Max, it is right too."""
    error = old.reference.error + new.reference.error
    return np.asarray(beyond(new.value, old.reference.value, error) & beyond(new.value, old.value, error))


def on_probe(old: Result, new: Result, probe: Probe) -> Array:
    """What bounds cannot see: a difference at a pole or a tie, and a number that overflows on the way.

    The first counts if each side gives what it gives in float64, so that rounding did not make it.
    """
    differs = gross(old.ran, new.ran)
    wrong = np.zeros_like(differs)
    if probe.pointed:
        gap = distance(old.value, new.value)
        is_plain = np.isinf(gap) | (not (old.reference.rough or new.reference.rough))
        unbounded = np.isinf(old.reference.error + new.reference.error)
        wrong |= unbounded & is_plain & _is_steady(old, gap) & _is_steady(new, gap)
    if probe.overflows:
        sure = old.reference.error <= _gross_share(old.ran) * np.maximum(np.abs(old.reference.value), _GROSS)
        wrong |= sure & np.isfinite(old.value + old.reference.value) & ~np.isfinite(new.value)
    return np.asarray(wrong & differs)


def _is_steady(result: Result, gap: Array) -> Array:
    slack = np.where(np.isfinite(gap), gap / 8, _GROSS * np.nan_to_num(np.abs(result.value), posinf=0))
    is_meant = np.isfinite(result.value) | (not result.reference.overflowed)
    return np.asarray(is_meant & (distance(result.value, result.reference.value) <= slack))


def described(wrong: Array, left: Array, right: Array, one: str, other: str) -> list[str]:
    lines = [
        f"at {list(place)} {one} gives {float(left[place]):.9g}, {other} {float(right[place]):.9g}"
        for place in map(tuple, np.argwhere(wrong)[:_SHOWN].tolist())
    ]
    return lines + [f"{wrong.sum():,} of {wrong.size:,} elements differ"] * int(wrong.sum() > _SHOWN)
