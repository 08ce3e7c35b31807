"""Float weights as `dense` wants them: one row for each precision. formats.py has the narrower ones.

A [K, N] matrix is cut into panels of 16 columns, the last one padded with zeros.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from matcher.graph.builder import Builder
from matcher.graph.facts import HAS_TRANSPOSE, TRANSPOSE_OF, Array, is_constant, shape_of

PANEL = 16
_FIRST_BFLOAT16_OPSET = 13


@dataclass(frozen=True, eq=False)
class WeightFormat:
    dtype: Callable[[int], ir.DataType]  # of the stored tensor, at an opset
    panel_shape: Callable[[int], tuple[int, ...]]  # for K rows
    fill_panel: Callable[[Array, Array], None]  # writes up to 16 columns into a panel of zeros
    # The standard ops that give the stored tensor as float32 with axes [K..., panels, 16],
    unpack: Callable[[Builder, ir.Value], ir.Value]
    # and those that round the other operand as the kernel does.
    round_activations: Callable[[Builder, ir.Value], ir.Value] = lambda _, x: x


def _fill_float32(panel: Array, columns: Array) -> None:
    panel[:, : columns.shape[1]] = columns


def _fill_bfloat16(panel: Array, columns: Array) -> None:
    """Neighbours along K are paired."""
    k, n = columns.shape
    bits, pairs = columns.astype(ir.DataType.BFLOAT16.numpy()).view(np.uint16), panel.view(np.uint16)
    pairs[:, :n, 0], pairs[: k // 2, :n, 1] = bits[0::2], bits[1::2]


def _unpack_bfloat16(builder: Builder, packed: ir.Value) -> ir.Value:
    numbers = builder.op("Cast", [packed], {"to": ir.DataType.FLOAT})
    if builder.opset < _FIRST_BFLOAT16_OPSET:
        numbers = _from_bits(builder, numbers)
    return builder.op("Transpose", [numbers], {"perm": [1, 3, 0, 2]})


def _from_bits(builder: Builder, bits: ir.Value) -> ir.Value:
    """The top 9 bits choose a signed step from a table, and the low 7 count steps. All of it is exact."""
    exponents = np.arange(512) % 256
    steps = np.where(np.arange(512) < 256, 1.0, -1.0) * 2.0 ** (np.maximum(exponents, 1) - 134)
    steps[exponents == 255] *= np.inf
    offsets = 128 * (np.arange(512) - (exponents > 0))
    top = builder.op("Div", [bits, builder.constant(128, np.float32)])
    index = builder.op("Cast", [top], {"to": ir.DataType.INT32})
    step, offset = (
        builder.op("Gather", [builder.constant(table, np.float32), index]) for table in (steps, offsets)
    )
    return builder.op("Mul", [builder.op("Sub", [bits, offset]), step])


def _round_to_bfloat16(builder: Builder, x: ir.Value) -> ir.Value:
    if builder.opset < _FIRST_BFLOAT16_OPSET:
        return x
    return builder.op(
        "Cast", [builder.op("Cast", [x], {"to": ir.DataType.BFLOAT16})], {"to": ir.DataType.FLOAT}
    )


FORMATS = {
    "float32": WeightFormat(
        dtype=lambda _: ir.DataType.FLOAT,
        panel_shape=lambda k: (k, PANEL),
        fill_panel=_fill_float32,
        unpack=lambda builder, packed: builder.op("Transpose", [packed], {"perm": [1, 0, 2]}),
    ),
    "bfloat16": WeightFormat(
        # uint16 holds the bits where the opset has no such type.
        dtype=lambda opset: ir.DataType.BFLOAT16 if opset >= _FIRST_BFLOAT16_OPSET else ir.DataType.UINT16,
        panel_shape=lambda k: (-(-k // 2), PANEL, 2),
        fill_panel=_fill_bfloat16,
        unpack=_unpack_bfloat16,
        round_activations=_round_to_bfloat16,
    ),
}


def is_tied(table: ir.Value) -> bool:
    """Whether a product reads this constant matrix transposed, as language models do with embeddings."""
    if not is_constant(table) or len(shape_of(table) or ()) != 2:
        return False
    return HAS_TRANSPOSE.of(table) or any(
        use.idx == 1 and use.node.attributes.get_int("transB", 0) for use in table.uses()
    )


@dataclass(frozen=True)
class Packing:
    """`weight`, transposed to `order`, as a matrix whose rows are the first `summed` axes."""

    weight: ir.Value
    order: tuple[int, ...]
    ordered_shape: tuple[int, ...]
    summed: int
    format: WeightFormat
    dtype: ir.DataType

    @classmethod
    def of(
        cls, weight: ir.Value, order: Sequence[int], summed: int, format: WeightFormat, opset: int
    ) -> Packing:
        assert weight.const_value is not None
        shape = weight.const_value.shape.numpy()
        ordered_shape = tuple(shape[axis] for axis in order)
        return cls(weight, tuple(order), ordered_shape, summed, format, format.dtype(opset))

    @property
    def matrix_shape(self) -> tuple[int, int]:
        return math.prod(self.ordered_shape[: self.summed]), math.prod(self.ordered_shape[self.summed :])

    @property
    def shape(self) -> tuple[int, ...]:
        k, n = self.matrix_shape
        return (-(-n // PANEL), *self.format.panel_shape(k))

    @property
    def name(self) -> str:
        return f"{self.weight.name}_packed"

    def bound(self, arguments: dict[ir.Value, ir.Value]) -> Packing:
        """The same weight of an equal layer. A matrix and its transpose give equal packings."""
        weight = arguments.get(self.weight, self.weight)
        if (base := TRANSPOSE_OF.of(weight)) is not None:
            return replace(self, weight=base, order=self.order[::-1])
        return replace(self, weight=weight)

    def array(self) -> Array:
        assert self.weight.const_value is not None
        matrix = self.weight.const_value.numpy().transpose(self.order).reshape(self.matrix_shape)
        panels = np.zeros(self.shape, self.dtype.numpy())
        for number, panel in enumerate(panels):
            self.format.fill_panel(panel, matrix[:, number * PANEL : (number + 1) * PANEL])
        return panels

    def restored(self, builder: Builder, packed: ir.Value) -> ir.Value:
        """The weight in its first shape, as float32."""
        k, n = self.matrix_shape
        result = builder.op("Flatten", [self.format.unpack(builder, packed)], {"axis": len(self.shape) - 2})
        if math.prod(self.shape) != k * n:
            result = builder.op("Slice", [result], {"starts": [0, 0], "ends": [k, n]})
        if self.ordered_shape != (k, n):
            result = builder.op("Reshape", [result, builder.constant(self.ordered_shape)])
        if list(self.order) != sorted(self.order):
            result = builder.op("Transpose", [result], {"perm": np.argsort(self.order).tolist()})
        return result
