"""The one place that recognises products, and how their weights are stored."""

import onnx_ir as ir

from matcher.graph.facts import is_constant, set_shape, shape_of
from matcher.graph.products import (
    INT8_ACTIVATIONS,
    ROUNDING_KEY,
    Format,
    Kind,
    Matrix,
    Operand,
    Ports,
    Product,
    Quantizer,
    size_of,
    sizes_of,
)
from matcher.ops.row import Conversion
from matcher.ops.table import name_of, op_of

T = ir.DataType
_BITS = {T.INT8: 8, T.UINT8: 8, T.INT4: 4, T.UINT4: 4}
_BLOCKS = frozenset(2**power for power in range(4, 13))  # the lengths that the kernels take
_RESULTS_WORTH_ROUNDING = 128  # channels, from which integers beat Toom-Cook, though each window is rounded
# Of a product that gives its plain sums.
_UNIT_SCALE = ir.val("unit_scale", T.FLOAT, (), const_value=ir.tensor(1, T.FLOAT))
set_shape(_UNIT_SCALE, ())
# What a node's metadata may ask for, by the format of its weight.
_ASKED = {
    (Format.INT8, "row"): Quantizer.ROW,
    (Format.INT8_BLOCKS, "blocks"): Quantizer.BLOCKS,
    (Format.INT8_BLOCKS, "fine"): Quantizer.FINE,
    (Format.INT4_BLOCKS, "blocks"): Quantizer.BLOCKS,
}


def product_of(node: ir.Node, ports: Ports | None = None) -> Product | None:
    """None unless the node is a product. `ports` is for an op that has a product as its first step."""
    if (ports := ports or op_of(node).product) is None:
        return None
    left, right = _operand(node, ports.left), _operand(node, ports.right)
    if left is None or right is None:
        return None
    attributes, (scale, zero) = node.attributes, [_input(node, at) for at in ports.result or (None, None)]
    transposed, weight = bool(attributes.get_int("transB", 0)), None
    if ports.in_bytes:
        k, n = _setting(node, "K"), _setting(node, "N")
        right = right._replace(unpacked=(k, n))
        if not _input(node, 4) and not _setting(node, "weight_prepacked"):  # the input reorders the rows
            weight = _byte_matrix(node, right, k, n)
    elif ports.kind is Kind.MATRIX and not right.is_codes:
        weight = matrix_of(right.value, transposed)
    elif ports.kind is Kind.MATRIX and _is_by_channel(right):
        weight = _integer_matrix(right, transposed, axis=int(not transposed))
    elif ports.kind is Kind.CONVOLUTION:
        weight = _filters(node, right)

    quantizer = Quantizer.GIVEN if left.is_codes else ports.quantizer
    if ports.in_bytes and _setting(node, "accuracy_level") == INT8_ACTIVATIONS:
        quantizer = Quantizer.BLOCKS
    if weight and not quantizer:
        quantizer = _ASKED.get((weight.format, node.metadata_props.get(ROUNDING_KEY, "")), quantizer)
    return Product(
        node,
        ports.kind,
        left,
        right,
        _input(node, ports.bias),
        Operand(node.outputs[0], scale is not None, scale, zero),
        weight,
        quantizer,
        attributes.get_float("alpha", 1.0),
        attributes.get_float("beta", 1.0),
        bool(attributes.get_int("transA", 0)),
        transposed,
    )


def is_float_product(node: ir.Node) -> bool:
    """A product of two matrices of floats, which either may have come from codes."""
    ports = op_of(node).product
    return ports is not None and ports.kind is not Kind.CONVOLUTION and len(ports.right) == 1


def unscaled_product(cast: ir.Node | None) -> Product | None:
    """The product in integers whose sums the node turns into floats, for a Mul to scale them."""
    if cast is None or name_of(cast) != "Cast" or (sums := cast.inputs[0]) is None:
        return None
    node = sums.producer()
    return product_of(node) if node and op_of(node).dtype is T.INT32 else None


def multiplies_scales(node: ir.Node) -> bool:
    """The Mul of a dynamic quantization's scale and a weight's."""
    if node.op_type != "Mul" or node.domain or Conversion.DYNAMIC not in map(conversion_before, node.inputs):
        return False
    return any(value and is_constant(value) for value in node.inputs)


def conversion_before(value: ir.Value | None) -> Conversion | None:
    node = value and value.producer()
    return op_of(node).conversion if node else None


def table_of(gather: ir.Node) -> Matrix | None:
    """The matrix whose columns a GatherBlockQuantized takes."""
    table = _operand(gather, (0, 2, 3))
    if table is None or len(sizes := sizes_of(table.value) or ()) != 2:
        return None
    if _setting(gather, "gather_axis") % 2 or not _setting(gather, "quantize_axis") % 2:
        return None
    if table.value.dtype == T.UINT8:
        return _byte_matrix(gather, table, sizes[1] * 8 // max(_setting(gather, "bits"), 1), sizes[0])
    if table.value.dtype == T.INT4 or size_of(table.zero):
        return _integer_matrix(table, True, 1, _setting(gather, "block_size"))
    return None


def matrix_of(value: ir.Value | None, transposed: bool = False) -> Matrix | None:
    """What the value, or its transpose, is made from, if the kernels have a format for that."""
    types = {T.FLOAT: 32, T.FLOAT16: 16}
    while value is not None and (node := value.producer()) is not None and not is_constant(value):
        name, source, types = name_of(node), _input(node, 0), {T.FLOAT16: 16}
        if op_of(node).conversion is Conversion.DEQUANTIZE and (codes := _operand(node, (0, 1, 2))):
            return _integer_matrix(
                codes, transposed, node.attributes.get_int("axis", 1), _setting(node, "block_size")
            )
        if name == "Transpose" and tuple(node.attributes.get_ints("perm", (1, 0))) == (1, 0):
            transposed = not transposed
        elif name != "Cast" or value.dtype != T.FLOAT or source is None or not is_constant(source):
            return None
        value = source
    if value is None or value.dtype not in types or len(sizes := sizes_of(value) or ()) != 2:
        return None
    k, n = sizes[::-1] if transposed else sizes
    return Matrix(value, k, n, transposed, types[value.dtype])


def _filters(node: ir.Node, operand: Operand) -> Matrix | None:
    """A convolution's rows are the channels of each tap in turn. So are a transposed one's columns."""
    transposed, source, axis = op_of(node).upsamples, operand.value.producer(), None
    if operand.is_codes:
        operand = operand._replace(scale=operand.scale or _UNIT_SCALE)
    elif source and op_of(source).conversion is Conversion.DEQUANTIZE and not _setting(source, "block_size"):
        operand, axis = _operand(source, (0, 1, 2)) or operand, source.attributes.get_int("axis", 1)
    elif halves := _halves_behind(operand.value):
        operand = Operand(halves)
    codes, is_codes, scales, zeros, _ = operand
    if len(sizes := sizes_of(codes) or ()) < 3 or (
        _setting(node, "group") > 1 and (transposed or sizes[1] == 1)
    ):
        return None  # a depthwise one is no product
    counts = {1, sizes[transposed]} if axis is None or axis % len(sizes) == transposed else {1}
    if is_codes and not (_are_scales(scales, counts) and (zeros is None or size_of(zeros) in counts)):
        return None
    if codes.dtype is None or codes.dtype not in ((T.INT8, T.UINT8) if is_codes else (T.FLOAT, T.FLOAT16)):
        return None
    order, rest = (0, *range(2, len(sizes)), 1), size_of(codes) // sizes[0]
    k, n = (sizes[0], rest) if transposed else (rest, sizes[0])
    return Matrix(codes, k, n, not transposed, codes.dtype.bitwidth, scales, zeros, order=order)


def _halves_behind(value: ir.Value) -> ir.Value | None:
    """The float16 constant that a Cast widens to this value."""
    cast = value.producer()
    source = _input(cast, 0) if cast and name_of(cast) == "Cast" and value.dtype == T.FLOAT else None
    return source if source and source.dtype == T.FLOAT16 and is_constant(source) else None


def convolves_codes(node: ir.Node) -> bool:
    """A convolution whose operands are both quantized by scales of the file: QLinearConv, or its QDQ form."""
    op = op_of(node)
    if op.product is None or op.product.kind is not Kind.CONVOLUTION:
        return False
    return bool(op.product.result) or all(
        conversion_before(x) is Conversion.DEQUANTIZE for x in node.inputs[:2]
    )


def window_of(convolution: Product) -> tuple[int, ...]:
    """The pixels along each axis that one left row holds. A transposed convolution multiplies single ones."""
    sizes = (shape_of(convolution.right.value) or ())[2:]
    return tuple(
        size if isinstance(size, int) and not op_of(convolution.node).upsamples else 1 for size in sizes
    )


def keeps_float_windows(convolution: Product) -> bool:
    """Whether int8 narrows only its weight. The quiet bands of sound would drown in rounded activations."""
    window, strides = window_of(convolution), convolution.node.attributes.get_ints("strides", ())
    results = (shape_of(convolution.right.value) or (0,))[0]
    takes_toom_cook = max(window) > 1 and max(strides, default=1) == 1
    return len(window) == 1 or (
        takes_toom_cook and isinstance(results, int) and results < _RESULTS_WORTH_ROUNDING
    )


def is_stored_matrix(value: ir.Value) -> bool:
    """Whether it is a matrix that the file stores in a narrower format than float32."""
    if len(shape_of(value) or (0, 0)) != 2:
        is_widened = conversion_before(value) is Conversion.DEQUANTIZE or _halves_behind(value)
        uses = value.uses() if is_widened else ()
        return bool(uses) and all(use.idx == 1 and _has_stored_filters(use.node) for use in uses)
    return _is_narrow(matrix_of(value) or matrix_of(value, transposed=True))


def has_stored_weight(node: ir.Node) -> bool:
    product = product_of(node) if is_float_product(node) else None
    return product is not None and _is_narrow(product.weight)


def _has_stored_filters(node: ir.Node) -> bool:
    product = product_of(node)
    return product is not None and product.kind is Kind.CONVOLUTION and product.is_narrow


def _is_narrow(matrix: Matrix | None) -> bool:
    return matrix is not None and matrix.format is not Format.FLOAT32


def _input(node: ir.Node, position: int | None) -> ir.Value | None:
    return node.inputs[position] if position is not None and position < len(node.inputs) else None


def _operand(node: ir.Node, positions: tuple[int | None, ...]) -> Operand | None:
    value, *rest = (_input(node, position) for position in positions)
    if value is None:
        return None
    return Operand(value, True, rest[0], rest[1]) if rest else Operand(value)


def _setting(node: ir.Node, name: str) -> int:
    number: int = node.attributes.get_int(name, op_of(node).defaults.get(name) or 0)
    return number


def _is_by_channel(codes: Operand) -> bool:
    sizes = sizes_of(codes.scale) or ()
    return codes.value.dtype in (T.INT8, T.UINT8) and all(size == 1 for size in sizes[:-1])


def _integer_matrix(operand: Operand, transposed: bool, axis: int, block: int = 0) -> Matrix | None:
    """`axis` and `block` are DequantizeLinear's. Scales must not change within a block of a column."""
    codes, _, scales, zeros, _ = operand
    if codes.dtype not in _BITS or len(sizes := sizes_of(codes) or ()) != 2:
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
    return Matrix(codes, k, n, transposed, _BITS[codes.dtype], scales, zeros, block)


def _byte_matrix(node: ir.Node, operand: Operand, k: int, n: int) -> Matrix | None:
    """As MatMulNBits and GatherBlockQuantized hold one."""
    (codes, _, scales, zeros, _), bits, block = operand, _setting(node, "bits"), _setting(node, "block_size")
    if codes.dtype != T.UINT8 or bits not in (4, 8) or block not in _BLOCKS or k * n <= 0:
        return None
    blocks = -(-k // block)
    fits = size_of(codes) == n * blocks * block * bits // 8 and _are_scales(scales, {n * blocks})
    if not fits or (zeros and (zeros.dtype != T.UINT8 or size_of(zeros) != n * -(-blocks * bits // 8))):
        return None
    return Matrix(codes, k, n, True, bits, scales, zeros, block, in_bytes=True)


def _are_scales(scales: ir.Value | None, counts: set[int]) -> bool:
    return scales is not None and scales.dtype in (T.FLOAT, T.FLOAT16) and size_of(scales) in counts
