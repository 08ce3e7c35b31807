"""How each number format rounds. Verification, `--precision` and the fuzzer all read it here."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from matcher.graph.facts import Array

BLOCK = 32
MAX_SHIFT = 0.25  # of a step, by which error feedback may move a convolution's weight before it is rounded


@dataclass(frozen=True)
class FloatFormat:
    unit: float  # the distance between neighbours, as a share of the smaller, at its largest
    tiny: float  # below it, a result may be flushed to 0
    huge: float

    def rounded(self, x: Array) -> Array:
        """To the nearest, whatever the range."""
        fractions, exponents = np.frexp(x)
        result: Array = np.ldexp(np.rint(fractions * (2 / self.unit)) * (self.unit / 2), exponents)
        return result


@dataclass(frozen=True)
class Grid:
    """Whole numbers times a scale, which each block of the last axis takes from its own elements."""

    steps: int  # between 0 and the largest magnitude; if `shifted`, between the two ends
    block: int = 0  # 0 for the whole row
    shifted: bool = False  # it has a zero point

    def rounded(self, x: Array) -> Array:
        """Of [rows, K]."""
        blocks = in_blocks(x, self.block or x.shape[1])
        span = (
            blocks.max(-1, initial=0) - blocks.min(-1, initial=0) if self.shifted else np.abs(blocks).max(-1)
        )
        scales = nonzero(span / self.steps)[..., None]
        result: Array = np.rint(blocks / scales) * scales
        return result.reshape(len(x), -1)[:, : x.shape[1]]


FLOATS = {
    "float32": FloatFormat(2.0**-23, 1e-37, 3e38),
    "float16": FloatFormat(2.0**-10, 6e-8, 65000),
    "bfloat16": FloatFormat(2.0**-7, 1e-37, 3e38),
}

# What the kernels of a lower precision make of a product's activations.
ACTIVATIONS: dict[str, FloatFormat | Grid] = {
    "row": Grid(255, shifted=True),
    "blocks": Grid(127, BLOCK),
    "fine": Grid(32767, BLOCK),
    "attention": Grid(1023),  # the kernels keep more bits, but share a scale among rows
    "bfloat16": FLOATS["bfloat16"],
    # These two stand for the error of a weight that cannot be held against the original's.
    "int8": Grid(63),
    "int4": Grid(9),
}


class Quantized(NamedTuple):
    """A weight as [N, K], in symmetric integers."""

    codes: Array  # int8, padded to whole blocks
    scales: Array  # float32 [N, blocks]
    k: int

    def rows(self, which: slice) -> "Quantized":
        return Quantized(self.codes[which], self.scales[which], self.k)

    def steps(self) -> Array:
        """The scale of each element."""
        return np.repeat(self.scales, self.codes.shape[1] // self.scales.shape[1], 1)[:, : self.k]

    def restored(self) -> Array:
        blocks = self.codes.reshape(*self.scales.shape, -1) * self.scales[..., None]
        return blocks.reshape(self.codes.shape)[:, : self.k]


def in_blocks(rows: Array, block: int) -> Array:
    """[rows, K] as float32 [rows, blocks, block], padded with zeros."""
    padded = np.zeros((len(rows), rows.shape[1] + -rows.shape[1] % block), np.float32)
    padded[:, : rows.shape[1]] = rows
    return padded.reshape(len(rows), -1, block)


def nonzero(scales: Array) -> Array:
    return np.where(scales == 0, np.float32(1), scales)
