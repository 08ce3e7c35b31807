"""Rows that nothing reads are not computed."""

import numpy as np
import pytest

from tests.graphs import assert_fuses_faithfully
from tests.runtime.graphs import sketch

PICKS = {
    "first": lambda g, x: g.Gather(x, 0, axis=1),
    "last": lambda g, x: g.Gather(x, [-1], axis=-2),
    "first slice": lambda g, x: g.Slice(x, [0, 0], [2, 1], [2, 1]),
    "last slice": lambda g, x: g.Slice(x, [-1], [2**63 - 1], [1]),
}


def block(g):
    x = g.input(2, 5, 16)
    hidden = g.Relu(g.Add(g.MatMul(x, g.weight(16, 16)), g.weight(16)))
    total = g.Add(g.Add(g.MatMul(hidden, g.weight(16, 16)), x), g.weight(5, 16))
    return g.LayerNormalization(total, g.weight(16))


def is_narrowed(build):
    model, feeds = sketch(build, opset=18)
    fused = assert_fuses_faithfully(model, feeds)
    return any(node.op_type == "Slice" for function in fused.functions for node in function.node)


@pytest.mark.parametrize("pick", PICKS)
def test_a_block_computes_only_the_row_that_is_read(pick):
    assert is_narrowed(lambda g: PICKS[pick](g, block(g)))


def test_the_row_is_followed_through_transposes_and_scores():
    def build(g):
        weights = g.Softmax(g.MatMul(g.input(2, 5, 8), g.input(2, 8, 7)))
        return g.Gather(g.Transpose(g.MatMul(weights, g.input(2, 7, 4)), perm=[1, 0, 2]), 0)

    assert is_narrowed(build)


@pytest.mark.parametrize(
    "read",
    [
        lambda g, x: [x, g.Gather(x, 0, axis=1)],
        lambda g, x: [g.Gather(x, -1, axis=1), g.Gather(x, 0, axis=1)],
        lambda g, x: g.Gather(x, 2, axis=1),
        lambda g, x: g.Gather(x, 0, axis=2),
        lambda g, x: g.Gather(g.Softmax(x, axis=1), 0, axis=1),
        lambda g, x: g.Gather(g.Sub(x, g.ReduceMean(x, [1])), 0, axis=1),
        lambda g, x: g.Gather(g.CumSum(x, np.int64(1), reverse=1), 0, axis=1),
    ],
)
def test_all_rows_are_computed_when_others_matter(read):
    assert not is_narrowed(lambda g: read(g, block(g)))
