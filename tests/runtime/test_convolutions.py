"""Convolutions, pools and what lies between them, on each instruction set that this machine has."""

import numpy as np
import pytest

from matcher.runtime.session import instruction_sets, library_path, session
from tests.runtime import windows
from tests.runtime.graphs import fused_whole, sketch
from tests.support import run_plain


def assert_near_on_every_set(model, feeds, monkeypatch, atol=3e-5):
    fused, expected = fused_whole(model), run_plain(model, feeds)
    for isa in instruction_sets():
        monkeypatch.setenv("FUSEMATCH_ISA", isa)
        for name, actual in run_plain(fused, feeds, library_path()).items():
            np.testing.assert_allclose(actual, expected[name], atol=atol, rtol=1e-5, strict=True)
    np.testing.assert_equal(run_plain(fused, feeds), expected)


@pytest.mark.parametrize(
    ("build", "seed"),
    [(windows.convolution, seed) for seed in range(80)]
    + [(build, seed) for build in (windows.transposed_convolution, windows.pool) for seed in range(25)],
)
def test_a_random_window_gives_onnxruntimes_results(build, seed, monkeypatch):
    assert_near_on_every_set(*sketch(build, 19, seed), monkeypatch)


@pytest.mark.parametrize("sizes", windows.TILED, ids=str)
def test_fewer_multiplications_give_the_same_results(sizes, monkeypatch):
    assert_near_on_every_set(*sketch(lambda g: windows.tiled(g, *sizes)), monkeypatch)


@pytest.mark.parametrize("sizes", [windows.TILED[5], windows.TILED[10]], ids=str)
@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_what_is_not_finite_reaches_only_its_own_windows(sizes, number, monkeypatch):
    model, feeds = sketch(lambda g: windows.tiled(g, *sizes))
    feeds["input0"].flat[[0, 5001, -1]] = number
    assert_near_on_every_set(model, feeds, monkeypatch)


@pytest.mark.parametrize("sizes", [windows.TILED[7], windows.TILED[11]], ids=str)
def test_any_number_of_threads_gives_the_same_bits(sizes):
    model, feeds = sketch(lambda g: windows.tiled(g, *sizes))
    fused = fused_whole(model)
    for threads in (2, 5):
        running = session(fused, threads=threads)
        for _ in range(3):
            np.testing.assert_equal(running.run(None, feeds), session(fused, threads=1).run(None, feeds))


@pytest.mark.parametrize("op", ["Conv", "MaxPool", "AveragePool"])
@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("length", [1, 2, 3, 4])
def test_a_line_shorter_than_the_kernel_is_refused_or_run_as_on_onnxruntime(op, stride, length):
    def outcome(*arguments):
        try:
            return list(run_plain(*arguments).values())
        except Exception:
            return None

    def build(g):
        weights = [windows.filters(g, 4, 3, 5)] * (op == "Conv")
        return getattr(g, op)(g.input(1, 3, 9), *weights, kernel_shape=[5], strides=[stride])

    model, feeds = sketch(build)
    model.graph.input[0].type.tensor_type.shape.dim[2].Clear()
    feeds = {"input0": feeds["input0"][..., :length].copy()}
    actual, expected = outcome(fused_whole(model), feeds, library_path()), outcome(model, feeds)
    assert (actual is None) == (expected is None)
    if expected:
        np.testing.assert_allclose(actual[0], expected[0], atol=1e-5, strict=True)
