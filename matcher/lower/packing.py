"""The inputs that fusing makes of a weight.

Each is a table with a row for each column of the weight, cut into panels of 16 such rows. A function's body
makes the file's own tensor of it again, with standard ops that onnxruntime folds.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from matcher.graph.builder import Builder
from matcher.graph.facts import HAS_TRANSPOSE, Array, is_constant, set_shape, shape_of
from matcher.graph.products import Matrix

PANEL = 16
_FIRST_OPSET_THAT_FLATTENS_INTEGERS = 9


def is_tied(table: ir.Value) -> bool:
    """Whether a product reads this constant matrix transposed, as language models do with embeddings."""
    if not is_constant(table) or len(shape_of(table) or ()) != 2:
        return False
    return HAS_TRANSPOSE.of(table)


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    dtype: Callable[[Matrix], ir.DataType]
    width: Callable[[Matrix], int]  # of the table
    table: Callable[[Matrix], Array]  # it may be narrower, and is padded with zeros
    interleaved: int = 1  # neighbours in a row that stay together
    moved_as: ir.DataType | None = None  # if ops cannot move its own type at every opset
    # The file's tensor that the part replaces, and the ops that make it of the table, turned as it is.
    replaces: Callable[[Matrix], ir.Value | None] = lambda _: None
    restore: Callable[[Matrix, Builder, ir.Value], ir.Value] = lambda _, __, table: table


@dataclass(frozen=True)
class PackedPart:
    """An input of a fused node."""

    weight: Matrix
    part: Part

    @property
    def name(self) -> str:
        return f"{self.weight.codes.name}_{self.part.name}"

    @property
    def dtype(self) -> ir.DataType:
        return self.part.dtype(self.weight)

    @property
    def shape(self) -> tuple[int, ...]:
        panels, group = -(-self.weight.n // PANEL), self.part.interleaved
        return (panels, self.part.width(self.weight) // group, PANEL, *[group] * (group > 1))

    def bound(self, arguments: dict[ir.Value, ir.Value]) -> PackedPart:
        return replace(self, weight=self.weight.bound(arguments))

    def array(self) -> Array:
        """A panel at a time, so that the table is never copied whole."""
        table, panels = self.part.table(self.weight), np.zeros(self.shape, self.dtype.numpy())
        group = self.part.interleaved
        for number, panel in enumerate(panels.reshape(*self.shape[:3], group)):
            columns = table[number * PANEL : (number + 1) * PANEL].T
            for place in range(group):
                steps = columns[place::group]
                panel[: len(steps), : steps.shape[1], place] = steps
        return panels

    def restored(self, builder: Builder, packed: ir.Value) -> ir.Value:
        if self.part.moved_as:
            packed = builder.op("Cast", [packed], {"to": self.part.moved_as})
        rank, sizes = len(self.shape), (self.shape[0] * PANEL, self.part.width(self.weight))
        order, axis = ([0, 2, 1, 3], 2) if self.weight.by_columns else ([1, 3, 0, 2], rank - 2)
        moved = builder.op("Transpose", [packed], {"perm": [given for given in order if given < rank]})
        sizes = sizes if self.weight.by_columns else sizes[::-1]
        if builder.opset < _FIRST_OPSET_THAT_FLATTENS_INTEGERS:
            table = builder.op("Reshape", [moved, builder.constant(sizes)])
        else:
            table = builder.op("Flatten", [moved], {"axis": axis})
        set_shape(table, sizes)
        return self.part.restore(self.weight, builder, table)


@dataclass(frozen=True)
class UnsignedZero:
    """An input of a fused node: the zero point of int8 activations, for kernels that round to uint8."""

    zero: ir.Value
    dtype = ir.DataType.UINT8
    shape = ()

    @property
    def name(self) -> str:
        return f"{self.zero.name}_unsigned"

    def bound(self, arguments: dict[ir.Value, ir.Value]) -> UnsignedZero:
        return UnsignedZero(arguments.get(self.zero, self.zero))

    def array(self) -> Array:
        assert self.zero.const_value is not None
        return np.array(self.zero.const_value.numpy().item() + 128, np.uint8)
