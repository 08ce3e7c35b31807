"""Embeddings, and the ops that onnxruntime's optimizer leaves, join the shipped blocks."""

import numpy as np
import onnx
import pytest

from matcher.graph.facts import shape_of
from tests.graphs import analysed, assert_fuses_faithfully, groups, model

RANDOM = np.random.default_rng(0)
WEIGHTS = dict.fromkeys("uvw", (8, 8)) | {"g": (8,), "b": (8,)}
SKIP = "com.microsoft.SkipLayerNormalization"
UP = "m = MatMul(x, u) a = com.microsoft.BiasGelu(m, b)"


def optimized(body, inputs="float[2,3,8] x"):
    proto = model(body, inputs, "float[2,3,8] y")
    proto.opset_import.add(domain="com.microsoft", version=1)
    for name, shape in WEIGHTS.items():
        array = RANDOM.normal(0, 0.5, shape).astype(np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        (f"m = MatMul(x, u) y = {SKIP}(m, x, g, b, b)", "linear_residual_norm"),
        (
            "m = MatMul(x, u) y = com.microsoft.SkipSimplifiedLayerNormalization(x, m, g)",
            "linear_residual_norm",
        ),
        ("m = MatMul(x, u) y = com.microsoft.FastGelu(m, b)", "linear_activation"),
        (f"{UP} d = MatMul(a, v) y = {SKIP}(d, x, g, b)", "feed_forward"),
        ("m = com.microsoft.FusedMatMul<transB=1>(x, u) a = Add(m, b) y = Relu(a)", "linear_activation"),
        (
            """q = MatMul(x, u) k = MatMul(x, v) c = MatMul(x, w)
               y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, c)""",
            "projected_attention",
        ),
        (
            """s = com.microsoft.FusedMatMul<transB=1, alpha=0.3>(x, x) p = Softmax(s) y = MatMul(p, x)""",
            "attention",
        ),
    ],
)
def test_a_block_takes_them_whole(body, rule):
    proto = optimized(body)
    assert groups(proto) == [(rule, " ".join(node.name for node in proto.graph.node))]
    assert_fuses_faithfully(proto, {"x": RANDOM.normal(0, 1, (2, 3, 8)).astype(np.float32)})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Gather(u, ids)", ("embedding", "y")),
        (
            "e = Gather(u, ids) f = Gather(v, ids) s = Add(e, f) y = LayerNormalization(s, g)",
            ("embedding_norm", "e f s y"),
        ),
    ],
)
def test_embeddings_are_groups_too(body, expected):
    proto = optimized(body, "int64[2,3] ids")
    assert groups(proto) == [expected]
    assert_fuses_faithfully(proto, {"ids": np.array([[0, 7, -1], [3, 3, -8]])})


def test_a_bias_that_is_larger_than_its_gelu_gives_the_result_its_shape():
    proto = model(
        "g = com.microsoft.FastGelu(x, b) y = Abs(g)", "float16[3] x, float16[2,3] b", "float16[2,3] y"
    )
    proto.opset_import.add(domain="com.microsoft", version=1)
    assert shape_of(analysed(proto).source.model.graph[0].outputs[0]) == (2, 3)
