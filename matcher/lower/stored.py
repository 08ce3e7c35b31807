"""A weight as the file stores it: in float16, or as integers with scales and zero points."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import RESHAPE_OF, TRANSPOSE_OF, is_constant, shape_of
from matcher.ops import name_of

T = ir.DataType
QUANTIZE = frozenset({"QuantizeLinear", "com.microsoft.QuantizeLinear"})
DEQUANTIZE = frozenset({"DequantizeLinear", "com.microsoft.DequantizeLinear"})
SIGNED = frozenset({T.INT8, T.INT4})
BITS = {T.INT8: 8, T.UINT8: 8, T.INT4: 4, T.UINT4: 4}
_BLOCKS = frozenset(2**power for power in range(4, 13))  # the lengths that the kernels take


@dataclass(frozen=True)
class Stored:
    """The [K, N] matrix `(codes - zeros) * scales`. Without `scales`, the codes are float16."""

    codes: ir.Value
    k: int
    n: int
    by_columns: bool  # whether N is the first axis of the file's tensors
    scales: ir.Value | None = None
    zeros: ir.Value | None = None
    bits: int = 16
    block: int = 0  # rows that share a scale; 0 for all of them
    in_bytes: bool = False  # as onnxruntime's block ops have it: unsigned, packed along K, zeros mid-range

    def bound(self, arguments: dict[ir.Value, ir.Value]) -> "Stored":
        """The same weight of an equal layer. Views of one tensor give equal ones, to be stored once."""

        def own(value: ir.Value) -> ir.Value:
            value = arguments.get(value, value)
            return (RESHAPE_OF.of(value) or value) if self.in_bytes else value

        codes, scales, zeros = (
            own(self.codes),
            self.scales and own(self.scales),
            self.zeros and own(self.zeros),
        )
        if scales is None and (base := TRANSPOSE_OF.of(codes)) is not None:
            return replace(self, codes=base, by_columns=not self.by_columns)
        return replace(self, codes=codes, scales=scales, zeros=zeros)


def sizes_of(value: ir.Value | None) -> tuple[int, ...] | None:
    """The shape of a constant that has elements."""
    if value is None or not is_constant(value) or (shape := shape_of(value)) is None:
        return None
    return tuple(size for size in shape if isinstance(size, int)) if all(shape) else None


def size_of(value: ir.Value | None) -> int:
    sizes = sizes_of(value)
    return 0 if sizes is None else int(np.prod(sizes))


def is_mid_range(zeros: ir.Value) -> bool:
    """Such zero points of a column need not be stored, and the kernels are faster without them."""
    if zeros.dtype not in (T.INT8, T.UINT8) or (sizes := sizes_of(zeros)) is None or len(sizes) > 1:
        return False
    assert zeros.const_value is not None
    return bool((zeros.const_value.numpy() == (0 if zeros.dtype == T.INT8 else 128)).all())


def stored_matrix(value: ir.Value | None, transposed: bool = False) -> Stored | None:
    """What the value, or its transpose, is made from, if the kernels have a format for that."""
    while value is not None and (node := value.producer()) is not None and not is_constant(value):
        name, (source, scales, zeros) = name_of(node), [*node.inputs, None, None, None][:3]
        if name in DEQUANTIZE:
            axis, block = node.attributes.get_int("axis", 1), node.attributes.get_int("block_size", 0)
            return integer_matrix(source, scales, zeros, transposed, axis, block)
        if name == "Transpose" and tuple(node.attributes.get_ints("perm", (1, 0))) == (1, 0):
            transposed = not transposed
        elif (
            name != "Cast"
            or value.dtype != T.FLOAT
            or source is None
            or source.dtype != T.FLOAT16
            or not is_constant(source)
        ):
            return None
        value = source
    if value is None or value.dtype != T.FLOAT16 or len(sizes := sizes_of(value) or ()) != 2:
        return None
    k, n = sizes[::-1] if transposed else sizes
    return Stored(value, k, n, transposed)


def is_stored_matrix(value: ir.Value) -> bool:
    return bool(stored_matrix(value) or stored_matrix(value, transposed=True))


def has_stored_weight(product: ir.Node) -> bool:
    if name_of(product) not in ("MatMul", "Gemm", "com.microsoft.FusedMatMul"):
        return False
    return stored_matrix(product.inputs[1], bool(product.attributes.get_int("transB", 0))) is not None


def integer_matrix(
    codes: ir.Value | None,
    scales: ir.Value | None,
    zeros: ir.Value | None,
    transposed: bool = False,
    axis: int = 1,
    block: int = 0,
) -> Stored | None:
    """`axis` and `block` are DequantizeLinear's. Scales must not change within a block of a column."""
    if codes is None or codes.dtype not in BITS or len(sizes := sizes_of(codes) or ()) != 2:
        return None
    k, n = sizes[::-1] if transposed else sizes
    is_along_k = axis % 2 == transposed
    if block:
        counts = {n * -(-k // block)} if is_along_k and block in _BLOCKS else set()
    else:
        counts = {1} if is_along_k else {1, n}
    if not _are_scales(scales, counts) or (
        zeros and (zeros.dtype != codes.dtype or size_of(zeros) not in counts)
    ):
        return None
    return Stored(codes, k, n, transposed, scales, zeros, BITS[codes.dtype], block)


def byte_matrix(
    codes: ir.Value | None,
    scales: ir.Value | None,
    zeros: ir.Value | None,
    k: int,
    n: int,
    bits: int,
    block: int,
) -> Stored | None:
    """As MatMulNBits and GatherBlockQuantized hold one."""
    if codes is None or codes.dtype != T.UINT8 or bits not in (4, 8) or block not in _BLOCKS or k * n <= 0:
        return None
    blocks = -(-k // block)
    fits = size_of(codes) == n * blocks * block * bits // 8 and _are_scales(scales, {n * blocks})
    if not fits or (zeros and (zeros.dtype != T.UINT8 or size_of(zeros) != n * -(-blocks * bits // 8))):
        return None
    return Stored(codes, k, n, True, scales, zeros, bits, block, in_bytes=True)


def _are_scales(scales: ir.Value | None, counts: set[int]) -> bool:
    return scales is not None and scales.dtype in (T.FLOAT, T.FLOAT16) and size_of(scales) in counts
