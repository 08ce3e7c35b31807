"""QDQ and QLinearConv networks run in integers, with one checked group for each convolution."""

import logging
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, numpy_helper
from onnxruntime import quantization

import matcher
from matcher.runtime.session import instruction_sets, library_path
from tests.runtime import windows
from tests.runtime.graphs import fused_whole, ops_of, sketch
from tests.runtime.windows import filters
from tests.support import run_plain

FORMS = {
    "qdq": {},
    "qdq for each channel": {"per_channel": True, "activation_type": quantization.QuantType.QUInt8},
    "operators": {
        "quant_format": quantization.QuantFormat.QOperator,
        "activation_type": quantization.QuantType.QUInt8,
    },
}


def in_codes(g, dtype, as_one_op, x, weights, bias=None, **settings):
    """Weights of 7 bits, on which onnxruntime's own products do not saturate."""
    weights = numpy_helper.to_array(next(each for each in g.constants if each.name == weights))
    steps = abs(weights).max(tuple(range(1, weights.ndim)), keepdims=True) / np.float32(63)
    right = np.rint(weights / steps).astype(np.int8), steps.ravel(), np.zeros(len(steps), np.int8)
    grid = np.float32(0.03), dtype(g.random.integers(128))
    left, bias = (
        (g.QuantizeLinear(x, *grid), *grid),
        [np.arange(len(steps), dtype=np.int32) * 90] * bool(bias),
    )
    if as_one_op:
        return g.QLinearConv(*left, *right, *grid, *bias, **settings)
    bias = [g.DequantizeLinear(each, right[1] * grid[0], axis=0) for each in bias]
    floats = g.Conv(g.DequantizeLinear(*left), g.DequantizeLinear(*right, axis=0), *bias, **settings)
    return g.QuantizeLinear(floats, *grid)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_convolution_of_codes_gives_onnxruntimes_codes(seed, monkeypatch):
    dtype, as_one_op = (np.uint8, np.int8)[seed % 2], seed % 4 < 2
    model, feeds = sketch(lambda g: windows.convolution(g, partial(in_codes, g, dtype, as_one_op)), 19, seed)
    fused, [expected] = fused_whole(model, native=False), run_plain(model, feeds).values()
    filters = next(
        each for each in model.graph.initializer if each.data_type == TensorProto.INT8 and each.dims
    )
    if filters.dims[1] == 1 and any(each.i > 1 for node in model.graph.node for each in node.attribute):
        assert len(fused.graph.node) > 1  # a depthwise one has no kernel
        return
    assert "convolve" in ops_of(fused)
    np.testing.assert_equal(*run_plain(fused, feeds).values(), expected)
    for isa in instruction_sets():
        monkeypatch.setenv("FUSEMATCH_ISA", isa)
        [actual] = run_plain(fused, feeds, library_path()).values()
        np.testing.assert_allclose(actual.astype(int), expected.astype(int), atol=1, strict=True)
        assert (actual != expected).sum() <= 1 + expected.size / 1000  # those that lay on a tie


def network(g, channels=48, groups=1):
    def conv(x, before=channels, groups=1):
        weights = filters(g, channels, before // groups, 3, 3)
        return g.Conv(x, weights, g.weight(channels), pads=[1] * 4, group=groups)

    x = g.MaxPool(g.Relu(conv(g.input(1, channels, 12, 12))), kernel_shape=[2, 2], strides=[2, 2])
    x = g.Relu(g.Add(x, conv(g.LeakyRelu(conv(x, groups=groups)))))
    y = conv(x)
    x = g.AveragePool(g.Concat(x, g.Mul(y, g.Sigmoid(y)), axis=1), kernel_shape=[3, 3])
    return g.Flatten(g.GlobalAveragePool(conv(x, 2 * channels)))


def quantized(folder, form="qdq", build=network, **sizes):
    model, feeds = sketch(partial(build, **sizes), 18)

    class Reader(quantization.CalibrationDataReader):
        get_next = partial(next, iter([feeds]), None)

    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(model, path := folder / "model.onnx", Reader(), **FORMS[form])
    finally:
        logging.disable(logging.NOTSET)
    return path


def ops_as_loaded(path):
    options = matcher.session_options()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path.with_name("loaded.onnx"))
    ort.InferenceSession(path, options)
    return {node.op_type.rstrip("0123456789") for node in onnx.load(path.with_name("loaded.onnx")).graph.node}


@pytest.mark.parametrize("form", FORMS)
def test_a_quantized_network_runs_natively_and_hands_on_codes_with_their_channels_last(form, tmp_path):
    report = matcher.fuse(quantized(tmp_path, form), fused := tmp_path / "fused.onnx")
    assert [group.kernel for group in report.groups] == ["native"] * 5
    assert report.verification.status == "agreed" and "5 of 5 groups" in report.verification.summary
    assert ops_as_loaded(fused) <= {"Fused", "QuantizeLinear", "DequantizeLinear"}
    graph = onnx.load(fused).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    turned = [types[node.input[0]] for node in graph.node if node.op_type == "Transpose"]
    assert len(turned) >= 8 and set(turned) <= {TensorProto.UINT8, TensorProto.INT8}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("fault", [(" 3 1 1 1 1 3 1 1 1 1", " 3 1 1 1 1 3 1 1 2 0"), ("\nadd ", "\nsub ")])
def test_a_fault_in_the_middle_of_a_quantized_network_is_named(form, fault, tmp_path):
    matcher.fuse(original := quantized(tmp_path, form), tmp_path / "fused.onnx", verify=False)
    fused = onnx.load(tmp_path / "fused.onnx")
    node = damage(fused, 1, *fault)
    verdict = matcher.verify(original, fused)
    assert verdict.status == "differs" and node.name in verdict.summary


def test_inputs_are_generated_for_a_quantized_network_whose_channels_have_no_size(tmp_path):
    model = onnx.load(quantized(tmp_path, "operators"))
    for name, size in zip("nchw", model.graph.input[0].type.tensor_type.shape.dim, strict=True):
        size.dim_param = name
    del model.graph.value_info[:]
    assert matcher.fuse(model, tmp_path / "fused.onnx").verification.status == "agreed"


def damage(fused, number, old, new):
    node = [node for node in fused.graph.node if node.domain == "fusematch"][number]
    [program] = (each for each in node.attribute if each.name == "program")
    assert old in program.s.decode()
    program.s = program.s.decode().replace(old, new).encode()
    return node


def test_a_last_layer_that_never_fires_hides_no_earlier_fault(tmp_path):
    def build(g):
        x = g.input(1, 32, 9, 7)
        for bias in (0, 0, 0, -50):
            x = g.Relu(g.Conv(x, filters(g, 32, 32, 5, 5), np.full(32, bias, np.float32), pads=[2] * 4))
        return x

    (rules := tmp_path / "layer.fuse").write_text("rule layer() { yield Relu(Conv(...)) }")
    matcher.fuse(model := sketch(build, 18)[0], tmp_path / "fused.onnx", rules=rules, verify=False)
    fused = onnx.load(tmp_path / "fused.onnx")
    node = damage(fused, 1, " 5 1 1 2 2 5 1 1 2 2", " 5 1 1 2 2 5 1 1 3 1")
    verdict = matcher.verify(model, fused)
    assert verdict.status == "differs" and f"diverges is {node.name!r}" in verdict.summary


def test_both_results_of_a_group_are_checked_together_so_that_a_flipped_step_is_no_fault(tmp_path):
    def build(g):
        x = g.Relu(g.Conv(g.input(2, 48, 120, 120), filters(g, 48, 48, 3, 3), pads=[1] * 4))
        return [g.Conv(g.MaxPool(x, kernel_shape=[2, 2]), filters(g, 16, 48, 3, 3)), x]

    report = matcher.fuse(quantized(tmp_path, "qdq for each channel", build), tmp_path / "fused.onnx")
    assert report.verification.status == "agreed" and "2 of 2 groups" in report.verification.summary


@pytest.mark.parametrize(
    ("sizes", "reason"), [({"channels": 16}, "so few channels"), ({"groups": 48}, "that have no kernel")]
)
def test_a_narrow_or_depthwise_network_stays_on_onnxruntime(sizes, reason, tmp_path):
    kernels = [group.kernel for group in matcher.match(quantized(tmp_path, **sizes)).groups]
    assert "native" not in kernels and reason in kernels[0]


def test_a_users_own_groups_keep_an_image_in_the_kernels_layout(tmp_path):
    def build(g):
        x = g.input(2, 32, 9, 7)
        for _ in range(3):
            x = g.Add(x, g.Conv(g.Tanh(x), filters(g, 32, 32, 5, 5), pads=[2] * 4))
        return x

    (rules := tmp_path / "block.fuse").write_text("rule block(x) { yield x + Conv(Tanh(x), ...) }")
    report = matcher.fuse(sketch(build, 18)[0], fused := tmp_path / "fused.onnx", rules=rules)
    assert report.verification.status == "agreed" and "3 of 3 groups" in report.verification.summary
    assert [node.op_type for node in onnx.load(fused).graph.node].count("Transpose") == 4
    assert ops_as_loaded(fused) == {"Fused"}
