"""Whether a stored matrix is what rounding to its format makes of the original's."""

import math

import numpy as np

from matcher.graph.facts import Array
from matcher.ops import op_of
from matcher.ops.rounding import FLOATS, MAX_SHIFT, Quantized, in_blocks
from matcher.verify.stored import Stored

_CHUNK = 2**17  # elements
_RECOMPUTED = 1e-4  # what a weight that is computed, as by a weight norm, may differ by between evaluators
_CLIPPED = {4: 0.5, 8: 0.02}  # the share of itself that an element beyond the last code may lose
_COARSER = 2  # than the scale that just holds the largest element
_COARSER_CHANNELS = 8.5  # a bounded column's scale must hold the sum of 8 elements
# With error feedback, in steps. Rounding to the nearest has an RMS error of 0.29.
_FEEDBACK_RMS, _FEEDBACK_LINE_RMS = 0.5, 2.5
_FEEDBACK_GAIN, _UNCLIPPED = 0.01, 5


def why_unfaithful(stored: Stored, index: int, original: Array, feedback: bool) -> str | None:
    """`original` lies as the stored matrix does. `feedback` says how the file's int4 was rounded."""
    if (integers := stored.integers) is None:
        matrix, format = stored.stack()[index], FLOATS[stored.floats]
        if np.allclose(
            matrix, original, rtol=format.unit / 2 + _RECOMPUTED, atol=format.tiny, equal_nan=True
        ):
            return None
        return _difference(matrix, original, stored.floats)
    shift = MAX_SHIFT if op_of(stored.readers[0][0]).windowed else 0
    if is_rounding_of(integers, stored.bits, original, feedback, shift):
        return None
    return _difference(integers.restored(), original, f"int{stored.bits}")


def is_rounding_of(integers: Quantized, bits: int, original: Array, feedback: bool, shift: float = 0) -> bool:
    """`shift` is how many steps an element may have been moved before it was rounded."""
    sums, rows = _Sums(integers.k), max(1, _CHUNK // integers.k)
    for start in range(0, len(original), rows):
        part = slice(start, start + rows)
        sums.add(integers.rows(part), np.ascontiguousarray(original[part]), bits, shift)
    return not sums.coarse and (not sums.misplaced or (feedback and bits == 4 and sums.fit_feedback()))


class _Sums:
    def __init__(self, k: int) -> None:
        self.coarse = self.misplaced = False  # a scale; an element that is not at its nearest code
        self._rows = 0
        self._by_input = np.zeros(k)  # of squared errors, in steps
        self._worst_output = self._along = self._size = 0.0

    def add(self, integers: Quantized, original: Array, bits: int, shift: float) -> None:
        top, scales = 2 ** (bits - 1) - 1, np.abs(integers.scales)
        block = integers.codes.shape[1] // scales.shape[1]
        needed = np.abs(in_blocks(original, block)).max(-1) / top
        allowed = _COARSER if scales.shape[1] > 1 or block != integers.k else _COARSER_CHANNELS
        self.coarse |= not (scales.max(1) <= allowed * needed.max(1)).all()

        # A tiny block's scale may be rounded as a float16, to a share of the largest.
        steps = np.abs(integers.steps()) + scales.max(1, keepdims=True) / 16 + np.float32(1e-44)
        errors = integers.restored() - original
        at_end = np.abs(integers.codes[:, : integers.k], dtype=np.int16) >= top
        limits = steps * (0.5 + shift) + at_end * _CLIPPED[bits] * np.abs(original)
        self.misplaced |= not (np.abs(errors) <= limits).all()
        if bits == 4:
            squares = np.square(errors / steps)
            self._rows += len(squares)
            self._by_input += squares.sum(0)
            self._worst_output = max(self._worst_output, squares.mean(1).max())
            # Clipping shrinks the largest elements, so the gain is taken from the others.
            sizes = original / steps
            sizes[np.abs(sizes) > _UNCLIPPED] = 0
            self._along += float(np.vdot(errors / steps, sizes))
            self._size += float(np.vdot(sizes, sizes))

    def fit_feedback(self) -> bool:
        by_input = self._by_input / self._rows
        chance = 5 * math.sqrt(by_input.mean() * self._size)
        return bool(
            by_input.mean() <= _FEEDBACK_RMS**2
            and max(by_input.max(), self._worst_output) <= _FEEDBACK_LINE_RMS**2
            and abs(self._along) <= _FEEDBACK_GAIN * self._size + chance
        )


def _difference(stored: Array, original: Array, format: str) -> str:
    size = float(np.einsum("ij,ij", original, original, dtype=np.float64)) or math.nan
    gain = np.einsum("ij,ij", stored, original, dtype=np.float64) / size
    gaps = np.abs(stored - original)
    off = math.sqrt(np.einsum("ij,ij", gaps, gaps, dtype=np.float64) / size)
    text = f"is not the original's, rounded to {format}: "
    if abs(gain - 1) > max(off / 2, 0.015):
        return text + f"it is {gain:.3g} times as large"
    place = np.unravel_index(np.nan_to_num(gaps, nan=np.inf).argmax(), gaps.shape)
    return text + f"it has {stored[place]:.4g} instead of {original[place]:.4g}"
