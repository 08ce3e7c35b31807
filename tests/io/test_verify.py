import numpy as np
import pytest

import matcher
from matcher.runtime.timing import time_in_turns
from matcher.support.errors import InputError
from matcher.verify.bench import bench
from matcher.verify.distance import distance
from matcher.verify.run import run_model
from matcher.verify.saturation import saturates
from matcher.verify.verdict import verify
from tests.io.models import linear, normal, parse
from tests.support import ROOT, TRAPS, ZOO, arrays_beside, assert_same

XY = "g (float[n, 8] x) => (float[n, 8] y)"
CASES, DEPLOYED = ROOT / "tests/data/cases", ROOT / "tests/data/deployed"


def scaled(factor):
    return parse(XY + " { y = Mul(x, c) }", c=np.array(factor, np.float32))


def test_an_error_of_rounding_agrees_and_is_reported():
    result = verify(scaled(1), scaled(1.000005))
    assert (result.status, result.sizes) == ("agreed", ("2x8", "3x8"))
    assert result.outputs[0].max_relative == pytest.approx(5e-6, rel=0.03)


@pytest.mark.parametrize(
    ("fused", "cause"),
    [
        (scaled(1.0005), "'y' has"),
        (scaled(np.nan), "has nan instead of"),
        (parse("g (float[n, 8] x) => (float[n, 8] z) { z = Identity(x) }"), "outputs are ['z']"),
        (parse("g (float[n, 8] z) => (float[n, 8] y) { y = Identity(z) }"), "input 'x'"),
        (
            parse("g (float[n, 8] x) => (double[n, 8] y) { y = Cast <to = 11> (x) }"),
            "is float64[2, 8] instead",
        ),
        (parse("g (float[n, 8] x) => (float[8, n] y) { y = Transpose(x) }"), "is float32[8, 2] instead"),
        (parse(XY + " <int64[2] s = {2, 8}> { y = Reshape(x, s) }"), "onnxruntime cannot run it"),
        (parse(XY + " { y = acme.Thing(x) }", imports=', "acme": 1'), "onnxruntime cannot load it"),
    ],
)
def test_any_difference_is_found_quietly(fused, cause, capfd):
    result = verify(scaled(1), fused)
    assert result.status == "differs"
    assert cause in result.summary
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_bound_follows_the_scale_of_an_output(scale):
    assert verify(scaled(scale), scaled(scale * 1.000002)).status == "agreed"
    assert verify(scaled(scale), scaled(scale * 1.001)).status == "differs"


def test_a_product_with_results_in_the_hundreds_agrees(tmp_path):
    model = parse(
        "g (float[b, n, 2048] x) => (float[b, n, 256] y) { y = MatMul(x, w) }", w=normal(2048, 256) * 3
    )
    assert matcher.fuse(model, tmp_path / "fused.onnx").verification.status == "agreed"


def test_the_bound_widens_where_the_original_cancels():
    text = XY + " <float big = {1000.3}> { moved = Add(x, big)  y = Sub(moved, big) }"
    result = verify(parse(text), scaled(1))
    assert result.status == "agreed"
    assert result.outputs[0].max_absolute > 1e-5
    assert verify(parse(text), scaled(1.05)).status == "differs"


def test_a_few_huge_elements_hide_no_fault_in_the_others():
    outlier = np.array([1e6, 0, 0, 0, 0, 0, 0, 0], np.float32)
    right, wrong = (
        parse(XY + f" {{ {name} = Mul(x, c)  y = Add({name}, b) }}", c=np.array(c, np.float32), b=outlier)
        for name, c in (("h", 1), ("k", 1.01))
    )
    assert verify(right, wrong).status == "differs"


def test_a_tolerance_replaces_the_bound_both_ways():
    def status(factor, **tolerance):
        return verify(scaled(1), scaled(factor), **tolerance).status

    assert [status(1.01, rtol=0.02), status(1.01, atol=0.1), status(1, rtol=0, atol=0)] == ["agreed"] * 3
    assert [status(1.01, rtol=0.002), status(1.000002, rtol=0, atol=1e-9)] == ["differs"] * 2
    assert "within rtol 0.02, atol 0.5" in verify(scaled(1), scaled(1.01), rtol=0.02, atol=0.5).summary


@pytest.mark.parametrize("number", [-1, np.nan, np.inf])
def test_a_senseless_tolerance_is_bad_input(number, tmp_path):
    with pytest.raises(InputError, match="atol is"):
        matcher.fuse(scaled(1), tmp_path / "fused.onnx", atol=number)


def test_given_inputs_are_used_and_nan_equals_nan(tmp_path):
    x = np.array([[np.nan, np.inf, -np.inf, 0, 0, 0, 0, 0]], np.float32)
    np.savez(tmp_path / "in.npz", x=x)
    result = verify(scaled(1), scaled(2), tmp_path / "in.npz")
    assert (result.status, result.sizes) == ("agreed", ("1x8",))
    assert verify(scaled(1), scaled(-1), {"x": x}).status == "differs"


def test_inputs_that_the_original_cannot_take_are_bad_input():
    model = ZOO / "bert_eager_ts14.onnx"
    feeds = arrays_beside(model)
    with pytest.raises(
        InputError, match=r"on the given inputs, onnxruntime cannot run it: .*out of data bounds"
    ):
        verify(model, model, feeds | {"input_ids": feeds["input_ids"] + 1000})


@pytest.mark.parametrize(
    ("body", "reason"),
    [("zero = Sub(x, x)  y = Div(zero, zero)", "only NaN"), ("y = RandomNormalLike(x)", "random")],
)
def test_a_model_with_nothing_to_compare_is_unverified(body, reason):
    model = parse(f"{XY} {{ {body} }}")
    result = verify(model, model)
    assert result.status == "unverified"
    assert reason in result.summary


def test_an_output_that_is_only_now_and_then_random_is_set_aside(tmp_path):
    result = matcher.fuse(CASES / "rare_randomness.onnx", tmp_path / "fused.onnx").verification
    assert (result.status, [output.comparable for output in result.outputs]) == ("agreed", [True, False])


def test_what_follows_a_random_op_is_checked_on_the_originals_draw():
    text = XY + " { noise = RandomNormalLike(x)  h = Add(x, noise)  y = OP(h) }"
    original, other = (parse(text.replace("OP", op)) for op in ("Neg", "Abs"))
    assert (verify(original, original).status, verify(original, other).status) == ("agreed", "differs")


def test_a_dropout_that_is_not_training_is_compared():
    model = parse(XY + " <float p = {0.5}, bool training = {0}> { y = Dropout(x, p, training) }")
    assert verify(model, model).outputs[0].comparable


@pytest.mark.parametrize(
    ("output", "last"),
    [
        ("seq(float[1, 2]) y", "SplitToSequence(h)"),
        ("string[n, 2] y", "Cast <to = 8> (h)"),
        ("seq(map(int64, float)) y", "ai.onnx.ml.ZipMap <classlabels_int64s = [4, 7]> (h)"),
    ],
)
def test_sequences_strings_and_maps_are_compared(output, last):
    same, other = (
        parse(f"g (float[n, 2] x) => ({output}) {{ h = {op}(x)  y = {last} }}", imports=', "ai.onnx.ml": 1')
        for op in ("Neg", "Exp")
    )
    assert (verify(same, same).status, verify(same, other).status) == ("agreed", "differs")


def test_large_integers_must_be_equal():
    assert distance(np.array([2**60 + 1]), np.array([2**60])).unequal == 1


def test_weights_that_are_only_stored_as_float16_loosen_nothing():
    text = XY + " { c = Cast <to = 1> (stored)  y = Mul(x, c) }"
    assert verify(parse(text, stored=np.array(1.1, np.float16)), scaled(1.1)).status == "differs"


def test_a_quantizer_may_flip_a_step_but_not_many():
    def quantized(name, factor):
        text = f"""g (float[n, 65536] x) => (float[n, 65536] y) <float step = {{0.05}}, int8 zero = {{0}}> {{
            {name} = Mul(x, c)  {name}8 = QuantizeLinear({name}, step, zero)
            y = DequantizeLinear({name}8, step, zero) }}"""
        return parse(text, c=np.array(factor, np.float32))

    flipped = verify(quantized("h", 1), quantized("k", 1.000001))
    assert (flipped.status, flipped.outputs[0].max_absolute) == ("agreed", pytest.approx(0.05, rel=0.01))
    assert verify(quantized("h", 1), quantized("k", 1.001)).status == "differs"


def test_an_integer_op_may_requantize_to_the_next_step():
    def product(scale):
        text = """g (uint8[n, 512, 16] x) => (uint8[n, 512, 512] y) <float one = {1}, uint8 z = {64}> {
            y = QLinearMatMul(x, s, z, w, one, z, one, z) }"""
        weight = np.random.default_rng(0).integers(0, 128, (16, 512), np.uint8)
        return parse(text, s=np.array(scale, np.float32), w=weight)

    assert verify(product(0.0125), product(0.012500003)).status == "agreed"
    assert verify(product(0.012345), product(0.012345 * 1.01)).status == "differs"


def test_block_weights_whose_product_rounds_its_input_agree(tmp_path):
    text = """g (float[b, n, 64] x) => (float[b, n, 32] y) { h = com.microsoft.MatMulNBits
        <K = 64, N = 32, bits = 4, block_size = 32, accuracy_level = 4> (x, codes, scales)  y = Relu(h) }"""
    codes = np.random.default_rng(0).integers(0, 256, (32, 2, 16), np.uint8)
    model = parse(text, imports=', "com.microsoft": 1', codes=codes, scales=normal(32, 2))
    report = matcher.fuse(model, tmp_path / "fused.onnx")
    assert (report.groups[0].kernel, report.verification.status) == ("native", "agreed")
    assert "default onnxruntime session" not in report.verification.summary


def test_it_says_where_a_default_session_differs_and_that_the_original_does_too(tmp_path):
    result = matcher.fuse(DEPLOYED / "dequantize_int4_blocks.onnx", tmp_path / "fused.onnx").verification
    assert result.status == "agreed"
    assert result.outputs[0].max_relative < 1e-5
    assert "In a default onnxruntime session" in result.summary
    assert "the original differs there too" in result.summary


def test_it_says_when_only_the_fused_model_meets_an_unsafe_rewrite():
    text = (
        "g (int64[n] a, int64[n] b) => (int64[n] y) <int64 one = {1}> { q = Div(one, a)  BODY  y = Neg(p) }"
    )
    exposed = parse(text.replace("BODY", "p = Mul(q, b)"))
    result = verify(parse(text.replace("BODY", "r = Abs(q)  p = Mul(r, b)")), exposed)
    assert result.status == "agreed"
    assert "the original does not" in result.summary


def test_a_model_that_a_default_session_cannot_load_either_way_is_said_to_be_so(tmp_path):
    result = matcher.fuse(TRAPS / "cast_round_trips.onnx", tmp_path / "fused.onnx").verification
    assert result.status == "agreed"
    assert "The original fails there too" in result.summary


def test_load_options_apply_to_the_original():
    head = parse("g (float[n, 32] x) => (float[n, 32] h) { h = MatMul(x, w) }", w=normal(32, 32))
    assert verify(linear(), head, outputs=["h"]).status == "agreed"


@pytest.mark.parametrize("name", ["tf1_bert.pb", "keras_encoder_savedmodel"])
def test_a_tensorflow_model_runs_as_imported_and_that_is_said_to_be_the_reference(name):
    assert_same(run_model(ZOO / name, arrays_beside(ZOO / name)), arrays_beside(ZOO / name, "expected"))
    result = verify(ZOO / name, ZOO / name)
    assert result.status == "agreed"
    assert "our own import of the TensorFlow model" in result.summary


def test_bench_accounts_for_each_node_whatever_its_name():
    model = linear()
    model.graph.node[1].op_type, model.graph.node[1].name = "Max", 'a "quoted" \\ name'
    timing = bench(model, model, threads=1, seconds=0.01)
    assert timing.sizes == "1x32"
    assert {node.op: node.name for node in timing.nodes}["Max"] == 'a "quoted" \\ name'
    assert len(timing.nodes) == 2


def test_contestants_take_turns_at_going_first():
    calls = []
    medians = time_in_turns({name: lambda name=name: calls.append(name) for name in "ab"}, seconds=0)
    assert "".join(calls).startswith("aabb" + "bbaa")
    assert medians.keys() == {"a", "b"}


@pytest.mark.parametrize(
    "product",
    [
        "q, s, z = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w, z)  f = Cast <to = 1> (i)"
        "  both = Mul(s, k)  p = Mul(f, both)",
        "q = QuantizeLinear(x, k, u)  i = QLinearMatMul(q, k, u, w, k, o, big, u)"
        "  p = DequantizeLinear(i, big, u)",
        "p = com.microsoft.DynamicQuantizeMatMul(x, w, k)",
    ],
    ids=["integer", "linear", "dynamic"],
)
def test_weights_of_the_full_range_verify_also_where_onnxruntime_saturates(product, tmp_path):
    def model(top):
        w = np.where(normal(64, 32) > 0, top, -128).astype(np.int8)
        numbers = {"k": np.float32(0.01), "big": np.float32(0.2), "u": np.uint8(128), "o": np.int8(0)}
        text = f"g (float[n, 64] x) => (float[n, 32] y) {{ {product}  y = Tanh(p) }}"
        return parse(
            text, imports=', "com.microsoft": 1', w=w, **{n: np.array(v) for n, v in numbers.items()}
        )

    report = matcher.fuse(model(127), tmp_path / "fused.onnx")
    assert report.verification.status == "agreed" and report.groups[0].kernel == "native"
    assert ("can saturate" in report.verification.summary) == saturates()
    assert verify(model(120), tmp_path / "fused.onnx").status == "differs"
