"""Ways to round a product's operands to integers."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from matcher.graph.facts import Array
from matcher.lower import bounds

BLOCK = 32
_CHUNK = 2**16  # elements that are worked on at a time, which stay in cache
_ACTIVATION_STEPS = {"row": 255, "blocks": 127, "fine": 32767}
# By bits, the steps that a block's largest element may span. Past the last code, the others gain by its loss.
_REACHES = {4: (7.0, 7.4, 7.7, 8.0, 8.3, 8.7, 9.1), 8: (122, 123, 124, 125, 126, 127, 128)}


class Quantized(NamedTuple):
    codes: Array  # int8 [N, K], padded to whole blocks
    scales: Array  # float32 [N, blocks]

    @property
    def has_float16_scales(self) -> bool:
        return np.array_equal(_as_halves(self.scales), self.scales)

    def restored(self) -> Array:
        blocks = self.codes.reshape(*self.scales.shape, -1) * self.scales[..., None]
        return blocks.reshape(self.codes.shape)


@dataclass(frozen=True)
class Scheme:
    """Weights are symmetric. `activations` is how the other operand is rounded on each run, if at all."""

    bits: int
    block: int  # 0 for one scale a channel
    activations: Literal["row", "blocks", "fine", ""]
    bounded: bool = False  # coarser by about a bit, so that x86 without VNNI has its fastest kernel

    def quantized(self, columns: Array, importance: Array | None = None) -> Quantized:
        """`columns` is [N, K], and `importance` weighs the error at each of the K places."""
        n, k = columns.shape
        block = self.block or k
        weights = _in_blocks(np.ones((1, k)) if importance is None else importance[None], block)
        codes, scales = np.empty((n, weights.size), np.int8), np.empty((n, weights.shape[1]), np.float32)
        for start in range(0, n, rows := max(1, _CHUNK // k)):
            blocks = _in_blocks(columns[start : start + rows], block)
            steps = _best_steps(blocks, weights, self.bits) if self.block else self._channel_steps(blocks)
            scales[start : start + rows] = steps = _shortened(steps) if self.block else steps
            codes[start : start + rows] = _codes(blocks, steps, self.bits).reshape(len(blocks), -1)
        return Quantized(codes, scales)

    def _channel_steps(self, blocks: Array) -> Array:
        if not self.bounded:
            return np.asarray(np.abs(blocks).max(-1) / 127)
        run = bounds.RUNS[0]  # a sum has half of its weights, and each may round up by half a step
        return bounds.largest_sum(blocks[:, 0], run)[:, None] / (bounds.LIMIT - run // 4)

    def rounded_activations(self, x: Array) -> Array:
        """What the kernels make of [rows, K]."""
        if not self.activations:
            return x
        if self.activations == "row":
            blocks = x[:, None]
            span = blocks.max(-1, initial=0) - blocks.min(-1, initial=0)
        else:
            blocks = _in_blocks(x, self.block)
            span = np.abs(blocks).max(-1)
        steps = _nonzero(span / _ACTIVATION_STEPS[self.activations])[..., None]
        rounded: Array = np.rint(blocks / steps) * steps
        return rounded.reshape(len(x), -1)[:, : x.shape[1]]


def _in_blocks(rows: Array, block: int) -> Array:
    padded = np.zeros((len(rows), rows.shape[1] + -rows.shape[1] % block), np.float32)
    padded[:, : rows.shape[1]] = rows
    return padded.reshape(len(rows), -1, block)


def _nonzero(steps: Array) -> Array:
    return np.where(steps == 0, np.float32(1), steps)


def _codes(blocks: Array, steps: Array, bits: int) -> Array:
    codes: Array = blocks / _nonzero(steps)[..., None]
    return np.clip(np.rint(codes, out=codes), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1, out=codes)


def _as_halves(numbers: Array) -> Array:
    with np.errstate(over="ignore"):
        return numbers.astype(np.float16).astype(np.float32)


def _shortened(steps: Array) -> Array:
    """To float16, unless that loses a step of some weight: then the whole matrix keeps float32 scales."""
    halves = _as_halves(steps)
    return halves if np.abs(halves - steps).max() <= np.abs(steps).max() / 256 else steps


def _best_steps(blocks: Array, importance: Array, bits: int) -> Array:
    """Try several scales for each block, refit each by least squares, and keep the one of least error.

    A scale has the sign that sends the largest element to the negative side, which has one more code.
    """
    low, high = blocks.min(-1), blocks.max(-1)
    largest = np.where(-low > high, low, high)
    shares = blocks / _nonzero(-largest)[..., None]
    best, least = np.zeros_like(largest), np.full_like(largest, np.inf)
    for reach in _REACHES[bits]:
        exact = shares * np.float32(reach)
        codes = np.clip(np.rint(exact), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        misses, weighted = exact - codes, codes * importance
        along = _dot(misses, weighted)
        stretch = along / _nonzero(_dot(codes, weighted))
        error = (_dot(misses * importance, misses) - along * stretch) / reach**2
        best, least = np.where(error < least, (1 + stretch) / reach, best), np.minimum(error, least)
    steps: Array = best * -largest
    return steps


def _dot(left: Array, right: Array) -> Array:
    sums: Array = np.einsum("nbk,nbk->nb", left, right)
    return sums
