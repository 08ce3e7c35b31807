"""Quantization and the products in integers. Each keeps the file's scales, zero points and rounding.

In a program all values are float32, so the codes of a quantized tensor are whole numbers.
"""

import onnx_ir as ir

from matcher.graph.facts import is_constant, shape_of, small_constant
from matcher.graph.products import Format, Kind, Matrix, Operand, Product, Quantizer
from matcher.lower.bounds import bounded_runs
from matcher.lower.context import FLOAT, Codes, Grid, Lowering, Site, rank_of
from matcher.lower.formats import T, block_of, parts_of
from matcher.lower.packing import UnsignedZero
from matcher.lower.program import VIEWS, Instruction
from matcher.ops import Conversion, OnCodes, Op, conversion_before, table_of


def weight_line(site: Site, weight: Matrix) -> Instruction:
    format = site.precision if weight.format is Format.FLOAT32 else weight.format
    parts = parts_of(weight, format, site.opset)
    if format is Format.BFLOAT16:  # other readers of the constant keep all its digits
        site.context.in_bfloat16[site.node] = parts[0]
    else:
        site.context.restored |= {value: part for part in parts if (value := part.part.replaces(weight))}
    run = block_of(weight) or bounded_runs(weight.codes)[weight.by_columns]
    return site("weight", *map(site.context.input, parts), numbers=[format, weight.k, weight.n, run])


def project(
    site: Site,
    x: Instruction,
    weight: Matrix,
    quantizer: Quantizer = Quantizer.NONE,
) -> Instruction:
    """An operand that is on a grid already is multiplied in integers, unless the op finds its own grid."""
    core = x
    while core.op in VIEWS:
        core = core.operands[0]
    grid = site.context.grids.get(core)
    if grid and weight.format is Format.INT8 and quantizer is not Quantizer.TENSOR:
        x = x.operands[0] if x.op == "requantize" else x
        return site("project", x, weight_line(site, weight), *grid, numbers=[Quantizer.GIVEN])
    return site("project", x, weight_line(site, weight), numbers=[quantizer])


def _is_one_number(value: ir.Value | None) -> bool:
    shape = None if value is None else shape_of(value)
    return shape is not None and all(size == 1 for size in shape)


def _is_given(site: Site, value: ir.Value | None) -> bool:
    return value is None or (_is_one_number(value) and value not in site.context.computed)


def _number(site: Site, value: ir.Value | None) -> Instruction:
    """A scale or zero point, without its axes if it is one number."""
    x = site.operand(value, any_type=True)
    return site("squeeze", x) if rank_of(value) and _is_one_number(value) else x


def _scale_and_zero(site: Site, codes: Operand) -> tuple[Instruction, Instruction]:
    zero = site.context.program.constant(0) if codes.zero is None else _number(site, codes.zero)
    return _number(site, codes.scale), zero


def _unsigned_zero(site: Site, codes: Operand) -> Instruction | None:
    dtype, zero = codes.value.dtype, codes.zero
    if dtype not in (T.UINT8, T.INT8) or not _is_given(site, zero):
        return None
    if zero is None:
        return site.context.program.constant(128 * (dtype == T.INT8))
    if dtype == T.UINT8:
        return site.operand(zero, any_type=True)
    return site.context.input(UnsignedZero(zero)) if is_constant(zero) else None


def quantized(site: Site, x: Instruction, result: Operand) -> Instruction:
    """The codes. Most readers take `context.rounded` of them, and then they are never computed."""
    scale, zero = result.scale, _unsigned_zero(site, result)
    if scale is None or scale.dtype != FLOAT or zero is None or not _is_given(site, scale):
        raise site.unsupported("unless it is to 8 bits, by one float32 scale")
    grid = Grid(site.operand(scale), zero)
    rounded = site("requantize", x, *grid)
    is_signed, own = result.value.dtype == T.INT8, _scale_and_zero(site, result)
    codes = site("to_int8" if is_signed else "to_uint8", x, *own)
    site.context.codes[rounded] = Codes(codes, *own, is_signed)
    site.context.grids[rounded] = grid
    site.context.rounded[codes] = (rounded, scale, result.zero)
    return codes


def _quantize_linear(site: Site) -> Instruction:
    x = site.value(0)
    if x is None or x.dtype != FLOAT or site.setting("precision", 0) not in (0, FLOAT):
        raise site.unsupported("unless it divides in float32")
    return quantized(site, site.x, Operand(site.node.outputs[0], True, site.value(1), site.value(2)))


def _same(site: Site, left: ir.Value | None, right: ir.Value | None) -> bool:
    if left is right:
        return True
    a, b = small_constant(left, 1), small_constant(right, 1)
    if a is None or b is None or a.item() != b.item():
        return False
    site.context.read_weights = True
    return True


def _rounded_before(site: Site, codes: Operand) -> Instruction | None:
    """The float tensor, if the group made these codes itself with the same scale and zero point."""
    rounded, scale, zero = site.context.rounded.get(
        site.operand(codes.value, any_type=True), (None, None, None)
    )
    return rounded if rounded and _same(site, scale, codes.scale) and _same(site, zero, codes.zero) else None


def centred(site: Site, codes: Operand) -> Instruction:
    x = site.operand(codes.value, any_type=True)
    return x if codes.zero is None else site("sub", x, _number(site, codes.zero))


def _dequantize_linear(site: Site) -> Instruction:
    source, scale = site.value(0), site.value(1)
    if source is None or scale is None:
        raise site.unsupported("with an input missing")
    return dequantized(site, Operand(source, True, scale, site.value(2)))


def dequantized(site: Site, codes: Operand) -> Instruction:
    if rounded := _rounded_before(site, codes):
        return rounded
    if site.setting("block_size", 0) or not (_is_one_number(codes.scale) or rank_of(codes.value) == 1):
        raise site.unsupported("with several scales, unless it gives the weight of a product or a vector")
    x, own = site.operand(codes.value, any_type=True), _scale_and_zero(site, codes)
    result = site("dequantize", x, *own)
    zero = None if is_constant(codes.value) else _unsigned_zero(site, codes)
    if zero and codes.scale and codes.scale.dtype == FLOAT and _is_given(site, codes.scale):
        site.context.grids[result] = Grid(site.operand(codes.scale), zero)
        site.context.codes[result] = Codes(x, *own, codes.value.dtype == T.INT8)
    return result


def bias_of(site: Site, product: Product) -> Instruction:
    if product.bias is None or product.bias.dtype != T.INT32:
        return site.operand(product.bias)
    step = site("mul", _number(site, product.left.scale), _number(site, product.right.scale))
    return site("mul", site.operand(product.bias, any_type=True), step)


def integer_product(site: Site, product: Product) -> Instruction:
    """`left @ right`, where the op takes the right operand as codes."""
    left, weight = product.left, product.weight
    if weight is None and product.right.unpacked:
        raise site.unsupported(
            "unless it has constant blocks of 4 or 8 bits, in order, with integer zero points"
        )
    if weight is None:
        raise site.unsupported("unless its weight is a constant matrix with a scale for each column")
    if not weight.in_bytes and (rank_of(weight.scales) or 0) > (rank_of(left.value) or 1):
        raise site.unsupported("whose scales add axes")
    if not left.is_codes:
        return project(site, site.x, weight, product.quantizer)
    source = left.value.producer()
    if source and conversion_before(left.value) is Conversion.DYNAMIC and left.value in site.context.computed:
        if [left.scale, left.zero] != list(source.outputs[1:]):
            raise site.unsupported("that has another scale than its DynamicQuantizeLinear")
        return project(site, Site(site.context, source).x, weight, Quantizer.TENSOR)
    if rounded := _rounded_before(site, left):
        return project(site, rounded, weight)
    if not _is_one_number(left.scale) or (unsigned := _unsigned_zero(site, left)) is None:
        raise site.unsupported("unless its input has one scale and one zero point")
    steps = centred(site, left)
    site.context.grids[steps] = Grid(site.context.program.constant(1), unsigned)
    return site("mul", project(site, steps, weight), _number(site, left.scale))


def _product(site: Site) -> Instruction:
    product = site.product()
    if product.transposes_left:
        raise site.unsupported("with transA")
    result = integer_product(site, product)
    if product.bias is not None:
        result = site("add", result, bias_of(site, product))
    result = site.scaled(result, product.alpha)
    return quantized(site, result, product.result) if product.result.is_codes else result


def between_quantizers(form: OnCodes, lowering: Lowering | None, site: Site) -> Instruction:
    """An op such as QLinearAdd. `lowering` is for the op on floats that it stands for."""
    if lowering is None or site.setting("channels_last", 0):
        raise site.unsupported("with these settings")
    twin = form.twin_of(site.node)
    for floats, at in zip(twin.inputs, range(len(site.node.inputs))[form.operands], strict=True):
        if floats is None or (codes := site.value(at)) is None:
            raise site.unsupported("with an input missing")
        operand = Operand(codes, True, site.value(at + 1), site.value(at + 2))
        site.context.lowered[floats] = dequantized(site, operand)
    result = lowering(Site(site.context, twin))
    grid = site.value(form.result), site.value(form.result + 1)
    return quantized(
        site,
        result if isinstance(result, Instruction) else result[0],
        Operand(site.node.outputs[0], True, *grid),
    )


def _gather_blocks(site: Site) -> Instruction:
    if (table := table_of(site.node)) is None:
        raise site.unsupported("unless it takes rows of a constant matrix, in blocks of 4 or 8 bits")
    indices = site.operand(1, any_type=True)  # one that is out of range gives zeros
    is_inside = site("min", site("less_equal", -table.n, indices), site("less", indices, table.n))
    rows = site("take", weight_line(site, table), site("where", is_inside, indices, 0))
    return site("where", site("unsqueeze", is_inside, numbers=[-1]), rows, 0)


def from_row(op: Op) -> Lowering | None:
    if op.product and op.quantizes and op.product.kind is Kind.MATRIX and op.product.right[1] is not None:
        return _product
    return _CONVERSIONS.get(op.conversion)


_CONVERSIONS: dict[Conversion | None, Lowering] = {
    Conversion.QUANTIZE: _quantize_linear,
    Conversion.DEQUANTIZE: _dequantize_linear,
}
LOWERINGS: dict[str, Lowering] = {"com.microsoft.GatherBlockQuantized": _gather_blocks}
