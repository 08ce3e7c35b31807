"""Convolutions in a lower precision, and in files that are quantized already."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import matcher
from tests.precision.support import Narrowed, error
from tests.runtime.graphs import sketch
from tests.runtime.windows import filters
from tests.support import run_plain


def network(g):
    """Strided, pointwise, with Toom-Cook and unaligned channels, and transposed."""
    x = g.Relu(
        g.Conv(
            g.Tanh(g.input(1, 16, 1, 90)),
            filters(g, 64, 16, 1, 4),
            g.weight(64),
            strides=[1, 2],
            pads=[0, 1, 0, 1],
        )
    )
    x = g.Relu(g.Conv(x, filters(g, 50, 64, 1, 1)))
    x = g.Relu(g.Conv(x, filters(g, 64, 50, 1, 5), g.weight(64), pads=[0, 2, 0, 2]))
    return g.ConvTranspose(x, filters(g, 64, 24, 1, 4), strides=[1, 2])


@pytest.mark.parametrize(
    ("precision", "opset", "share", "loss"),
    [("bfloat16", 18, 0.6, 0.01), ("int8", 18, 0.4, 0.04), ("int8", 8, 0.4, 0.04)],
)
def test_convolutions_are_narrowed_within_the_budget(precision, opset, share, loss, tmp_path):
    model, feeds = sketch(network, opset)
    narrowed = Narrowed(model, tmp_path, precision)
    assert narrowed.verdict.status == "agreed" and "4 stored weights" in narrowed.verdict.summary
    assert [group.kernel for group in narrowed.report.groups] == ["native"]
    assert narrowed.share < share and 1e-4 < narrowed.error(**feeds) < loss


def test_a_convolution_with_one_wrong_weight_is_not_the_same_model(tmp_path):
    model, _ = sketch(network, 18)
    path = Narrowed(model, tmp_path, verify=False).path
    for number in range(4):
        fused = onnx.load(path)
        packed = [each for each in fused.graph.initializer if each.data_type == TensorProto.INT8][number]
        codes = numpy_helper.to_array(packed).copy()
        codes.flat[0] ^= 64
        packed.CopyFrom(numpy_helper.from_array(codes, packed.name))
        assert "is not the original's, rounded" in matcher.verify(model, fused).summary


def pooled(g):
    """Its inputs have a large mean, and the pool averages all other errors away."""
    x = g.Sigmoid(g.input(2, 96, 24, 24))
    return g.GlobalAveragePool(g.Conv(x, filters(g, 64, 96, 3, 3), pads=[1] * 4))


def test_the_errors_of_a_convolutions_weights_cancel_on_its_mean_input(tmp_path):
    model, feeds = sketch(pooled, 18)
    narrowed = Narrowed(model, tmp_path)
    assert narrowed.verdict.status == "agreed" and narrowed.share < 0.3
    weights = numpy_helper.to_array(model.graph.initializer[0]).copy()
    steps = abs(weights).max((1, 2, 3), keepdims=True) / 127
    nearest = onnx.ModelProto.FromString(model.SerializeToString())
    nearest.graph.initializer[0].raw_data = (np.rint(weights / steps) * steps).tobytes()
    assert (
        narrowed.error(**feeds)
        < error(*(run_plain(each, feeds).popitem()[1] for each in (nearest, model))) / 3
    )


@pytest.mark.parametrize(("places", "steps"), [(slice(7, 8), 2), (slice(0, 32), 1)])
def test_error_feedback_excuses_no_code_that_is_a_step_or_two_off(places, steps, tmp_path):
    model, _ = sketch(pooled, 18)
    fused = onnx.load(Narrowed(model, tmp_path, verify=False).path)
    [packed] = (each for each in fused.graph.initializer if each.data_type == TensorProto.INT8)
    codes = numpy_helper.to_array(packed).copy()
    codes.flat[places] += steps
    packed.CopyFrom(numpy_helper.from_array(codes, packed.name))
    assert "is not the original's, rounded" in matcher.verify(model, fused).summary


def voice(g, size=1.0):
    x = g.ConvTranspose(g.Tanh(g.input(1, 32, 40)), filters(g, 32, 48, 8), strides=[4], pads=[2, 2])
    return g.Conv(g.LeakyRelu(x), g.normal(32, 48, 5) * np.float32(size / 15), pads=[2, 2])


@pytest.mark.parametrize(
    ("size", "formats"), [(1, "2 in float16."), (1e-7, "1 in float16; 1 left in float32.")]
)
def test_a_vocoder_takes_float16_where_its_weights_fit(size, formats, tmp_path):
    model, feeds = sketch(lambda g: voice(g, size), 18)
    narrowed = Narrowed(model, tmp_path)
    assert narrowed.verdict.status == "agreed" and f"Weights: {formats}" in narrowed.notes
    assert [group.kernel for group in narrowed.report.groups] == ["native"]
    assert narrowed.share < 0.8 and 1e-5 < narrowed.error(**feeds) < 1e-3


def test_a_float16_weight_may_come_from_an_original_whose_last_digits_differ(tmp_path):
    model, _ = sketch(voice, 18)
    fused = Narrowed(model, tmp_path, verify=False).path
    for weight in model.graph.initializer:
        weight.raw_data = (numpy_helper.to_array(weight) * np.float32(1 + 5e-5)).tobytes()
    assert matcher.verify(model, fused).status == "agreed"


def test_a_float16_weight_that_is_one_step_off_is_not_the_same_model(tmp_path):
    model, _ = sketch(voice, 18)
    fused = onnx.load(Narrowed(model, tmp_path, verify=False).path)
    packed = next(each for each in fused.graph.initializer if each.data_type == TensorProto.FLOAT16)
    packed.raw_data = np.nextafter(numpy_helper.to_array(packed), np.float16(9)).tobytes()
    assert "is not the original's, rounded to float16" in matcher.verify(model, fused).summary


def test_a_convolution_that_sets_durations_stays_in_float32(tmp_path):
    def build(g):
        x = g.Tanh(g.input(1, 16, 30))
        return [g.Ceil(g.Exp(g.Conv(x, filters(g, 16, 16, 3)))), g.Conv(x, filters(g, 32, 16, 3))]

    notes = Narrowed(sketch(build, 18)[0], tmp_path, verify=False).notes
    assert "1 left in float32" in notes and "leads to whole numbers" in notes


def integer_convolution(g, x, channels, with_bias):
    """As onnxruntime's dynamic quantization writes it."""
    codes, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    weights = g.random.integers(0, 256, (32, channels, 3), np.uint8)
    sums, step = g.ConvInteger(codes, weights, zero, np.uint8(120), pads=[1, 1]), g.Mul(scale, 0.002)
    if with_bias:
        bias = g.Cast(g.Floor(g.Div(g.weight(32), step)), to=TensorProto.INT32)
        sums = g.Add(sums, g.Reshape(bias, [1, -1, 1]))
    return g.Mul(g.Cast(sums, to=TensorProto.FLOAT), step)


@pytest.mark.parametrize("with_bias", [False, True])
def test_integer_convolutions_keep_the_files_rounding(with_bias, tmp_path):
    def build(g):
        hidden = g.LeakyRelu(integer_convolution(g, g.input(2, 18, 60), 18, with_bias))
        return integer_convolution(g, hidden, 32, with_bias)

    model, feeds = sketch(build, 18)
    report = matcher.fuse(model, tmp_path / "fused.onnx")
    assert report.verification.status == "agreed" and report.native_share > 0.9
    assert {node.op_type[:5] for node in onnx.load(tmp_path / "fused.onnx").graph.node} == {"Fused", "Trans"}
    [actual], [expected] = (
        matcher.session(tmp_path / "fused.onnx").run(None, feeds),
        run_plain(model, feeds).values(),
    )
    assert error(actual, expected) < 1e-3  # one step of the input is ten times that
    assert np.median(abs(actual - expected)) < 1e-5
