"""Ways to round a product's operands."""

from dataclasses import dataclass

import numpy as np

from matcher.graph.facts import Array
from matcher.lower import bounds
from matcher.ops.rounding import ACTIVATIONS, FLOATS, Quantized, in_blocks, nonzero

_CHUNK = 2**16  # elements that are worked on at a time, which stay in cache
# By bits, the steps that a block's largest element may span. Past the last code, the others gain by its loss.
_SPANS = {4: (7.0, 7.4, 7.7, 8.0, 8.3, 8.7, 9.1), 8: (122, 123, 124, 125, 126, 127, 128)}
_MAX_REFIT = {4: 0.1, 8: 0.005}  # of a scale by least squares: one loud input must not clip the others
_SMALLEST_HALF = 2.0**-24


@dataclass(frozen=True)
class Scheme:
    """Weights are symmetric integers, or floats of 16 bits."""

    bits: int
    block: int  # 0 for one scale a channel
    activations: str  # how the other operand is rounded on each run, if at all: a key of ACTIVATIONS
    cost: float  # roughly the time of a product, where that of float32 is 4
    bounded: bool = False  # coarser by about a bit, so that x86 without VNNI has its fastest kernel

    @property
    def of_weights(self) -> tuple[int, int, bool]:
        """Equal for schemes that store the same."""
        return self.bits, self.block, self.bounded

    @property
    def floats(self) -> str | None:
        """The weights' key in FLOATS, unless they are integers."""
        return (self.activations or "float16") if self.bits == 16 else None

    def quantized(self, columns: Array, importance: Array | None = None) -> Quantized:
        """`columns` is [N, K], and `importance` weighs the error at each of the K places."""
        n, k = columns.shape
        block = self.block or k
        weights = in_blocks(np.ones((1, k)) if importance is None else importance[None], block)
        codes, scales = np.empty((n, weights.size), np.int8), np.empty((n, weights.shape[1]), np.float32)
        for start in range(0, n, rows := max(1, _CHUNK // k)):
            blocks = in_blocks(columns[start : start + rows], block)
            steps = (
                _best_steps(blocks, weights, self.bits) if self.block else self.channel_steps(blocks[:, 0])
            )
            in_halves = self.block and suits_float16(np.abs(steps).max(1))
            scales[start : start + rows] = steps = as_float16(steps) if in_halves else steps
            nearest = nearest_codes(blocks / nonzero(steps)[..., None], self.bits)
            codes[start : start + rows] = nearest.reshape(len(blocks), -1)
        return Quantized(codes, scales, k)

    def rounded(self, columns: Array, importance: Array | None = None) -> Array:
        if self.floats == "float16":
            return columns.astype(np.float16).astype(np.float32)
        if self.floats:
            return FLOATS[self.floats].rounded(columns)
        return self.quantized(columns, importance).restored()

    def rounded_activations(self, x: Array) -> Array:
        """What the kernels make of [rows, K]."""
        return ACTIVATIONS[self.activations].rounded(x) if self.activations else x

    def channel_steps(self, columns: Array, shift: float = 0) -> Array:
        """[N, 1], for weights that may be moved by `shift` steps before they are rounded."""
        if not self.bounded:
            return np.asarray(np.abs(columns).max(1, keepdims=True) / 127)
        run = bounds.RUNS[0]  # a sum has half of its weights, and each may round up by half a step
        return bounds.largest_sum(columns, run)[:, None] / (bounds.LIMIT - run / 2 * (0.5 + shift))


def nearest_codes(steps: Array, bits: int) -> Array:
    """In place."""
    return np.clip(np.rint(steps, out=steps), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1, out=steps)


def as_float16(steps: Array) -> Array:
    """Tiny ones are rounded up, so that none vanishes or clips its block."""
    sizes = np.abs(steps)
    tiny = np.ceil(np.minimum(sizes, 1) / _SMALLEST_HALF) * _SMALLEST_HALF
    with np.errstate(over="ignore"):
        rounded: Array = np.where(sizes < 2**10 * _SMALLEST_HALF, tiny, sizes.astype(np.float16))
    return np.copysign(rounded, steps, out=rounded)


def suits_float16(largest: Array) -> bool:
    """Whether no column with such a largest scale loses digits. Otherwise the matrix keeps float32 scales."""
    return bool(
        ((largest == 0) | (largest >= 16 * _SMALLEST_HALF) & (largest < FLOATS["float16"].huge / 2)).all()
    )


def _best_steps(blocks: Array, importance: Array, bits: int) -> Array:
    """Try several scales for each block, refit each by least squares, and keep the one of least error.

    A scale has the sign that sends the largest element to the negative side, which has one more code.
    """
    low, high = blocks.min(-1), blocks.max(-1)
    largest = np.where(-low > high, low, high)
    shares = blocks / nonzero(-largest)[..., None]
    best, least = np.zeros_like(largest), np.full_like(largest, np.inf)
    for span in _SPANS[bits]:
        exact = shares * np.float32(span)
        codes = nearest_codes(exact.copy(), bits)
        misses, weighted = exact - codes, codes * importance
        along, size = _dot(misses, weighted), _dot(codes, weighted)
        stretch = np.clip(along / nonzero(size), -_MAX_REFIT[bits], _MAX_REFIT[bits])
        error = (_dot(misses * importance, misses) - stretch * (2 * along - stretch * size)) / span**2
        best, least = np.where(error < least, (1 + stretch) / span, best), np.minimum(error, least)
    steps: Array = best * -largest
    return steps


def _dot(left: Array, right: Array) -> Array:
    sums: Array = np.einsum("nbk,nbk->nb", left, right)
    return sums
