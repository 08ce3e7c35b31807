"""The formats of the `weight` instruction (docs/programs.md): one row each, made of parts.

A part is a table with a row for each column of the weight. It is cut into panels of 16 such rows, and a
function's body makes the file's own tensor of it again, with standard ops that onnxruntime folds.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from matcher.graph.builder import Builder
from matcher.graph.facts import FITS_FLOAT16, Array
from matcher.lower.packing import PANEL
from matcher.lower.stored import BITS, SIGNED, Stored, T, is_mid_range, size_of, sizes_of

_USUAL_BLOCK = 32  # for 4 bits with one scale a column, which the kernels have only in blocks


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    dtype: Callable[[Stored], ir.DataType]
    width: Callable[[Stored], int]  # of the table
    table: Callable[[Stored], Array]  # it may be narrower, and is padded with zeros
    interleaved: int = 1  # neighbours in a row that stay together
    # The file's tensor that the part replaces, and the ops that make it of the table.
    replaces: Callable[[Stored], ir.Value | None] = lambda _: None
    restore: Callable[[Stored, Builder, ir.Value], ir.Value] = lambda _, __, table: table


@dataclass(frozen=True)
class Format:
    number: int
    parts: tuple[Part, ...]  # zero points come last, where a weight has them


@dataclass(frozen=True)
class PackedPart:
    """An input of a fused node."""

    weight: Stored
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
        table, (panels, steps, *_) = self.part.table(self.weight), self.shape
        padded = np.zeros((panels * PANEL, self.part.width(self.weight)), self.dtype.numpy())
        padded[: len(table), : table.shape[1]] = table
        return np.ascontiguousarray(padded.reshape(panels, PANEL, steps, -1).swapaxes(1, 2)).reshape(
            self.shape
        )

    def restored(self, builder: Builder, packed: ir.Value) -> ir.Value:
        by_rows = builder.op("Transpose", [packed], {"perm": [0, 2, 1, 3][: len(self.shape)]})
        return self.part.restore(self.weight, builder, builder.op("Flatten", [by_rows], {"axis": 2}))


def block_of(weight: Stored) -> int:
    return weight.block or (_USUAL_BLOCK if weight.bits == 4 else 0)


def _blocks(weight: Stored) -> int:
    return -(-weight.k // (block_of(weight) or weight.k))


def _table(weight: Stored, value: ir.Value | None) -> Array:
    """One of the file's tensors, with a row for each column, or one row for all."""
    assert value is not None and value.const_value is not None
    array = value.const_value.numpy()
    if array.size == 1 or weight.by_columns:
        return array.reshape(min(weight.n, array.size), -1)
    return array.reshape(-1, weight.n).T


def _unsigned(weight: Stored, table: Array) -> Array:
    codes = table.astype(np.int8 if weight.codes.dtype in SIGNED else np.uint8, copy=False).view(np.uint8)
    return codes + np.uint8(_offset(weight))


def _offset(weight: Stored) -> int:
    """What makes the file's codes unsigned."""
    return 2 ** (weight.bits - 1) if weight.codes.dtype in SIGNED else 0


def _code_bytes(weight: Stored) -> Array:
    codes = _table(weight, weight.codes)
    if weight.in_bytes:
        return codes
    codes = _unsigned(weight, codes)
    if weight.bits == 8:
        return codes
    pairs = np.pad(codes, [(0, 0), (0, weight.k % 2)])
    packed: Array = pairs[:, 0::2] | pairs[:, 1::2] << 4
    return packed


def _signed_bytes(weight: Stored) -> Array:
    return (_code_bytes(weight) ^ np.uint8(128)).view(np.int8)


def _in_cells(weight: Stored, table: Array) -> Array:
    return np.broadcast_to(table, (weight.n, _blocks(weight)))


def _zero_points(weight: Stored) -> Array:
    if weight.zeros is None:
        return _in_cells(weight, np.zeros(1, np.uint8))
    table = _table(weight, weight.zeros)
    if weight.in_bytes and weight.bits == 4:
        return np.stack([table & 15, table >> 4], -1).reshape(weight.n, -1)[:, : _blocks(weight)]
    return _in_cells(weight, _unsigned(weight, table))


def _as_in_file(weight: Stored, builder: Builder, table: ir.Value, like: ir.Value | None) -> ir.Value:
    """The inverse of `_table`."""
    rows = min(weight.n, size_of(like))
    columns = size_of(like) // rows
    result, sizes = builder.op("Slice", [table], {"starts": [0, 0], "ends": [rows, columns]}), (rows, columns)
    if not weight.by_columns:
        result, sizes = builder.op("Transpose", [result], {"perm": [1, 0]}), (columns, rows)
    return (
        result
        if sizes == sizes_of(like)
        else builder.op("Reshape", [result, builder.constant(sizes_of(like))])
    )


def _integers(
    weight: Stored, builder: Builder, table: ir.Value, like: ir.Value | None, shift: int
) -> ir.Value:
    """The file's integers, which are the table's plus `shift`."""
    assert like is not None and like.dtype is not None
    result = _as_in_file(weight, builder, table, like)
    if shift:
        result = builder.op("Add", [_widened(builder, result), builder.constant(shift, np.int32)])
    return builder.op("Cast", [result], {"to": like.dtype}) if shift or BITS[like.dtype] == 4 else result


def _widened(builder: Builder, x: ir.Value) -> ir.Value:
    return builder.op("Cast", [x], {"to": T.INT32})


def _restore_blocks(weight: Stored, builder: Builder, table: ir.Value) -> ir.Value:
    if weight.bits == 4 and not weight.in_bytes:
        pairs, sixteen = (
            builder.op("Unsqueeze", [_widened(builder, table)], {"axes": [2]}),
            builder.constant(16, np.int32),
        )
        halves = [builder.op(op, [pairs, sixteen]) for op in ("Mod", "Div")]
        table = builder.op("Flatten", [builder.op("Concat", halves, {"axis": 2})], {"axis": 1})
    return _integers(weight, builder, table, weight.codes, -_offset(weight))


def _scale_type(weight: Stored) -> ir.DataType:
    assert weight.scales is not None and weight.scales.dtype is not None
    return T.FLOAT16 if FITS_FLOAT16.of(weight.scales) else weight.scales.dtype


def _restore_scales(weight: Stored, builder: Builder, table: ir.Value) -> ir.Value:
    assert weight.scales is not None
    if _scale_type(weight) != weight.scales.dtype:
        table = builder.op("Cast", [table], {"to": weight.scales.dtype})
    return _as_in_file(weight, builder, table, weight.scales)


_HALVES = Part(
    "packed",
    dtype=lambda _: T.FLOAT16,
    width=lambda weight: weight.k + weight.k % 2,
    table=lambda weight: _table(weight, weight.codes),
    replaces=lambda weight: weight.codes,
    restore=lambda weight, builder, table: _as_in_file(weight, builder, table, weight.codes),
)
_SIGNED_BYTES = Part(
    "packed",
    dtype=lambda _: T.INT8,
    width=lambda weight: weight.k + -weight.k % 4,
    table=_signed_bytes,
    interleaved=4,
    replaces=lambda weight: weight.codes,
    restore=lambda weight, builder, table: _integers(
        weight, builder, table, weight.codes, 128 - _offset(weight)
    ),
)
_BLOCK_BYTES = Part(
    "packed",
    dtype=lambda _: T.UINT8,
    width=lambda weight: _blocks(weight) * block_of(weight) * weight.bits // 8,
    table=_code_bytes,
    interleaved=4,
    replaces=lambda weight: weight.codes,
    restore=_restore_blocks,
)
# Scales and zero points that are few stay in the file too, and the function reads those.
_SCALES = Part(
    "scales",
    dtype=_scale_type,
    width=_blocks,
    table=lambda weight: _in_cells(weight, _table(weight, weight.scales)),
    replaces=lambda weight: weight.scales if weight.block else None,
    restore=_restore_scales,
)
_SUMS = Part(
    "sums",
    dtype=lambda _: T.INT32,
    width=lambda _: 1,
    table=lambda weight: _signed_bytes(weight).sum(1, np.int32, keepdims=True),
)
_ZEROS = Part(
    "zeros",
    dtype=lambda _: T.UINT8,
    width=_blocks,
    table=_zero_points,
    replaces=lambda weight: weight.zeros if block_of(weight) and not weight.in_bytes else None,
    restore=lambda weight, builder, table: _integers(weight, builder, table, weight.zeros, -_offset(weight)),
)

# By the bits of an element, and whether scales change along K.
FORMATS = {
    (16, False): Format(3, (_HALVES,)),
    (8, False): Format(4, (_SIGNED_BYTES, _SCALES, _SUMS)),
    (8, True): Format(5, (_BLOCK_BYTES, _SCALES)),
    (4, True): Format(6, (_BLOCK_BYTES, _SCALES)),
}


def format_of(weight: Stored) -> Format:
    return FORMATS[weight.bits, bool(block_of(weight))]


def parts_of(weight: Stored) -> list[PackedPart]:
    if weight.zeros is None:
        is_centred = weight.scales is None or weight.in_bytes or weight.codes.dtype in SIGNED
    else:
        is_centred = not block_of(weight) and is_mid_range(weight.zeros)
    return [PackedPart(weight, part) for part in (*format_of(weight).parts, *[_ZEROS] * (not is_centred))]


@dataclass(frozen=True)
class UnsignedZero:
    """An input of a fused node: the zero point of int8 activations, for kernels that round to uint8."""

    zero: ir.Value
    dtype = T.UINT8
    shape = ()

    @property
    def name(self) -> str:
        return f"{self.zero.name}_unsigned"

    def bound(self, arguments: dict[ir.Value, ir.Value]) -> UnsignedZero:
        return UnsignedZero(arguments.get(self.zero, self.zero))

    def array(self) -> Array:
        assert self.zero.const_value is not None
        return np.array(self.zero.const_value.numpy().item() + 128, np.uint8)
