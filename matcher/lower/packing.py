"""Weights in the layout that the matmul kernel reads, and the standard ops that undo it.

A [K, N] matrix is cut into panels of 16 columns, the last one padded with zeros. In float32 that is
[panels, K, 16]. In bfloat16 neighbours along K are paired: [panels, K / 2, 16, 2].
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from matcher.graph.builder import Builder
from matcher.graph.facts import Array

PANEL = 16
FIRST_BFLOAT16_OPSET = 13


@dataclass(frozen=True)
class Packing:
    """`weight`, transposed to `order`, as a matrix whose rows are the first `summed` axes."""

    weight: ir.Value
    order: tuple[int, ...]
    ordered_shape: tuple[int, ...]
    summed: int
    dtype: ir.DataType  # UINT16 holds the bits of bfloat16 where the opset has no such type

    @classmethod
    def of(cls, weight: ir.Value, order: Sequence[int], summed: int, precision: str, opset: int) -> Packing:
        assert weight.const_value is not None
        shape = weight.const_value.shape.numpy()
        narrow = ir.DataType.BFLOAT16 if opset >= FIRST_BFLOAT16_OPSET else ir.DataType.UINT16
        dtype = narrow if precision == "bfloat16" else ir.DataType.FLOAT
        return cls(weight, tuple(order), tuple(shape[axis] for axis in order), summed, dtype)

    @property
    def matrix_shape(self) -> tuple[int, int]:
        return math.prod(self.ordered_shape[: self.summed]), math.prod(self.ordered_shape[self.summed :])

    @property
    def shape(self) -> tuple[int, ...]:
        k, n = self.matrix_shape
        panels = -(-n // PANEL)
        return (panels, k, PANEL) if self.dtype == ir.DataType.FLOAT else (panels, -(-k // 2), PANEL, 2)

    def tensor(self) -> ir.LazyTensor:
        """Packed only while it is written, so that a large model is never in memory twice."""
        source = self.weight.const_value
        assert source is not None

        def pack() -> ir.TensorProtocol:
            packed = self._packed(source.numpy().transpose(self.order).reshape(self.matrix_shape))
            if isinstance(source, ir.ExternalTensor):
                with suppress(BufferError):  # someone else still reads it
                    source.release()
            return ir.Tensor(packed, self.dtype)

        return ir.LazyTensor(pack, self.dtype, ir.Shape(self.shape))

    def _packed(self, matrix: Array) -> Array:
        is_float = self.dtype == ir.DataType.FLOAT
        packed = np.zeros(self.shape, np.float32 if is_float else np.uint16)
        for number, panel in enumerate(packed):
            columns = matrix[:, number * PANEL : (number + 1) * PANEL]
            k, n = columns.shape
            if is_float:
                panel[:, :n] = columns
            else:
                bits = columns.astype(ir.DataType.BFLOAT16.numpy()).view(np.uint16)
                panel[:, :n, 0], panel[: k // 2, :n, 1] = bits[0::2], bits[1::2]
        return packed

    def unpack(self, builder: Builder, packed: ir.Value) -> ir.Value:
        """The weight in its first shape, as float32."""
        k, n = self.matrix_shape
        if self.dtype == ir.DataType.FLOAT:
            rows = builder.op("Transpose", [packed], {"perm": [1, 0, 2]})
        else:
            rows = builder.op("Transpose", [self._widened(builder, packed)], {"perm": [1, 3, 0, 2]})
        result = builder.op("Flatten", [rows], {"axis": len(self.shape) - 2})
        if math.prod(self.shape) != k * n:
            result = builder.op("Slice", [result], {"starts": [0, 0], "ends": [k, n]})
        if self.ordered_shape != (k, n):
            result = builder.op("Reshape", [result, builder.constant(self.ordered_shape)])
        if list(self.order) != sorted(self.order):
            result = builder.op("Transpose", [result], {"perm": np.argsort(self.order).tolist()})
        return result

    def _widened(self, builder: Builder, packed: ir.Value) -> ir.Value:
        numbers = builder.op("Cast", [packed], {"to": ir.DataType.FLOAT})
        if self.dtype == ir.DataType.BFLOAT16:
            return numbers
        # The top 9 bits choose a signed step from a table, and the low 7 count steps. All of it is exact.
        exponents = np.arange(512) % 256
        steps = np.where(np.arange(512) < 256, 1.0, -1.0) * 2.0 ** (np.maximum(exponents, 1) - 134)
        steps[exponents == 255] *= np.inf
        offsets = 128 * (np.arange(512) - (exponents > 0))
        top = builder.op("Div", [numbers, builder.constant(128, np.float32)])
        index = builder.op("Cast", [top], {"to": ir.DataType.INT32})
        step, offset = (
            builder.op("Gather", [builder.constant(table, np.float32), index]) for table in (steps, offsets)
        )
        return builder.op("Mul", [builder.op("Sub", [numbers, offset]), step])
