"""In a lower precision, verification still tells the same model from another."""

import numpy as np
import onnx
import pytest

import matcher
from benchmarks.wrong_models import verdicts
from tests.io.models import normal, parse
from tests.precision.support import Narrowed, floats, weight
from tests.support import ROOT, ZOO

PRECISIONS = ["bfloat16", "int8", "int4"]


def block(activation="Gelu", opset=20, **changes):
    text = f"""g (float[n, 64] x) => (float[n, 64] y) {{ p = MatMul(x, v)  q = Add(p, b)
        h = {activation}(q)  r = MatMul(h, w)  y = Add(r, c) }}"""
    weights = {"v": weight(64, 96), "b": normal(96) / 9, "w": weight(96, 64), "c": normal(64) / 50}
    return parse(text, opset, **{name: changes.get(name, floats)(w) for name, w in weights.items()})


@pytest.mark.parametrize(("precision", "opset"), [("bfloat16", 20), ("int8", 23), ("int4", 22)])
def test_faults_that_are_smaller_than_the_loss_are_found(precision, opset, tmp_path):
    fused = Narrowed(block(opset=opset), tmp_path, precision)
    assert fused.verdict.status == "agreed" and "Agrees" not in fused.verdict.summary
    for other, cause in (
        (block("Relu", opset), "first group that diverges"),
        (block(opset=opset, c=np.zeros_like), "first group that diverges"),
        (block(opset=opset, v=lambda w: w / np.float32(1.04)), "'v' is not the original's, rounded"),
        (
            block(opset=opset, w=lambda w: w[::-1].copy()),
            "diverges" if precision == "bfloat16" else "like none of the",
        ),
    ):
        verdict = matcher.verify(other, fused.path)
        assert verdict.status == "differs" and cause in verdict.summary


def test_a_fault_in_the_kernel_alone_is_found(tmp_path):
    model = onnx.load(Narrowed(block(), tmp_path, "int4").path)
    program = next(each for each in model.graph.node[0].attribute if each.name == "program")
    program.s = program.s.replace(b"gelu_erf", b"relu")
    onnx.save(model, tmp_path / "wrong.onnx")
    assert "With the library" in matcher.verify(block(), tmp_path / "wrong.onnx").summary


def test_a_claim_of_a_lower_precision_loosens_nothing():
    other = block(v=lambda w: w * np.float32(1.002))
    other.metadata_props.add(key="fusematch.precision", value="int4")
    assert matcher.verify(block(), other).status == "differs"


@pytest.mark.parametrize(
    ("seed", "name", "precision"),
    [
        (0, "bert_sdpa_dynamo18", "int8"),
        (3, "gpt2_past_eager_ts17", "int4"),
        (5, "keras_encoder_tf2onnx", "bfloat16"),
    ],
)
def test_mutants_of_the_zoo_differ(seed, name, precision):
    found = [status for _, status in verdicts(ZOO / f"{name}.onnx", precision, 3, seed)]
    assert found == ["agreed", "differs", "differs", "differs"]


def test_rounded_weights_do_not_average_out_over_long_attention(tmp_path):
    text = """g (float[1, n, 32] x) => (float[1, n, 32] y) { v = MatMul(x, w)
        k = Transpose <perm = [0, 2, 1]> (x)
        s = MatMul(x, k)  z = Mul(s, small)  p = Softmax(z)  y = MatMul(p, v) }"""
    model, x = parse(text, w=weight(32, 32), small=floats(1e-3)), normal(1, 900, 32) / 10 + normal(32)
    assert Narrowed(model, tmp_path, "bfloat16", inputs={"x": x}).verdict.status == "agreed"


def test_the_weights_of_onnxruntimes_attention_are_allowed_their_rounding(tmp_path):
    text = """g (float[b, n, 32] x) => (float[b, n, 32] y) {
        y = com.microsoft.Attention <num_heads = 4> (x, w, bias) }"""
    model = parse(text, imports=', "com.microsoft": 1', w=weight(32, 96), bias=normal(96))
    assert 1e-4 < Narrowed(model, tmp_path, "bfloat16").verdict.loss["y"] < 0.01


@pytest.mark.parametrize("precision", PRECISIONS)
def test_products_in_a_loop_and_in_a_function_verify(precision, tmp_path):
    text = """g (float[n, 32] x) => (float[n, 32] y) { h = local.F(x, v)
        y = Loop (three, , h) <body = b (int64 i, bool c, float[n, 32] s) => (bool d, float[n, 32] t) {
            d = Identity(c)  flipped = Transpose(w)  p = MatMul(s, flipped)  t = Tanh(p) }> }
        <domain: "local", opset_import: ["": 17]> F (a, m) => (r) { p = MatMul(a, m)  r = Relu(p) }"""
    model = parse(text, imports=', "local": 1', three=np.array(3), v=weight(32, 32), w=weight(32, 32, seed=1))
    assert "2 stored weights are the original's" in Narrowed(model, tmp_path, precision).verdict.summary


def test_weights_that_a_rule_made_are_checked_by_their_results(tmp_path):
    text = "g (float[n, 128] x) => (float[n, 128] y) { p = MatMul(x, w)  q = Mul(p, k)  y = Relu(q) }"
    right, wrong = (parse(text, w=weight(128, 128), k=floats(k)) for k in (3, 3.6))
    fused = Narrowed(right, tmp_path, rules=["shipped:", ROOT / "rules/policies/simplify.fuse"])
    assert "1 with no original of their own are checked only by their results" in fused.verdict.summary
    assert matcher.verify(wrong, fused.path).status == "differs"


def test_a_file_that_is_quantized_already_takes_a_lower_precision(tmp_path):
    path = ROOT / "tests/data/folders/onnxruntime-genai/model.onnx"
    assert matcher.fuse(path, tmp_path / "fused.onnx", precision="int8").verification.status == "agreed"
