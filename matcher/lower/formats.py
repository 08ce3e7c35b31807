"""The formats of the `weight` instruction (docs/programs.md): one row each, made of parts."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from matcher.graph.builder import Builder
from matcher.graph.facts import FITS_FLOAT16, Array, shape_of
from matcher.graph.products import Format, Matrix, size_of, sizes_of
from matcher.lower.packing import PackedPart, Part

T = ir.DataType
PRECISIONS = {"float32": Format.FLOAT32, "bfloat16": Format.BFLOAT16}  # for the file's float32 weights
_SIGNED = frozenset({T.INT8, T.INT4})
_USUAL_BLOCK = 32  # for 4 bits with one scale a column, which the kernels have only in blocks
_FIRST_BFLOAT16_OPSET = 13


def block_of(weight: Matrix) -> int:
    return weight.block or (_USUAL_BLOCK if weight.bits == 4 else 0)


def _blocks(weight: Matrix) -> int:
    return -(-weight.k // (block_of(weight) or weight.k))


def _table(weight: Matrix, value: ir.Value | None) -> Array:
    """One of the file's tensors, with a row for each column, or one row for all."""
    assert value is not None and value.const_value is not None
    array = value.const_value.numpy()
    if weight.order and value is weight.codes:
        array = array.transpose(weight.order)
    elif weight.order and array.size > 1:  # a transposed convolution has a channel's scale for each tap
        array = np.resize(array, weight.n)
    if array.size == 1 or weight.by_columns:
        return array.reshape(min(weight.n, array.size), -1)
    return array.reshape(-1, weight.n).T


def _unsigned(weight: Matrix, table: Array) -> Array:
    codes = table.astype(np.int8 if weight.codes.dtype in _SIGNED else np.uint8, copy=False).view(np.uint8)
    return codes + np.uint8(_offset(weight))


def _offset(weight: Matrix) -> int:
    """What makes the file's codes unsigned."""
    return 2 ** (weight.bits - 1) if weight.codes.dtype in _SIGNED else 0


def _code_bytes(weight: Matrix) -> Array:
    codes = _table(weight, weight.codes)
    if weight.in_bytes:
        return codes
    codes = _unsigned(weight, codes)
    if weight.bits == 8:
        return codes
    pairs = np.pad(codes, [(0, 0), (0, weight.k % 2)])
    packed: Array = pairs[:, 0::2] | pairs[:, 1::2] << 4
    return packed


def _signed_bytes(weight: Matrix) -> Array:
    return (_code_bytes(weight) ^ np.uint8(128)).view(np.int8)


def _in_cells(weight: Matrix, table: Array) -> Array:
    return np.broadcast_to(table, (weight.n, _blocks(weight)))


def _zero_points(weight: Matrix) -> Array:
    if weight.zeros is None:
        return _in_cells(weight, np.zeros(1, np.uint8))
    table = _table(weight, weight.zeros)
    if weight.in_bytes and weight.bits == 4:
        return np.stack([table & 15, table >> 4], -1).reshape(weight.n, -1)[:, : _blocks(weight)]
    return _in_cells(weight, _unsigned(weight, table))


def floats_of(weight: Matrix) -> Array:
    """The [N, K] numbers that a weight stands for."""
    if weight.scales is None:
        return _table(weight, weight.codes).astype(np.float32, copy=False)
    codes = _code_bytes(weight)
    if weight.bits == 4:
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(weight.n, -1)

    def spread(cells: Array) -> Array:
        repeated = np.repeat(_in_cells(weight, cells), block_of(weight) or weight.k, axis=1)
        return repeated[:, : weight.k].astype(np.float32)

    middle = 2 ** (weight.bits - 1) if weight.in_bytes else _offset(weight)
    zeros = spread(_zero_points(weight)) if weight.zeros else np.float32(middle)
    floats: Array = (codes[:, : weight.k] - zeros) * spread(_table(weight, weight.scales))
    return floats


def _as_in_file(weight: Matrix, builder: Builder, table: ir.Value, like: ir.Value | None) -> ir.Value:
    """The inverse of `_table`."""
    rows = min(weight.n, size_of(like))
    sizes = (rows, size_of(like) // rows) if weight.by_columns else (size_of(like) // rows, rows)
    if shape_of(table) != sizes:
        table = builder.op("Slice", [table], {"starts": [0, 0], "ends": sizes})
    shape = sizes_of(like) or ()
    if sizes != (ordered := tuple(shape[axis] for axis in weight.order) or shape):
        table = builder.op("Reshape", [table, builder.constant(ordered)])
    if list(weight.order) != sorted(weight.order):
        table = builder.op("Transpose", [table], {"perm": np.argsort(weight.order).tolist()})
    return table


def _integers(
    weight: Matrix, builder: Builder, table: ir.Value, like: ir.Value | None, shift: int
) -> ir.Value:
    """The file's integers, which are the table's plus `shift`."""
    assert like is not None and like.dtype is not None
    result = _as_in_file(weight, builder, table, like)
    if shift:
        result = builder.op("Add", [_widened(builder, result), builder.constant(shift, np.int32)])
    return builder.op("Cast", [result], {"to": like.dtype}) if shift or like.dtype.bitwidth == 4 else result


def _widened(builder: Builder, x: ir.Value) -> ir.Value:
    return builder.op("Cast", [x], {"to": T.INT32})


def _restore_blocks(weight: Matrix, builder: Builder, table: ir.Value) -> ir.Value:
    if weight.bits == 4 and not weight.in_bytes:
        axis = 1 + weight.by_columns  # the one after K
        pairs = builder.op("Unsqueeze", [_widened(builder, table)], {"axes": [axis]})
        halves = [builder.op(op, [pairs, builder.constant(16, np.int32)]) for op in ("Mod", "Div")]
        table = builder.op("Flatten", [builder.op("Concat", halves, {"axis": axis})], {"axis": 3 - axis})
    return _integers(weight, builder, table, weight.codes, -_offset(weight))


def _scale_type(weight: Matrix) -> ir.DataType:
    assert weight.scales is not None and weight.scales.dtype is not None
    return T.FLOAT16 if FITS_FLOAT16.of(weight.scales) else weight.scales.dtype


def _restore_scales(weight: Matrix, builder: Builder, table: ir.Value) -> ir.Value:
    assert weight.scales is not None
    if _scale_type(weight) != weight.scales.dtype:
        table = builder.op("Cast", [table], {"to": weight.scales.dtype})
    return _as_in_file(weight, builder, table, weight.scales)


def _restore_bfloat16(weight: Matrix, builder: Builder, table: ir.Value) -> ir.Value:
    numbers = _as_in_file(weight, builder, table, weight.codes)
    return _from_bits(builder, numbers) if builder.opset < _FIRST_BFLOAT16_OPSET else numbers


def _from_bits(builder: Builder, bits: ir.Value) -> ir.Value:
    """The top 9 bits choose a signed step from a table, and the low 7 count steps. All of it is exact."""
    exponents = np.arange(512) % 256
    steps = np.where(np.arange(512) < 256, 1.0, -1.0) * 2.0 ** (np.maximum(exponents, 1) - 134)
    steps[exponents == 255] *= np.inf
    offsets = 128 * (np.arange(512) - (exponents > 0))
    top = builder.op("Div", [bits, builder.constant(128, np.float32)])
    index = builder.op("Cast", [top], {"to": T.INT32})
    step, offset = (
        builder.op("Gather", [builder.constant(table, np.float32), index]) for table in (steps, offsets)
    )
    return builder.op("Mul", [builder.op("Sub", [bits, offset]), step])


def rounded_to_bfloat16(builder: Builder, x: ir.Value) -> ir.Value:
    """As the kernel rounds the other operand of such a weight."""
    if builder.opset < _FIRST_BFLOAT16_OPSET:
        return x
    return builder.op("Cast", [builder.op("Cast", [x], {"to": T.BFLOAT16})], {"to": T.FLOAT})


_FLOATS = Part(
    "packed",
    dtype=lambda _: T.FLOAT,
    width=lambda weight: weight.k,
    table=lambda weight: _table(weight, weight.codes),
    replaces=lambda weight: weight.codes,
    restore=lambda weight, builder, table: _as_in_file(weight, builder, table, weight.codes),
)
_HALVES = replace(_FLOATS, dtype=lambda _: T.FLOAT16, width=lambda weight: weight.k + weight.k % 2)
_BFLOATS = replace(
    _HALVES, dtype=lambda _: T.BFLOAT16, interleaved=2, moved_as=T.FLOAT, restore=_restore_bfloat16
)
_BFLOAT_BITS = replace(  # where the opset has no such type
    _BFLOATS,
    dtype=lambda _: T.UINT16,
    table=lambda weight: _BFLOATS.table(weight).astype(T.BFLOAT16.numpy()).view(np.uint16),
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

_PARTS = {  # zero points come last, where a weight has them
    Format.FLOAT32: (_FLOATS,),
    Format.BFLOAT16: (_BFLOATS,),
    Format.FLOAT16: (_HALVES,),
    Format.INT8: (_SIGNED_BYTES, _SCALES, _SUMS),
    Format.INT8_BLOCKS: (_BLOCK_BYTES, _SCALES),
    Format.INT4_BLOCKS: (_BLOCK_BYTES, _SCALES),
}


def parts_of(weight: Matrix, format: Format, opset: int) -> list[PackedPart]:
    if format is Format.BFLOAT16 and opset < _FIRST_BFLOAT16_OPSET:
        return [PackedPart(weight, _BFLOAT_BITS)]
    if weight.zeros is None:
        is_centred = weight.scales is None or weight.in_bytes or weight.codes.dtype in _SIGNED
    else:
        is_centred = not block_of(weight) and is_mid_range(weight.zeros)
    return [PackedPart(weight, part) for part in (*_PARTS[format], *[_ZEROS] * (not is_centred))]


def is_mid_range(zeros: ir.Value) -> bool:
    """Such zero points of a column need not be stored, and the kernels are faster without them."""
    if zeros.dtype not in (T.INT8, T.UINT8) or (sizes := sizes_of(zeros)) is None or len(sizes) > 1:
        return False
    assert zeros.const_value is not None
    return bool((zeros.const_value.numpy() == (0 if zeros.dtype == T.INT8 else 128)).all())
