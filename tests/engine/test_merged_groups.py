"""The shipped rules that merge: networks of convolutions, and runs of elementwise ops."""

import numpy as np
from onnx import TensorProto

import matcher
from tests.runtime.graphs import sketch
from tests.runtime.windows import filters, network


def groups_of(build):
    groups = matcher.match(sketch(build)[0]).groups
    return [(group.rule, group.kernel, [node.op for node in group.nodes]) for group in groups]


def test_a_network_is_one_group():
    [(rule, kernel, ops)] = groups_of(network)
    assert (rule, kernel, ops.count("Conv")) == ("convolution", "native", 5)


def test_a_node_without_a_kernel_parts_a_network_and_spoils_neither_side():
    def build(g):
        x = g.Relu(g.Conv(g.input(1, 8, 20), filters(g, 8, 8, 3)))
        x = g.Resize(x, "", [1.0, 1.0, 1.5], mode="linear")
        return g.Cast(g.Tanh(g.Conv(x, filters(g, 8, 8, 3))), to=TensorProto.INT64)

    assert groups_of(build) == [
        ("convolution", "native", ["Conv", "Relu"]),
        ("convolution", "native", ["Conv", "Tanh"]),
    ]


def test_a_run_of_elementwise_ops_takes_only_what_other_rules_leave():
    def build(g):
        x = g.input(4, 8)
        run = g.Mul(g.Cos(g.Abs(g.Mul(x, g.Sigmoid(x)))), g.Exp(x))
        return [run, g.Neg(g.Transpose(run)), g.Neg(g.Abs(g.feed([1, 2], np.int64)))]

    assert sorted(groups_of(build)) == [
        ("elementwise_run", "native", ["Abs", "Cos", "Exp", "Mul"]),
        ("silu", "native", ["Sigmoid", "Mul"]),
    ]


def test_a_run_that_leads_to_whole_numbers_keeps_onnxruntimes_last_digits():
    def build(g):
        buckets = g.Mul(g.Log(g.Div(g.input(4, 8), 8.0)), 2.885)
        return g.Cast(g.Transpose(buckets), to=TensorProto.INT64)

    assert groups_of(build) == []


def test_a_table_is_resized_natively_to_each_size_of_the_image(tmp_path):
    def build(g):
        x = g.input(1, 4, 5, 6)
        sizes = g.Concat([1, 4], g.Shape(x, start=2), axis=0)
        return g.Add(x, g.Resize(g.weight(1, 4, 9, 9), "", "", sizes, mode="cubic"))

    model, _ = sketch(build)
    for size in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        size.Clear()
    report = matcher.fuse(model, tmp_path / "fused.onnx")
    assert [(group.rule, group.kernel) for group in report.groups] == [("resized_table", "native")]
    assert report.verification.status == "agreed"
