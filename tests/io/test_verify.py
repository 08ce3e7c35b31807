import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import matcher
from matcher.runtime.runner import reference_session
from matcher.runtime.timing import time_in_turns
from matcher.support.errors import InputError
from matcher.verify import verdict as verifying
from matcher.verify.bench import bench
from matcher.verify.compare import compare
from matcher.verify.runner import run_model
from matcher.verify.verdict import verify
from tests.io.models import linear, normal, parse, saved
from tests.support import ZOO, arrays_beside, assert_same

XY = "g (float[n, 8] x) => (float[n, 8] y)"


def scaled(factor):
    return parse(XY + " { y = Mul(x, c) }", c=np.array(factor, np.float32))


def with_gelu_scaled(name, factor):
    proto = onnx.load(ZOO / name)
    constants = (a.t for node in proto.graph.node for a in node.attribute if a.HasField("t"))
    for tensor in (*proto.graph.initializer, *constants):
        array = numpy_helper.to_array(tensor)
        if array.size == 1 and abs(array.item() - 2**0.5) < 1e-3:
            tensor.CopyFrom(numpy_helper.from_array((array * factor).astype(array.dtype), tensor.name))
    return proto


def test_a_small_error_agrees_and_is_reported():
    result = verify(scaled(1), scaled(1.0005))
    assert (result.status, result.sizes) == ("agreed", ("2x8", "3x8"))
    assert result.outputs[0].max_relative == pytest.approx(5e-4, rel=0.01)
    assert "rtol 0.001, atol 0.0001" in result.summary


@pytest.mark.parametrize(
    ("fused", "cause"),
    [
        (scaled(1.002), "output 'y' has"),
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


@pytest.mark.parametrize("wrong_with_library", [True, False])
def test_the_fused_model_must_agree_both_with_the_library_and_without(
    wrong_with_library, tmp_path, monkeypatch
):
    right, wrong = saved(scaled(1), tmp_path / "right.onnx"), saved(scaled(2), tmp_path / "wrong.onnx")
    kernels, bodies = (wrong, right) if wrong_with_library else (right, wrong)
    monkeypatch.setattr(verifying, "library_session", lambda _: reference_session(kernels))
    assert f"{'with' if wrong_with_library else 'without'} the library, at" in verify(right, bodies).summary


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
    [
        ("y = acme.Thing(x)", "cannot load it"),
        ("zero = Sub(x, x)  y = Div(zero, zero)", "only NaN"),
        ("y = RandomNormalLike(x)", "random"),
    ],
)
def test_a_model_with_nothing_to_compare_is_unverified(body, reason):
    model = parse(f"{XY} {{ {body} }}", imports=', "acme": 1')
    result = verify(model, model)
    assert result.status == "unverified"
    assert reason in result.summary


def test_random_outputs_are_set_aside_and_the_others_compared():
    text = (
        "g (float[n, 8] x) => (float[n, 8] y, float[n, 8] noise) { y = OP(x)  noise = RandomNormalLike(x) }"
    )
    original = parse(text.replace("OP", "Neg"))
    result = verify(original, original)
    assert (result.status, [output.comparable for output in result.outputs]) == ("agreed", [True, False])
    assert verify(original, parse(text.replace("OP", "Abs"))).status == "differs"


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
    assert compare(np.array([2**60 + 1]), np.array([2**60])).fault


def test_bfloat16_is_held_to_a_looser_bound_only_when_the_fused_model_says_so():
    near, far = scaled(1.01), scaled(1.2)
    assert verify(scaled(1), near).status == "differs"
    for model in (near, far):
        model.metadata_props.add(key="fusematch.precision", value="bfloat16")
    assert "within the bound for bfloat16" in verify(scaled(1), near).summary
    assert verify(scaled(1), far).status == "differs"


def test_float16_allows_a_last_place_and_no_real_change():
    name = "bert_eager_ts14_float16.onnx"
    assert verify(ZOO / name, with_gelu_scaled(name, 1.001)).status == "agreed"
    assert verify(ZOO / name, with_gelu_scaled(name, 1.1)).status == "differs"


def test_weights_that_are_only_stored_as_float16_loosen_nothing():
    text = XY + " { c = Cast <to = 1> (stored)  y = Mul(x, c) }"
    assert verify(parse(text, stored=np.array(1, np.float16)), scaled(1.005)).status == "differs"


def test_a_quantized_model_may_flip_a_rounding_but_not_change_its_formula(tmp_path):
    name = "bert_eager_ts14_int8.onnx"
    matcher.fuse(with_gelu_scaled(name, 1.00002), tmp_path / name, verify=False)
    flipped = verify(ZOO / name, tmp_path / name)
    assert "bound for quantized" in flipped.summary
    assert "left unrounded, they agree within rtol 0.001" in flipped.summary
    changed = verify(ZOO / name, with_gelu_scaled(name, 1.01))
    assert changed.status == "differs"
    assert "left unrounded" in changed.summary


def statically_quantized(factor, ending):
    text = f"""g (float[n, 4096] x) => (float[n, 4096] y) <float step = {{0.05}}, int8 zero = {{0}}> {{
        h = Mul(x, c)  q = QuantizeLinear(h, step, zero)  {ending} }}"""
    return parse(text, c=np.array(factor, np.float32))


def test_static_quantization_is_taken_out_too_or_else_the_model_is_unverified():
    pair, other = "y = DequantizeLinear(q, step, zero)", "y = Cast <to = 1> (q)"
    statuses = [
        verify(statically_quantized(1, ending), statically_quantized(factor, ending)).status
        for factor, ending in ((1.0002, pair), (1.02, pair), (1.02, other), (2, other))
    ]
    assert statuses == ["agreed", "differs", "unverified", "differs"]


def test_load_options_apply_to_the_original():
    head = parse("g (float[n, 32] x) => (float[n, 32] h) { h = MatMul(x, w) }", w=normal(32, 32))
    assert verify(linear(), head, outputs=["h"]).status == "agreed"


@pytest.mark.parametrize("name", ["tf1_bert.pb", "keras_encoder.pb", "keras_encoder_savedmodel"])
def test_a_tensorflow_model_runs_as_imported_and_is_a_reference(name):
    assert_same(run_model(ZOO / name, arrays_beside(ZOO / name)), arrays_beside(ZOO / name, "expected"))
    assert verify(ZOO / name, ZOO / name).status == "agreed"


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
