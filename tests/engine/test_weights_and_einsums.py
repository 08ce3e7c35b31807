"""Functions of weights are weights, and an Einsum that tf2onnx has spelled out is an Einsum."""

import numpy as np
import pytest

import matcher
from tests.graphs import analysed
from tests.language.rewriting import feeds_for, graph, normal
from tests.support import ROOT, assert_same, run_plain


def ops(proto):
    nodes = analysed(proto, "rule none_(x) { yield Atanh(x) }").source.model.graph
    return [node.attributes.get_string("equation") or node.op_type for node in nodes]


def fused_faithfully(proto, *rules):
    fused, report = matcher.fuse_model(proto, [*map(matcher.RuleText, rules)] or None, verify=False)
    feeds = feeds_for(proto)
    assert_same(run_plain(fused, feeds, matcher.library_path()), run_plain(proto, feeds))
    return fused, report


@pytest.mark.parametrize("width", [8, 80])
@pytest.mark.parametrize(
    "text",
    ["e = Exp(a) w = Neg(e)", "n = ReduceL2(a, last) w = Div(a, n)", "t = Transpose(a) w = Softplus(t)"],
)
def test_a_product_with_a_function_of_weights_is_native(text, width):
    proto = graph(f"{text} y = MatMul(x, w)", f"float[2,{width}] x", a=normal(width, width), last=[-1])
    fused, report = fused_faithfully(proto)
    assert [group.kernel for group in report.groups] == ["native"] and len(fused.graph.node) == 1


def test_a_folded_weight_has_the_bits_that_onnxruntime_gives_it():
    proto = graph("e = Exp(a) s = Sin(e) y = Mul(x, s)", "float[70,70] x", a=8 * normal(70, 70))
    fused, _ = fused_faithfully(proto)
    assert [node.op_type for node in fused.graph.node] == ["Mul"]
    assert np.array_equal(run_plain(fused, feeds_for(proto))["y"], run_plain(proto, feeds_for(proto))["y"])


def test_what_would_make_the_file_larger_is_not_folded():
    tied = graph("h = MatMul(x, a) s = Tanh(a) y = MatMul(h, s)", "float[2,80] x", a=normal(80, 80))
    spread = graph("s = Mul(a, b) y = Add(x, s)", "float[80,80] x", a=normal(80, 1), b=normal(80))
    assert (ops(tied), ops(spread)) == (["MatMul", "Tanh", "MatMul"], ["Mul", "Add"])


SCORES = """u = Unsqueeze(x, two) t = Transpose <perm = [0, 3, 1, 2, 4]> (u) p = Reshape(t, left)
    v = Unsqueeze(z, one) s = Transpose <perm = [0, 3, 1, 2, 4]> (v) r = Reshape(s, right)
    q = Transpose <perm = [0, 2, 1]> (r) m = MatMul(p, q) w = Reshape(m, whole) y = Squeeze(w, four)"""


@pytest.mark.parametrize(
    ("batch", "whole", "equation"),
    [(2, [3, 5, 6], "abcd,aecd->acbe"), (1, [3, 5, 6], "abcd,aecd->acbe"), (2, [3, 6, 5], None)],
)
def test_the_axes_of_a_spelled_out_einsum_are_followed(batch, whole, equation):
    sizes = {"left": [-1, 5, 4], "right": [-1, 6, 4], "whole": [batch, *whole, 1]}
    inputs = f"float[{batch},5,3,4] x, float[{batch},6,3,4] z"
    proto = graph(SCORES, inputs, "float[?,?,?,?] y", one=[1], two=[2], four=[4], **sizes)
    assert ops(proto) == [equation] if equation else "MatMul" in ops(proto)
    fused_faithfully(proto)


def test_keras_attention_through_tf2onnx_is_one_native_group(tmp_path):
    """MultiHeadAttention(2, 4) with a mask, and a LayerNormalization: TensorFlow 2.15, tf2onnx 1.16."""
    report = matcher.fuse(ROOT / "tests/data/keras_attention_tf2onnx.onnx", tmp_path / "fused.onnx")
    kernels = {group.rule: group.kernel for group in report.groups}
    assert kernels == {"projected_attention": "native", "linear_residual_norm": "native"}
    assert report.verification.status == "agreed"
