"""`--precision int8` and `int4`."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest

import matcher
from matcher.lower.bounds import bounded_runs
from matcher.quantize.schemes import Scheme
from tests.io.models import normal, parse
from tests.precision.support import error
from tests.support import ZOO, arrays_beside, run_plain

LAYERS = """g (float[b, n, 128] x) => (float[b, n, 128] y) { loud = Mul(x, gain)
    h = MatMul(loud, v)  r = Relu(h)  p = MatMul(r, w)  y = Add(p, x) }"""
TIED = """g (int64[b, n] ids) => (float[b, n, 4096] y) { e = Gather(table, ids)  h = MatMul(e, w)
    r = Tanh(h)  head = Transpose(table)  y = MatMul(r, head) }"""
FEEDS = {"x": normal(2, 8, 128, seed=5)}


def layers(gain=1, opset=17):
    """The first product's inputs are `gain` times larger, and its weights make up for it."""
    gain = np.broadcast_to(np.float32(gain), 128)
    v, w = normal(128, 256) / 11 / gain[:, None], normal(256, 128, seed=1) / 11
    return parse(LAYERS, opset, gain=gain.copy(), v=v, w=w)


def lines_of(path):
    attributes = [attribute for node in onnx.load(path).graph.node for attribute in node.attribute]
    return [line for each in attributes if each.name == "program" for line in each.s.decode().splitlines()]


def errors(original, path, feeds):
    """With the library, and in a default session without it."""
    expected = next(iter(run_plain(original, feeds).values()))
    sessions = matcher.session(path), ort.InferenceSession(path)
    return [error(session.run(None, feeds)[0], expected) for session in sessions]


@pytest.mark.parametrize(("precision", "size", "limit"), [("int8", 0.3, 0.02), ("int4", 0.18, 0.12)])
@pytest.mark.parametrize("opset", [11, 17])
def test_the_file_is_smaller_and_runs_with_the_library_and_without(precision, size, limit, opset, tmp_path):
    model, path = layers(opset=opset), tmp_path / "fused.onnx"
    report = matcher.fuse(model, path, precision=precision)
    assert {group.kernel for group in report.groups} == {"native"}
    assert path.stat().st_size < size * model.ByteSize()
    assert all(1e-4 < found < limit for found in errors(model, path, FEEDS))
    assert 1e-4 < report.verification.outputs[0].max_relative < 2 * limit
    assert (
        f"What {precision} costs" in report.verification.summary
        and 1e-4 < report.verification.loss["y"] < limit
    )


def test_the_error_is_reported_on_the_given_inputs(tmp_path):
    model, path = layers(), tmp_path / "fused.onnx"
    reported = matcher.fuse(model, path, precision="int4", inputs=FEEDS).verification.outputs[0].max_absolute
    actual = matcher.session(path).run(None, FEEDS)[0]
    assert reported == pytest.approx(np.abs(actual - run_plain(model, FEEDS)["y"]).max(), rel=0.05)


def test_a_product_with_outliers_is_kept_wider_and_that_is_said(tmp_path):
    model, path = layers(np.where(np.arange(128) == 3, 100, 1)), tmp_path / "fused.onnx"
    notes = " ".join(matcher.fuse(model, path, precision="int8").notes)
    assert "1 in int8 for each channel" in notes
    assert "131 kB stayed in float32" in notes
    assert errors(model, path, FEEDS)[0] < 0.04


@pytest.mark.parametrize(
    ("loudness", "formats", "size"),
    [
        (0.2, "1 in int4 blocks, with error feedback; 1 in int8 blocks", 0.16),
        (4, "2 in int8 blocks", 0.3),
    ],
)
def test_a_tied_embedding_is_stored_once_and_as_wide_as_its_logits_need(loudness, formats, size, tmp_path):
    table, w = loudness * normal(4096, 64), normal(64, 64) / 8 / loudness
    model, path = parse(TIED, table=table, w=w), tmp_path / "fused.onnx"
    notes = " ".join(matcher.fuse(model, path, precision="int4").notes)
    assert f"Weights: {formats}." in notes
    assert ("to meet the budget" in notes) == ("int4" not in formats)
    assert path.stat().st_size < size * model.ByteSize()
    assert max(errors(model, path, {"ids": np.arange(12).reshape(2, 6) * 300})) < 0.15


def test_a_head_with_outlying_inputs_takes_them_in_int16(tmp_path):
    text = "g (float[n, 64] x) => (float[n, 4096] y) { loud = Add(x, shift)  y = MatMul(loud, w) }"
    shift, w = np.where(np.arange(64) == 3, 300, 0).astype(np.float32), normal(64, 4096) / 4
    w[3] = 0
    model, path = parse(text, shift=shift, w=w), tmp_path / "fused.onnx"
    assert "with int16 activations" in matcher.fuse(model, path, precision="int8").notes[0]
    assert any(line.startswith("project") and line.endswith(": 5") for line in lines_of(path))
    assert max(errors(model, path, {"x": normal(9, 64, seed=3)})) < 0.01


def test_a_factor_after_a_head_counts_towards_its_error(tmp_path):
    text = "g (float[n, 64] x) => (float[n, 4096] y) { p = MatMul(x, w)  y = Mul(p, factor) }"
    for factor, wanted in ((1, "int4"), (400, "int8")):
        model = parse(text, w=normal(64, 4096) / 50, factor=np.array(factor, np.float32))
        assert f"1 in {wanted} blocks" in matcher.fuse(model, tmp_path / "f.onnx", precision="int4").notes[0]


@pytest.mark.parametrize("opset", [17, 21])
def test_a_table_whose_rows_have_outliers_verifies(opset, tmp_path):
    table = normal(128, 64) / 200
    table[:, ::32] = 1
    text = "g (int64[b, n] ids) => (float[b, n, 64] y) { e = Gather(table, ids)  y = Softmax(e) }"
    report = matcher.fuse(parse(text, opset, table=table), tmp_path / "f.onnx", precision="int8")
    assert "1 in int8 blocks" in report.notes[0] and report.verification.status == "agreed"


def test_a_huge_input_whose_weights_are_mostly_tiny_verifies(tmp_path):
    text = "g (float[n, 64] x) => (float[n, 64] y) { loud = Mul(x, gain)  y = MatMul(loud, w) }"
    w, gain = normal(64, 64), np.where(np.arange(64) == 3, 1e3, 1).astype(np.float32)
    w[3] = np.where(np.arange(64) < 4, 20, 0.002 * w[3])
    report = matcher.fuse(parse(text, gain=gain, w=w), tmp_path / "f.onnx", precision="int4")
    assert report.verification.status == "agreed"


def test_only_a_lower_precision_lets_attention_be_rounded(tmp_path):
    for precision in ("float32", "int8"):
        matcher.fuse(
            ZOO / "bert_sdpa_ts17.onnx", path := tmp_path / "fused.onnx", precision=precision, verify=False
        )
        assert ("round_attention" in lines_of(path)) == (precision == "int8")


@pytest.mark.parametrize("k", [16, 50, 384])
def test_weights_for_each_channel_get_the_longest_bounded_run(k):
    columns = np.concatenate([normal(40, k), np.ones((1, k), np.float32), -np.eye(1, k, dtype=np.float32)])
    codes = Scheme(8, 0, "row", 1, bounded=True).quantized(columns).codes
    assert bounded_runs(ir.Value(const_value=ir.tensor(codes), type=ir.TensorType(ir.DataType.INT8)))[1] == 16


@pytest.mark.parametrize(
    ("places", "code", "run"),
    [([0, 1], 64, 16), ([0, 1], 65, 0), ([1, 2], 127, 16), ([0, 4], -65, 4), ([13, 16], -128, 16)],
)
def test_each_layer_of_a_quantized_file_promises_only_the_bound_that_it_has(places, code, run, tmp_path):
    text = """g (float[n, 32] x) => (float[n, 32] y) {
        a = DequantizeLinear(v, s)  p = MatMul(x, a)  h = Relu(p)
        b = DequantizeLinear(w, s)  q = MatMul(h, b)  y = Relu(q) }"""
    v, w = np.ones((2, 32, 32), np.int8) * np.int8([[[1]], [[0]]])
    w[places, 5] = code
    matcher.fuse(parse(text, v=v, w=w, s=np.array(0.1, np.float32)), path := tmp_path / "fused.onnx")
    assert [int(line.split()[-1]) for line in lines_of(path) if line.startswith("weight")] == [16, run]


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_gemm_with_a_bias_and_a_ragged_length_keeps_its_meaning(precision, tmp_path):
    text = "g (float[n, 50] x) => (float[n, 21] y) { y = Gemm <transB = 1> (x, w, b) }"
    model, path = parse(text, w=normal(21, 50), b=9 * normal(21)), tmp_path / "fused.onnx"
    matcher.fuse(model, path, precision=precision)
    assert all(1e-4 < found < 0.1 for found in errors(model, path, {"x": normal(9, 50, seed=3)}))


@pytest.mark.parametrize(
    ("name", "precision"), [("bert_sdpa_ts17", "int8"), ("gpt2_past_eager_ts17", "int4")]
)
def test_an_export_keeps_its_groups_and_nearly_its_results(name, precision, tmp_path):
    original, path = ZOO / f"{name}.onnx", tmp_path / "fused.onnx"
    report = matcher.fuse(original, path, precision=precision)
    assert report.verification.status == "agreed"
    assert [group.rule for group in report.groups] == [group.rule for group in matcher.match(original).groups]
    onnx.checker.check_model(path)
    assert max(errors(original, path, arrays_beside(original))) < {"int8": 0.04, "int4": 0.3}[precision]


def test_a_model_with_nothing_to_quantize_is_said_to_be_unchanged(tmp_path):
    model = parse("g (float[n, 8] x) => (float[n, 8] y) { y = Softmax(x) }")
    assert "changes nothing" in matcher.fuse(model, tmp_path / "fused.onnx", precision="int8").notes[0]


def test_the_search_for_scales_beats_dividing_by_the_largest_element():
    columns = normal(64, 256)
    blocks = columns.reshape(64, -1, 32)
    steps = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1) / -8
    plain = (np.clip(np.rint(blocks / steps), -8, 7) * steps).reshape(columns.shape)
    assert error(Scheme(4, 32, "", 1).quantized(columns).restored(), columns) < 0.96 * error(plain, columns)


@pytest.mark.parametrize("scale", [0, 1e-12, 1e-2, 1e12])
@pytest.mark.parametrize("scheme", [Scheme(8, 0, "", 1), Scheme(8, 32, "", 1), Scheme(4, 32, "", 1)], ids=str)
def test_weights_beyond_the_range_of_float16_keep_their_digits(scheme, scale):
    columns = normal(16, 64) * np.float32(scale)
    restored = scheme.quantized(columns).restored()
    assert np.abs(restored - columns).max() <= scale * (0.02 if scheme.bits == 8 else 0.5)
