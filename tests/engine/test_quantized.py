"""Rules see `x @ w`, however the file stores the product."""

import onnx
import pytest

from tests.graphs import analysed, groups, model
from tests.support import ZOO

ONES = ", ".join(["1"] * 16)
CONSTANTS = (
    f"int8[4,4] w = {{{ONES}}}, float16[4,4] h = {{{ONES}}}, uint8[4,1,8] packed = {{{ONES}, {ONES}}},"
    "float s = {0.5}, float other = {0.25}, int8 zw = {0}, uint8 zx = {128}, int8 four = {4},"
    "float[4] b = {1,2,3,4}, int32[4] whole = {1,2,3,4}"
)
EPILOGUE = "rule r(x, w: weight [4, 4], b: weight = 0) { yield Relu(x @ w + b) }"
ROUNDED = "q = QuantizeLinear(m, s, zx) d = DequantizeLinear(q, s, zx)"
SCALED = "i = MatMulInteger(xq, w, xz, zw) c = Cast<to=1>(i) both = Mul(xs, s)"
DYNAMIC = "xq, xs, xz = DynamicQuantizeLinear({x}) " + SCALED


def quantized(body):
    proto = model(body, constants=CONSTANTS)
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return proto


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("v = DequantizeLinear(w, s) d = MatMul(x, v)", "d y"),
        ("v = DequantizeLinear(w, s) t = Transpose(v) d = MatMul(x, t)", "d y"),
        (f"v = DequantizeLinear(w, s) m = MatMul(x, v) {ROUNDED}", "m q d y"),
        (DYNAMIC.format(x="x") + " m = Mul(both, c) d = Add(m, b)", "i c m d y"),
        ("d = com.microsoft.DynamicQuantizeMatMul(x, w, s, zw, b)", "d y"),
        (
            "q, xs, xz = DynamicQuantizeLinear(x)"
            " d = com.microsoft.MatMulIntegerToFloat(q, w, xs, s, xz, zw)",
            "d y",
        ),
        ("d = com.microsoft.MatMulNBits<K=4, N=4, bits=4, block_size=16>(x, packed, b)", "d y"),
        (
            "p = QuantizeLinear(x, s, zx) q = QLinearMatMul(p, s, zx, w, s, zw, s, zx)"
            " d = DequantizeLinear(q, s, zx)",
            "q d y",
        ),
        ("p = QuantizeLinear(x, s, zx) d = com.microsoft.QGemm<transB=1>(p, s, zx, w, s, zw, whole)", "d y"),
        # With another scale, the pair is a multiplication.
        (
            "v = DequantizeLinear(w, s) m = MatMul(x, v)"
            " q = QuantizeLinear(m, s, zx) d = DequantizeLinear(q, other, zx)",
            None,
        ),
    ],
)
def test_an_epilogue_rule_matches_each_stored_form(body, expected):
    assert groups(quantized(f"{body} y = Relu(d)"), EPILOGUE) == ([("r", expected)] if expected else [])


def test_quantizing_joins_a_match_where_it_lies_inside():
    body = f"a = Tanh(x) {DYNAMIC.format(x='a')} y = Mul(c, both)"
    assert groups(quantized(body), "rule r(x, w: weight) { yield Tanh(x) @ w }") == [("r", "a xq i c both y")]


@pytest.mark.parametrize("every", ["", "every"])
def test_a_final_then_passes_a_pair_but_does_not_end_in_one(every):
    body = f"m = Softmax(x) {ROUNDED} a = Relu(d) p = QuantizeLinear(a, s, zx) y = DequantizeLinear(p, s, zx)"
    text = f"rule r(x) {{ yield Softmax(x) then {every} Elementwise+ }}"
    assert groups(quantized(body), text) == [("r", "m q d a")]


def test_a_quantized_number_is_a_literal_and_a_quantized_table_a_weight():
    body = "ids = ArgMax(x) g = Gather(w, ids) e = DequantizeLinear(g, s)"
    body += " two = DequantizeLinear(four, s) y = Mul(e, two)"
    assert groups(quantized(body), "rule r(t: weight, i) { yield Gather(t, i) * 2 }") == [("r", "g e y")]


@pytest.mark.parametrize("statement", ["emit Relu(x)", "rewrite Relu(x)"])
def test_a_rule_that_replaces_nodes_never_drops_a_rounding(statement):
    graph = quantized(f"m = Relu(x) {ROUNDED} y = Relu(d)")
    assert analysed(graph, f"rule r(x) {{ yield Relu(Relu(x)) {statement} }}").counts["r"] == 0


def test_a_rule_that_names_the_conversions_still_matches_them():
    text = "rule r(x, s, z) { yield DequantizeLinear(QuantizeLinear(x, s, z), s, z) }"
    assert groups(quantized(f"m = Relu(x) {ROUNDED} y = Relu(d)"), text) == [("r", "q d")]


def test_the_int8_export_has_the_blocks_of_the_float_one():
    floats, int8 = (analysed(ZOO / f"bert_eager_ts14{kind}.onnx").counts for kind in ("", "_int8"))
    assert floats["feed_forward"] == floats["projected_attention"] == 2
    assert int8 == floats
