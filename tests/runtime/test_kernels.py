"""The kernels, through onnxruntime, on each instruction set that this machine has."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from matcher.runtime.session import instruction_sets, library_path, session
from matcher.support.errors import InputError
from tests.runtime.accuracy import BOUNDS, assert_within_bound, bound_case
from tests.runtime.cases import CASES
from tests.runtime.graphs import Sketch, fused_whole, sketch
from tests.support import assert_same, run_plain


@pytest.fixture(params=instruction_sets())
def each_isa(request, monkeypatch):
    monkeypatch.setenv("FUSEMATCH_ISA", request.param)


@pytest.mark.parametrize("name", CASES)
def test_a_group_gives_onnxruntimes_results_with_and_without_the_library(name, monkeypatch):
    model, feeds = CASES[name]()
    fused, expected = fused_whole(model), run_plain(model, feeds)
    assert_same(run_plain(fused, feeds), expected)
    for isa in instruction_sets():
        monkeypatch.setenv("FUSEMATCH_ISA", isa)
        assert_same(run_plain(fused, feeds, library_path()), expected)


@pytest.mark.parametrize("name", BOUNDS)
def test_a_function_stays_within_its_stated_error(name, each_isa):
    model, feeds = bound_case(name)
    [actual] = session(fused_whole(model), threads=1).run(None, feeds)
    assert_within_bound(name, feeds, actual)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1537, 65), (13, 769, 31), (197, 385, 129)])
def test_a_product_is_as_near_to_float64_as_its_sum_allows(m, k, n, each_isa):
    g = Sketch()
    x, w = g.normal(m, k), g.normal(k, n)
    [actual] = session(fused_whole(g.model(g.MatMul(g.feed(x), w)))).run(None, g.feeds)
    x, w = x.astype(np.float64), w.astype(np.float64)
    assert np.all(abs(actual - x @ w) <= 2.0**-24 * math.sqrt(k) * (abs(x) @ abs(w)))


def test_attention_and_a_norm_with_a_large_mean_agree_with_float64(each_isa):
    g = Sketch()
    q, k, v = g.normal(2, 67, 33), g.normal(2, 33, 131), g.normal(2, 131, 19)
    x = g.normal(5, 771) + np.float32(100)
    mixed = g.MatMul(g.Softmax(g.MatMul(g.feed(q), g.feed(k))), g.feed(v))
    model = g.model([mixed, g.LayerNormalization(g.feed(x), np.ones(771))])
    attention, norm = session(fused_whole(model)).run(None, g.feeds)
    powers, x = np.exp(q.astype(np.float64) @ k), x.astype(np.float64)
    np.testing.assert_allclose(attention, powers / powers.sum(-1, keepdims=True) @ v, atol=2e-5)
    expected = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(norm, expected, atol=3e-5)


def test_the_extremes_of_a_row_with_a_nan_are_nan_wherever_it_stands(each_isa):
    g = Sketch()
    x = g.feed(np.where(np.eye(70), np.nan, 1), np.float32)
    results = session(fused_whole(g.model([g.ReduceMax(x, [1]), g.ReduceMin(x, [1])]))).run(None, g.feeds)
    assert np.isnan(results).all()


@pytest.mark.parametrize("opset", [7, 11, 17])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (7, 33, 17), (40, 802, 80)])
def test_bfloat16_rounds_both_operands_and_sums_in_float32(m, k, n, opset, each_isa):
    def rounded(array):
        return array.astype(ir.DataType.BFLOAT16.numpy()).astype(np.float64)

    g = Sketch(opset)
    x, w = g.normal(m, k), g.normal(k, n)
    fused = fused_whole(g.model(g.MatMul(g.feed(x), w)), precision="bfloat16")
    onnx.checker.check_model(fused, full_check=True)
    [native], [plain] = session(fused).run(None, g.feeds), run_plain(fused, g.feeds).values()
    np.testing.assert_allclose(native, rounded(x) @ rounded(w), atol=1e-4)
    np.testing.assert_allclose(plain, (rounded(x) if opset >= 13 else x) @ rounded(w), atol=1e-4)


@pytest.mark.parametrize(
    "name", ["feed_forward-601-True", "projected_attention-101-197-24", "linear-31-801-70"]
)
def test_any_number_of_threads_and_callers_get_the_same_bits(name):
    model, feeds = CASES[name]()
    fused = fused_whole(model)
    expected = session(fused, threads=1).run(None, feeds)
    for threads in (2, 3, 7):
        shared = session(fused, threads=threads)
        with ThreadPoolExecutor(4) as callers:
            for results in callers.map(shared.run, [None] * 12, [feeds] * 12):
                np.testing.assert_equal(results, expected)


def test_one_session_follows_changing_shapes():
    model, _ = sketch(lambda g: g.Softmax(g.Reshape(g.input(1, 1), g.feed([1, 1]))))
    for size in model.graph.input[0].type.tensor_type.shape.dim:
        size.Clear()
    running = session(fused_whole(model))
    for rows in [*range(1, 21), 1, 20, 5]:
        for target in ([rows, 6], [6, rows]):
            feeds = {"input0": Sketch().normal(2, 3 * rows), "input1": np.array(target)}
            np.testing.assert_allclose(
                running.run(None, feeds)[0], *run_plain(model, feeds).values(), rtol=1e-5
            )


def test_an_unknown_instruction_set_is_refused_by_python_and_by_the_library(monkeypatch):
    model, feeds = sketch(lambda g: g.Relu(g.input(2)))
    monkeypatch.setenv("FUSEMATCH_ISA", "mmx")
    with pytest.raises(InputError, match=r"'mmx'.*portable"):
        session(model)
    with pytest.raises(Exception, match=r"'mmx'.*portable"):
        run_plain(fused_whole(model), feeds, library_path())
