"""Which instructions a group becomes, and why some groups get no kernel."""

import math

import numpy as np
import onnx_ir as ir
import pytest
from onnx import TensorProto

from matcher.export.plan import plan_of
from matcher.graph.region import Region
from matcher.runtime.session import library_path
from tests import graphs
from tests.engine import test_spellings as spelled
from tests.runtime.cases import layer_norm
from tests.runtime.graphs import annotated, fused_whole, ops_of, rewrite, sketch
from tests.support import assert_same, run_plain

ROOT_2, SLOPE = math.sqrt(2), math.sqrt(2 / math.pi)


def mean(g, x):
    return g.ReduceMean(x, [-1])


def tensorflow_norm(g, x):
    centre = mean(g, x)
    centred = g.Sub(x, centre)
    scale = g.Mul(g.Reciprocal(g.Sqrt(g.Add(1e-3, mean(g, g.Mul(centred, centred))))), g.weight(9))
    return g.Add(g.Mul(x, scale), g.Sub(g.weight(9), g.Mul(centre, scale)))


def spelled_softmax(g, x):
    powers = g.Exp(g.Sub(x, g.ReduceMax(x, [1])))
    return g.Div(powers, g.ReduceSum(powers, [-1]))


def cubic(g, x):
    return g.Mul(SLOPE, g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)))


def factored_cubic(g, x):
    return g.Mul(g.Mul(x, SLOPE), g.Add(1.0, g.Mul(g.Mul(0.044715, x), x)))


SEQUENCES = [
    (lambda g, x: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, ROOT_2)), 1.0)), 0.5), "gelu_erf"),
    (lambda g, x: g.Mul(g.Add(0.5, g.Mul(g.Erf(g.Mul(1 / ROOT_2, x)), 0.5)), x), "gelu_erf"),
    (lambda g, x: g.Mul(g.Mul(0.5, x), g.Sub(1.0, g.Erf(g.Div(g.Neg(x), ROOT_2)))), "gelu_erf"),
    (lambda g, x: g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(cubic(g, x)), 1.0)), "gelu_tanh"),
    (lambda g, x: g.Div(g.Mul(g.Add(1.0, g.Tanh(factored_cubic(g, x))), x), 2.0), "gelu_tanh"),
    (lambda g, x: g.Mul(g.Sigmoid(g.Mul(x, 1.702)), x), "swish"),
    (lambda g, x: layer_norm(g, x, 9), "layer_norm mul_add"),
    (tensorflow_norm, "layer_norm mul_add"),
    (lambda g, x: g.Mul(x, g.Pow(g.Add(mean(g, g.Mul(x, x)), 1e-6), -0.5)), "rms_norm"),
    (spelled_softmax, "softmax"),
    (lambda g, x: g.Where(g.IsNaN(p := g.Softmax(x)), 0.0, p), "softmax_or_zero"),
]

NEAR_MISSES = [
    lambda g, x: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 1.41)), 1.0)), 0.5),
    lambda g, x: g.Mul(g.Mul(g.input(5, 9), g.Add(g.Erf(g.Div(x, ROOT_2)), 1.0)), 0.5),
    lambda g, x: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, ROOT_2)), 1.0)), np.full((1, 1, 1), 0.5)),
    lambda g, x: g.Mul(x, g.Sqrt(g.Add(mean(g, g.Mul(x, x)), 1e-6))),
    lambda g, x: g.Div(x, g.Add(g.Sqrt(mean(g, g.Mul(x, x))), 0.1)),
    lambda g, x: g.Where(g.IsNaN(p := g.Softmax(x)), 1.0, p),
]


def lowered_whole(model):
    [group] = rewrite(model, [Region.of(list(model.graph))])
    return group


def instructions_of(build):
    model, feeds = sketch(lambda g: build(g, g.Add(g.input(5, 9), g.weight(9))))
    fused = fused_whole(model)
    assert_same(run_plain(fused, feeds, library_path()), run_plain(model, feeds))
    return [op for op in ops_of(fused) if op not in ("input", "constant", "output")][1:]


@pytest.mark.parametrize(("build", "expected"), SEQUENCES)
def test_a_sequence_is_one_instruction_however_it_is_spelled(build, expected):
    assert instructions_of(build) == expected.split()


@pytest.mark.parametrize("build", NEAR_MISSES)
def test_a_near_miss_keeps_its_own_ops(build):
    assert not {"gelu_erf", "rms_norm", "softmax_or_zero"} & set(instructions_of(build))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda g: g.Exp(g.feed([1], np.float64)), "no kernel for Exp on float64"),
        (lambda g: g.Div(g.feed([7]), [2]), "no kernel for Div on int64"),
        (lambda g: g.Cast(g.input(2), to=TensorProto.INT32), "no kernel for Cast to int32"),
        (lambda g: g.Transpose(g.feed([[7]])), "the kernels give float32, and an output is int64"),
        (lambda g: g.CumSum(g.input(2), 0), "no kernel for CumSum"),
        (
            lambda g: g.Gather(g.input(2, 3), g.feed([0, 1]), axis=1),
            "no kernel for Gather along another axis than the first, unless its index is one constant",
        ),
        (
            lambda g: g.ReduceSum(g.input(3), g.feed([0])),
            "no kernel for ReduceSum whose 'axes' is computed at run time",
        ),
    ],
)
def test_a_group_without_a_kernel_says_why_and_runs_as_a_function(build, reason):
    model, feeds = sketch(build)
    assert lowered_whole(annotated(model)).reason == reason
    fused = fused_whole(model, native=False)
    assert fused.graph.node[0].op_type == "Group_whole_0"
    assert_same(run_plain(fused, feeds, library_path()), run_plain(model, feeds))


def test_lowering_reads_no_matrix():
    model = annotated(sketch(lambda g: g.Relu(g.MatMul(g.input(2, 80), g.weight(80, 80))))[0])
    [matrix] = model.graph.initializers.values()
    matrix.const_value = ir.LazyTensor(lambda: pytest.fail("read"), matrix.dtype, matrix.shape)
    assert lowered_whole(model).kernel


ONE_INSTRUCTION = ("layer_norm", "rms_norm", "gelu_erf", "gelu_tanh")
AROUND_IT = {"input", "constant", "output", "mul", "add", "mul_add", "round_float16"}


OTHER_FORMULAS = {
    "a floor under the length"
}  # `length_norm` counts as an RMS norm, and computes something else
SPELLINGS = [
    (rule, name) for rule, name in spelled.CASES if rule in ONE_INSTRUCTION and name not in OTHER_FORMULAS
]


@pytest.mark.parametrize(("rule", "name"), SPELLINGS)
def test_every_spelling_of_a_shipped_rule_lowers_to_the_same_instruction(rule, name):
    body = spelled.SPELLINGS[rule][name]
    model = graphs.model(body, ", ".join(spelled.INPUTS), "float[?,?,?] y", spelled.CONSTANTS, opset=23)
    analysis = graphs.analysed(model)
    [group] = rewrite(analysis.source.model, [Region.of(group.nodes) for group in analysis.groups])
    assert group.kernel.opcodes - AROUND_IT == {rule}


def test_a_formula_that_rounds_on_the_way_keeps_its_own_ops():
    def build(g, x):
        rounded = g.Cast(g.Cast(x, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
        return g.Div(x, g.Sqrt(g.Add(mean(g, g.Mul(rounded, rounded)), 1e-6)))

    model, _ = sketch(lambda g: build(g, g.input(5, 9)))
    assert "rms_norm" not in ops_of(fused_whole(model))


def layers(g, epsilons):
    x = g.input(2, 9)
    for epsilon in epsilons:
        x = g.MatMul(x, g.weight(9, 9))
        x = g.CumSum(g.Div(x, g.Sqrt(g.Add(mean(g, g.Mul(x, x)), epsilon))), 0)
    return x


def test_equal_layers_are_lowered_once_and_unequal_ones_apart():
    model, feeds = sketch(lambda g: layers(g, [1e-6, 1e-6, 0.5, 1e-6]))
    groups = plan_of(graphs.analysed(model)).lowered.values()
    kernels = [group.kernel for group in groups if "rms_norm" in group.kernel.opcodes]
    assert (len(kernels), len(set(kernels))) == (4, 2)
    graphs.assert_fuses_faithfully(model, feeds)


def test_a_kernel_that_relies_on_the_numbers_of_a_weight_serves_no_other_layer():
    def build(g):
        x = g.input(2, 9)
        for addend in (np.ones(9), g.normal(9)):
            x = g.CumSum(g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, ROOT_2)), addend)), 0.5), 0)
        return x

    graphs.assert_fuses_faithfully(*sketch(build), "rule r(x, c) { yield 0.5 * x * (c + Erf(x / sqrt(2))) }")


def test_planning_leaves_the_model_as_it_was():
    analysis = graphs.analysed(sketch(lambda g: tensorflow_norm(g, g.input(5, 9)))[0])
    model = analysis.source.model

    def state():
        return ir.to_proto(model), [len(value.uses()) for node in model.graph for value in node.inputs]

    before = state()
    assert [group.body.respelled for group in plan_of(analysis).lowered.values()] == [True]
    assert state() == before


def test_an_op_on_a_sequence_has_no_kernel():
    model = graphs.model("y = Identity(x)", "seq(float[2]) x", "seq(float[2]) y")
    assert lowered_whole(annotated(model)).reason == "no kernel for Identity on what is not a tensor"


def test_an_op_that_would_crash_onnxruntime_in_a_function_stays_in_the_graph():
    model, _ = sketch(lambda g: g.CumSum(g.LayerNormalization(g.input(2, 9), g.weight(9)), 0), opset=14)
    fused = fused_whole(model, native=False)
    assert [node.op_type for node in fused.graph.node] == ["LayerNormalization", "CumSum"]
