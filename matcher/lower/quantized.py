"""Quantization and the products in integers. Each keeps the file's scales, zero points and rounding.

In a program all values are float32, so the codes of a quantized tensor are whole numbers.
"""

from enum import IntEnum

import onnx_ir as ir

from matcher.graph.facts import is_constant, shape_of, small_constant
from matcher.graph.products import ROUNDING_KEY
from matcher.lower.bounds import bounded_runs
from matcher.lower.context import FLOAT, Grid, Lowering, Site, rank_of
from matcher.lower.formats import UnsignedZero, block_of, format_of, parts_of
from matcher.lower.program import VIEWS, Instruction
from matcher.lower.stored import (
    DEQUANTIZE,
    QUANTIZE,
    Stored,
    T,
    byte_matrix,
    integer_matrix,
    size_of,
    sizes_of,
)

_INT8_ACTIVATIONS = 4  # MatMulNBits's accuracy level


class Rounding(IntEnum):
    NONE = 0
    GIVEN = 1
    TENSOR = 2
    ROW = 3
    BLOCKS = 4
    FINE = 5


def weight_line(site: Site, weight: Stored) -> Instruction:
    parts = parts_of(weight)
    site.context.restored |= {value: part for part in parts if (value := part.part.replaces(weight))}
    run = block_of(weight) or bounded_runs(weight.codes)[weight.by_columns]
    numbers = [format_of(weight).number, weight.k, weight.n, run]
    return site("weight", *map(site.context.input, parts), numbers=numbers)


def project(site: Site, x: Instruction, weight: Stored, rounding: Rounding = Rounding.NONE) -> Instruction:
    """An operand that is on a grid already is multiplied in integers: rounding it again changes nothing."""
    core = x
    while core.op in VIEWS:
        core = core.operands[0]
    in_blocks = bool(block_of(weight))
    is_bytes = weight.scales is not None and not in_blocks
    if is_bytes and (grid := site.context.grids.get(core)):
        x = x.operands[0] if x.op == "requantize" else x
        return site("project", x, weight_line(site, weight), *grid, numbers=[Rounding.GIVEN])
    allowed = {"row": Rounding.ROW} if is_bytes else {"blocks": Rounding.BLOCKS} if in_blocks else {}
    if in_blocks and weight.bits == 8:
        allowed["fine"] = Rounding.FINE
    rounding = rounding or allowed.get(site.node.metadata_props.get(ROUNDING_KEY, ""), Rounding.NONE)
    return site("project", x, weight_line(site, weight), numbers=[rounding])


def _is_one_number(value: ir.Value | None) -> bool:
    shape = None if value is None else shape_of(value)
    return shape is not None and all(size == 1 for size in shape)


def _is_given(site: Site, value: ir.Value | None) -> bool:
    return value is None or (_is_one_number(value) and value not in site.context.computed)


def _number(site: Site, position: int) -> Instruction:
    """A scale or zero point, without its axes if it is one number."""
    x, value = site.operand(position, any_type=True), site.value(position)
    return site("squeeze", x) if rank_of(value) and _is_one_number(value) else x


def _unsigned_zero(site: Site, position: int, dtype: ir.DataType | None) -> Instruction | None:
    zero = site.value(position)
    if dtype not in (T.UINT8, T.INT8) or not _is_given(site, zero):
        return None
    if zero is None:
        return site.context.program.constant(128 * (dtype == T.INT8))
    if dtype == T.UINT8:
        return site.operand(position, any_type=True)
    return site.context.input(UnsignedZero(zero)) if is_constant(zero) else None


def _quantize(site: Site, x: Instruction, scale_at: int, zero_at: int) -> Instruction:
    """The codes. Most readers take `context.rounded` of them, and then they are never computed."""
    scale, zero = site.value(scale_at), _unsigned_zero(site, zero_at, site.node.outputs[0].dtype)
    if scale is None or scale.dtype != FLOAT or zero is None or not _is_given(site, scale):
        raise site.unsupported("unless it is to 8 bits, by one float32 scale")
    grid = Grid(site.operand(scale_at), zero)
    rounded = site("requantize", x, *grid)
    codes = site("round", site("div", rounded, _number(site, scale_at)))
    if site.value(zero_at) is not None:
        codes = site("add", codes, _number(site, zero_at))
    site.context.grids[rounded] = grid
    site.context.rounded[codes] = (rounded, scale, site.value(zero_at))
    return codes


def _quantize_linear(site: Site) -> Instruction:
    x = site.value(0)
    if x is None or x.dtype != FLOAT or site.setting("precision", 0) not in (0, FLOAT):
        raise site.unsupported("unless it divides in float32")
    return _quantize(site, site.x, 1, 2)


def _same(site: Site, left: ir.Value | None, right: ir.Value | None) -> bool:
    if left is right:
        return True
    a, b = small_constant(left, 1), small_constant(right, 1)
    if a is None or b is None or a.item() != b.item():
        return False
    site.context.read_weights = True
    return True


def _rounded_before(site: Site, codes: Instruction, scale_at: int, zero_at: int) -> Instruction | None:
    """The float tensor, if the group made these codes itself with the same scale and zero point."""
    rounded, scale, zero = site.context.rounded.get(codes, (None, None, None))
    is_same = rounded and _same(site, scale, site.value(scale_at)) and _same(site, zero, site.value(zero_at))
    return rounded if is_same else None


def _centred(site: Site, position: int, zero_at: int) -> Instruction:
    codes = site.operand(position, any_type=True)
    return codes if site.value(zero_at) is None else site("sub", codes, _number(site, zero_at))


def _dequantize_linear(site: Site) -> Instruction:
    source, scale = site.value(0), site.value(1)
    if rounded := _rounded_before(site, site.operand(0, any_type=True), 1, 2):
        return rounded
    if site.setting("block_size", 0) or not (_is_one_number(scale) or rank_of(source) == 1):
        raise site.unsupported("with several scales, unless it gives the weight of a product or a vector")
    result = site("mul", _centred(site, 0, 2), _number(site, 1))
    zero = _unsigned_zero(site, 2, source.dtype) if source and not is_constant(source) else None
    if zero and scale and scale.dtype == FLOAT and _is_given(site, scale):
        site.context.grids[result] = Grid(site.operand(1), zero)
    return result


def integer_product(
    site: Site, a: tuple[int, int, int], b: tuple[int, int, int], flip: bool = False
) -> Instruction:
    """Of two quantized operands, each given by the positions of its codes, scale and zero point."""
    weight = _integer_weight(site, b, flip)
    codes, scale, zero = map(site.value, a)
    assert codes is not None
    source = codes.producer()
    if source and source.op_type == "DynamicQuantizeLinear" and codes in site.context.computed:
        if [scale, zero] != list(source.outputs[1:]):
            raise site.unsupported("that has another scale than its DynamicQuantizeLinear")
        return project(site, Site(site.context, source).x, weight, Rounding.TENSOR)
    if rounded := _rounded_before(site, site.operand(a[0], any_type=True), a[1], a[2]):
        return project(site, rounded, weight)
    if not _is_one_number(scale) or (unsigned := _unsigned_zero(site, a[2], codes.dtype)) is None:
        raise site.unsupported("unless its input has one scale and one zero point")
    steps = _centred(site, a[0], a[2])
    site.context.grids[steps] = Grid(site.context.program.constant(1), unsigned)
    return site("mul", project(site, steps, weight), _number(site, a[1]))


def _integer_weight(site: Site, positions: tuple[int, int, int], flip: bool = False) -> Stored:
    codes, scales, zeros = map(site.value, positions)
    weight = integer_matrix(codes, scales, zeros, flip, axis=int(not flip))
    if weight is None or weight.bits != 8 or any(size != 1 for size in (sizes_of(scales) or ())[:-1]):
        raise site.unsupported("unless its weight is a constant matrix with a scale for each column")
    if (rank_of(scales) or 0) > (rank_of(site.value(0)) or 1):
        raise site.unsupported("whose scales add axes")
    return weight


def _dynamic_quantize_matmul(site: Site) -> Instruction:
    return site.plus(project(site, site.x, _integer_weight(site, (1, 2, 3)), Rounding.TENSOR), 4)


def _quantized_gemm(site: Site) -> Instruction:
    if site.setting("transA", 0):
        raise site.unsupported("with transA")
    result = integer_product(site, (0, 1, 2), (3, 4, 5), bool(site.setting("transB", 0)))
    if site.value(6) is not None:
        step = site("mul", _number(site, 1), _number(site, 4))
        result = site("add", result, site("mul", site.operand(6, any_type=True), step))
    result = site.scaled(result, site.setting("alpha"))
    return result if site.value(7) is None else _quantize(site, result, 7, 8)


def _block_product(site: Site) -> Instruction:
    k, n, bits, block = (site.setting(name, 0) for name in ("K", "N", "bits", "block_size"))
    weight = byte_matrix(site.value(1), site.value(2), site.value(3), k, n, bits, block)
    if weight is None or site.value(4) is not None or site.setting("weight_prepacked"):
        raise site.unsupported(
            "unless it has constant blocks of 4 or 8 bits, in order, with integer zero points"
        )
    rounds = site.setting("accuracy_level") == _INT8_ACTIVATIONS
    return site.plus(project(site, site.x, weight, Rounding.BLOCKS if rounds else Rounding.NONE), 5)


def _gather_blocks(site: Site) -> Instruction:
    codes, _, scales, zeros = map(site.value, range(4))
    sizes, block, weight = sizes_of(codes) or (), site.setting("block_size"), None
    if (
        codes
        and len(sizes) == 2
        and site.setting("gather_axis") % 2 == 0
        and site.setting("quantize_axis") % 2
    ):
        if codes.dtype == T.UINT8:
            bits = site.setting("bits")
            weight = byte_matrix(codes, scales, zeros, sizes[1] * 8 // max(bits, 1), sizes[0], bits, block)
        elif codes.dtype == T.INT4 or size_of(zeros):
            weight = integer_matrix(codes, scales, zeros, True, 1, block)
    if weight is None:
        raise site.unsupported("unless it takes rows of a constant matrix, in blocks of 4 or 8 bits")
    indices = site.operand(1, any_type=True)  # one that is out of range gives zeros
    is_inside = site("min", site("less_equal", -weight.n, indices), site("less", indices, weight.n))
    rows = site("take", weight_line(site, weight), site("where", is_inside, indices, 0))
    return site("where", site("unsqueeze", is_inside, numbers=[-1]), rows, 0)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(QUANTIZE, _quantize_linear),
    **dict.fromkeys(DEQUANTIZE, _dequantize_linear),
    "QLinearMatMul": lambda site: _quantize(site, integer_product(site, (0, 1, 2), (3, 4, 5)), 6, 7),
    "com.microsoft.MatMulIntegerToFloat": lambda site: site.plus(
        integer_product(site, (0, 2, 4), (1, 3, 5)), 6
    ),
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_quantize_matmul,
    "com.microsoft.QGemm": _quantized_gemm,
    "com.microsoft.MatMulNBits": _block_product,
    "com.microsoft.GatherBlockQuantized": _gather_blocks,
}
