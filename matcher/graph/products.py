"""A product, however the file writes it. `matcher.ops.product_of` makes the record of a node."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from typing import NamedTuple

import onnx_ir as ir

from matcher.graph.facts import RESHAPE_OF, TRANSPOSE_OF, Shape, is_constant, shape_of

# On a product's node, "row", "blocks" or "fine" lets the kernel round its input, and "attention" both.
ROUNDING_KEY = "fusematch.rounding"
NO_ROUNDING = "none"  # its weight and arithmetic stay in float32, whatever the precision
INT8_ACTIVATIONS, FLOAT_ACTIVATIONS = 4, 1  # MatMulNBits's accuracy levels


class Format(IntEnum):
    """Of a weight, numbered as in docs/programs.md."""

    FLOAT32 = 1
    BFLOAT16 = 2
    FLOAT16 = 3
    INT8 = 4  # with a scale for each column
    INT8_BLOCKS = 5
    INT4_BLOCKS = 6


class Quantizer(IntEnum):
    """How a product rounds its left operand, numbered as in docs/programs.md."""

    NONE = 0
    GIVEN = 1  # by a scale and a zero point of the graph
    TENSOR = 2  # to uint8, by the range of the whole tensor
    ROW = 3  # the same for each row
    BLOCKS = 4  # to int8, by the largest magnitude of each block
    FINE = 5  # the same, to int16
    UINT8 = 6  # it holds codes already. Only for convolutions
    INT8 = 7


class Kind(Enum):
    """What the rows of the left operand are."""

    MATRIX = auto()  # its last axis
    EINSUM = auto()  # what the equation says
    CONVOLUTION = auto()  # windows of an image


@dataclass(frozen=True)
class Matrix:
    """The constant [K, N] matrix `(codes - zeros) * scales`. Without `scales`, the codes are floats."""

    codes: ir.Value
    k: int
    n: int
    by_columns: bool  # whether N is the first axis of the file's tensors
    bits: int
    scales: ir.Value | None = None
    zeros: ir.Value | None = None
    block: int = 0  # rows that share a scale; 0 for all of them
    in_bytes: bool = False  # as onnxruntime's block ops have it: unsigned, packed along K, zeros mid-range
    order: tuple[int, ...] = ()  # for codes of another shape: their axes with those of K first

    @property
    def format(self) -> Format:
        if self.bits == 8:
            return Format.INT8_BLOCKS if self.block else Format.INT8
        return {32: Format.FLOAT32, 16: Format.FLOAT16, 4: Format.INT4_BLOCKS}[self.bits]

    def bound(self, arguments: dict[ir.Value, ir.Value]) -> Matrix:
        """The same weight of an equal layer. Views of one tensor give equal ones, to be stored once."""

        def own(value: ir.Value) -> ir.Value:
            value = arguments.get(value, value)
            return (RESHAPE_OF.of(value) or value) if self.in_bytes else value

        codes, scales = own(self.codes), self.scales and own(self.scales)
        if scales is None and not self.order and (base := TRANSPOSE_OF.of(codes)) is not None:
            return replace(self, codes=base, by_columns=not self.by_columns)
        return replace(self, codes=codes, scales=scales, zeros=self.zeros and own(self.zeros))


class Operand(NamedTuple):
    """Floats, or codes that stand for `(value - zero) * scale`."""

    value: ir.Value
    is_codes: bool = False
    scale: ir.Value | None = None
    zero: ir.Value | None = None
    unpacked: Shape | None = None  # its shape, if several codes share a byte


@dataclass(frozen=True)
class Product:
    """`alpha * left @ right + beta * bias`. An int32 bias counts in steps of both scales, times `alpha`."""

    node: ir.Node
    kind: Kind
    left: Operand
    right: Operand
    bias: ir.Value | None
    result: Operand
    weight: Matrix | None  # the right operand as it is multiplied, if it is a constant in one of the formats
    quantizer: Quantizer
    alpha: float
    beta: float
    transposes_left: bool
    transposes_right: bool

    @property
    def is_narrow(self) -> bool:
        """Whether the file stores its weight in a narrower format than float32."""
        return self.weight is not None and self.weight.format is not Format.FLOAT32


class Ports(NamedTuple):
    """Where an op takes a product's parts: floats at one position, or codes, scale and zero point."""

    left: tuple[int | None, ...] = (0,)
    right: tuple[int | None, ...] = (1,)
    bias: int | None = None
    result: tuple[int, ...] = ()  # its scale and zero point
    kind: Kind = Kind.MATRIX
    quantizer: Quantizer = Quantizer.NONE  # that the op always applies
    in_bytes: bool = False  # as in `Matrix`


def keeps_float32(node: ir.Node) -> bool:
    return node.metadata_props.get(ROUNDING_KEY) == NO_ROUNDING


def sizes_of(value: ir.Value | None) -> tuple[int, ...] | None:
    """The shape of a constant that has elements."""
    if value is None or not is_constant(value) or (shape := shape_of(value)) is None:
        return None
    return tuple(size for size in shape if isinstance(size, int)) if all(shape) else None


def size_of(value: ir.Value | None) -> int:
    sizes = sizes_of(value)
    return 0 if sizes is None else math.prod(sizes)
