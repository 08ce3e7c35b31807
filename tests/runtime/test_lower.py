"""Which instructions a group becomes, and why some groups get no kernel."""

import math

import numpy as np
import onnx_ir as ir
import pytest
from onnx import TensorProto

import matcher
from matcher.graph.region import Region
from matcher.runtime.session import library_path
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
        (lambda g: g.Relu(g.feed([1], np.float16)), "no kernel for Relu on float16"),
        (lambda g: g.Exp(g.feed([1], np.float64)), "no kernel for Exp on float64"),
        (lambda g: g.Div(g.feed([7]), [2]), "no kernel for Div on int64"),
        (lambda g: g.Cast(g.input(2), to=TensorProto.INT32), "no kernel for Cast to int32"),
        (lambda g: g.Transpose(g.feed([[7]])), "the kernels give float32, and an output is int64"),
        (lambda g: g.CumSum(g.input(2), 0), "no kernel for CumSum"),
        (
            lambda g: g.Gather(g.input(3), g.feed([0, 1])),
            "no kernel for Gather unless its index is one constant",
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


@pytest.mark.parametrize(("after", "native"), [("Conv", False), ("Neg", True)])
def test_an_activation_between_convolutions_is_left_to_onnxruntime(after, native):
    def build(g):
        x = g.Conv(g.input(1, 4, 5, 5), g.weight(4, 4, 1, 1))
        x = g.Mul(x, g.Sigmoid(x))
        return g.Conv(x, g.weight(4, 4, 1, 1)) if after == "Conv" else g.Neg(x)

    [group] = matcher.match(sketch(build, opset=17)[0]).groups
    assert (group.kernel == "native", "between convolutions" in group.kernel) == (native, not native)
