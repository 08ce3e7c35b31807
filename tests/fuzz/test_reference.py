"""The float64 reference agrees with onnxruntime, within bounds that are narrow enough to matter."""

import numpy as np
import pytest

from matcher.fuzz.graphs.build import apply
from matcher.fuzz.graphs.execute import Session
from matcher.fuzz.graphs.formula import FLOAT, leaf, literal
from matcher.fuzz.graphs.write import Style, to_model
from matcher.fuzz.properties.bounded import distance
from matcher.fuzz.properties.reference import evaluate

UNARY = """Abs Asinh Atan Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu LogSoftmax
    Mish Neg Reciprocal ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum
    ReduceSumSquare Relu Selu Shrink Sigmoid Sin Softmax Softplus Softsign Tanh ThresholdedRelu Transpose
    LpNormalization"""
BINARY = "Add Sub Mul Div Max Min Mean PRelu MatMul Gemm LayerNormalization"


def tensor(name, data):
    return leaf(name, "input", data, FLOAT)


def bounded(formula):
    model, feeds = to_model([formula], Style(22))
    return evaluate(model, feeds)[0], model, feeds


@pytest.mark.parametrize("op", [*UNARY.split(), *BINARY.split()])
def test_onnxruntime_lies_within_a_narrow_bound(op):
    x, y = np.random.default_rng(0).normal(0, 2, (2, 6, 6))
    operands = [tensor("x", x), tensor("y", y)] if op in BINARY.split() else [tensor("x", x)]
    reference, model, feeds = bounded(apply(op, *operands))
    [actual] = Session(model).run(feeds)
    assert (distance(actual, reference.value) <= 4 * reference.error).all()
    assert (reference.error <= 1e-4 * (1 + np.abs(reference.value))).all()


def test_cancellation_widens_the_bound_only_where_it_happens():
    x, y = tensor("x", [1, 1]), tensor("y", [1, 1e6])
    error = bounded(apply("Sub", apply("Add", x, y), y))[0].error
    assert error[0] < 1e-6 and error[1] > 0.01


@pytest.mark.parametrize(("op", "value"), [("Exp", 100), ("Reciprocal", 0), ("Log", 0)])
def test_nothing_is_claimed_after_an_overflow_or_a_pole(op, value):
    error = bounded(apply("Tanh", apply(op, tensor("x", [value, 1]))))[0].error
    assert np.isinf(error).tolist() == [True, False]


def test_an_overflow_is_not_taken_for_the_infinity_of_another_element():
    assert bounded(apply("Exp", tensor("x", [1000, np.inf])))[0].error.tolist() == [np.inf, 0]


def test_a_nan_is_a_result_like_any_other():
    result = bounded(apply("Mul", apply("Sqrt", tensor("x", [-1])), literal(2, FLOAT)))[0]
    assert np.isnan(result.value[0]) and result.error[0] == 0


def test_a_mask_of_minus_infinity_keeps_a_softmax_comparable():
    masked = apply("Add", tensor("x", [1, 2, 3]), literal([0, 0, -np.inf], FLOAT))
    result = bounded(apply("Softmax", masked))[0]
    assert result.value[2] == 0 and result.error.max() < 1e-5
