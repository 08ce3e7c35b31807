"""One record describes a product, however the file writes it."""

import pytest

from matcher.graph.products import ROUNDING_KEY, Format, Kind, Quantizer
from matcher.ops import product_of
from tests.engine.test_quantized import quantized
from tests.runtime.graphs import annotated

BLOCKS = "com.microsoft.MatMulNBits<K=4, N=4, bits=4, block_size=16{}>(x, packed, b)"


def last_node(body):
    return annotated(quantized(body)).graph[-1]


@pytest.mark.parametrize(
    ("body", "format", "quantizer", "bias"),
    [
        ("y = MatMul(x, x)", None, Quantizer.NONE, None),
        ("v = Cast<to=1>(h) y = Gemm(x, v, b)", Format.FLOAT16, Quantizer.NONE, "b"),
        ("v = DequantizeLinear(w, s) t = Transpose(v) y = MatMul(x, t)", Format.INT8, Quantizer.NONE, None),
        ("v = DequantizeLinear<axis=0>(w, b) y = MatMul(x, v)", None, Quantizer.NONE, None),
        ("y = com.microsoft.DynamicQuantizeMatMul(x, w, s, zw, b)", Format.INT8, Quantizer.TENSOR, "b"),
        ("y = " + BLOCKS.format(""), Format.INT4_BLOCKS, Quantizer.NONE, None),
        ("y = " + BLOCKS.format(", accuracy_level=4"), Format.INT4_BLOCKS, Quantizer.BLOCKS, None),
        ("y = com.microsoft.QGemm(w, s, zw, w, s, zw, whole)", Format.INT8, Quantizer.GIVEN, "whole"),
    ],
)
def test_the_record_has_the_weights_format_the_quantizer_and_the_bias(body, format, quantizer, bias):
    product = product_of(last_node(body))
    assert (product.weight and product.weight.format) == format
    assert (product.quantizer, product.bias and product.bias.name) == (quantizer, bias)


@pytest.mark.parametrize(("asked", "quantizer"), [("row", Quantizer.ROW), ("fine", Quantizer.NONE)])
def test_metadata_chooses_only_a_quantizer_that_the_format_has(asked, quantizer):
    node = last_node("v = DequantizeLinear(w, s) y = MatMul(x, v)")
    node.metadata_props[ROUNDING_KEY] = asked
    assert product_of(node).quantizer == quantizer


def test_a_convolution_is_a_product_and_a_sum_is_none():
    product = product_of(last_node("y = Conv(x, x, b)"))
    assert (product.kind, product.bias.name) == (Kind.CONVOLUTION, "b")
    assert product_of(last_node("y = Add(x, b)")) is None
