"""Ops that convert to or from stored formats, and products on those formats."""

from functools import partial
from typing import Any

import onnx_ir as ir

from matcher.graph.products import Kind, Ports, Quantizer
from matcher.ops import shapes, windows
from matcher.ops.row import Conversion, OnCodes, Op, Rounding, ShapeRule, Sketch, TypeRule
from matcher.ops.sampling import operands as o

FLOAT, UINT8, INT32 = ir.DataType.FLOAT, ir.DataType.UINT8, ir.DataType.INT32
_conversion = partial(Op, shape=shapes.like_input(0), quantizes=True)
_product = partial(Op, shape=shapes.matmul, rounding=Rounding.SUMMED, quantizes=True)
_UNSCALED = Ports((0, None, 2), (1, None, 3))
_REQUANTIZED = Ports((0, 1, 2), (3, 4, 5), result=(6, 7))


def _typed_by(position: int, otherwise: ir.DataType | None = None) -> TypeRule:
    """The type that `output_dtype` asks for, or else that of an input which may be absent."""

    def rule(node: ir.Node) -> ir.DataType | None:
        if code := node.attributes.get_int("output_dtype", 0):
            return ir.DataType(code)
        given = shapes.optional_input(node, position)
        return otherwise if given is None else given.dtype

    return rule


def _block_product(node: ir.Node, opset: int) -> Sketch:
    return [*shapes.input_shape(node)[:-1], node.attributes.get_int("N")]


def _block_gather(node: ir.Node, opset: int) -> Sketch:
    table, data = list(shapes.input_shape(node)), node.inputs[0]
    if data is not None and data.dtype == UINT8:  # each byte holds several elements
        table[-1] *= 8 // node.attributes.get_int("bits", 4)
    axis = range(len(table))[node.attributes.get_int("gather_axis", 0)]
    return [*table[:axis], *shapes.input_shape(node, 1), *table[axis + 1 :]]


def _on_codes(
    name: str, shape: ShapeRule, operands: slice = slice(1), result: int = 3, **defaults: Any
) -> Op:
    """onnxruntime's form of the op `name` between DequantizeLinear and QuantizeLinear."""
    form = OnCodes(name, operands, result)

    def rule(node: ir.Node, opset: int) -> Sketch:
        return None if node.attributes.get_int("channels_last", 0) else shape(form.twin_of(node), opset)

    return Op(
        f"com.microsoft.QLinear{name}",
        shape=rule,
        dtype=operands.start or 0,
        defaults=defaults,
        quantizes=True,
        on_codes=form,
    )


# fmt: off
ROWS = [
    _conversion("QuantizeLinear", dtype=_typed_by(2, UINT8), conversion=Conversion.QUANTIZE,
                sampler=o.QUANTIZER),
    _conversion("DequantizeLinear", dtype=_typed_by(1), conversion=Conversion.DEQUANTIZE,
                sampler=o.QUANTIZER),
    _conversion("DynamicQuantizeLinear", dtype=UINT8, conversion=Conversion.DYNAMIC,
                more_results=((shapes.scalar, FLOAT), (shapes.scalar, UINT8))),
    _product("MatMulInteger", dtype=INT32, product=_UNSCALED, sampler=o.INTEGER_MATMUL),
    _product("QLinearMatMul", shape=partial(shapes.matmul, right_at=3), dtype=7, product=_REQUANTIZED),
    _product("ConvInteger", shape=windows.convolution, dtype=INT32, sampler=o.INTEGER_CONV,
             product=_UNSCALED._replace(kind=Kind.CONVOLUTION), windowed=True),
    _product("QLinearConv", shape=partial(windows.convolution, weights_at=3), dtype=7, sampler=o.POOL,
             product=_REQUANTIZED._replace(bias=8, kind=Kind.CONVOLUTION), windowed=True),

    _conversion("com.microsoft.QuantizeLinear", dtype=_typed_by(2, UINT8), defaults={"axis": 1},
                conversion=Conversion.QUANTIZE),
    _conversion("com.microsoft.DequantizeLinear", dtype=1, defaults={"axis": 1},
                conversion=Conversion.DEQUANTIZE),
    _conversion("com.microsoft.GatherBlockQuantized", shape=_block_gather, dtype=2, looks_up=True,
                defaults={"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1}),
    *(_on_codes(name, shapes.broadcast_inputs, slice(0, 6, 3), 6) for name in ("Add", "Mul")),
    _on_codes("Concat", shapes.concat, slice(2, None, 3), 0, axis=None),
    _on_codes("Sigmoid", shapes.like_input(0)),
    _on_codes("LeakyRelu", shapes.like_input(0), alpha=0.01),
    _on_codes("GlobalAveragePool", shapes.global_pool, channels_last=0),
    _on_codes("AveragePool", windows.pool, kernel_shape=None, strides=(), pads=(), auto_pad="NOTSET",
              ceil_mode=0, count_include_pad=0, channels_last=0),
    _conversion("com.microsoft.QLinearSoftmax", defaults={"axis": -1, "opset": None}),
    _product("com.microsoft.MatMulNBits", shape=_block_product,
             product=Ports(right=(1, 2, 3), bias=5, in_bytes=True),
             defaults={"K": None, "N": None, "block_size": None, "bits": 4, "accuracy_level": 0,
                       "weight_prepacked": 0}, folds=frozenset({"Add"})),
    _product("com.microsoft.DynamicQuantizeMatMul",
             product=Ports(right=(1, 2, 3), bias=4, quantizer=Quantizer.TENSOR)),
    _product("com.microsoft.MatMulIntegerToFloat", dtype=2, product=Ports((0, 2, 4), (1, 3, 5), bias=6)),
    _product("com.microsoft.QGemm", shape=partial(shapes.gemm, right_at=3), dtype=_typed_by(8, FLOAT),
             product=_REQUANTIZED._replace(bias=6, result=(7, 8)),
             defaults={"alpha": 1.0, "transA": 0, "transB": 0}),
]
# fmt: on
