"""The fused model as a file: its functions, names, weights and versions."""

import json
import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import matcher
from matcher.export.functions import FAMILY
from matcher.graph.nesting import graphs_in
from matcher.graph.region import Region
from matcher.report.groups import report_of
from matcher.report.text import as_data, headline, listing
from matcher.runtime.session import library_path
from matcher.support.errors import InputError
from tests import graphs
from tests.runtime.cases import CASES
from tests.runtime.graphs import Sketch, annotated, fused_whole, rewrite, sketch
from tests.support import ROOT, ZOO, arrays_beside, assert_same, run_plain


def each_node(model):
    graphs = graphs_in(model.graph)
    return [Region.of([node], "one") for graph in graphs for node in graph if not node.domain]


def checked_rewrite(proto, feeds, regions_of=each_node, **options):
    model = annotated(proto)
    rewrite(model, regions_of(model), **options)
    fused = ir.to_proto(model)
    onnx.checker.check_model(fused, full_check=True)
    for library in (None, library_path()):
        assert_same(run_plain(fused, feeds, library), run_plain(proto, feeds))
    return fused


def test_identical_layers_share_a_function_and_a_shared_weight_is_packed_once():
    def build(g):
        shared = g.weight(20, 20)
        return g.MatMul(g.MatMul(g.MatMul(g.input(3, 20), shared), g.weight(20, 20)), shared)

    fused = checked_rewrite(*sketch(build))
    assert [node.op_type for node in fused.graph.node] == ["Fused0"] * 3
    assert [function.overload for function in fused.functions] == [""]
    assert [list(tensor.dims) for tensor in fused.graph.initializer] == [[2, 20, 16]] * 2
    assert fused.ir_version == 8


def test_a_weight_that_can_be_fed_is_not_packed():
    model, feeds = sketch(lambda g: g.MatMul(g.input(3, 4), g.weight(4, 5)))
    model.graph.input.append(onnx.helper.make_tensor_value_info("constant0", onnx.TensorProto.FLOAT, [4, 5]))
    fused = checked_rewrite(model, feeds | {"constant0": np.ones((4, 5), np.float32)})
    assert fused.graph.input == model.graph.input


def test_weights_are_read_only_when_the_model_is_written():
    model = annotated(sketch(lambda g: g.MatMul(g.input(3, 80), g.weight(80, 80)))[0])
    [weight], reads = model.graph.initializers.values(), []
    stored = weight.const_value
    weight.const_value = ir.LazyTensor(lambda: reads.append(1) or stored, stored.dtype, stored.shape)
    rewrite(model, each_node(model))
    assert not reads
    ir.to_proto(model)
    assert reads == [1]


def test_past_the_familys_names_the_rarest_bodies_stay_as_they_were_and_the_report_says_so(tmp_path):
    g = Sketch()
    x = g.input(3)
    for number in [*range(len(FAMILY) + 3), len(FAMILY) + 2]:
        x = g.Add(x, 1 + number / 8)
    (tmp_path / "r.fuse").write_text("rule sum(x, y: const) { yield Add(x, y) then Relu? }")
    report = matcher.fuse(g.model(x), tmp_path / "f.onnx", tmp_path / "r.fuse")
    written = [node.op_type in FAMILY for node in onnx.load(tmp_path / "f.onnx").graph.node]
    assert [group.kernel == "native" for group in report.groups] == written
    assert (sum(written), written[-2:]) == (len(FAMILY) + 1, [True, True])
    library = (ROOT / "matcher/native/ort/library.cc").read_text()
    assert re.search(r"kFamilySize = (\d+)", library)[1] == str(len(FAMILY))


def test_groups_inside_bodies_use_outer_weights_and_nodes_are_sorted_again():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17], producer_name: "kept">
        g (float[n, 2] x, bool c) => (float[n, 2] y, float[n, 2] late) <float[2, 2] w = {1, 2, 3, 4}> {
            a = Relu(x)
            y = If(c) <then_branch = t () => (float[n, 2] r) { h = MatMul(a, w)  r = Neg(h) },
                       else_branch = e () => (float[n, 2] r) { r = Exp(a) }>
            s = Sin(x)
            late = Add(a, s)
        }""")

    def regions_of(model):
        relu, branch, _, add = model.graph
        return [Region.of([relu, add]), Region.of(list(branch.attributes["then_branch"].value))]

    feeds = {"x": Sketch().normal(3, 2), "c": np.array(True)}
    fused = checked_rewrite(model, feeds, regions_of)
    assert [node.op_type[:5] for node in fused.graph.node] == ["Sin", "Fused", "If"]
    assert (fused.graph.output, fused.producer_name, fused.ir_version) == (model.graph.output, "kept", 9)


def test_a_fused_model_can_be_fused_again():
    model, feeds = sketch(lambda g: g.Exp(g.Relu(g.input(3))))
    once = checked_rewrite(model, feeds, lambda model: each_node(model)[:1])
    twice = checked_rewrite(once, feeds)
    assert [node.op_type for node in twice.graph.node] == ["Fused0", "Fused1"]


@pytest.mark.parametrize("name", ["first_opset", "einsum-abcd,cde->abe-True", "gemm-1-1-True"])
def test_a_function_that_unpacks_a_weight_passes_the_full_check(name):
    checked_rewrite(*CASES[name](), lambda model: [Region.of(list(model.graph))])


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_inlined_model_has_only_standard_ops_and_nothing_is_called_native(precision, tmp_path):
    model, feeds = CASES["feed_forward-3-False"]()
    report = matcher.fuse(model, tmp_path / "inlined.onnx", precision=precision, inline=True, verify=False)
    assert ({group.kernel for group in report.groups}, report.native_share) == ({"none: it is inlined"}, 0)
    inlined = onnx.load(tmp_path / "inlined.onnx")
    onnx.checker.check_model(inlined, full_check=True)
    assert not inlined.functions
    assert {item.domain for item in [*inlined.opset_import, *inlined.graph.node]} == {""}
    assert_same(run_plain(inlined, feeds), run_plain(fused_whole(model, precision=precision), feeds))


def test_an_unknown_precision_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"int3.*float32.*bfloat16"):
        matcher.fuse(CASES["casts"]()[0], tmp_path / "f.onnx", precision="int3")


def test_a_fused_node_names_its_rule_and_the_files_nodes():
    [node] = graphs.fused(graphs.model("s = Sigmoid(x) y = Mul(x, s)")).graph.node
    metadata = {entry.key: entry.value for entry in node.metadata_props}
    assert (metadata["fusematch.rule"], list(node.output)) == ("silu", ["y"])
    assert json.loads(metadata["fusematch.nodes"]) == [
        {"order": 0, "op": "Sigmoid", "name": "s"},
        {"order": 1, "op": "Mul", "name": "y"},
    ]


def test_a_body_keeps_the_name_of_an_input_that_hides_an_outer_one():
    body = "y = custom.Search<decoder = d (float[2,4] x) => (float[2,4] y) { y = Neg(x) }>(x)"
    model = annotated(graphs.model(body))
    rewrite(model, [])
    [decoder] = ir.to_proto(model).graph.node[0].attribute
    assert (decoder.g.input[0].name, decoder.g.output[0].name) == ("x", "y")


def test_the_nodes_of_a_rewrite_share_a_number_in_the_listing():
    model = graphs.model("a = Neg(x) b = Neg(a) c = Neg(b) y = Add(c, z)")
    report = report_of(graphs.analysed(model, "rule thrice(x) { yield Neg(Neg(Neg(x)))  rewrite Neg(x) }"))
    assert [(number, node.name) for number, node in report.ungrouped] == list(
        zip([1, 1, 1, 2], "abcy", strict=True)
    )
    assert [(entry["rule"], len(entry["nodes"])) for entry in as_data(report)["rewrites"]] == [("thrice", 3)]
    assert "after 1 rewrite." in headline(report) and listing(report).count("Group") == 2


def test_a_dynamo_export_still_takes_an_empty_batch():
    path = ZOO / "bert_sdpa_dynamo18.onnx"
    graphs.assert_fuses_faithfully(onnx.load(path), {name: x[:0] for name, x in arrays_beside(path).items()})


def test_a_product_that_asks_for_no_rounding_stays_in_float32_among_equal_ones_in_bfloat16():
    proto, feeds = sketch(lambda g: [g.MatMul(g.input(3, 32), g.weight(32, 16)) for _ in range(3)])
    model = annotated(proto)
    model.graph[1].metadata_props["fusematch.rounding"] = "none"
    rewrite(model, [Region.of([node]) for node in model.graph], "bfloat16")
    ours, theirs = run_plain(ir.to_proto(model), feeds, library_path()), run_plain(proto, feeds)
    assert [abs(ours[name] - theirs[name]).max() < 1e-5 for name in theirs] == [False, True, False]
