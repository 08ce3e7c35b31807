"""Groups that would run slower stay as they were, and the report says what to expect."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import TensorProto

import matcher
from matcher.api import analyse_model
from matcher.export.fusion import fuse_groups
from matcher.report.groups import report_of
from matcher.report.leftovers import leftovers
from matcher.report.text import as_data, kernel_notes
from tests import graphs
from tests.runtime.cases import MICROSOFT, typed
from tests.runtime.graphs import sketch

ZERO = np.uint8(128)


def rounded(g, x):
    return g.DequantizeLinear(g.QuantizeLinear(x, 0.1, ZERO), 0.1, ZERO)


def int8(*shape):
    return np.arange(np.prod(shape)).reshape(shape).astype(np.int8)


def convolved(g, x=None):
    return g.Conv(x or g.input(1, 4, 5, 5), g.weight(4, 4, 1, 1))


def silu(g, x):
    return g.Mul(x, g.Sigmoid(x))


def norm(g, x, axis):
    centred = g.Sub(x, g.ReduceMean(x, [axis]))
    return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), [axis]), 1e-5)))


def integer_convolution(g):
    sums = g.ConvInteger(g.feed(int8(1, 4, 5, 5)), int8(4, 4, 1, 1))
    return g.Mul(g.Cast(sums, to=TensorProto.FLOAT), g.input(1))


def block_product(g):
    blocks, scales = np.zeros((8, 1, 16), np.uint8), g.weight(8)
    return g.MatMulNBits(g.input(2, 32), blocks, scales, K=32, N=8, bits=4, block_size=32, **MICROSOFT)


def any_of(ops):
    return f"rule r() {{ yield {ops} }}"


# The model, the rules if not the shipped ones, and a part of the reason.
SLOWER = {
    "a QDQ product behind a Transpose": (
        lambda g: g.MatMul(rounded(g, g.input(2, 8)), g.Transpose(rounded(g, g.input(4, 8)))),
        None,
        "in integers",
    ),
    "a QDQ sum": (
        lambda g: rounded(g, g.Relu(g.Add(rounded(g, g.input(8)), rounded(g, g.input(8))))),
        any_of("Add(_, _)"),
        "in integers",
    ),
    "the scale of an integer product": (
        lambda g: g.Tanh(integer_convolution(g)),
        any_of("Tanh(_ * _)"),
        "within the integer product",
    ),
    "the bias of a block product": (
        lambda g: typed(g, g.Add(block_product(g), g.weight(8))),
        any_of("Add(_, _)"),
        "within the com.microsoft.MatMulNBits",
    ),
    "the activation of a convolution": (lambda g: g.Relu(convolved(g)), any_of("Relu(_)"), "within the Conv"),
    "an activation between convolutions": (
        lambda g: convolved(g, g.Add(silu(g, convolved(g)), g.input(1, 4, 5, 5))),
        any_of("silu(_)"),
        "between convolutions",
    ),
    "a small convolution between others": (
        lambda g: convolved(g, g.Relu(convolved(g, convolved(g)))),
        any_of("Relu(Conv(...))"),
        "too little work",
    ),
    "a pool alone": (
        lambda g: g.MaxPool(g.input(1, 4, 5, 5), kernel_shape=[2, 2]),
        any_of("MaxPool(...)"),
        "own pools",
    ),
    "a computed weight": (lambda g: g.MatMul(g.input(2, 80), g.Trilu(g.weight(80, 80))), None, "is computed"),
    "a weight with a scale for each row": (
        lambda g: g.MatMul(g.input(2, 8), g.DequantizeLinear(int8(8, 8), g.weight(8), axis=0)),
        any_of("MatMul(_, _)"),
        "along the summed axis",
    ),
    "a weight that is an input": (
        lambda g: g.MatMul(g.input(2, 128), g.input(128, 128)),
        None,
        "not a constant matrix",
    ),
    "a weight on the left": (lambda g: g.MatMul(g.weight(128, 128), g.input(128, 2)), None, "left operand"),
    "a product of constants": (
        lambda g: g.Concat(g.input(2, 80), g.MatMul(g.weight(80, 80), g.weight(80, 80)), axis=0),
        None,
        "computes a constant",
    ),
    "a norm over channels": (lambda g: norm(g, g.input(1, 8, 32, 32), 1), None, "not the last"),
    "a lone Reshape": (lambda g: g.Reshape(g.input(80, 80), [-1]), any_of("Reshape(_, _)"), "another shape"),
}

FASTER = {
    "a depthwise network": lambda g: convolved(
        g, g.Clip(g.Conv(convolved(g), g.weight(4, 1, 3, 3), group=4), 0.0, 6.0)
    ),
    "a QDQ product": lambda g: rounded(
        g, g.MatMul(rounded(g, g.input(2, 8)), g.DequantizeLinear(int8(8, 8), 0.1))
    ),
    "an int8 weight": lambda g: g.MatMul(g.input(2, 8), g.DequantizeLinear(int8(8, 8), 0.1)),
    "floats between quantized products": lambda g: rounded(g, norm(g, rounded(g, g.input(2, 8)), -1)),
    "an activation after an integer product": lambda g: silu(g, integer_convolution(g)),
    "an activation after the last convolution": lambda g: g.Neg(silu(g, convolved(g))),
    "a norm over channels of one pixel": lambda g: norm(g, g.input(8, 1024, 1, 1), 1),
    "attention over large matrices": lambda g: g.MatMul(
        g.Softmax(g.MatMul(g.input(128, 128), g.input(128, 128))), g.input(128, 128)
    ),
}


@pytest.mark.parametrize("name", SLOWER)
def test_a_group_that_would_run_slower_keeps_the_files_nodes(name):
    build, rules, reason = SLOWER[name]
    model, _ = sketch(build, opset=18)
    analysis = graphs.analysed(model, rules)
    [group] = report_of(analysis).groups
    assert group.kernel.startswith("none: ") and reason in group.kernel
    fused = ir.to_proto(fuse_groups(analysis))
    assert sorted(node.op_type for node in fused.graph.node if node.op_type != "Cast") == sorted(
        node.op_type for node in model.graph.node if node.op_type != "Cast"
    )
    assert not fused.functions


@pytest.mark.parametrize("name", FASTER)
def test_a_group_beside_such_a_case_is_native(name):
    assert [group.kernel for group in matcher.match(sketch(FASTER[name], opset=18)[0]).groups] == ["native"]


def test_a_weight_that_can_be_fed_is_left_to_onnxruntime():
    model, _ = sketch(lambda g: g.MatMul(g.input(3, 4), g.weight(4, 5)))
    model.graph.input.append(onnx.helper.make_tensor_value_info("constant0", TensorProto.FLOAT, [4, 5]))
    assert "also an input" in matcher.match(model).groups[0].kernel


def test_the_share_of_native_work_follows_the_multiplications():
    def build(g):
        image = g.Conv(g.input(1, 64, 16, 16, 1), g.weight(64, 64, 3, 3, 1), pads=[1, 1, 0] * 2)
        return g.Gemm(g.Flatten(g.GlobalAveragePool(image)), g.weight(64, 10))

    report = matcher.match(sketch(build)[0])
    assert 0 < report.native_share < 0.01
    assert kernel_notes(report)[-1].startswith("Under 1% of the model's work runs natively")

    report = matcher.match(sketch(lambda g: g.CumSum(g.MatMul(g.input(9, 512), g.weight(512, 64)), 0))[0])
    assert 0.95 < as_data(report)["native_share"] < 1
    assert kernel_notes(report) == ["About 98% of the model's work runs natively (estimated)."]


def test_a_model_without_a_native_group_is_promised_no_gain():
    report = matcher.match(sketch(lambda g: silu(g, g.feed([1], np.float64)))[0])
    assert kernel_notes(report)[-1] == "Nothing runs natively: expect no gain from the library."


def test_the_nodes_of_an_earlier_fusion_are_native_and_not_left_over(tmp_path):
    model, _ = sketch(lambda g: g.CumSum(g.MatMul(g.input(9, 512), g.weight(512, 64)), 0))
    matcher.fuse(model, fused := tmp_path / "fused.onnx", verify=False)
    assert kernel_notes(matcher.match(fused)) == ["The model was fused before, into 1 native node."]
    assert [leftover.ops for leftover in leftovers(analyse_model(fused, None))] == ["CumSum"]


def test_fusing_a_fused_file_leaves_a_product_of_constants_to_onnxruntime():
    model, feeds = sketch(lambda g: g.MatMul(g.MatMul(g.input(2, 80), g.weight(80, 80)), g.weight(80, 80)))
    once = graphs.fused(model, "rule two(x, a: weight, b: weight) { yield x @ a @ b  emit MatMul(x, a @ b) }")
    twice = graphs.assert_fuses_faithfully(once, feeds)
    fused_nodes = [node for node in twice.graph.node if node.domain == "fusematch"]
    assert all("input0" in node.input for node in fused_nodes)
